"""Linear functions of the coefficients."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import (
    Array,
)
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.base import DOMAIN_RTOL
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.function_penalty import flatten_expression
from hdcvx.penalties.setting import LabeledSetting


class Linear(Penalty):
    """Σ_j c_j b_j, over all the entries.

    Args:
        weights: The factors c, of any sign: a number, or an array of the coefficients' shape.

    Raises:
        ValueError: If an entry of `weights` is not finite.
    """

    def __init__(self, weights: MatrixLike = 1.0) -> None:
        self.weights = LabeledSetting.read(weights, "weights", "Linear")

    def _get_gradient(self, shape: Shape) -> Array:
        return self.weights.broadcast(shape)

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted.weights = self.weights.align(data.labels)
        fitted._get_gradient(data.shape)
        return fitted

    def formula(self, symbol: str) -> str:
        return f"λ⟨c, {symbol}⟩"

    def cvxpy(self, coef: Expression) -> Expression:
        return self._get_gradient(coef.shape) @ flatten_expression(coef)

    def value(self, coef: Array) -> float:
        return float(self._get_gradient(np.shape(coef)) @ np.ravel(coef))

    def prox(self, coef: Array, step: float) -> Array:
        return coef - step * self._get_gradient(np.shape(coef)).reshape(np.shape(coef))

    def conjugate(self, dual: Array) -> float:
        gradient = self._get_gradient(np.shape(dual))
        error = np.abs(np.ravel(dual) - gradient).max()
        return 0.0 if error <= DOMAIN_RTOL * np.abs(gradient).max() else math.inf

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        collector.add_linear(lam * self._get_gradient(shape), coef)
