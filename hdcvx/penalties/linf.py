"""The ℓ∞ norm."""

import math

import numpy as np

from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty, flatten_expression


class LInf(FunctionPenalty):
    """max_j |b_j|, over all the entries."""

    def formula(self, symbol: str) -> str:
        return f"λ‖{symbol}‖∞"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.norm_inf(flatten_expression(coef))

    def make_function(self, shape: Shape) -> Function:
        return SortedNorm(np.arange(math.prod(shape)) == 0)
