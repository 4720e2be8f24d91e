"""A problem of CVXPY as one geometric program, and the search over its finite sets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cvxpy import FiniteSet, Maximize
from cvxpy.constraints import Equality

from quantplan.cvxpy.atoms import Translator, each, numbers
from quantplan.cvxpy.exponentials import Exponentials
from quantplan.cvxpy.posynomials import Posynomial, Program, Term
from quantplan.inputs import Option
from quantplan.solver import GPSolution, solve_gp
from quantplan.solver.sums import Sums
from quantplan.solver.terms import Floats

# A value this near to a member of its set, in logarithms, is that member. It is 100 times the
# solver's default tolerance.
MEMBER_TOLERANCE = 1e-6

# For each monomial that must lie in a finite set, the logarithms of the members left to it, sorted.
Choices = list[Floats]


class Compiled:
    def __init__(self, problem: Any, exponential_scale: int) -> None:
        self._program = program = Program()
        self.exponentials = Exponentials(program, exponential_scale)
        translate = Translator(program, self.exponentials)
        self.sense = -1 if isinstance(problem.objective, Maximize) else 1
        self._objective = program.power(translate(problem.objective.expr).item(), self.sense)
        self.variables = {variable.id: translate(variable) for variable in problem.variables()}
        # By the id of a constraint, the number that each of its entries has in the program.
        self.rows: dict[int, Any] = {}
        self.discrete: list[Posynomial] = []
        self._choices: Choices = []
        for constraint in problem.constraints:
            if isinstance(constraint, FiniteSet):
                entries = translate(constraint.expre).ravel()
                self.discrete.extend(entries)
                self._choices += [np.log(np.unique(numbers(constraint.vec.value)))] * len(entries)
                continue
            relate = program.equal if isinstance(constraint, Equality) else program.at_most
            sides = translate.broadcast(*map(translate, constraint.args))
            self.rows[constraint.id] = each(relate, *sides).astype(int)

    def solve(self, options: Mapping[str, Option]) -> GPSolution:
        """Branch and bound, depth first. Without finite sets, that is one GP."""
        best = None
        iterations = 0
        waiting = [self._choices]
        while waiting:
            choices = waiting.pop()
            relaxed = self._solve_relaxation(choices, options)
            iterations += relaxed.iterations
            if relaxed.status not in ("optimal", "infeasible", "unbounded"):
                return relaxed
            if best is not None and relaxed.log_cost >= best.log_cost:
                continue
            branches = self._branches(choices, relaxed)
            waiting += branches
            if not branches:
                best = relaxed
        assert best is not None
        return replace(best, iterations=iterations)

    def _solve_relaxation(self, choices: Choices, options: Mapping[str, Option]) -> GPSolution:
        sums = Sums(range(self._program.variable_count))
        sums.add(_nonzero(self._objective.terms))
        for posynomial, is_equality in self._program.constraints:
            sums.add(_nonzero(posynomial.terms), is_equality)
        for monomial, members in zip(self.discrete, choices, strict=True):
            ((powers, log_c),) = monomial.terms
            sums.add([(powers, log_c - members[-1])], equality=len(members) == 1)
            if len(members) > 1:
                sums.add([({j: -a for j, a in powers.items()}, members[0] - log_c)])
        c, A, sizes, equalities = sums.arrays()
        return solve_gp(c, A, sizes, equalities, log_coefficients=True, **options)

    def _branches(self, choices: Choices, relaxed: GPSolution) -> list[Choices]:
        """Split one set around its relaxed value. The nearer half comes last, to be tried first."""
        if relaxed.status == "infeasible":
            return []
        for i, members in enumerate(choices):
            if len(members) == 1:
                continue
            # An unbounded relaxation has no point, so any split will do.
            value = members[:2].mean()
            if relaxed.status == "optimal":
                value = self.discrete[i].log_at(relaxed.log_x)
            distances = np.abs(members - value)
            if relaxed.status == "optimal" and distances.min() <= MEMBER_TOLERANCE:
                continue
            split = np.clip(np.searchsorted(members, value), 1, len(members) - 1)
            halves = [members[:split], members[split:]]
            if distances.argmin() < split:
                halves.reverse()
            return [[*choices[:i], half, *choices[i + 1 :]] for half in halves]
        return []


def _nonzero(terms: Sequence[Term]) -> list[Term]:
    """A term vanishes with a parameter of 0, or under a bound of infinity."""
    return [term for term in terms if term[1] != -math.inf]
