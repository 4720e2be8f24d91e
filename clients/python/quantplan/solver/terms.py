"""Checks the arrays that describe a program, and puts them into the form that the module takes."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantplan.errors import InputError
from quantplan.solver import _native

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

# The solver numbers columns with 32 bits and keeps several vectors over them, even for columns that
# are empty. This many take some GB.
MAX_COLUMNS = 50_000_000


class Sparse(Protocol):
    """A SciPy sparse array or matrix, of any format."""

    def tocoo(self) -> Any: ...


Matrix: TypeAlias = ArrayLike | Sparse


def require(name: str, values: NDArray[Any], holds: NDArray[np.bool_], rule: str) -> None:
    for index in np.flatnonzero(~holds)[:1]:
        raise InputError(f"{name}[{index}] is {values[index]:g}, but must be {rule}")


def _floats(name: str, value: ArrayLike, dimensions: int) -> Floats:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its type is {array.dtype}")
    if array.ndim != dimensions:
        raise InputError(f"{name} must be {dimensions}-dimensional, but has shape {array.shape}")
    return np.ascontiguousarray(array, np.float64)


def _integers(name: str, value: ArrayLike, most: int) -> Integers:
    array = _floats(name, value, 1)
    holds = (array >= 0) & (array <= most) & (array == np.floor(array))
    require(name, array, holds, f"a whole number from 0 to {most}")
    return array.astype(np.int64)


def _entries(matrix: Any) -> tuple[tuple[int, ...], Integers, Integers, Floats]:
    """The shape, and the row, column and value of each entry. Repeated entries add up."""
    if hasattr(matrix, "tocoo"):
        if len(matrix.shape) != 2:
            raise InputError(f"A must be 2-dimensional, but has shape {matrix.shape}")
        matrix = matrix.tocoo()
        rows, columns, values = matrix.row, matrix.col, _floats("A", matrix.data, 1)
    else:
        matrix = _floats("A", matrix, 2)
        rows, columns = np.nonzero(matrix)
        values = matrix[rows, columns]
    for p in np.flatnonzero(~np.isfinite(values))[:1]:
        raise InputError(f"A[{rows[p]}, {columns[p]}] is {values[p]}, but must be finite")
    return matrix.shape, rows.astype(np.int64), columns.astype(np.int64), values


def _equality_mask(equalities: ArrayLike, constraints: int) -> NDArray[np.bool_]:
    given = np.asarray(equalities)
    if given.dtype.kind != "b":
        return np.isin(np.arange(constraints), _integers("equalities", given, constraints - 1))
    if given.shape != (constraints,):
        raise InputError(f"equalities has shape {given.shape}, for {constraints} constraints")
    return given


@dataclass(frozen=True)
class Terms:
    """The terms of the objective, and then those of each constraint."""

    coefficients: Floats
    # The number of terms in each sum, and whether each constraint is an equality.
    sizes: Integers
    is_equality: NDArray[np.bool_]
    # The nonzero entries of the matrix of exponents.
    column_count: int
    rows: Integers
    columns: Integers
    exponents: Floats

    @classmethod
    def checked(cls, c: ArrayLike, A: Matrix, sizes: ArrayLike, equalities: ArrayLike) -> "Terms":
        coefficients = _floats("c", c, 1)
        require("c", coefficients, np.isfinite(coefficients), "finite")
        count = len(coefficients)
        shape, rows, columns, exponents = _entries(A)
        if shape[0] != count:
            raise InputError(f"A has {shape[0]} rows, but c has {count} terms")
        if shape[1] > MAX_COLUMNS:
            raise InputError(f"A has {shape[1]} columns, but may have at most {MAX_COLUMNS}")
        lengths = _integers("sizes", sizes, count)
        if lengths.sum() != count:
            raise InputError(f"sizes add up to {lengths.sum()}, but c has {count} terms")
        if not lengths[:1].any():
            raise InputError("sizes must begin with the objective's, which is at least 1")
        is_equality = _equality_mask(equalities, len(lengths) - 1)
        used = exponents != 0
        entries = rows[used], columns[used], exponents[used]
        return cls(coefficients, lengths, is_equality, shape[1], *entries)

    def native(self, coefficients: Floats) -> _native.TermArrays:
        is_equality = np.concatenate([[False], self.is_equality])
        entries = self.rows, self.columns, self.exponents
        return _native.TermArrays(
            self.column_count, self.sizes, is_equality, coefficients, *entries
        )
