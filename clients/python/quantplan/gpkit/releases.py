"""What differs between GPkit 1.1 and gpkit-core 0.6, which are both imported as `gpkit`."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quantplan.solver.terms import Floats

IS_CORE = find_spec("gpkit.programs") is not None
if IS_CORE:
    from gpkit.programs.gp import GeometricProgram
    from gpkit.programs.prog_factories import progify, solvify
    from gpkit.programs.sgp import SequentialGeometricProgram
    from gpkit.solutions import RawSolution
    from gpkit.varmap import VarMap
else:
    from gpkit.constraints.gp import GeometricProgram
    from gpkit.constraints.prog_factories import progify, solvify
    from gpkit.constraints.sgp import SequentialGeometricProgram
    from gpkit.keydict import KeyDict

__all__ = ["GeometricProgram", "SequentialGeometricProgram", "progify", "solvify"]

SOLVER_NAME = "quantplan"


def variables_of(program: Any) -> list[Any]:
    """The keys of a GeometricProgram's variables, in the order of its columns."""
    return list(program.vars if IS_CORE else program.varlocs)


def by_key(values: Mapping[Any, Any], keys: Iterable[Any]) -> Any:
    """Look values up by scalar keys, though they were given by name, as vectors or with units."""
    if IS_CORE:
        found = VarMap()
        found.register_keys(keys)
    else:
        found = KeyDict()
        found.vks = keys
    found.update(values)
    return found


def solver_output(
    cost: float, log_x: Floats, term_duals: ArrayLike, sizes: ArrayLike, seconds: float = 0
) -> Any:
    """`sizes` counts the terms of each posynomial, the cost's first.

    GPkit states an equality as two inequalities. Give the first the equality's dual and the second
    its negative: the one that is positive is kept.
    """
    nu = np.maximum(term_duals, 0)
    sizes = np.asarray(sizes, int)
    ends = np.cumsum(sizes)
    # GPkit forgets a variable whose sensitivities in the cost cancel exactly, and then cannot join
    # the points of a sweep. An uneven change, a thousandth of the tolerance, prevents that.
    nu[: ends[0]] *= 1 + 1e-11 * np.sin(np.arange(ends[0]))
    la = np.add.reduceat(nu, ends - sizes)
    # GPkit's check of the answer takes the logarithm of each term's share.
    nu[(nu == 0) & np.repeat(la > 0, sizes)] = np.finfo(float).tiny
    notes = {"solver": SOLVER_NAME, "soltime": seconds}
    if IS_CORE:
        return RawSolution(x=log_x, nu=nu, la=la, cost=cost, status="optimal", meta=notes)
    return {"status": "optimal", "objective": cost, "primal": log_x, "la": la, "nu": nu, **notes}
