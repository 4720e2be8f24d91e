"""The solver of geometric and signomial programs, in this process.

Each function releases the GIL while it solves, and can be interrupted by Ctrl-C. Its `options` are
the flags of `quantplan solve` in snake case. Having no solution is an answer, given in the status.
"""

from importlib.util import find_spec

if find_spec("quantplan.solver._native") is None:
    raise ImportError(
        "this installation of quantplan is the client alone, without the solver's compiled module."
        " To add it, run `./dev pip PYTHON` in a clone of quantplan, where PYTHON is the path of"
        " this interpreter. quantplan.solve() needs no module: it uses the binary or a server."
    )

from quantplan.solver.geometric import GPSolution, solve_gp
from quantplan.solver.problems import OPTIONS, solve
from quantplan.solver.signomial import Optimum, SignomialSolution, solve_signomial

__all__ = [
    "OPTIONS",
    "GPSolution",
    "Optimum",
    "SignomialSolution",
    "solve",
    "solve_gp",
    "solve_signomial",
]
