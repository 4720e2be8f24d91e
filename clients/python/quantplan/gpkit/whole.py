"""A whole signomial model, in one call of the solver.

GPkit makes its solution object from a GP and that GP's duals. At a local optimum, the GP that
approximates the model there has the same optimum and the same duals. So that GP is built, and given
the solver's answer, but never solved.
"""

import time
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from gpkit.exceptions import InvalidGPConstraint
from gpkit.nomials import Posynomial, PosynomialInequality, SignomialInequality

from quantplan.gpkit import releases
from quantplan.gpkit.single import failure, optimize
from quantplan.solver import OPTIONS, SignomialSolution, solve_signomial
from quantplan.solver.problems import array_options
from quantplan.solver.sums import Sums

# Those of GPkit's own arguments that have a meaning here.
GPKIT_ARGUMENTS = ("x0", "verbosity", "checkbounds", "process_result", "skipsweepfailures")


def _compiled(hmaps: Sequence[Any]) -> Any:
    """Stands for constraints whose posynomials GPkit has already worked out, which is slow."""
    return SimpleNamespace(as_hmapslt1=lambda _substitutions: hmaps)


def _is_geometric(constraint: Any, constants: Mapping[Any, Any]) -> bool:
    if isinstance(constraint, PosynomialInequality):
        return True
    if not hasattr(constraint, "as_hmapslt1"):
        return False
    try:
        constraint.as_hmapslt1(constants)
    except InvalidGPConstraint:
        return False
    return True


def _count_constants_once(constraint: Any) -> None:
    """Mend a signomial constraint that its constants have made geometric, such as x p - x >= p.

    GPkit lists the constants of its two sides together, and so would double the sensitivity to one
    that is on both.
    """
    listed = getattr(constraint, "_sigvars", {})
    for term, keys in listed.items():
        listed[term] = list(dict.fromkeys(keys))


def _without_reciprocals(hmaps: Sequence[Any]) -> list[tuple[Any, bool]]:
    """Each posynomial, and whether it is an equality. GPkit follows those by their reciprocals."""
    kept = []
    remaining = iter(hmaps)
    for hmap in remaining:
        is_equality = getattr(hmap, "from_meq", False)
        kept.append((hmap, is_equality))
        if is_equality:
            next(remaining)
    return kept


def _tangent(constraint: Any, point: Mapping[Any, float]) -> Any:
    """The GP constraint that touches a signomial one at the point.

    It is a ratio without units, as in GPkit's own loop. Fractional powers of units would fail to
    cancel in the solution's table.
    """
    ratio = Posynomial(constraint.as_gpconstr(point).as_hmapslt1({})[0])
    tangent = ratio == 1 if constraint.oper == "=" else ratio <= 1
    tangent.generated_by, constraint.generated = constraint, tangent
    return tangent


def _tangent_duals(hmaps: Sequence[Any], dual: float, point: Mapping[Any, float]) -> list[float]:
    """Split a signomial constraint's dual among its tangent's terms."""
    if len(hmaps) == 2:
        return [dual, -dual]
    log_terms = np.array(
        [
            np.log(c) + sum(power * np.log(point[key]) for key, power in powers.items())
            for hmap in hmaps
            for powers, c in hmap.items()
        ]
    )
    return list(dual * np.exp(log_terms - np.logaddexp.reduce(log_terms)))


