"""A back end for GPkit 1.1 and for its successor, gpkit-core 0.6.

`model.solve(solver=optimize)` solves the GP that GPkit compiles, and `solve(model)` a whole model,
geometric or signomial.
"""

from quantplan.gpkit.single import optimize
from quantplan.gpkit.whole import solve

__all__ = ["optimize", "solve"]
