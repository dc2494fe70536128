"""The hinge loss."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import reject_rows
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.loss import Loss, drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap


class Hinge(Loss):
    """max(0, 1 − s·eta), where s is 1 for the second class label and −1 for the first.

    It gives no probabilities: `predict` returns eta, and `predict_class` the label.
    """

    binary = True

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ max(0, 1 − s({predictor}))"

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        reject_rows((y != 0) & (y != 1), "y is a proportion", "the hinge loss needs two classes")
        if not (y @ weights and (1 - y) @ weights):
            raise ValueError("y has one class among the rows in use; the hinge loss needs two")
        return self

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        return cp.pos(1 - cp.multiply(2 * y - 1, eta))

    def value(self, eta: Array, y: Array) -> Array:
        return np.maximum(1 - (2 * y - 1) * eta, 0.0)

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        signs = 2 * y - 1
        return eta + signs * np.clip(1 - signs * eta, 0.0, step)

    def conjugate(self, dual: Array, y: Array) -> Array:
        slopes = (2 * y - 1) * dual
        return np.where((slopes >= -1) & (slopes <= 0), slopes, np.inf)

    def clip_duals(self, duals: Array, y: Array) -> Array:
        return np.clip(duals, -y, 1 - y)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, -y, 1 - y)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        # The slope starts at minus the second class's weight, and each kink adds its row's weight.
        level = min(y @ weights / weights.sum(), 1.0)
        return np.quantile(2 * y - 1 - eta, level, axis=-1, weights=weights, method="inverted_cdf")

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        function = PiecewiseLinear(len(y), -y * weights, (1 - y) * weights)
        collector.add(function, eta.shift(1 - 2 * y))
