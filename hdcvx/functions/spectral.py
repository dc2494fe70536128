"""Functions of a matrix's singular values or eigenvalues. Matrices are flattened in C order."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import DOMAIN_RTOL, Curvature, Function, Norm, Structure
from hdcvx.functions.smooth import solve_log_prox
from hdcvx.functions.sorted_sum import SortedNorm

GRAM_THRESHOLD_RATIO = 1e-3
"""A Gram matrix resolves the singular values above this fraction of the largest to 1e-10."""


class SingularValueNorm(Norm):
    """A sorted ℓ1 norm of the singular values, such as the operator norm."""

    is_sparsifying = False
    weight: Array

    def __init__(self, shape: tuple[int, int], weight: Array | float = 1.0) -> None:
        self.shape = shape
        self.size = shape[0] * shape[1]
        self.weight = np.array(np.broadcast_to(weight, min(shape)), dtype=float)

    def _get_singular_values(self, z: Array) -> Array:
        return np.linalg.svdvals(z.reshape(self.shape))

    def value(self, z: Array) -> float:
        return float(self.weight @ self._get_singular_values(z))

    def get_dual_norm(self, dual: Array) -> float:
        return SortedNorm(self.weight).get_dual_norm(self._get_singular_values(dual))

    def prox(self, v: Array, step: Array | float) -> Array:
        left, values, right = np.linalg.svd(v.reshape(self.shape), full_matrices=False)
        return ((left * SortedNorm(self.weight).prox(values, step)) @ right).ravel()


class NuclearNorm(SingularValueNorm):
    """weight·(the sum of the singular values)."""

    def _get_wide(self, z: Array) -> Array:
        matrix = z.reshape(self.shape)
        return matrix if self.shape[0] <= self.shape[1] else matrix.T

    def _flatten_wide(self, wide: Array) -> Array:
        return (wide if self.shape[0] <= self.shape[1] else wide.T).ravel()

    def get_dual_norm(self, dual: Array) -> float:
        wide = self._get_wide(dual)
        return math.sqrt(max(np.linalg.eigvalsh(wide @ wide.T)[-1], 0.0)) / self.weight[0]

    def _get_leading(self, wide: Array, threshold: Array | float) -> tuple[Array, Array]:
        """The singular values above `threshold`, and their left vectors."""
        squares, vectors = np.linalg.eigh(wide @ wide.T)
        values = np.sqrt(np.maximum(squares, 0.0))
        if threshold < GRAM_THRESHOLD_RATIO * values[-1]:
            vectors, values, _ = np.linalg.svd(wide, full_matrices=False)
        return values[values > threshold], vectors[:, values > threshold]

    def prox(self, v: Array, step: Array | float) -> Array:
        wide = self._get_wide(v)
        threshold = step * self.weight[0]
        values, vectors = self._get_leading(wide, threshold)
        return self._flatten_wide((vectors * (1 - threshold / values)) @ (vectors.T @ wide))

    def get_structure(self, z: Array, dual: Array, step: Array | float) -> Structure | None:
        _, vectors = self._get_leading(self._get_wide(z + step * dual), step * self.weight[0])
        if vectors.shape[1] == min(self.shape):
            return None
        low_rank = self._flatten_wide(vectors @ (vectors.T @ self._get_wide(z)))
        return Structure(np.ones(self.size, dtype=bool), low_rank)


class _OfSymmetricPart(Function):
    """A function of (Z + Zᵀ)/2, as cvxpy's are, whose dual is therefore symmetric."""

    is_finite = False

    def __init__(self, side: int, weight: float = 1.0) -> None:
        self.side = side
        self.size = side * side
        self.weight = weight

    def _symmetrize(self, z: Array) -> Array:
        matrix = z.reshape(self.side, self.side)
        return (matrix + matrix.T) / 2

    def _rebuild(self, z: Array, values: Array, vectors: Array) -> Array:
        """z with its symmetric part replaced by the one that has these non-negative values."""
        factor = vectors[:, values > 0] * np.sqrt(values[values > 0])
        matrix = z.reshape(self.side, self.side)
        return (factor @ factor.T + (matrix - matrix.T) / 2).ravel()

    def _is_congruence(self, scales: Array) -> bool:
        roots = np.sqrt(scales[:: self.side + 1])
        return np.allclose(np.outer(roots, roots).ravel(), scales, 1e-14, 0.0)

    def _is_symmetric(self, dual: Array) -> bool:
        asymmetry = np.abs(self._symmetrize(dual).ravel() - dual).max()
        return bool(asymmetry <= DOMAIN_RTOL * np.abs(dual).max())


