"""Geometric programs in standard form, from arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quantplan.errors import InputError
from quantplan.inputs import Option
from quantplan.solver import _native
from quantplan.solver.problems import array_options, input_errors
from quantplan.solver.terms import Floats, Matrix, Terms, require


@dataclass(frozen=True, eq=False)
class GPSolution:
    """If infeasible or unbounded, the point and the duals are NaN.

    After a limit or a stall they are the best that were seen, and the residuals say how good.
    """

    status: str
    log_cost: float
    log_x: Floats
    # The percentage by which the cost rises when the coefficients of one constraint grow by 1%.
    duals: Floats
    # The same, for the coefficient of one term. Those of the objective add up to 1.
    term_duals: Floats
    iterations: int
    primal_residual: float
    dual_residual: float
    gap: float
    # If infeasible: for each constraint at fault, what its 1 must become to mend them all.
    conflicts: dict[int, float]
    # If unbounded: moving log x along this keeps every constraint and takes the cost to 0.
    ray: Floats | None

    @property
    def x(self) -> Floats:
        return np.exp(self.log_x)

    @property
    def cost(self) -> float:
        return float(np.exp(self.log_cost))


def _term_duals(terms: Terms, log_c: Floats, log_x: Floats, duals: Floats) -> Floats:
    """Each sum's dual is split among its terms by their shares of its value."""
    sum_of_term = np.repeat(np.arange(len(terms.sizes)), terms.sizes)
    log_terms = log_c + np.bincount(terms.rows, terms.exponents * log_x[terms.columns], len(log_c))
    used = terms.sizes > 0
    first_terms = (np.cumsum(terms.sizes) - terms.sizes)[used]
    log_sums = np.repeat(np.logaddexp.reduceat(log_terms, first_terms), terms.sizes[used])
    return np.concatenate([[1], duals])[sum_of_term] * np.exp(log_terms - log_sums)


def _solution(summary: _native.Summary, terms: Terms, log_c: Floats) -> GPSolution:
    # The solver numbers the inequalities and the equalities apart.
    numbers = {kind: np.flatnonzero(terms.is_equality == kind) for kind in (False, True)}
    log_x = np.full(terms.column_count, np.nan)
    duals = np.full(len(terms.is_equality), np.nan)
    term_duals = np.full(len(log_c), np.nan)
    log_cost = {"infeasible": np.inf, "unbounded": -np.inf}.get(summary.status)
    if log_cost is None:
        log_cost = summary.log_cost
        log_x[:] = summary.log_x
        duals[numbers[False]] = summary.duals
        duals[numbers[True]] = summary.equality_duals
        term_duals = _term_duals(terms, log_c, log_x, duals)
    return GPSolution(
        status=summary.status,
        log_cost=log_cost,
        log_x=log_x,
        duals=duals,
        term_duals=term_duals,
        iterations=summary.iterations,
        primal_residual=summary.primal_residual,
        dual_residual=summary.dual_residual,
        gap=summary.gap,
        conflicts={
            int(numbers[conflict.equality][conflict.index]): float(np.exp(conflict.log_relaxation))
            for conflict in summary.conflicts
        },
        ray=np.array(summary.ray) if summary.status == "unbounded" else None,
    )


def solve_gp(
    c: ArrayLike,
    A: Matrix,
    sizes: ArrayLike,
    equalities: ArrayLike = (),
    *,
    log_coefficients: bool = False,
    **options: Option,
) -> GPSolution:
    """Minimize a sum of terms over x > 0, while each further sum is at most 1.

    Term k is c[k] * prod(x ** A[k]). The first sizes[0] terms are the objective, and the next
    sizes[1] are constraint 0. `equalities` picks, by numbers or by a mask, the constraints of one
    term that must equal 1. With `log_coefficients`, c holds the coefficients' logarithms.
    """
    terms = Terms.checked(c, A, sizes, equalities)
    for i in np.flatnonzero(terms.is_equality & (terms.sizes[1:] != 1))[:1]:
        raise InputError(f"constraint {i} has {terms.sizes[i + 1]} terms, but an equality has one")
    log_c = terms.coefficients
    if not log_coefficients:
        require("c", terms.coefficients, terms.coefficients > 0, "positive")
        log_c = np.log(terms.coefficients)
    with input_errors():
        summary = _native.solve_program(terms.native(log_c), array_options(options))
    return _solution(summary, terms, log_c)
