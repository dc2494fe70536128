"""A positive multiple of a loss."""

import copy

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.losses.arithmetic import format_product
from hdcvx.losses.loss import Loss
from hdcvx.losses.offset import bind_offset, split_offset
from hdcvx.losses.regression import Regression
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design


class ScaledLoss(Loss):
    """factor·loss, with the predictions and held-out scores of `loss`."""

    def __init__(self, loss: Loss, factor: float) -> None:
        self.loss = loss
        self.factor = factor
        self.binary = loss.binary
        self.accepts_proportions = loss.accepts_proportions
        self.residual_based = loss.residual_based

    def provides(self, method: str) -> bool:
        return method in ("mean", "score", "get_recession_signs") and self.loss.provides(method)

    def formula(self, predictor: str) -> str:
        return format_product(self.factor, self.loss.formula(predictor))

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        return ScaledLoss(self.loss.fitted_to(y, weights), self.factor)

    def resolve_delta(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float = 0.0
    ) -> Loss:
        resolved = self.loss.resolve_delta(design, y, weights, intercept, offset)
        return ScaledLoss(resolved, self.factor)

    def value(self, eta: Array, y: Array) -> Array:
        return self.factor * self.loss.value(eta, y)

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.factor * self.loss.total(eta, y, weights)

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        return self.factor * self.loss.cvxpy_total(eta, y, weights)

    def mean(self, eta: Array) -> Array:
        return self.loss.mean(eta)

    def get_recession_signs(self, y: Array) -> Array | None:
        return self.loss.get_recession_signs(y)

    def score(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.score(eta, y, weights)

    def deviance(self, total: float, sample_count: int) -> float:
        return self.loss.deviance(total / self.factor, sample_count)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return self.loss.best_intercept(eta, y, weights)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        with collector.scale_additions(self.factor):
            self.loss.decompose(collector, eta, y, weights)


def scale_regression(data: Regression, factor: float) -> Regression:
    """The regression whose loss is `factor` times that of `data`."""
    scaled = copy.copy(data)
    vars(scaled).pop("null_value", None)
    scaled.given_loss = ScaledLoss(data.given_loss, factor)
    loss, offset = split_offset(data.loss)
    scaled.loss = bind_offset(ScaledLoss(loss, factor), offset)
    return scaled
