"""The quadratic model of a loss on a working set."""

import numpy as np
from scipy.linalg import lapack

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.kernels.storage import GramHessian, Hessian
from hdcvx.families.regression.solvers.columns import DenseColumns
from hdcvx.linalg.cholesky import JITTER
from hdcvx.operators.design import compute_sparse_gram

MAX_GRAM_SIDE = 3_000
BLAS_SPEEDUP = 8
"""A multiplication in a matrix product costs this much less than one in a sweep."""


class Quadratic:
    """−`negative_gradient`ᵀΔ + ΔᵀHΔ/2, for Δ = `coef` − `start`. Kernels update it in place."""

    def __init__(
        self,
        columns: DenseColumns,
        row_weights: Array,
        gram: Array | None,
        start: Array,
        negative_gradient: Array,
    ) -> None:
        self.columns = columns
        self.row_weights = row_weights
        self.gram = gram
        self.start = start
        self.coef = start.copy()
        self.negative_gradient = negative_gradient
        self.hessian: Hessian
        if gram is None:
            self.hessian = columns.make_hessian(row_weights)
            self.shift = np.zeros(len(row_weights))
            self.diagonal = (columns.matrix * columns.matrix) @ row_weights
        else:
            self.hessian = GramHessian(gram)
            self.shift = np.zeros(len(start))
            self.diagonal = gram.diagonal()[: len(start)].copy()

    def compute_block(self, indices: Array) -> Array:
        """The rows and columns of H at `indices`."""
        if self.gram is not None:
            return self.gram[indices].take(indices, axis=1)
        rows = self.columns.matrix[indices]
        if self.columns.design.sparse:
            return compute_sparse_gram(rows.T, self.row_weights)
        rows *= np.sqrt(self.row_weights)
        return rows @ rows.T

    def compute_negative_gradient(self) -> Array:
        """Minus the gradient at `coef`."""
        if self.gram is not None:
            return self.negative_gradient - self.shift
        return self.negative_gradient - self.columns.matrix @ (self.row_weights * self.shift)

    def set_coefficients(self, indices: Array, values: Array) -> None:
        """Change `coef` at `indices`, and update `shift`."""
        changes = np.zeros(len(self.coef))
        changes[indices] = values - self.coef[indices]
        self.coef[indices] = values
        if self.gram is None:
            self.shift += changes @ self.columns.matrix
        else:
            self.shift += changes[indices] @ self.gram[indices, : len(changes)]

    def estimate_newton_sweeps(self) -> float:
        """The cost of a Newton step on the non-zero coefficients, in sweeps."""
        count = np.count_nonzero(self.coef) + 1
        if count > MAX_GRAM_SIDE:
            return np.inf
        visit_cost = self.columns.visit_cost if self.gram is None else len(self.coef)
        block_cost = count**2 * (visit_cost / BLAS_SPEEDUP / 4 if self.gram is None else 10)
        call_cost = 3e5
        return (call_cost + block_cost + count**3 / BLAS_SPEEDUP) / (count * (visit_cost + 50))


def solve_definite_system(matrix: Array, vector: Array) -> Array | None:
    """matrix⁻¹·vector, or None if the symmetric `matrix` is indefinite beyond rounding."""
    regularized = matrix.copy()
    regularized.flat[:: len(matrix) + 1] *= 1 + JITTER
    _, solution, info = lapack.dposv(regularized.T, vector, lower=True, overwrite_a=True)
    return None if info else solution
