"""Affine maps of a flat vector, which keep sparse parts sparse and dense factors unexpanded."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.operators.sparse_map import Selection, SparseMap

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

NORM_PROBES = 8


def make_selection(indices: Array, size: int, scales: Array | None = None) -> sparse.csr_array:
    """The matrix S with S @ x = scales * x[indices], for x of length `size`."""
    count = len(indices)
    values = np.ones(count) if scales is None else np.array(np.broadcast_to(scales, count), float)
    return sparse.csr_array((values, indices, np.arange(count + 1)), shape=(count, size))


def _widen(matrix: sparse.csr_array, size: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], size))


@dataclass(frozen=True, eq=False)
class Product:
    """x ↦ outputs @ vec(matrix @ V), where V is inputs @ x with `width` columns, in C order."""

    matrix: Array | LinearOperator
    width: int
    inputs: sparse.csr_array
    outputs: sparse.csr_array | None = None
    """None stands for the identity."""

    @functools.cached_property
    def _input_map(self) -> SparseMap:
        return SparseMap(self.inputs)

    @functools.cached_property
    def _output_map(self) -> SparseMap | None:
        return None if self.outputs is None else SparseMap(self.outputs)

    def _multiply(self, matrix: Array | LinearOperator, flat: Array) -> Array:
        return (matrix @ (flat if self.width == 1 else flat.reshape(-1, self.width))).ravel()

    def apply(self, x: Array) -> Array:
        """The product at x."""
        result = self._multiply(self.matrix, self._input_map.apply(x))
        return result if self._output_map is None else self._output_map.apply(result)

    def apply_adjoint(self, dual: Array) -> Array:
        """The transposed product."""
        if self._output_map is not None:
            dual = self._output_map.apply_adjoint(dual)
        return self._input_map.apply_adjoint(self._multiply(self.matrix.T, dual))

    def substitute(self, basis: sparse.csr_array) -> Product | None:
        """The product for x = basis @ y, without the columns of `matrix` that y misses."""
        inputs = self.inputs @ basis
        used = np.diff(inputs.indptr).reshape(-1, self.width).any(axis=1)
        if not used.any():
            return None
        if used.all() or not isinstance(self.matrix, np.ndarray):
            return replace(self, inputs=inputs)
        rows = np.flatnonzero(np.repeat(used, self.width))
        return replace(self, matrix=self.matrix[:, used], inputs=inputs[rows])

    def to_dense(self) -> Array:
        """The product as a matrix."""
        size = self.inputs.shape[1]
        if self.width == 1 and isinstance(self.matrix, np.ndarray):
            result = self._input_map.multiply_left(self.matrix)
        else:
            blocks = self.inputs.toarray().reshape(self.matrix.shape[1], -1)
            result = (self.matrix @ blocks).reshape(-1, size)
        return result if self.outputs is None else self.outputs @ result

    def estimate_column_squares(self) -> Array:
        """The squared column norms; exact for an array between selections of equal scale."""
        if isinstance(self.matrix, np.ndarray):
            squares = np.einsum("ij,ij->j", self.matrix, self.matrix)
        else:
            probes = np.random.default_rng(0).normal(size=(self.matrix.shape[0], NORM_PROBES))
            squares = np.mean((self.matrix.T @ probes) ** 2, axis=1)
        if self.outputs is not None:
            squares = squares * (self.outputs.data @ self.outputs.data) / self.outputs.shape[1]
        inputs = self.inputs
        by_entry = np.repeat(np.repeat(squares, self.width), np.diff(inputs.indptr))
        return np.bincount(inputs.indices, by_entry * inputs.data**2, inputs.shape[1])


@dataclass(frozen=True, eq=False)
class AffineMap:
    """x ↦ matrix @ x + Σ products(x) + offset. `matrix` holds no explicit zeros."""

    matrix: sparse.csr_array
    offset: Array
    products: tuple[Product, ...] = ()

    @classmethod
    def select(cls, indices: Array, size: int) -> AffineMap:
        """x ↦ x[indices], for x of length `size`."""
        return cls(make_selection(indices, size), np.zeros(len(indices)))

    @classmethod
    def from_constant(cls, offset: Array, size: int) -> AffineMap:
        """x ↦ offset, for x of length `size`."""
        return cls(sparse.csr_array((len(offset), size)), offset)

    @classmethod
    def stack(cls, maps: Sequence[AffineMap]) -> AffineMap:
        """The map whose output is that of each of `maps` in turn."""
        offset = np.concatenate([each.offset for each in maps])
        products: list[Product] = []
        first = 0
        for each in maps:
            if each.products:
                placement = make_selection(first + np.arange(each.row_count), len(offset)).T.tocsr()
                products += each._map_products(placement)
            first += each.row_count
        matrix = sparse.vstack([each.matrix for each in maps], format="csr")
        return cls(matrix, offset, tuple(products))

    @property
    def row_count(self) -> int:
        """The length of the output."""
        return len(self.offset)

    @property
    def column_count(self) -> int:
        """The length of x."""
        return self.matrix.shape[1]

    @functools.cached_property
    def _sparse_map(self) -> SparseMap:
        return SparseMap(self.matrix)

    def apply(self, x: Array) -> Array:
        """The linear part at x."""
        result = self._sparse_map.apply(x)
        for product in self.products:
            result += product.apply(x)
        return result

    def apply_adjoint(self, dual: Array) -> Array:
        """The transpose of the linear part at `dual`."""
        result = self._sparse_map.apply_adjoint(dual)
        for product in self.products:
            result += product.apply_adjoint(dual)
        return result

    def evaluate(self, x: Array) -> Array:
        """The map at x."""
        return self.apply(x) + self.offset

    @property
    def selection(self) -> Selection | None:
        """The columns and scales, if each row reads exactly one entry of x."""
        return None if self.products else self._sparse_map.selection

    @functools.cached_property
    def column_norms(self) -> Array:
        """An estimate of the norm of each column, which is 0 only for an unused one."""
        squares = np.bincount(self.matrix.indices, self.matrix.data**2, self.column_count)
        return np.sqrt(sum((each.estimate_column_squares() for each in self.products), squares))

    @property
    def entry_count(self) -> int:
        """The multiplications in one application."""
        dense = (each.matrix.shape[0] * each.inputs.shape[0] for each in self.products)
        return self.matrix.nnz + sum(dense)

    def to_dense(self) -> Array:
        """The linear part as an array."""
        return sum((product.to_dense() for product in self.products), self.matrix.toarray())

    def __add__(self, other: AffineMap) -> AffineMap:
        products = self.products + other.products
        return AffineMap(self.matrix + other.matrix, self.offset + other.offset, products)

    def shift(self, offset: Array | float) -> AffineMap:
        """The map plus a constant."""
        return replace(self, offset=self.offset + offset)

    def resize(self, size: int) -> AffineMap:
        """The same map of a longer x, whose added entries it ignores."""
        if size == self.column_count:
            return self
        products = tuple(replace(each, inputs=_widen(each.inputs, size)) for each in self.products)
        return AffineMap(_widen(self.matrix, size), self.offset, products)

    def _map_products(self, left: sparse.csr_array) -> list[Product]:
        return [
            replace(each, outputs=left if each.outputs is None else left @ each.outputs)
            for each in self.products
        ]

    def multiply_sparse(self, left: sparse.csr_array) -> AffineMap:
        """left @ self."""
        return AffineMap(left @ self.matrix, left @ self.offset, tuple(self._map_products(left)))

    def take_rows(self, rows: Array, scales: Array | None = None) -> AffineMap:
        """scales * self[rows]."""
        factors = 1.0 if scales is None else scales
        if self.selection is None or not np.all(factors):
            return self.multiply_sparse(make_selection(rows, self.row_count, scales))
        columns, values = self.selection
        matrix = make_selection(columns[rows], self.column_count, factors * values[rows])
        return AffineMap(matrix, factors * self.offset[rows])

    def scale_rows(self, scales: Array | float) -> AffineMap:
        """scales * self."""
        return self.take_rows(np.arange(self.row_count), np.asarray(scales))

    def multiply(self, left: Array | sparse.sparray | LinearOperator, width: int = 1) -> AffineMap:
        """vec(left @ Z), where Z is this map's output with `width` columns, in C order."""
        if sparse.issparse(left):
            expanded = left if width == 1 else sparse.kron(left, sparse.eye_array(width))
            return self.multiply_sparse(sparse.csr_array(expanded))
        inputs = sparse.csr_array(self.to_dense()) if self.products else self.matrix
        offset = np.zeros(left.shape[0] * width)
        if self.offset.any():
            offset = np.ravel(left @ self.offset.reshape(-1, width))
        constant = AffineMap.from_constant(offset, self.column_count)
        return replace(constant, products=(Product(left, width, inputs),))

    def substitute(self, basis: sparse.csr_array, origin: Array | None = None) -> AffineMap:
        """The map of y, for x = origin + basis @ y."""
        offset = self.offset if origin is None or not origin.any() else self.evaluate(origin)
        products = filter(None, (product.substitute(basis) for product in self.products))
        return AffineMap(self.matrix @ basis, offset, tuple(products))
