"""The Huber loss."""

import copy
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.kernels import HUBER
from hdcvx.losses.loss import get_box_shrink_factor
from hdcvx.losses.pilot import HUBER_CONSTANT, estimate_noise_scale
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design


class Huber(CompiledLoss):
    """r²/2 for |r| ≤ delta, and delta·(|r| − delta/2) beyond, where r = y − eta.

    By default delta is 1.345 robust standard deviations of the residuals of a pilot fit.

    Args:
        delta: The threshold, in the units of y; None to estimate it.

    Raises:
        ValueError: If `delta` is not positive.
    """

    kind = HUBER
    residual_based = True

    def __init__(self, delta: float | None = None) -> None:
        self.delta = np.nan if delta is None else as_number(delta, "delta", open_ends=True)

    @property
    def parameter(self) -> float:
        return self.delta

    def formula(self, predictor: str) -> str:
        return f"(1/n) Σ huber(y − {predictor.replace('+', '−')}; δ = {self.delta:.4g})"

    def resolve_delta(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float = 0.0
    ) -> Self:
        """This loss, with a default `delta` estimated from the data."""
        if not np.isnan(self.delta):
            return self
        resolved = copy.copy(self)
        resolved.delta = HUBER_CONSTANT * (estimate_noise_scale(design, y, weights, intercept) or 1)
        return resolved

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        import cvxpy as cp

        return cp.huber(y - eta, self.delta) / 2

    def conjugate(self, dual: Array, y: Array) -> Array:
        return np.where(np.abs(dual) <= self.delta, dual * (y + dual / 2), np.inf)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return get_box_shrink_factor(duals, weights, -self.delta, self.delta)

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        return eta - step * np.clip((eta - y) / (1 + step), -self.delta, self.delta)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        bounds = self.delta * weights
        collector.add(PiecewiseQuadratic(len(y), weights, -bounds, bounds), eta.shift(-y))