class SemidefiniteCone(_OfSymmetricPart):
    """The constraint that the symmetric part is positive semidefinite."""

    def value(self, z: Array) -> float:
        return 0.0

    def get_violation(self, z: Array) -> float:
        return max(-float(np.linalg.eigvalsh(self._symmetrize(z))[0]), 0.0)

    def prox(self, v: Array, step: Array | float) -> Array:
        return self._rebuild(v, *np.linalg.eigh(self._symmetrize(v)))

    def rescale_rows(self, scales: Array) -> tuple[Function, float] | None:
        return (self, 0.0) if self._is_congruence(scales) else None

    def get_dual_interior(self) -> Array:
        return -np.eye(self.side).ravel()

    def get_dual_excess(self, dual: Array) -> Array:
        if not self._is_symmetric(dual):
            return np.array([math.inf])
        values = np.linalg.eigvalsh(self._symmetrize(dual))
        return np.array([values[-1] + DOMAIN_RTOL / 100 * min(values[0], 0.0)])

    def conjugate(self, dual: Array) -> float:
        return 0.0 if self.get_dual_excess(dual)[0] <= 0 else math.inf

    def get_gap(self, z: Array, dual: Array) -> float:
        return abs(float(dual @ z))

    def project_dual(self, dual: Array) -> Array:
        return -self.prox(-self._symmetrize(dual).ravel(), 1.0)

    def get_structure(self, z: Array, dual: Array, step: Array | float) -> Structure:
        values, vectors = np.linalg.eigh(self._symmetrize(z + step * dual))
        basis = vectors[:, values > 0]
        values, rotation = np.linalg.eigh(basis.T @ self._symmetrize(z) @ basis)
        return Structure(np.ones(self.size, dtype=bool), self._rebuild(z, values, basis @ rotation))


class NegativeLogDet(_OfSymmetricPart):
    """−weight·log det of the symmetric part."""

    is_smooth = True
    weight: float

    @property
    def natural_scale(self) -> float:
        return self.weight * self.side

    def value(self, z: Array) -> float:
        try:
            root = np.linalg.cholesky(self._symmetrize(z))
        except np.linalg.LinAlgError:
            return math.inf
        return -2 * self.weight * float(np.log(root.diagonal()).sum())

    def rescale_rows(self, scales: Array) -> tuple[Function, float] | None:
        shift = self.weight * float(np.log(scales[:: self.side + 1]).sum())
        return (self, shift) if self._is_congruence(scales) else None

    def gradient(self, z: Array) -> Array:
        if self.value(z) == math.inf:
            return np.full(self.size, np.nan)
        return -self.weight * self._symmetrize(np.linalg.inv(self._symmetrize(z))).ravel()

    def curvature(self, z: Array) -> Curvature:
        variances = self.gradient(z)[:: self.side + 1]
        return Curvature(np.outer(variances, variances).ravel() / self.weight)

    def prox(self, v: Array, step: Array | float) -> Array:
        values, vectors = np.linalg.eigh(self._symmetrize(v))
        return self._rebuild(v, solve_log_prox(values, step * self.weight), vectors)

    def conjugate(self, dual: Array) -> float:
        if not self._is_symmetric(dual):
            return math.inf
        return self.value(-dual / self.weight) - self.weight * self.side

    def project_dual(self, dual: Array) -> Array:
        return self._symmetrize(dual).ravel()
