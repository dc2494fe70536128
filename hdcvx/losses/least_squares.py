"""The squared loss, with the decomposition of X that minimises it."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import raise_if_cancelled, wait_for
from hdcvx.losses.regression import Regression
from hdcvx.operators.design import DesignMatrix
from hdcvx.operators.matrices import orthonormalize

MAX_DENSE_ENTRIES = 50_000_000
"""The most entries of the triangular factor, which has p columns and at most min(n, p + 1) rows."""
MAX_UNTIMED_FLOPS = 1e9
"""A decomposition with min(n, p)·np below this is too short to need a deadline."""
MAX_GRAM_CONDITION = 1e8
_BLOCK_ENTRIES = 100_000


def try_cholesky(gram: Array) -> Array | None:
    """The upper factor of a Gram matrix; None if squaring the condition number loses too much."""
    from scipy.linalg.lapack import dpocon

    try:
        factor = np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:
        return None
    return (
        factor
        if dpocon(factor, np.abs(gram).sum(axis=0).max())[0] > 1 / MAX_GRAM_CONDITION
        else None
    )


class ColumnSpace:
    """The span of the centred X: with its columns scaled to one, X·vectors/values is orthonormal.

    The scaling keeps the rank from depending on the columns' units. Where that rank is below
    p, the vectors are orthonormal too.
    """

    def __init__(self, data: Regression) -> None:
        self.data = data
        n, p = data.design.shape
        self.varying = data.design.norms > 0
        self.scales = data.design.scales
        if p < n and self._decompose_gram():
            return
        triangle: Array = np.zeros((0, p + 1))
        for block in self._iterate_blocks():
            triangle = np.vstack([triangle, block])
            if len(triangle) > p + 1:
                triangle = np.linalg.qr(triangle, mode="r")
        # LAPACK is faster on a tall matrix than on a wide one.
        right, values, left = np.linalg.svd((triangle[:, :-1] / self.scales).T, full_matrices=False)
        retained_mask = values > np.finfo(float).eps * max(8, np.sqrt(n * p)) * values[0]
        self.values = values[retained_mask]
        self.vectors = right[:, retained_mask]
        self._fit_coordinates = left[retained_mask] @ triangle[:, -1] / self.values

    def _iterate_blocks(self) -> Iterator[Array]:
        """Consecutive rows of the weighted [X, y], so that X is never dense as a whole."""
        data = self.data
        design = self.data.design
        matrix = design.matrix.tocsr() if design.sparse else design.matrix
        block_row_count = max(_BLOCK_ENTRIES // design.shape[1], 2 * min(design.shape))
        for start in range(0, design.shape[0], block_row_count):
            raise_if_cancelled()
            rows = slice(start, start + block_row_count)
            row_slice = matrix[rows].toarray() if design.sparse else matrix[rows]
            block = np.empty((len(row_slice), design.shape[1] + 1))
            np.subtract(row_slice, design.means, out=block[:, :-1])
            block[:, -1] = data.y[rows]
            block *= np.sqrt(data.weights[rows, None])
            yield block

    def _decompose_gram(self) -> bool:
        """Decompose by Cholesky factorisation; False if the columns are ill-conditioned."""
        from scipy.linalg.lapack import dtrtri

        gram = np.asarray(sum(block.T @ block for block in self._iterate_blocks()))
        factor = try_cholesky(gram[:-1, :-1] / np.outer(self.scales, self.scales))
        if factor is None:
            return False
        self.values = np.ones(len(factor))
        self.vectors = dtrtri(factor)[0]
        self._fit_coordinates = (gram[-1, :-1] / self.scales) @ self.vectors
        return True

    @property
    def rank(self) -> int:
        return self.values.size

    @functools.cached_property
    def _minimum_norm_map(self) -> Array:
        """Maps coordinates to the minimum-norm coefficients, in the user's units."""
        if self.rank == len(self.scales):
            return self.vectors / self.scales[:, None]
        # Householder QR is stable on rows of very different norms if the largest come first.
        order = np.argsort(-self.scales * self.varying)
        basis, core = orthonormalize((self.vectors * (self.scales * self.varying)[:, None])[order])
        return (basis @ np.linalg.inv(core).T)[np.argsort(order)] * self.varying[:, None]

    def _project_residual(self, coef: Array) -> Array:
        data = self.data
        negative_gradient = data.design.apply_adjoint(
            data.weights * (data.y - data.design.apply(coef))
        )
        return (negative_gradient / self.scales) @ self.vectors / self.values

    def compute_suboptimality(self, coef: Array) -> float:
        """How far the loss at `coef` is above its minimum: half the squared projected residual."""
        projected = self._project_residual(coef)
        return float(projected @ projected) / 2

    def fit_minimum_norm(self, start: Array | None = None) -> Array:
        """The minimum-norm minimiser, refined by Newton steps from the direct fit or `start`."""
        if start is None:
            start = self._minimum_norm_map @ self._fit_coordinates
        elif self.rank < len(start):
            start = self._minimum_norm_map @ ((start * self.scales) @ self.vectors)
        best = start
        error = self._project_residual(start)
        for _ in range(2):
            candidate = best + self._minimum_norm_map @ (error / self.values)
            candidate_error = self._project_residual(candidate)
            if candidate_error @ candidate_error < error @ error:
                best = candidate
                error = candidate_error
            if error @ error < 1e-28 * self.data.null_value:
                break
        return best

    def compute_variances(self, combinations: Array | None = None) -> Array:
        """aᵀ(XᵀX/n)⁻¹a for each row a, by default for each coefficient."""
        roots = self._minimum_norm_map / self.values
        return ((roots if combinations is None else combinations @ roots) ** 2).sum(axis=-1)


class LeastSquares(Regression):
    """(1/2n)‖y − b0 − Xb‖². It takes the arguments of `Regression`."""

    def _set_observations(
        self, matrix: DesignMatrix, response: Array, weights: Array, *, owned: bool
    ) -> None:
        self._space: ColumnSpace | None = None
        super()._set_observations(matrix, response, weights, owned=owned)

    @property
    def can_decompose(self) -> bool:
        n, p = self.design.shape
        return min(n, p) * p <= max(MAX_DENSE_ENTRIES, self.size)

    @property
    def space_is_cheap(self) -> bool:
        """Whether `space` is cached, or costs less than `MAX_UNTIMED_FLOPS`."""
        n, p = self.design.shape
        return self._space is not None or min(n, p) * n * p < MAX_UNTIMED_FLOPS

    @property
    def space(self) -> ColumnSpace:
        return self.get_space(math.inf)

    def get_space(self, seconds: float) -> ColumnSpace:
        """The decomposition; `TimeoutError` if it takes longer than `seconds`."""
        if self._space is None:
            decompose = functools.partial(ColumnSpace, self)
            self._space = decompose() if self.space_is_cheap else wait_for(decompose, seconds)
        return self._space
