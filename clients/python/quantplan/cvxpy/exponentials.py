"""The exponential function, which no posynomial equals, to within the solver's tolerance.

exp(x) is taken as T(x / s) ** s, where T is the Taylor series up to DEGREE. That is never more than
exp(x), and exp is log-log convex, so the program is only relaxed. Its optimum is the true one if
the series is accurate there, and otherwise the program is solved again with a larger scale s.
"""

import math

from quantplan.cvxpy.posynomials import Posynomial, Program, constant, total
from quantplan.solver.terms import Floats

# Up to REACH, the series' relative error is the tail of a Poisson distribution, below 4e-11.
DEGREE = 32
REACH = 8
# The power multiplies the solver's error by s, so the scale starts small. The last reaches far
# beyond 710, where exp(x) leaves the range of a double.
SCALES = (1, 16, 256, 4096)


class Exponentials:
    def __init__(self, program: Program, scale: int) -> None:
        self._program, self._scale = program, scale
        self.arguments: list[Posynomial] = []

    def exp(self, x: Posynomial) -> Posynomial:
        program = self._program
        scaled = program.monomial(x) * constant(1 / self._scale)
        self.arguments.append(scaled)
        series = total(
            program.power(scaled, k) * constant(1 / math.factorial(k)) for k in range(DEGREE + 1)
        )
        return program.power(series, self._scale)

    def log(self, x: Posynomial) -> Posynomial:
        bound = self._program.variable()
        self._program.at_most(self.exp(bound), x)
        return bound

    def are_accurate(self, log_x: Floats) -> bool:
        return all(argument.log_at(log_x) <= math.log(REACH) for argument in self.arguments)
