"""The design matrix: one private copy, centred implicitly, dense or sparse."""

from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array, is_sparse, make_read_only
from hdcvx._utils.threads import get_thread_count, map_threads, split_range
from hdcvx._utils.types import SparseArray
from hdcvx.operators.design_kernels import (
    add_row_products,
    compute_sparse_moments,
    gather_columns,
    shift_and_transpose,
    shift_rows,
)

type DesignMatrix = Any
"""A float64 array or a CSC array; `Design.sparse` says which."""

THREADED_ENTRIES = 1_000_000
CONSTANT_RTOL = 64 * np.finfo(float).eps
"""A column whose entries all agree to this relative tolerance varies only by rounding."""


class Design:
    """X, seen through its centred columns when there is an intercept.

    `matrix` is X less `offsets`, a value taken from each column, which removes a large common
    mean without rounding and turns a column that is constant, up to rounding, into exact zeros.
    `means` is what is still to be subtracted; products do that, so a sparse X stays sparse. `norms`
    are the weighted root mean squares of the centred columns, and `correlations` their weighted
    products with `y`, which come from the same pass.
    """

    def __init__(
        self,
        X: DesignMatrix,
        weights: Array,
        *,
        center: bool,
        owned: bool = False,
        y: Array | None = None,
    ) -> None:
        """Take a float64 array or a new CSC array; an `owned` array is overwritten."""
        self.shape: tuple[int, int] = X.shape
        self.sparse = is_sparse(X)
        self.matrix: DesignMatrix
        shift = _shift_sparse if self.sparse else _shift_dense
        weighted_y = np.zeros(len(weights)) if y is None else weights * y
        self.matrix, self.offsets, (means, squares, products) = shift(
            X, weights, weighted_y, center, owned
        )
        self.means: Array = means if center else np.zeros(X.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            self.norms: Array = np.sqrt(np.maximum(squares - self.means**2, 0.0))
            self.correlations: Array = products - weighted_y.sum() * self.means
        if center:
            self._zero_constant_columns(weights)

    def _zero_constant_columns(self, weights: Array) -> None:
        """Make columns exactly constant where scaling would turn their rounding into a feature."""
        tolerances = CONSTANT_RTOL * np.abs(self.offsets)
        for column in np.flatnonzero((self.norms < tolerances) & (self.norms > 0)):
            if self.sparse:  # Only a column that stores every row has an offset.
                values = self.matrix.data[slice(*self.matrix.indptr[column : column + 2])]
            else:
                values = self.matrix[:, column]
            if np.abs(values[weights > 0]).max() <= tolerances[column]:
                values[weights > 0] = 0.0
                self.means[column] = self.norms[column] = self.correlations[column] = 0.0

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return self.matrix.size

    @property
    def scales(self) -> Array:
        """`norms`, with 1 for each column whose norm is 0."""
        return np.where(self.norms > 0, self.norms, 1.0)

    def apply(self, coefs: Array) -> Array:
        """Centred X times a vector, or times each row of a matrix."""
        nonzero_indices = np.flatnonzero(coefs if coefs.ndim == 1 else coefs.any(axis=0))
        fit_count = coefs.size // self.shape[1]
        # A gathered entry costs far more than a streamed one.
        if self.size < 20_000 or 24 * nonzero_indices.size > self.shape[1] * min(fit_count, 12):
            return coefs @ self.matrix.T - (coefs @ self.means)[..., None]
        coefs = coefs[..., nonzero_indices]
        if self.sparse:
            return (
                coefs @ self.matrix[:, nonzero_indices].T
                - (coefs @ self.means[nonzero_indices])[..., None]
            )
        return coefs @ self.get_columns(nonzero_indices)

    def apply_adjoint(self, residuals: Array) -> Array:
        """The transpose of centred X times a vector, or times each row of a matrix."""
        # BLAS is faster with the long side of the product first.
        is_tall = not self.sparse and self.shape[0] > self.shape[1]
        product = (self.matrix.T @ residuals.T).T if is_tall else residuals @ self.matrix
        product -= residuals.sum(axis=-1, keepdims=True) * self.means
        return product

    def get_columns(self, index: Array, out: Array | None = None) -> Array:
        """The centred columns at `index`, as the rows of a dense array."""
        if out is None:
            out = np.empty((len(index), self.shape[0]))
        if self.sparse:
            np.subtract(self.matrix[:, index].T.toarray(), self.means[index, None], out=out)
        elif self.matrix.flags.c_contiguous:
            gather_columns(self.matrix, np.array(index, dtype=np.uint64), self.means, out)
        else:
            np.take(self.matrix.T, index, axis=0, out=out, mode="clip")  # "raise" would buffer.
            out -= self.means[index, None]
        return out

    def centred(self) -> Array:
        """All of centred X, as a new dense array."""
        return (self.matrix.toarray() if self.sparse else self.matrix) - self.means

    def get_original(self, rows: Array | slice = slice(None)) -> DesignMatrix:
        """Rows of X as the user gave them, up to rounding, in a new array."""
        if not self.sparse:
            return self.matrix[rows] + self.offsets
        matrix = self.matrix.copy()
        matrix.data += np.repeat(self.offsets, np.diff(matrix.indptr))
        return matrix[rows]


def _shift_dense(
    X: Array, weights: Array, weighted_y: Array, center: bool, owned: bool
) -> tuple[Array, Array, Array]:
    if not (X.flags.c_contiguous or X.flags.f_contiguous):
        X = np.ascontiguousarray(X)
        owned = True
    offsets = X[weights.argmax()].copy() if center else np.zeros(X.shape[1])
    by_column = not X.flags.c_contiguous
    # A tall design is read by columns, and transposing it costs little more than the copy itself.
    transpose = not (owned or by_column) and X.size >= THREADED_ENTRIES and len(X) >= 2 * X.shape[1]
    matrix = X if owned else np.empty_like(X, order="F" if transpose else "K")
    source, out = (make_read_only(X.T), matrix.T) if by_column else (make_read_only(X), matrix)

    def shift_slice(row_slice: slice) -> Array:
        if by_column:
            moments = np.zeros((3, row_slice.stop - row_slice.start))
            shift_rows(
                source[row_slice],
                offsets[row_slice],
                weights,
                weighted_y,
                out[row_slice],
                moments,
                True,
            )
            return moments
        moments = np.zeros((3, X.shape[1]))
        rows = source[row_slice], offsets, weights[row_slice], weighted_y[row_slice]
        if transpose:
            shift_and_transpose(*rows, matrix.T, moments, row_slice.start)
        else:
            shift_rows(*rows, out[row_slice], moments, False)
        return moments

    if X.size < THREADED_ENTRIES:
        return matrix, offsets, shift_slice(slice(0, len(source)))
    partial_moments = map_threads(shift_slice, split_range(len(source), get_thread_count()))
    with np.errstate(invalid="ignore"):
        return (
            matrix,
            offsets,
            np.hstack(partial_moments) if by_column else np.sum(partial_moments, axis=0),
        )


def _shift_sparse(
    X: SparseArray, weights: Array, weighted_y: Array, center: bool, owned: bool
) -> tuple[SparseArray, Array, Array]:
    # A column with a zero in it has a mean within √n standard deviations, so only full columns
    # can have a mean that dominates their variation.
    n, p = X.shape
    counts = np.diff(X.indptr)
    offsets = np.zeros(p)
    if center:
        for column in np.flatnonzero(counts == n):
            values = X.data[X.indptr[column] : X.indptr[column + 1]]
            offsets[column] = values[weights.argmax()]
            values -= offsets[column]
    moments = np.empty((3, p))
    compute_sparse_moments(*get_unsigned_structure(X), X.data, weights, weighted_y, moments)
    return X, offsets, moments


def get_unsigned_structure(matrix: SparseArray) -> tuple[Array, Array]:
    """A compressed matrix's pointers and indices, unsigned so that kernels need no sign test."""
    indices = matrix.indices
    unsigned_indices = (
        indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)
    )
    return matrix.indptr.astype(np.uint64), unsigned_indices


def compute_sparse_gram(matrix: SparseArray, weights: Array) -> Array:
    """matrixᵀ·diag(weights)·matrix, as a dense array."""
    rows = matrix.tocsr()
    (n, p) = matrix.shape
    gram = np.zeros((p, p))
    if 4 * rows.nnz > n * p:  # BLAS is faster on these, a few rows at a time.
        for row_slice in split_range(n, 1 + n * p // max(THREADED_ENTRIES, p * p)):
            block = rows[row_slice].toarray() * np.sqrt(weights[row_slice, None])
            gram += block.T @ block
        return gram
    rows.sort_indices()
    add_row_products(*get_unsigned_structure(rows), rows.data, np.array(weights), gram)
    return gram + np.tril(gram, -1).T
