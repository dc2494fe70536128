"""The group lasso on the rows of a matrix."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.base import Function
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty
from hdcvx.penalties.setting import LabeledSetting


class RowGroups(FunctionPenalty):
    """Σ_i w_i ‖B_i‖₂ over the rows of a matrix B, which sets whole rows to zero.

    Args:
        weights: A positive number, or one for each row.

    Raises:
        ValueError: If a weight is not positive.
    """

    def __init__(self, weights: MatrixLike = 1.0) -> None:
        self.weights = LabeledSetting.read(weights, "weights", "RowGroups")
        if (least := self.weights.values.min()) <= 0:
            raise ValueError(
                f"weights of RowGroups has the entry {least:g}; pass values > 0, and "
                "compose it with a selection to leave rows unpenalised"
            )

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted.weights = self.weights.align(data.labels)
        fitted.make_function(data.shape)
        return fitted

    def formula(self, symbol: str) -> str:
        return f"λ Σ_i {'' if (self.weights.values == 1).all() else 'w_i'}‖({symbol})_i‖₂"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        norms = cp.norm(cp.reshape(coef, (coef.shape[0], -1), order="C"), 2, axis=1)
        return self.weights.broadcast(coef.shape[:1]) @ norms

    def make_function(self, shape: Shape) -> Function:
        if len(shape) < 2:
            raise ValueError(f"RowGroups needs a matrix, but the coefficients have shape {shape}")
        weights = self.weights.broadcast(shape[:1])
        return GroupNorm(np.full(shape[0], math.prod(shape[1:])), weights)
