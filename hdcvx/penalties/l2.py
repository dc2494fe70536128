"""The Euclidean norm."""

import math

import numpy as np

from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty, flatten_expression


class L2(FunctionPenalty):
    """‖b‖₂, not squared. For a matrix it is the Frobenius norm."""

    def formula(self, symbol: str) -> str:
        return f"λ‖{symbol}‖₂"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.norm2(flatten_expression(coef))

    def make_function(self, shape: Shape) -> Function:
        return GroupNorm(np.array([math.prod(shape)]))
