"""The sum of the largest magnitudes."""

import math

import numpy as np

from hdcvx._utils.inputs import as_count
from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty, flatten_expression


class TopK(FunctionPenalty):
    """The sum of the `k` largest |b_j|.

    Args:
        k: The number of entries in the sum.

    Raises:
        ValueError: If `k` is below 1.
    """

    def __init__(self, k: int) -> None:
        self.k = as_count(k, "k of TopK")

    def formula(self, symbol: str) -> str:
        return f"λ Σ_j≤{self.k} |{symbol}|_(j)"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum_largest(cp.abs(flatten_expression(coef)), self.k)

    def make_function(self, shape: Shape) -> Function:
        if self.k > (size := math.prod(shape)):
            raise ValueError(f"k of TopK is {self.k} but there are {size} coefficients; lower k")
        return SortedNorm(np.arange(size) < self.k)
