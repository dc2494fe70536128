"""Two ways to hold a large matrix without forming it: as factors, and as its observed entries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.operators.entry_kernels import multiply, multiply_transposed, sample_product

MAX_DENSE_ENTRIES = 250_000_000


def check_dense_size(shape: tuple[int, int], remedy: str) -> None:
    """Refuse to form a matrix of more than two gigabytes."""
    if shape[0] * shape[1] > MAX_DENSE_ENTRIES:
        raise MemoryError(
            f"a dense {shape[0]:,} × {shape[1]:,} matrix has more than "
            f"{MAX_DENSE_ENTRIES:,} entries; {remedy}"
        )


def compute_mean(values: Array) -> float:
    """The mean of a vector, exact if it is constant, and 0 if it is empty."""
    return float(values[0] + np.mean(values - values[0])) if values.size else 0.0


def orthonormalize(block: Array) -> tuple[Array, Array]:
    """An orthonormal basis and a square core whose product is `block`.

    Columns that are far from dependent need only their Gram matrix, which is several times faster
    than Householder reflections.
    """
    gram = block.T @ block
    norms = np.sqrt(gram.diagonal())
    if norms.size and norms.min() > 0:
        squares, rotation = np.linalg.eigh(gram / np.outer(norms, norms))
        if squares[0] > 0.02 * squares[-1]:
            roots = np.sqrt(squares)
            return block @ (rotation / np.outer(norms, roots)), (rotation * roots).T * norms
    return np.linalg.qr(block)


@dataclass(frozen=True, eq=False)
class LowRank:
    """intercept + left @ diag(singular_values) @ right.T, with orthonormal columns on both sides.

    `rank` and `singular_values` describe the product, without the intercept.
    """

    left: Array
    singular_values: Array
    right: Array
    intercept: float = 0.0

    @classmethod
    def constant(cls, shape: tuple[int, int], intercept: float = 0.0) -> LowRank:
        return cls(np.zeros((shape[0], 0)), np.zeros(0), np.zeros((shape[1], 0)), intercept)

    @classmethod
    def from_matrix(cls, matrix: LowRank | Array) -> LowRank:
        """Decompose a matrix, leaving out the singular values that are rounding error."""
        if isinstance(matrix, LowRank):
            return matrix
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        # LAPACK's divide and conquer can return a zero as 32 rounding errors of the largest.
        rounding_scale = 64 * np.finfo(float).eps * values.max(initial=0.0)
        return cls(left, values, right.T).select_components(values > rounding_scale)

    @classmethod
    def from_product(cls, left: Array, right: Array) -> LowRank:
        """Decompose left @ right.T."""
        left_basis, left_core = orthonormalize(left)
        right_basis, right_core = orthonormalize(right)
        core = cls.from_matrix(left_core @ right_core.T)
        return cls(left_basis @ core.left, core.singular_values, right_basis @ core.right)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def rank(self) -> int:
        return self.singular_values.size

    def select_components(self, components: Array | slice) -> LowRank:
        """The intercept plus the components that an index selects."""
        values = self.singular_values[components]
        return LowRank(self.left[:, components], values, self.right[:, components], self.intercept)

    def with_intercept(self, intercept: float) -> LowRank:
        """The same matrix with another intercept; the product absorbs the difference."""
        if intercept == self.intercept:
            return self
        difference = np.full(len(self.left), self.intercept - intercept)
        left = np.column_stack([self.left * self.singular_values, difference])
        right = np.column_stack([self.right, np.ones(len(self.right))])
        return replace(self.from_product(left, right), intercept=intercept)

    def shrink(self, threshold: float) -> LowRank:
        """Soft-threshold the singular values."""
        values = self.singular_values - threshold
        return replace(self, singular_values=values).select_components(values > 0)

    def get_entries(self, rows: Array, columns: Array) -> Array:
        """The entries at paired indices, in memory that does not grow with the rank."""
        entries = np.zeros(np.broadcast_shapes(np.shape(rows), np.shape(columns)))
        for left, right in zip(
            self.left.T * self.singular_values[:, None], self.right.T, strict=True
        ):
            entries += left[rows] * right[columns]
        entries += self.intercept
        return entries

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        check_dense_size(self.shape, "use the factors, or predict(rows, columns)")
        dense = (self.left * self.singular_values) @ self.right.T
        if self.intercept:
            dense += self.intercept
        return np.asarray(dense, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Entries:
    """Some entries of a matrix, stored by rows. As an operator, it is zero elsewhere."""

    shape: tuple[int, int]
    starts: Array
    columns: Array
    values: Array

    @classmethod
    def from_mask(cls, matrix: Array, observed: Array) -> Entries:
        flat_indices = np.flatnonzero(observed)
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(observed, axis=1))])
        return cls.from_rows(matrix.shape, starts, flat_indices % matrix.shape[1], matrix[observed])

    @classmethod
    def from_rows(
        cls, shape: tuple[int, ...], starts: Array, columns: Array, values: Array
    ) -> Entries:
        """Copy arrays in the layout of CSR into the types that the kernels take."""
        return cls(
            (int(shape[0]), int(shape[1])),
            np.array(starts, dtype=np.uint64),
            np.array(columns, dtype=np.uint32),
            np.array(values, dtype=np.float64),
        )

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.starts).astype(np.intp))

    def with_values(self, values: Array) -> Entries:
        return replace(self, values=values)

    def subset(self, indices: Array | slice) -> Entries:
        """The entries at the given indices of `values`, in their stored order."""
        indices = np.sort(np.arange(self.values.size)[indices])
        starts = np.searchsorted(indices, self.starts.astype(np.intp))
        return self.from_rows(self.shape, starts, self.columns[indices], self.values[indices])

    def sample_product(self, fit: LowRank) -> Array:
        """The entries of `fit` at these indices, without its intercept."""
        left = _as_row_major(fit.left * fit.singular_values)
        return sample_product(self.starts, self.columns, left, _as_row_major(fit.right))

    def subtract_fit(self, fit: LowRank | Array) -> Entries:
        if not isinstance(fit, LowRank):
            return self.with_values(self.values - fit[self.rows, self.columns])
        # The intercept is subtracted first, so a large one costs no digits of the product.
        values = self.values - fit.intercept if fit.intercept else self.values
        return self.with_values(values - self.sample_product(fit))

    def center(self) -> tuple[Entries, float]:
        """The entries minus their mean, and that mean."""
        mean = compute_mean(self.values)
        return self.with_values(self.values - mean), mean

    def apply(self, block: Array) -> Array:
        return multiply(self.starts, self.columns, self.values, _as_row_major(block))

    def apply_adjoint(self, block: Array) -> Array:
        return multiply_transposed(
            self.starts, self.columns, self.values, _as_row_major(block), self.shape[1]
        )

    def project_on_components(self, fit: LowRank) -> Array:
        """The inner product with each of the unit rank-one components of `fit`."""
        return np.einsum("ik,ik->k", fit.left, self.apply(fit.right))

    def to_dense(self, fill: float = 0.0) -> Array:
        check_dense_size(self.shape, "pass lam > 0, which gives a fit of low rank")
        dense = np.full(self.shape, fill)
        dense[self.rows, self.columns] = self.values
        return dense

    def to_sparse(self) -> SparseArray:
        import scipy.sparse

        return scipy.sparse.csr_array((self.values, self.columns, self.starts), shape=self.shape)


def _as_row_major(block: Array) -> Array:
    return np.require(block, np.float64, ["C", "W"])
