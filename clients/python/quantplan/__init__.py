"""Plan, sweep and solve with a quantplan server, or with the binary on this machine."""

from quantplan.api import plan, solve, sweep
from quantplan.batches import batch, read_jobs
from quantplan.errors import Infeasible, InputError, JobFailed, QuantplanError, Unavailable
from quantplan.result import Result

__all__ = [
    "Infeasible",
    "InputError",
    "JobFailed",
    "QuantplanError",
    "Result",
    "Unavailable",
    "batch",
    "plan",
    "read_jobs",
    "solve",
    "sweep",
]
