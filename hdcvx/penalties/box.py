"""The indicator of a box."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import (
    Array,
)
from hdcvx._utils.types import Constraint, Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import flatten_expression
from hdcvx.penalties.indicator import Indicator
from hdcvx.penalties.setting import LabeledSetting


class Box(Indicator):
    """The constraint lower ≤ b ≤ upper.

    Args:
        lower: A number or an array of the coefficients' shape; −inf for no bound.
        upper: The same; inf for no bound.

    Raises:
        ValueError: If a bound is NaN.
    """

    def __init__(self, lower: MatrixLike = -math.inf, upper: MatrixLike = math.inf) -> None:
        self.lower = LabeledSetting.read(lower, "lower", "Box", infinite=True)
        self.upper = LabeledSetting.read(upper, "upper", "Box", infinite=True)

    def _get_bounds(self, shape: Shape) -> tuple[Array, Array]:
        lower = self.lower.broadcast(shape)
        upper = self.upper.broadcast(shape)
        if (is_empty := (lower > upper) | (lower == math.inf) | (upper == -math.inf)).any():
            index = is_empty.argmax()
            raise ValueError(
                f"Box has lower = {lower[index]:g} and upper = {upper[index]:g} at index {index}; "
                "pass bounds with a finite number between them"
            )
        return lower, upper

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted.lower = self.lower.align(data.labels)
        fitted.upper = self.upper.align(data.labels)
        fitted._get_bounds(data.shape)
        return fitted

    def format_condition(self, symbol: str) -> str:
        return f"{self.lower.format()} ≤ {symbol} ≤ {self.upper.format()}"

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        flat = flatten_expression(coef)
        constraints = []
        for sign, bounds in zip((-1, 1), self._get_bounds(coef.shape), strict=True):
            if (rows := np.flatnonzero(np.isfinite(bounds))).size:
                constraints.append(sign * flat[rows] <= sign * bounds[rows])
        return constraints

    def prox(self, coef: Array, step: float) -> Array:
        return np.clip(np.ravel(coef), *self._get_bounds(np.shape(coef))).reshape(np.shape(coef))

    def conjugate(self, dual: Array) -> float:
        lower, upper = self._get_bounds(np.shape(dual))
        flat = np.ravel(dual)
        return float(flat[flat > 0] @ upper[flat > 0] + flat[flat < 0] @ lower[flat < 0])

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        lower, upper = self._get_bounds(shape)
        is_fixed = lower == upper
        # An equation written as two inequalities would leave the interior-point method no interior.
        for bounds, mask, slopes in (
            (lower, is_fixed, (-math.inf, math.inf)),
            (lower, np.isfinite(lower) & ~is_fixed, (-math.inf, 0.0)),
            (upper, np.isfinite(upper) & ~is_fixed, (0.0, math.inf)),
        ):
            if (rows := np.flatnonzero(mask)).size:
                argument = coef.take_rows(rows).shift(-bounds[rows])
                collector.add(PiecewiseLinear(len(rows), *slopes), argument)
