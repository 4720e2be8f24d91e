"""The algebra of posynomials, and the geometric program that collects constraints on them."""

import math
from collections.abc import Iterable

from quantplan.solver.terms import Floats

# The exponents by the number of the variable, and the logarithm of the coefficient.
Term = tuple[dict[int, float], float]


def _times(a: Term, b: Term) -> Term:
    powers = a[0].copy()
    for variable, exponent in b[0].items():
        powers[variable] = powers.get(variable, 0) + exponent
    return powers, a[1] + b[1]


class Posynomial:
    """Never changed once it is made. It is no sequence, so that NumPy takes it as one element."""

    __slots__ = ("terms",)

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms

    def __mul__(self, other: "Posynomial") -> "Posynomial":
        return Posynomial([_times(a, b) for a in self.terms for b in other.terms])

    def log_at(self, log_x: Floats) -> float:
        """The logarithm of a monomial's value."""
        ((powers, log_c),) = self.terms
        return log_c + sum(exponent * log_x[j] for j, exponent in powers.items())


def constant(value: float) -> Posynomial:
    return Posynomial([({}, math.log(value) if value else -math.inf)])


ONE = constant(1)


def total(parts: Iterable[Posynomial]) -> Posynomial:
    return Posynomial([term for part in parts for term in part.terms])


class Program:
    """Each constraint is a posynomial that is at most 1, or a monomial that equals 1.

    A posynomial stands for a log-log convex expression if it can be made as small as that, but no
    smaller. A monomial stands for a concave one if it can be made as large, but no larger. The
    rules of DGP ensure that the optimum pushes each the right way.
    """

    def __init__(self) -> None:
        self.constraints: list[tuple[Posynomial, bool]] = []
        self.variable_count = 0
        self._bounds: dict[Posynomial, Posynomial] = {}

    def variable(self) -> Posynomial:
        self.variable_count += 1
        return Posynomial([({self.variable_count - 1: 1.0}, 0.0)])

    def at_most(self, smaller: Posynomial, larger: Posynomial) -> int:
        """Return the number of the constraint."""
        self.constraints.append((smaller * self.power(larger, -1), False))
        return len(self.constraints) - 1

    def equal(self, left: Posynomial, right: Posynomial) -> int:
        self.constraints.append((left * self.power(right, -1), True))
        return len(self.constraints) - 1

    def largest(self, parts: Iterable[Posynomial]) -> Posynomial:
        bound = self.variable()
        for part in parts:
            self.at_most(part, bound)
        return bound

    def smallest(self, parts: Iterable[Posynomial]) -> Posynomial:
        bound = self.variable()
        for part in parts:
            self.at_most(bound, part)
        return bound

    def monomial(self, value: Posynomial) -> Posynomial:
        """The value itself if it has one term, and else a variable that bounds it."""
        if len(value.terms) == 1:
            return value
        if value not in self._bounds:
            self._bounds[value] = self.largest([value])
        return self._bounds[value]

    def power(self, base: Posynomial, exponent: float) -> Posynomial:
        if exponent == 0:
            return ONE
        if exponent == 1:
            return base
        ((powers, log_c),) = self.monomial(base).terms
        return Posynomial([({j: exponent * a for j, a in powers.items()}, exponent * log_c)])

    def product(self, factors: Iterable[Posynomial]) -> Posynomial:
        """Only one sum is multiplied out, so that the number of terms does not grow."""
        result = ONE
        for factor in factors:
            result *= self.monomial(factor) if len(result.terms) > 1 else factor
        return result
