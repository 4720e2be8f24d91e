"""Turns CVXPY's log-log convex and concave expressions into arrays of posynomials.

The arrays are NumPy's, of objects, so NumPy does the broadcasting and the indexing.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from cvxpy import Variable
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.error import SolverError
from numpy.typing import NDArray
from scipy.sparse import issparse

from quantplan.cvxpy.exponentials import Exponentials
from quantplan.cvxpy.posynomials import ONE, Posynomial, Program, constant, total

Array: TypeAlias = NDArray[Any]


def each(function: Callable[..., Any], *arrays: Any) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def numbers(value: Any) -> NDArray[np.float64]:
    return np.asarray(value.toarray() if issparse(value) else value, float)


def _reduce(function: Callable[[Array], Posynomial], array: Array, axis: Any) -> Array:
    """The function gets the reduced entries in Fortran's order, as CVXPY's weights have them."""
    reduced = np.arange(array.ndim) if axis is None else np.atleast_1d(axis)
    moved = np.moveaxis(array, list(reduced), range(len(reduced)))
    rest = moved.shape[len(reduced) :]
    columns = moved.reshape(-1, math.prod(rest), order="F").T
    return np.array([function(column) for column in columns], object).reshape(rest, order="F")


class Translator:
    """Each method named _atom_NAME translates CVXPY's class NAME, in lower case."""

    def __init__(self, program: Program, exponentials: Exponentials) -> None:
        self._program, self._exponentials = program, exponentials
        # By id(). The expression is kept, so that its id is not used again.
        self._done: dict[int, tuple[Any, Array]] = {}
        self._variables: dict[int, Array] = {}

    def __call__(self, expression: Any) -> Array:
        if id(expression) not in self._done:
            array = np.asarray(self._translate(expression), object).reshape(expression.shape)
            self._done[id(expression)] = expression, array
        return self._done[id(expression)][1]

    def broadcast(self, *arrays: Array) -> Sequence[Array]:
        size = math.prod(np.broadcast_shapes(*{array.shape for array in arrays}))
        return np.broadcast_arrays(*(self._to_repeat(array, size) for array in arrays))

    def _to_repeat(self, array: Array, size: int) -> Array:
        """A sum that is about to be repeated is bounded once, and the bound is repeated."""
        return each(self._program.monomial, array) if size > array.size else array

    def _translate(self, expression: Any) -> Any:
        if isinstance(expression, Variable):
            return self._variable(expression)
        if expression.is_constant():
            return each(constant, numbers(expression.value))
        arguments = [self(argument) for argument in expression.args]
        for kind in type(expression).__mro__:
            if method := getattr(self, f"_atom_{kind.__name__.lower()}", None):
                return method(expression, *arguments)
        if isinstance(expression, AffAtom) and expression.is_atom_log_log_affine():
            return self._rearrange(expression, arguments)
        raise SolverError(f"quantplan does not know the atom {type(expression).__name__}")

    def _variable(self, variable: Any) -> Array:
        if variable.id in self._variables:
            return self._variables[variable.id]
        for name in ("integer", "boolean", "sparsity", "diag", "PSD", "NSD"):
            if variable.attributes.get(name):
                raise ValueError(f"DGP does not support the '{name}' attribute on variables.")
        array = each(lambda _: self._program.variable(), np.empty(variable.shape))
        if variable.attributes["symmetric"]:
            array = np.where(np.tri(variable.shape[-1], dtype=bool), array, array.swapaxes(-1, -2))
        self._variables[variable.id] = array
        if variable.attributes.get("bounds") is not None:
            ends = (numbers(getattr(end, "value", end)) for end in variable.attributes["bounds"])
            each(self._bound, array, *ends)
        return array

    def _bound(self, x: Posynomial, lower: float, upper: float) -> None:
        if lower > 0:
            self._program.at_most(constant(lower), x)
        if upper < math.inf:
            self._program.at_most(x, constant(upper))

    def _rearrange(self, atom: Any, arguments: list[Array]) -> Array:
        """An atom that only moves entries, run on their numbers, shows where each one goes."""
        repeated = atom.size > sum(argument.size for argument in arguments)
        entries = [constant(0)]
        places = []
        for argument in arguments:
            places.append(
                len(entries) + np.arange(argument.size, dtype=float).reshape(argument.shape)
            )
            entries.extend(
                map(self._program.monomial, argument.flat) if repeated else argument.flat
            )
        return np.array(entries, object)[numbers(atom.numeric(places)).astype(int)]

    def _multiply(self, a: Array, b: Array) -> Array:
        return each(lambda *factors: self._program.product(factors), *self.broadcast(a, b))

    def _power(self, base: Array, exponent: Any) -> Array:
        return each(self._program.power, base, exponent)

    def _matmul(self, a: Array, b: Array) -> Array:
        if a.ndim == 0 or b.ndim == 0:
            return self._multiply(a, b)
        if b.ndim == 1:
            return _reduce(total, self._multiply(a, b), -1)
        if a.ndim == 1:
            return _reduce(total, self._multiply(a[:, None], b), -2)
        return _reduce(total, self._multiply(a[..., None], b[..., None, :, :]), -2)

    def _weighted_product(self, factors: Array, exponents: Any) -> Posynomial:
        return self._program.product(self._power(factors, exponents))

    # Log-log affine atoms

    def _atom_multiply(self, _: Any, a: Array, b: Array) -> Array:
        return self._multiply(a, b)

    def _atom_divexpression(self, _: Any, a: Array, b: Array) -> Array:
        return self._multiply(a, self._power(b, -1))

    def _atom_power(self, atom: Any, x: Array) -> Array:
        return self._power(x, float(atom.p.value))

    def _atom_prod(self, atom: Any, x: Array) -> Array:
        return _reduce(self._program.product, x, atom.axis)

    def _atom_cumprod(self, atom: Any, x: Array) -> Array:
        return np.cumprod(each(self._program.monomial, x), atom.axis)

    def _atom_geomean(self, atom: Any, x: Array) -> Array:
        # Newer releases drop the weights that are 0, and note which are kept.
        kept = getattr(atom, "_keep", slice(None))
        weights = numbers(atom.p) / float(sum(atom.p))
        axis = getattr(atom, "axis", None)
        return _reduce(lambda column: self._weighted_product(column[kept], weights), x, axis)

    _atom_geo_mean = _atom_geomean

    def _atom_gmatmul(self, atom: Any, x: Array) -> Array:
        columns = each(self._program.monomial, x).reshape(len(x), -1).T
        rows = np.atleast_2d(numbers(atom.A.value))
        return np.array([[self._weighted_product(c, row) for c in columns] for row in rows], object)

    # Log-log convex atoms

    def _atom_addexpression(self, _: Any, *parts: Array) -> Array:
        return _reduce(total, np.stack(self.broadcast(*parts)), 0)

    def _atom_mulexpression(self, _: Any, a: Array, b: Array) -> Array:
        return self._matmul(a, b)

    def _atom_sum(self, atom: Any, x: Array) -> Array:
        return _reduce(total, x, atom.axis)

    _atom_norm1 = _atom_sum

    def _atom_trace(self, _: Any, x: Array) -> Array:
        return _reduce(total, x.diagonal(0, -2, -1), -1)

    def _atom_max(self, atom: Any, x: Array) -> Array:
        return _reduce(self._program.largest, x, atom.axis)

    _atom_norm_inf = _atom_max

    def _atom_maximum(self, _: Any, *parts: Array) -> Array:
        return _reduce(self._program.largest, np.stack(self.broadcast(*parts)), 0)

    def _atom_pnorm(self, atom: Any, x: Array) -> Array:
        p = float(atom.original_p)
        return self._power(_reduce(total, self._power(x, p), atom.axis), 1 / p)

    def _atom_quadform(self, _: Any, x: Array, matrix: Array) -> Posynomial:
        return total(self._multiply(self._multiply(x.reshape(-1, 1), matrix), x.ravel()).flat)

    def _atom_quad_over_lin(self, atom: Any, x: Array, y: Array) -> Array:
        squares = _reduce(total, self._power(x, 2), getattr(atom, "axis", None))
        return self._multiply(squares, self._power(y.reshape(()), -1))

    def _atom_exp(self, _: Any, x: Array) -> Array:
        return each(self._exponentials.exp, x)

    def _atom_xexp(self, _: Any, x: Array) -> Array:
        return self._multiply(each(self._program.monomial, x), each(self._exponentials.exp, x))

    def _atom_pf_eigenvalue(self, _: Any, x: Array) -> Posynomial:
        """It is at most t if X v <= t v for some v > 0, whose scale is free."""
        vector = np.array([ONE, *(self._program.variable() for _ in x[1:])], object)
        return self._program.largest(
            self._multiply(self._matmul(x, vector), self._power(vector, -1))
        )

    def _atom_eye_minus_inv(self, _: Any, x: Array) -> Array:
        """(I - X)^-1 = I + X + X^2 + ... is the least Y > 0 with Y X + I <= Y."""
        bound = each(lambda _: self._program.variable(), x)
        smaller = self._matmul(bound, x)
        for i in range(len(x)):
            smaller[i, i] = total([smaller[i, i], ONE])
        each(self._program.at_most, smaller, bound)
        return bound

    # Log-log concave atoms

    def _atom_min(self, atom: Any, x: Array) -> Array:
        return _reduce(self._program.smallest, x, atom.axis)

    def _atom_minimum(self, _: Any, *parts: Array) -> Array:
        return _reduce(self._program.smallest, np.stack(self.broadcast(*parts)), 0)

    def _atom_log(self, _: Any, x: Array) -> Array:
        return each(self._exponentials.log, x)

    def _atom_one_minus_pos(self, _: Any, x: Array) -> Array:
        bound = each(lambda _: self._program.variable(), x)
        each(lambda a, b: self._program.at_most(total([a, b]), ONE), x, bound)
        return bound
