"""The logistic loss."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import reject_rows
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.smooth import Softplus
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.kernels import LOGISTIC
from hdcvx.losses.loss import Loss, drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap


def compute_x_log_x(x: Array) -> Array:
    """x log x, which is 0 at 0 and inf below."""
    return np.where(x < 0, np.inf, x * np.log(np.maximum(x, 1e-300)))


def compute_negative_entropy(probability: Array) -> Array:
    """q log q + (1 − q) log(1 − q), which is inf outside [0, 1]."""
    complement_term = (1 - probability) * np.log1p(-np.minimum(probability, 1 - 1e-16))
    return compute_x_log_x(probability) + np.where(probability > 1, np.inf, complement_term)


class Logistic(CompiledLoss):
    """log(1 + exp(eta)) − y·eta, for two classes coded as 0 and 1, or for proportions."""

    kind = LOGISTIC
    binary = True
    accepts_proportions = True

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ log(1 + exp(η)) − yη, for η = {predictor},"

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        reject_rows(
            (y < 0) | (y > 1),
            "y is outside [0, 1]",
            "the logistic loss needs two classes, or proportions with the trials as sample_weight",
        )
        if not (y @ weights and (1 - y) @ weights):
            raise ValueError("y has one class among the rows in use; the logistic loss needs two")
        return self

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        reflected = cp.multiply(np.where(y > 0.5, -1.0, 1.0), eta)
        fractions = np.minimum(y, 1 - y)
        softplus = cp.logistic(reflected)
        return softplus - cp.multiply(fractions, reflected) if fractions.any() else softplus

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-np.maximum(eta, -700.0)))

    def conjugate(self, dual: Array, y: Array) -> Array:
        return compute_negative_entropy(np.minimum(y + dual, (1 - y) - dual))

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, -y, 1 - y)

    def get_recession_signs(self, y: Array) -> Array:
        return 1.0 * (y == 1) - (y == 0)

    def compute_variance(self, means: Array) -> Array:
        return means * (1 - means)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        collector.add(Softplus(len(y), weights), eta, -weights * y)
