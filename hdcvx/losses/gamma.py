"""The gamma loss."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import reject_rows
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.smooth import Exponential
from hdcvx.losses.kernels import GAMMA
from hdcvx.losses.log_link import LogLinkLoss
from hdcvx.losses.logistic import compute_x_log_x
from hdcvx.losses.loss import Loss, drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap


class Gamma(LogLinkLoss):
    """y·exp(−eta) + eta, for a positive y whose standard deviation is proportional to its mean."""

    kind = GAMMA
    distribution = "gamma"

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ y exp(−η) + η, for η = {predictor},"

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        # A mean claim size is 0 where its weight, the claim count, is 0.
        reject_rows(
            (y < 0) | ((y == 0) & (weights > 0)),
            "y is not positive",
            "the gamma loss needs y > 0, and loss='tweedie' accepts zeros",
        )
        return self

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        return cp.multiply(y > 0, cp.exp(np.log(np.where(y > 0, y, y.max())) - eta)) + eta

    def conjugate(self, dual: Array, y: Array) -> Array:
        return compute_x_log_x(1 - dual) - (1 - dual) * (1 + np.log(np.maximum(y, 1e-300)))

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, None, 1.0)

    def compute_variance(self, means: Array) -> Array:
        return means**2

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        collector.add(Exponential(len(y), weights), eta.scale_rows(-1.0).shift(np.log(y)), -weights)
        collector.constant += float(weights @ np.log(y))
