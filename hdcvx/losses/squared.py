"""The squared loss and its square root."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.loss import Loss
from hdcvx.operators.affine import AffineMap


class Squared(Loss):
    """½(y − eta)²."""

    residual_based = True

    def formula(self, predictor: str) -> str:
        return f"(1/2n)‖y − {predictor.replace('+', '−')}‖²"

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.sqrt(weights), y - eta)) / 2

    def value(self, eta: Array, y: Array) -> Array:
        return 0.5 * (y - eta) ** 2

    def gradient(self, eta: Array, y: Array) -> Array:
        return eta - y

    def curvature(self, eta: Array, y: Array) -> Array:
        return np.ones_like(eta)

    def conjugate(self, dual: Array, y: Array) -> Array:
        return dual * (y + dual / 2)

    def score(self, eta: Array, y: Array, weights: Array) -> Array:
        return (y - eta) ** 2 @ weights

    def deviance(self, total: float, sample_count: int) -> float:
        return super().deviance(2 * total, sample_count) / 2

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        return (eta - y - duals) ** 2 @ weights / 2

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return np.ones(len(duals))

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return (y - eta) @ weights

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        return (eta + step * y) / (1 + step)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        collector.add(PiecewiseQuadratic(len(y), weights), eta.shift(-y))


class SquareRoot(Squared):
    """‖y − eta‖/√n, whose best λ does not depend on the noise variance (Belloni et al., 2011).

    It is not a sum over observations, so it defines the totals directly.
    """

    def provides(self, method: str) -> bool:
        # It has no gradient at a perfect fit, which a small λ reaches when p > n.
        return method in ("prox", "conjugate", "total_gradient")

    def formula(self, predictor: str) -> str:
        return f"‖y − {predictor.replace('+', '−')}‖/√n"

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        import cvxpy as cp

        return cp.norm2(cp.multiply(np.sqrt(weights), y - eta))

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        return np.sqrt((y - eta) ** 2 @ weights)

    def total_gradient(self, eta: Array, y: Array, weights: Array) -> Array:
        return (eta - y) / np.maximum(self.total(eta, y, weights), 1e-300)[..., None]

    def total_prox(self, eta: Array, y: Array, weights: Array, step: float) -> Array:
        return eta - (eta - y) * (step / max(float(self.total(eta, y, weights)), step))

    def get_envelope_curvature(
        self, eta: Array, y: Array, weights: Array, step: float
    ) -> tuple[Array, Array | None]:
        norm = float(self.total(eta, y, weights))
        coupling = (eta - y) / norm**1.5 if norm > step else None
        return np.full(len(y), 1 / max(norm, step)), coupling

    def deviance(self, total: float, sample_count: int) -> float:
        return super().deviance(total**2 / 2, sample_count)

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        return np.maximum(self.total(eta, y, weights) - (duals * (eta - y)) @ weights, 0.0)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return 1 / np.maximum(np.sqrt(duals**2 @ weights), 1.0)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        collector.add(GroupNorm(np.array([len(y)])), eta.shift(-y).scale_rows(np.sqrt(weights)))
