"""The Poisson loss."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.smooth import Exponential
from hdcvx.losses.kernels import POISSON
from hdcvx.losses.log_link import LogLinkLoss
from hdcvx.losses.logistic import compute_x_log_x
from hdcvx.losses.loss import drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap


class Poisson(LogLinkLoss):
    """exp(eta) − y·eta, which leaves out the constant log y!."""

    kind = POISSON
    distribution = "Poisson"

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ exp(η) − yη, for η = {predictor},"

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        mean_count = y.mean()
        return mean_count * cp.exp(eta - np.log(mean_count)) - cp.multiply(y, eta)

    def compute_variance(self, means: Array) -> Array:
        return means

    def conjugate(self, dual: Array, y: Array) -> Array:
        return compute_x_log_x(y + dual) - (y + dual)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, -y, None)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        collector.add(Exponential(len(y), weights), eta, -weights * y)
