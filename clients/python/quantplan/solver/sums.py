"""Gathers sums of terms over a modelling tool's own symbols into the solver's arrays."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_matrix

# The exponents by symbol, and the coefficient.
Term = tuple[Mapping[Any, float], float]


class Sums:
    """The first sum that is added is the objective, and symbols get columns as they come."""

    def __init__(self, symbols: Iterable[Hashable] = ()) -> None:
        self.column_of = {symbol: column for column, symbol in enumerate(symbols)}
        self.sizes: list[int] = []
        self._equalities: list[int] = []
        self._coefficients: list[float] = []
        self._rows: list[int] = []
        self._columns: list[int] = []
        self._exponents: list[float] = []

    def add(self, terms: Iterable[Term], equality: bool = False) -> None:
        first = len(self._coefficients)
        for powers, coefficient in terms:
            for symbol, exponent in powers.items():
                self._rows.append(len(self._coefficients))
                self._columns.append(self.column_of.setdefault(symbol, len(self.column_of)))
                self._exponents.append(exponent)
            self._coefficients.append(coefficient)
        if equality:
            self._equalities.append(len(self.sizes) - 1)
        self.sizes.append(len(self._coefficients) - first)

    def arrays(self) -> tuple[list[float], coo_matrix, list[int], list[int]]:
        """The first four arguments of `solve_gp` and of `solve_signomial`."""
        shape = len(self._coefficients), len(self.column_of)
        entries = np.array(self._exponents, float), (self._rows, self._columns)
        return self._coefficients, coo_matrix(entries, shape), self.sizes, self._equalities