class SignomialProgram:
    """Takes the place of GPkit's SequentialGeometricProgram, and is left in `model.program`."""

    # GPkit sets this, but not during a sweep.
    model: Any = None

    def __init__(self, cost: Any, model: Any, constants: dict[Any, Any], **arguments: Any) -> None:
        # The distinct local optima, the best first, as a cost and a point that can serve as x0.
        self.optima: list[tuple[float, dict[Any, float]]] = []
        self._cost, self._constraints, self._constants = cost, model, constants
        self._arguments = arguments
        self._geometric: list[Any] = []
        self._signomial: list[Any] = []
        for constraint in {id(constraint): constraint for constraint in model.flat()}.values():
            kind = self._geometric if _is_geometric(constraint, constants) else self._signomial
            kind.append(constraint)

    def solve(self, _solver: None, *, verbosity: int, x0: Any = None, **arguments: Any) -> Any:
        options = {name: arguments[name] for name in OPTIONS & arguments.keys()}
        if not self._signomial:
            # Without the model, GPkit 1.1 would not raise but debug it with its default solver.
            program = self._program(self._geometric, **self._arguments)
            program.model = self.model if releases.IS_CORE else None
            return program.solve(optimize, verbosity=verbosity, **options)
        if all(isinstance(constraint, SignomialInequality) for constraint in self._signomial):
            return self._solve_at_once(x0 or {}, verbosity, options)
        # A constraint that runs the user's own code can be approximated only by GPkit's loop.
        sequence = releases.SequentialGeometricProgram(
            self._cost, self._constraints, self._constants, **self._arguments
        )
        sequence.model = self.model
        return sequence.localsolve(optimize, verbosity=verbosity, x0=x0, **options)

    def _program(self, constraints: list[Any], **arguments: Any) -> Any:
        program = releases.GeometricProgram(self._cost, constraints, self._constants, **arguments)
        for constraint in self._geometric:
            _count_constants_once(constraint)
        return program

    def _solve_at_once(self, x0: Any, verbosity: int, options: dict[str, Any]) -> Any:
        began = time.perf_counter()
        # This also converts each constant to a number in its variable's units.
        cost, *posynomials = self._program(self._geometric, checkbounds=False).hmaps
        rows = _without_reciprocals(posynomials)
        sums = Sums()
        sums.add(cost.items())
        for hmap, is_equality in rows:
            sums.add([*hmap.items(), ({}, -1)], is_equality)
        for constraint in self._signomial:
            sums.add(constraint.unsubbed[0].hmap.items(), constraint.oper == "=")

        columns = sums.column_of
        start = releases.by_key(x0, self._constraints.vks)
        free = {key: j for key, j in columns.items() if key not in self._constants}
        solution = solve_signomial(
            *sums.arrays(),
            constants={
                j: float(self._constants[key]) for key, j in columns.items() if key not in free
            },
            start={j: start[key] for key, j in free.items() if key in start},
            **options,
        )
        if not solution.solved:
            constraints = [hmap.parent for hmap, _ in rows] + self._signomial
            raise failure(solution.status, _describe_failure(solution, constraints, free))
        seconds = time.perf_counter() - began
        if verbosity > 0:
            print(f"quantplan solved for {len(free)} free variables in {seconds:.3g} seconds.")
        self.optima = [
            (optimum.cost, {key: optimum.x[j] for key, j in free.items()})
            for optimum in solution.optima
        ]
        return self._result(solution, sums, posynomials, seconds, verbosity)

    def _result(
        self,
        solution: SignomialSolution,
        sums: Sums,
        posynomials: list[Any],
        seconds: float,
        verbosity: int,
    ) -> Any:
        point = dict(zip(sums.column_of, solution.x.tolist(), strict=True))
        of_sums = iter(np.split(solution.term_sensitivities, np.cumsum(sums.sizes)[:-1]))
        nu = list(next(of_sums))
        for _, is_equality in _without_reciprocals(posynomials):
            of_terms = next(of_sums)[:-1]
            nu.extend([of_terms[0], -of_terms[0]] if is_equality else of_terms)
        tangents = []
        for constraint, of_terms in zip(self._signomial, of_sums, strict=True):
            is_positive = np.array(list(constraint.unsubbed[0].hmap.values())) > 0
            hmaps = _tangent(constraint, point).as_hmapslt1(self._constants)
            nu.extend(_tangent_duals(hmaps, of_terms[is_positive].sum(), point))
            tangents += hmaps

        program = self._program([_compiled(posynomials + tangents)], **self._arguments)
        program.model = self.model
        log_x = np.log([point[key] for key in releases.variables_of(program)])
        sizes = [len(hmap) for hmap in program.hmaps]
        output = releases.solver_output(solution.cost, log_x, nu, sizes, seconds)
        return program.generate_result(output, verbosity=verbosity - 3)


def _describe_failure(
    solution: SignomialSolution, constraints: list[Any], free: Mapping[Any, int]
) -> str:
    if solution.ray is not None:
        names = ", ".join(str(key) for key, j in free.items() if solution.ray[j])
        return f" The cost falls without end along {names}."
    return "".join(
        f"\n  In conflict, by a factor of {factor:.4g}: {constraints[i]}"
        for i, factor in solution.conflicts.items()
    )


def solve(model: Any, **arguments: Any) -> Any:
    """Solve a geometric or signomial model, and return GPkit's own kind of solution.

    This stands for model.solve() and model.localsolve(). It takes the solver's options, and GPkit's
    x0, verbosity, checkbounds, process_result and skipsweepfailures.
    """
    array_options({name: arguments[name] for name in arguments.keys() - GPKIT_ARGUMENTS})
    return releases.solvify(releases.progify(SignomialProgram, "solve"))(model, **arguments)
