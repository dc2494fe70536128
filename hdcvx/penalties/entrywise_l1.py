"""The base of the ℓ1 penalties of graphical models."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.base import DOMAIN_RTOL
from hdcvx.functions.collector import Collector
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty, add_weighted_l1


class EntrywiseL1(Penalty):
    """Σ w_ij |c_ij|, where an infinite weight fixes its entry at zero at every λ."""

    @property
    def matrix(self) -> Array:
        """All the weights, as a new p × p array."""
        raise NotImplementedError

    def total(self, coef: Array, lam: float) -> float:
        value = self.value(coef)
        return value if np.isinf(value) else lam * value

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.multiply(np.nan_to_num(self.matrix, posinf=0.0), cp.abs(coef)))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        fixed_zero_indices = np.nonzero(np.isinf(self.matrix))
        return [coef[fixed_zero_indices] == 0] if fixed_zero_indices[0].size else []

    def _scale_weights(self, factor: float) -> Array:
        weights = self.matrix
        return np.multiply(weights, factor, out=weights, where=np.isfinite(weights))

    def prox(self, coef: Array, step: float) -> Array:
        bounds = self._scale_weights(step)
        return coef - np.clip(coef, -bounds, bounds)

    def conjugate(self, dual: Array) -> float:
        return 0.0 if (np.abs(dual) <= self._scale_weights(1 + DOMAIN_RTOL)).all() else np.inf

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        add_weighted_l1(collector, coef, self._scale_weights(lam).ravel())
