"""One geometric program, as GPkit hands it to a solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gpkit.exceptions import DualInfeasible, PrimalInfeasible, UnknownInfeasible
from scipy.sparse import coo_matrix

from quantplan.gpkit.releases import SOLVER_NAME, solver_output
from quantplan.solver import OPTIONS, solve_gp


def failure(status: str, details: str = "") -> Exception:
    kinds = {"infeasible": PrimalInfeasible, "unbounded": DualInfeasible}
    return kinds.get(status, UnknownInfeasible)(f"quantplan's status is '{status}'.{details}")


def optimize(
    program: Any = None,
    meq_idxs: Any = None,
    *,
    c: Sequence[float] = (),
    A: Any = None,
    k: Sequence[int] = (),
    **arguments: Any,
) -> Any:
    """The `solver` for a model's solve(), localsolve(), sweep(), autosweep() and debug().

    gpkit-core passes a program, and GPkit 1.1 its parts. Both add every argument of the user's
    call, of which this takes the solver's options.
    """
    if program is not None:
        c, A, k = program.c, program.A, program.k
    # A program without variables still has one column, of zeros.
    column_count = A.shape[1] if any(A.data) else 0
    exponents = coo_matrix((A.data, (A.row, A.col)), (len(c), A.shape[1])).tocsr()[:, :column_count]

    # GPkit states an equality as two inequalities of one term each, the second the reciprocal of
    # the first. The solver gets only the first, as an equality.
    sizes = np.array(k)
    first_terms = np.cumsum(sizes) - sizes
    is_equality = np.isin(first_terms, list(meq_idxs.first_half))
    is_reciprocal = np.roll(is_equality, 1)
    kept_terms = np.repeat(~is_reciprocal, sizes)
    solution = solve_gp(
        np.array(c, float)[kept_terms],
        exponents[kept_terms],
        sizes[~is_reciprocal],
        is_equality[~is_reciprocal][1:],
        **{name: arguments[name] for name in OPTIONS & arguments.keys()},
    )
    if solution.status != "optimal":
        raise failure(solution.status)

    nu = np.zeros(len(c))
    nu[kept_terms] = solution.term_duals
    nu[first_terms[is_reciprocal]] = -nu[first_terms[is_equality]]
    return solver_output(solution.cost, solution.log_x, nu, sizes)


# GPkit prints the function's name as the solver's.
optimize.__name__ = SOLVER_NAME
