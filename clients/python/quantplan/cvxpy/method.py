"""Solves a problem, and leaves in it what CVXPY's own solve() would."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import cvxpy
import numpy as np
from cvxpy.error import SolverError
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution

from quantplan.cvxpy.atoms import each
from quantplan.cvxpy.compiled import Compiled
from quantplan.cvxpy.exponentials import SCALES
from quantplan.inputs import Option
from quantplan.solver import GPSolution

STATUSES = {
    "optimal": cvxpy.OPTIMAL,
    "infeasible": cvxpy.INFEASIBLE,
    "unbounded": cvxpy.UNBOUNDED,
    "iteration_limit": cvxpy.USER_LIMIT,
    "time_limit": cvxpy.USER_LIMIT,
}
# A stalled solve counts as "optimal_inaccurate" up to this error, much as Clarabel's does.
REDUCED_TOLERANCE = 1e-4


def _check(problem: Any, enforce_dpp: bool) -> None:
    """CVXPY's own solve refuses these problems before it calls a solver, and explains why."""
    has_values = all(parameter.value is not None for parameter in problem.parameters())
    if not (has_values and problem.is_dgp(dpp=enforce_dpp)):
        problem._solve(gp=True, enforce_dpp=enforce_dpp)


def _status(solution: GPSolution) -> str:
    if solution.status in STATUSES:
        return STATUSES[solution.status]
    if max(solution.primal_residual, solution.dual_residual, solution.gap) <= REDUCED_TOLERANCE:
        return cvxpy.OPTIMAL_INACCURATE
    raise SolverError(f"Solver 'quantplan' failed, with the status '{solution.status}'.")


def _is_final(compiled: Compiled, solution: GPSolution) -> bool:
    """Whether the answer also holds with exact exponentials, which only tighten the program."""
    if not compiled.exponentials.arguments or solution.status == "infeasible":
        return True
    return solution.status != "unbounded" and compiled.exponentials.are_accurate(solution.log_x)


def _compile_and_solve(
    problem: Any, options: Mapping[str, Option]
) -> tuple[Compiled, GPSolution, float]:
    seconds = 0.0
    for scale in SCALES:
        compiled = Compiled(problem, scale)
        began = time.perf_counter()
        solution = compiled.solve(options)
        seconds += time.perf_counter() - began
        if _is_final(compiled, solution):
            return compiled, solution, seconds
    if solution.status == "optimal":
        raise SolverError("Solver 'quantplan' failed: an argument of exp() is out of range.")
    return compiled, solution, seconds


def _for_cvxpy(compiled: Compiled, solution: GPSolution) -> Solution:
    values, duals = {}, {}
    if solution.status not in ("infeasible", "unbounded"):
        for key, monomials in compiled.variables.items():
            values[key] = np.exp(each(lambda x: x.log_at(solution.log_x), monomials).astype(float))
        # As with CVXPY's own solvers, these are the duals of the constraints' logarithms.
        if not compiled.discrete:
            duals = {key: solution.duals[rows] for key, rows in compiled.rows.items()}
    return Solution(
        _status(solution), np.exp(compiled.sense * solution.log_cost), values, duals, {}
    )


def solve(
    problem: Any,
    solver: None = None,
    *,
    gp: bool = True,
    verbose: bool = False,
    enforce_dpp: bool = False,
    ignore_dpp: bool = False,
    warm_start: bool = False,
    **options: Option,
) -> float:
    """Solve a problem that follows the DGP rules, with the solver's options, and return its value.

    Each call compiles the problem with its parameters' present values, so `ignore_dpp` and
    `warm_start` change nothing.
    """
    if solver is not None:
        raise SolverError(f"the method 'quantplan' has its own solver, so cannot use {solver}")
    if not gp:
        raise SolverError("quantplan solves geometric programs only, so gp cannot be False")
    _check(problem, enforce_dpp)
    compiled, solution, seconds = _compile_and_solve(problem, options)
    problem.unpack(_for_cvxpy(compiled, solution))
    problem._solver_stats = SolverStats("quantplan", seconds, None, solution.iterations)
    if verbose:
        print(f"quantplan: {solution.status}, in {solution.iterations} iterations, {seconds:.3g} s")
    if problem.status in (cvxpy.OPTIMAL_INACCURATE, cvxpy.USER_LIMIT):
        warnings.warn(f"Solution may be inaccurate: '{solution.status}'.", stacklevel=3)
    return problem.value
