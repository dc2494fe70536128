"""Separable functions that are piecewise linear or quadratic, each given by its conjugate."""

import math

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Lifting, Norm, Term, broadcast_rows
from hdcvx.functions.separable import Separable
from hdcvx.operators.affine import AffineMap


class PiecewiseLinear(Separable):
    """Σ max(lower_i·z_i, upper_i·z_i): an absolute value, a hinge or a pinball loss.

    An infinite slope is a constraint: [0, inf] is z ≤ 0, [−inf, 0] is z ≥ 0, and both is z = 0.
    """

    is_sparsifying = True

    def __init__(self, size: int, lower: Array | float, upper: Array | float) -> None:
        self.size = size
        self.lower = broadcast_rows(lower, size)
        self.upper = broadcast_rows(upper, size)
        self.is_finite = bool(np.isfinite(self.upper - self.lower).all())

    def _get_slopes(self, z: Array) -> Array:
        return np.where(z > 0, self.upper, self.lower)

    def _get_finite_slopes(self, z: Array) -> Array:
        slopes = self._get_slopes(z)
        return slopes if self.is_finite else np.where(np.isinf(slopes), 0.0, slopes)

    def value(self, z: Array) -> float:
        return float(self._get_finite_slopes(z) @ z)

    def get_violation(self, z: Array) -> float:
        if self.is_finite:
            return 0.0
        return float(np.abs(z).max(where=np.isinf(self._get_slopes(z)), initial=0.0))

    def prox(self, v: Array, step: Array | float) -> Array:
        return v - np.minimum(np.maximum(v, step * self.lower), step * self.upper)

    def _sum_conjugates(self, dual: Array) -> float:
        return 0.0

    def get_gap(self, z: Array, dual: Array) -> float:
        return float(np.abs(self._get_finite_slopes(z) - dual) @ np.abs(z))

    def rescale_rows(self, scales: Array) -> tuple[PiecewiseLinear, float]:
        return PiecewiseLinear(self.size, self.lower / scales, self.upper / scales), 0.0

    def lift_epigraph(self) -> Lifting | None:
        if not self.is_finite:
            return None
        identity = sparse.eye_array(self.size)
        # The auxiliary variables are on the scale of z, whatever the slopes are.
        cost = np.maximum(np.maximum(self.upper, -self.lower), 1e-300)
        blocks = [[sparse.diags_array(end / cost), -identity] for end in (self.lower, self.upper)]
        return Lifting([make_inequalities(sparse.block_array(blocks))], cost)


class L1Norm(PiecewiseLinear, Norm):
    """Σ weight_i·|z_i|."""

    def __init__(self, size: int, weight: Array | float = 1.0) -> None:
        super().__init__(size, -weight, weight)

    def get_dual_norm(self, dual: Array) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.max(np.abs(dual) / self.upper, where=dual != 0, initial=0.0))


def make_inequalities(matrix: sparse.sparray, offset: Array | float = 0.0) -> Term:
    """The constraints matrix @ x + offset ≤ 0."""
    rows = sparse.csr_array(matrix)
    rows.eliminate_zeros()
    count = rows.shape[0]
    argument = AffineMap(rows, broadcast_rows(offset, count))
    return Term(PiecewiseLinear(count, 0.0, math.inf), argument)


class PiecewiseQuadratic(Separable):
    """Σ weight_i·z_i²/2 while its slope is within [lower_i, upper_i], and linear beyond.

    That is a sum of squares, a Huber loss or a squared hinge.
    """

    is_smooth = True
    weight: Array

    def __init__(
        self,
        size: int,
        weight: Array | float,
        lower: Array | float = -math.inf,
        upper: Array | float = math.inf,
    ) -> None:
        self.size = size
        weight = broadcast_rows(weight, size)
        # A row of weight 0 is held as one whose slope is confined to 0.
        self.lower = np.where(weight > 0, lower, 0.0)
        self.upper = np.where(weight > 0, upper, 0.0)
        self.weight = np.where(weight > 0, weight, 1.0)

    @property
    def is_quadratic(self) -> bool:
        """Whether the Hessian is constant."""
        unbounded = np.isinf(self.lower) & np.isinf(self.upper)
        return bool((unbounded | (self.lower == self.upper)).all())

    def rescale_rows(self, scales: Array) -> tuple[PiecewiseQuadratic, float]:
        bounds = self.lower / scales, self.upper / scales
        return PiecewiseQuadratic(self.size, self.weight / scales**2, *bounds), 0.0

    def gradient(self, z: Array) -> Array:
        return self.project_dual(self.weight * z)

    def curvature(self, z: Array) -> Curvature:
        slopes = self.weight * z
        inside = (self.lower <= slopes) & (slopes <= self.upper) & (self.lower < self.upper)
        return Curvature(self.weight * inside)

    def value(self, z: Array) -> float:
        slopes = self.gradient(z)
        return float(slopes @ (z - slopes / (2 * self.weight)))

    def prox(self, v: Array, step: Array | float) -> Array:
        return v - step * self.gradient(v / (1 + step * self.weight))

    def _sum_conjugates(self, dual: Array) -> float:
        return float(dual @ (dual / self.weight)) / 2

    def get_gap(self, z: Array, dual: Array) -> float:
        slopes = self.gradient(z)
        return abs(float((slopes - dual) @ (z - (slopes + dual) / (2 * self.weight))))
