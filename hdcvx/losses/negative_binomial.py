"""The negative binomial loss."""

import copy
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.smooth import Softplus
from hdcvx.losses.dispersion import estimate_dispersion
from hdcvx.losses.kernels import NEGATIVE_BINOMIAL
from hdcvx.losses.log_link import LogLinkLoss
from hdcvx.losses.logistic import compute_negative_entropy
from hdcvx.losses.loss import drop_unweighted_rows, get_interval_shrink_factor
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design


class NegativeBinomial(LogLinkLoss):
    """(y + 1/α)·log(1 + α·exp(eta)) − y·eta, for counts with mean μ and variance μ + αμ².

    Args:
        dispersion: α, which is 1/θ in R's `glm.nb`; None to estimate it from a pilot fit.

    Raises:
        ValueError: If `dispersion` is not positive.
    """

    kind = NEGATIVE_BINOMIAL
    distribution = "negative binomial"

    def __init__(self, dispersion: float | None = None) -> None:
        self.dispersion = (
            np.nan if dispersion is None else as_number(dispersion, "dispersion", open_ends=True)
        )

    @property
    def parameter(self) -> float:
        return self.dispersion

    def formula(self, predictor: str) -> str:
        return (
            f"(1/n) Σ (y + 1/α) log(1 + α exp(η)) − yη, for α = {self.dispersion:.4g} and "
            f"η = {predictor},"
        )

    def resolve_delta(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float = 0.0
    ) -> Self:
        """This loss, with a default `dispersion` estimated from the data."""
        if not np.isnan(self.dispersion):
            return self
        resolved = copy.copy(self)
        resolved.dispersion = estimate_dispersion(design, y, weights, intercept, offset)
        return resolved

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        softplus = cp.logistic(eta + np.log(self.dispersion))
        return cp.multiply(y + 1 / self.dispersion, softplus) - cp.multiply(y, eta)

    def conjugate(self, dual: Array, y: Array) -> Array:
        trials = y + 1 / self.dispersion
        entropy_term = trials * compute_negative_entropy((y + dual) / trials)
        return entropy_term - (y + dual) * np.log(self.dispersion)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_interval_shrink_factor(duals, weights, -y, 1 / self.dispersion)

    def compute_variance(self, means: Array) -> Array:
        return means + self.dispersion * means**2

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        eta, y, weights = drop_unweighted_rows(eta, y, weights)
        log_dispersion = np.log(self.dispersion)
        function = Softplus(len(y), weights * (y + 1 / self.dispersion))
        collector.add(function, eta.shift(log_dispersion), -weights * y)
        collector.constant += float(log_dispersion * (weights @ y))
