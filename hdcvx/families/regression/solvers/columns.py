"""The columns of a working set, gathered so that products with them are cheap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array, is_sparse
from hdcvx._utils.types import SparseArray
from hdcvx.families.regression.kernels.storage import DenseHessian, Hessian, SparseHessian
from hdcvx.losses.regression import Regression
from hdcvx.operators.design import compute_sparse_gram, get_unsigned_structure


class FactoredHessian(NamedTuple):
    """A Hessian H in η that is not diagonal."""

    compute_factor: Callable[[Array], Array]
    """The map from columns X to B with BᵀB = XᵀHX."""
    damping: float
    """What a Gram matrix adds to its diagonal, times each column's squared norm."""


class DenseColumns:
    """Centred columns as the rows of a buffer. Row 0 is the intercept's: ones, or else zeros."""

    def __init__(self, data: Regression) -> None:
        self.design = data.design
        self.indices = np.empty(0, dtype=np.int64)
        self._buffer = np.full((1, len(data.y)), float(data.intercept))
        self.matrix: Array | SparseArray = self._buffer
        self.norms = np.array([float(data.intercept)])
        self.visit_cost = 2.0 * len(data.y)
        """The multiplications that one coordinate's update costs."""
        self.factored: FactoredHessian | None = None
        """If set, it takes the place of row weights in every Hessian."""

    def _set_indices(self, indices: Array) -> None:
        self.indices = indices
        self.norms = np.concatenate([self.norms[:1], self.design.norms[indices]])

    def make_hessian(self, weights: Array) -> Hessian:
        """The Hessian under the row `weights`, in implicit form."""
        if self.factored is None:
            return self._make_weighted_hessian(weights)
        factor = self._compute_factor(self.factored, self.matrix.shape[0])
        return DenseHessian(factor.T.copy(), np.ones(len(factor)))

    def _make_weighted_hessian(self, weights: Array) -> Hessian:
        return DenseHessian(self.matrix, weights)

    def _compute_factor(self, factored: FactoredHessian, stop: int) -> Array:
        columns = self.matrix[:stop].T
        return factored.compute_factor(columns.toarray("C") if is_sparse(columns) else columns)

    def add(self, columns: Array) -> None:
        """Append columns of the design."""
        count = len(self.matrix)
        total = len(self.matrix) + len(columns)
        if total > len(self._buffer):
            # Unused rows cost no memory until they are written.
            self._buffer = np.empty(
                (min(4 * total, self.design.shape[1] + 1), self.matrix.shape[1])
            )
            self._buffer[:count] = self.matrix
        self.design.get_columns(columns, out=self._buffer[count:total])
        self.matrix = self._buffer[:total]
        self._set_indices(np.concatenate([self.indices, columns]))

    def retain(self, indices: Array) -> None:
        """Keep the coordinates at increasing `indices`, which begin with the intercept."""
        self._buffer[: len(indices)] = self.matrix[indices]
        self.matrix = self._buffer[: len(indices)]
        self._set_indices(self.indices[indices[1:] - 1])

    def get_means(self) -> Array:
        """The means of the stored columns, which the intercept absorbs."""
        return np.zeros(len(self.indices))

    def compute_gram(self, weights: Array, first: int, stop: int) -> Array:
        """The rows from `first` on of the Hessian of the first `stop` coordinates."""
        if self.factored is None:
            return self._compute_weighted_gram(weights, first, stop)
        factor = self._compute_factor(self.factored, stop)
        block = factor[:, first:].T @ factor
        diagonal = np.einsum("ii->i", block[:, first:])
        diagonal += self.factored.damping * self.norms[first:stop] ** 2
        return block

    def _compute_weighted_gram(self, weights: Array, first: int, stop: int) -> Array:
        matrix = self.matrix[:stop]
        if weights[0] == weights[-1] and weights.min() == weights.max():
            block = matrix[first:] @ matrix.T
            block *= weights[0]
            return block
        if first:
            return (matrix[first:] * weights) @ matrix.T
        scaled = matrix * np.sqrt(weights)
        return scaled @ scaled.T


class SparseColumns(DenseColumns):
    """Columns of a sparse design as the rows of a CSR array. They are not centred."""

    matrix: SparseArray

    def __init__(self, data: Regression) -> None:
        import scipy.sparse as sp

        super().__init__(data)
        self.matrix = sp.csr_array(self.matrix)
        self._set_indices(self.indices)

    def _set_indices(self, indices: Array) -> None:
        super()._set_indices(indices)
        self.visit_cost = 12.0 * max(self.matrix.nnz, 1) / self.matrix.shape[0]
        self._csc = get_unsigned_structure(self.matrix)

    def _make_weighted_hessian(self, weights: Array) -> Hessian:
        values = self.matrix.data
        return SparseHessian(*self._csc, values, values * weights[self.matrix.indices], weights)

    def add(self, columns: Array) -> None:
        import scipy.sparse as sp

        self.matrix = sp.vstack([self.matrix, self.design.matrix[:, columns].T], format="csr")
        self._set_indices(np.concatenate([self.indices, columns]))

    def retain(self, indices: Array) -> None:
        self.matrix = self.matrix[indices]
        self._set_indices(self.indices[indices[1:] - 1])

    def get_means(self) -> Array:
        return self.design.means[self.indices]

    def _compute_weighted_gram(self, weights: Array, first: int, stop: int) -> Array:
        matrix = self.matrix if stop == self.matrix.shape[0] else self.matrix[:stop]
        if 2 * first < stop:
            return compute_sparse_gram(matrix.T, weights)[first:]
        row_slice = matrix[first:]
        row_slice.data = row_slice.data * weights[row_slice.indices]
        if 10 * matrix.nnz > matrix.shape[0] * matrix.shape[1]:
            return row_slice.toarray() @ matrix.toarray().T
        return (row_slice @ matrix.T).toarray()


def make_columns(data: Regression) -> DenseColumns:
    """An empty working set."""
    return SparseColumns(data) if data.design.sparse else DenseColumns(data)
