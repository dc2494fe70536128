"""The Tweedie loss."""

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.smooth import Exponential
from hdcvx.losses.kernels import TWEEDIE
from hdcvx.losses.log_link import LogLinkLoss
from hdcvx.losses.logistic import compute_x_log_x
from hdcvx.losses.loss import drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap

MAX_CONJUGATE_STEPS = 100


class Tweedie(LogLinkLoss):
    """y·μ^(1 − p)/(p − 1) + μ^(2 − p)/(2 − p), where μ = exp(eta) and p = `power`.

    It is for a non-negative y with exact zeros, such as the total of a policy's claims.

    Args:
        power: The variance is proportional to μ^power. The limits 1 and 2 are the Poisson and
            gamma losses.

    Raises:
        ValueError: If `power` is not strictly between 1 and 2.
    """

    kind = TWEEDIE
    distribution = "Tweedie"

    def __init__(self, power: float = 1.5) -> None:
        self.power = as_number(power, "power", low=1.0, high=2.0, open_ends=True)

    @property
    def parameter(self) -> float:
        return self.power

    @property
    def _rates(self) -> tuple[float, float]:
        """a and b, for the loss y·exp(−a·eta)/a + exp(b·eta)/b."""
        return self.power - 1, 2 - self.power

    def formula(self, predictor: str) -> str:
        a, b = self._rates
        return f"(1/n) Σ y exp(−{a:.4g}η)/{a:.4g} + exp({b:.4g}η)/{b:.4g}, for η = {predictor},"

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp
        import scipy.sparse as sp

        a, b = self._rates
        mean = y.mean()
        relative = eta - np.log(mean)
        # A cone for a row with y = 0 would have no cost, and so an unbounded variable.
        rows = np.flatnonzero(y)
        scatter = sp.csr_array((y[rows] / mean, (rows, np.arange(rows.size))), (y.size, rows.size))
        return mean**b * (scatter @ cp.exp(-a * relative[rows]) / a + cp.exp(b * relative) / b)

    def conjugate(self, dual: Array, y: Array) -> Array:
        a, b = self._rates
        positive_y = np.where(y > 0, y, 1.0)
        log_y = np.log(positive_y)
        with np.errstate(divide="ignore"):
            log_excess = np.log(np.maximum(dual, 0.0))
            log_deficit = np.log(np.maximum(-dual, 0.0))
        # Newton's method on the logarithms of exp(b·eta) + deficit = y·exp(−a·eta) + excess.
        # Their difference is increasing, and convex or concave, so it converges from any start.
        eta = log_y + np.zeros_like(dual)
        for _ in range(MAX_CONJUGATE_STEPS):
            left = np.logaddexp(b * eta, log_deficit)
            right = np.logaddexp(log_y - a * eta, log_excess)
            slope = b * np.exp(b * eta - left) + a * np.exp(log_y - a * eta - right)
            step = (left - right) / slope
            eta -= step
            if not (np.abs(step) > 1e-10).any():
                break
        at_zero = (compute_x_log_x(dual) - dual) / b
        return np.where(y > 0, dual * eta - self.value(eta, positive_y), at_zero)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, np.where(y > 0, -np.inf, 0.0), None)

    def compute_variance(self, means: Array) -> Array:
        return means**self.power

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        a, b = self._rates
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        collector.add(Exponential(len(y), weights / b), eta.scale_rows(b))
        eta, y, weights = drop_unweighted_rows(eta, y, weights * y)
        collector.add(Exponential(len(y), weights / a), eta.scale_rows(-a))
