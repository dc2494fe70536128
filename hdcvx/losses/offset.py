"""A loss whose linear predictor has a known term added to it."""

from typing import Any

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.losses.loss import Loss
from hdcvx.operators.affine import AffineMap


class OffsetLoss(Loss):
    """loss(eta + offset, y) on all the rows of one regression, for a loss that is already fitted.

    `mean` applies to any rows, so it does not add the offset.
    """

    def __init__(self, loss: Loss, offset: Array) -> None:
        self.loss = loss
        self.offset = offset
        self.binary = loss.binary
        self.accepts_proportions = loss.accepts_proportions

    def __getattr__(self, name: str) -> Any:
        """A parameter of the loss, such as `dispersion`."""
        if name == "loss" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loss, name)

    def provides(self, method: str) -> bool:
        return self.loss.provides(method)

    def formula(self, predictor: str) -> str:
        return self.loss.formula(predictor)

    def mean(self, eta: Array) -> Array:
        return self.loss.mean(eta)

    def get_recession_signs(self, y: Array) -> Array | None:
        return self.loss.get_recession_signs(y)

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return self.loss.get_feasible_scale(duals, y, weights)

    def clip_duals(self, duals: Array, y: Array) -> Array:
        return self.loss.clip_duals(duals, y)

    def deviance(self, total: float, sample_count: int) -> float:
        return self.loss.deviance(total, sample_count)

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        return self.loss.cvxpy(eta + self.offset, y)

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        return self.loss.cvxpy_total(eta + self.offset, y, weights)

    def value(self, eta: Array, y: Array) -> Array:
        return self.loss.value(eta + self.offset, y)

    def gradient(self, eta: Array, y: Array) -> Array:
        return self.loss.gradient(eta + self.offset, y)

    def curvature(self, eta: Array, y: Array) -> Array:
        return self.loss.curvature(eta + self.offset, y)

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        shifted = eta + self.offset
        return eta + (self.loss.prox(shifted, y, step) - shifted)  # A fixed point stays exact.

    def conjugate(self, dual: Array, y: Array) -> Array:
        return self.loss.conjugate(dual, y) - dual * self.offset

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.total(eta + self.offset, y, weights)

    def total_gradient(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.total_gradient(eta + self.offset, y, weights)

    def total_and_gradient(self, eta: Array, y: Array, weights: Array) -> tuple[float, Array]:
        return self.loss.total_and_gradient(eta + self.offset, y, weights)

    def total_prox(self, eta: Array, y: Array, weights: Array, step: float) -> Array:
        shifted = eta + self.offset
        return eta + (self.loss.total_prox(shifted, y, weights, step) - shifted)

    def get_envelope_curvature(
        self, eta: Array, y: Array, weights: Array, step: float
    ) -> tuple[Array, Array | None]:
        return self.loss.get_envelope_curvature(eta + self.offset, y, weights, step)

    def score(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.score(eta + self.offset, y, weights)

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        return self.loss.fenchel_gap(eta + self.offset, duals, y, weights)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.best_intercept(eta + self.offset, y, weights)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        self.loss.decompose(collector, eta.shift(self.offset), y, weights)


def split_offset(loss: Loss) -> tuple[Loss, Array | float]:
    """The loss without its offset, and the offset or 0."""
    return (loss.loss, loss.offset) if isinstance(loss, OffsetLoss) else (loss, 0.0)


def bind_offset(loss: Loss, offset: Array | float) -> Loss:
    """The inverse of `split_offset`."""
    return loss if isinstance(offset, float) else OffsetLoss(loss, offset)
