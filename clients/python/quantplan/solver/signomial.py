"""Signomial programs with constants, from arrays."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quantplan.errors import InputError
from quantplan.inputs import Option
from quantplan.solver import _native
from quantplan.solver.problems import array_options, input_errors
from quantplan.solver.terms import Floats, Matrix, Terms


@dataclass(frozen=True, eq=False)
class Optimum:
    """A local optimum, and the number of starts that led to it."""

    cost: float
    x: Floats
    count: int


@dataclass(frozen=True, eq=False)
class SignomialSolution:
    """The point is NaN unless it is feasible, and the sensitivities are unless it is solved."""

    status: str
    cost: float
    # For each column, a variable's value or a constant's.
    x: Floats
    # The percentage by which the cost rises when a constant grows by 1%, by its column.
    constant_sensitivities: dict[int, float]
    # The percentage by which the cost falls when a constraint's negative terms grow by 1%.
    constraint_sensitivities: Floats
    # As for a constant, for the coefficient of each term.
    term_sensitivities: Floats
    iterations: int
    # For each constraint at fault, the factor on its negative terms that mends it.
    conflicts: dict[int, float]
    # If unbounded: the cost falls without end as log x moves along this.
    ray: Floats | None
    # If local: the distinct optima that were found, the best first.
    optima: list[Optimum]
    # These name columns and constraints by their numbers.
    warnings: list[str]

    @property
    def solved(self) -> bool:
        return self.status in ("optimal", "local")


def _by_column(name: str, values: object, count: int) -> dict[int, float]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f"{name} is a {type(values).__name__}, but must map columns to numbers")
    checked: dict[int, float] = {}
    for column, value in (values or {}).items():
        if not isinstance(column, Integral) or not 0 <= int(column) < count:
            raise InputError(f"{name} has the key {column!r}, but A has {count} columns")
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{name}[{column}] is {value!r}, but must be a finite number")
        checked[int(column)] = float(value)
    return checked


def _filled(base: Floats, values: Mapping[str, float | None]) -> Floats:
    """The module names columns and constraints by their numbers. NumPy reads JSON's null as NaN."""
    array = base.copy()
    array[list(map(int, values))] = np.array(list(values.values()), float)
    return array


def _term_sensitivities(answer: dict[str, Any], count: int) -> Floats:
    if "term_sensitivities" not in answer:
        return np.full(count, np.nan)
    sums = answer["term_sensitivities"]
    constraints = (value for sides in sums["constraints"].values() for value in sides["lhs"])
    return np.array([*sums["objective"], *constraints], float)


def _solution(answer: dict[str, Any], terms: Terms, given: Floats) -> SignomialSolution:
    """`given` has the values of the columns that are not solved for."""
    unknown = np.full(len(terms.is_equality), np.nan)
    ray = None
    if answer["status"] == "unbounded":
        ray = _filled(np.zeros_like(given), answer["runaway"])
    return SignomialSolution(
        status=answer["status"],
        cost=math.nan if answer["cost"] is None else answer["cost"],
        x=_filled(given, answer["variables"]),
        constant_sensitivities={int(j): s for j, s in answer["constant_sensitivities"].items()},
        constraint_sensitivities=_filled(unknown, answer["constraint_sensitivities"]),
        term_sensitivities=_term_sensitivities(answer, len(terms.coefficients)),
        iterations=answer["iterations"],
        conflicts={
            int(conflict["constraint"]): conflict["relaxation"] or math.inf
            for conflict in answer.get("conflicts", ())
        },
        ray=ray,
        optima=[
            Optimum(optimum["cost"], _filled(given, optimum["variables"]), optimum["count"])
            for optimum in answer.get("optima", ())
        ],
        warnings=answer.get("warnings", []),
    )


def solve_signomial(
    c: ArrayLike,
    A: Matrix,
    sizes: ArrayLike,
    equalities: ArrayLike = (),
    *,
    constants: Mapping[int, float] | None = None,
    start: Mapping[int, float] | None = None,
    **options: Option,
) -> SignomialSolution:
    """Minimize a sum of terms over x > 0, while each further sum is at most 0.

    The arrays are as for `solve_gp`, but c has any sign, and any sum can be made to equal 0.
    `constants` fixes columns of A at values of any sign, and `start` says where others begin. The
    optimum is global if the program turns out to be geometric, and local otherwise.
    """
    terms = Terms.checked(c, A, sizes, equalities)
    constants = _by_column("constants", constants, terms.column_count)
    start = _by_column("start", start, terms.column_count)
    given = np.ones(terms.column_count)
    given[list(start)] = list(start.values())
    given[terms.columns] = np.nan
    start = {column: value for column, value in start.items() if np.isnan(given[column])}
    given[list(constants)] = list(constants.values())
    with input_errors():
        arrays = terms.native(terms.coefficients)
        answer = _native.solve_model(arrays, constants, start, array_options(options))
    return _solution(json.loads(answer), terms, given)
