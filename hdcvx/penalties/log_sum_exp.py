"""The smooth maximum."""

import math

import numpy as np

from hdcvx._utils.types import Expression
from hdcvx.functions import log_sum_exp
from hdcvx.functions.base import Function
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty


class LogSumExp(FunctionPenalty):
    """log Σ_j exp(b_j) for a vector, and the sum of that over the rows for a matrix."""

    def formula(self, symbol: str) -> str:
        return f"λ log Σ exp({symbol})"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.log_sum_exp(cp.reshape(coef, (-1, coef.shape[-1]), order="C"), axis=1))

    def make_function(self, shape: Shape) -> Function:
        return log_sum_exp.LogSumExp(np.full(math.prod(shape[:-1]), shape[-1]))
