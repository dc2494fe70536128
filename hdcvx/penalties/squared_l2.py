"""The ridge penalty."""

import math

from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty


class SquaredL2(FunctionPenalty):
    """½ Σ b_j², over all the entries."""

    def formula(self, symbol: str) -> str:
        return f"(λ/2)‖{symbol}‖²"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum_squares(coef) / 2

    def make_function(self, shape: Shape) -> Function:
        return PiecewiseQuadratic(math.prod(shape), 1.0)
