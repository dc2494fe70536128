"""The quantile loss."""

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.loss import Loss, drop_unweighted_rows, get_box_shrink_factor
from hdcvx.operators.affine import AffineMap


class Quantile(Loss):
    """q·r for r ≥ 0 and (q − 1)·r below, where r = y − eta. The default is the median.

    Args:
        quantile: The quantile level q.

    Raises:
        ValueError: If `quantile` is not strictly between 0 and 1.
    """

    residual_based = True

    def __init__(self, quantile: float = 0.5) -> None:
        self.quantile = as_number(quantile, "quantile", high=1.0, open_ends=True)

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ pinball(y − {predictor.replace('+', '−')}; q = {self.quantile:g})"

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        return cp.maximum(self.quantile * (y - eta), (self.quantile - 1) * (y - eta))

    def value(self, eta: Array, y: Array) -> Array:
        return np.maximum(self.quantile * (y - eta), (self.quantile - 1) * (y - eta))

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        return np.minimum(
            np.maximum(y, eta - step * (1 - self.quantile)), eta + step * self.quantile
        )

    def conjugate(self, dual: Array, y: Array) -> Array:
        return np.where((-self.quantile <= dual) & (dual <= 1 - self.quantile), dual * y, np.inf)

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        return np.maximum(self.value(eta, y) - duals * (eta - y), 0.0) @ weights

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_box_shrink_factor(duals, weights, -self.quantile, 1 - self.quantile)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return np.quantile(y - eta, self.quantile, axis=-1, weights=weights, method="inverted_cdf")

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        function = PiecewiseLinear(len(y), -self.quantile * weights, (1 - self.quantile) * weights)
        collector.add(function, eta.shift(-y))
