"""The indicator of a norm's ball."""

import math

import numpy as np

from hdcvx._utils.inputs import as_number
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions import ball, spectral
from hdcvx.functions.base import Function, Norm
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import L1Norm
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import flatten_expression
from hdcvx.penalties.indicator import FunctionIndicator

NORM_SUBSCRIPTS: dict[float | str, str] = {1: "₁", 2: "₂", math.inf: "∞", "nuclear": "_*"}


class NormBall(FunctionIndicator):
    """The constraint norm(b) ≤ radius.

    Args:
        radius: The bound.
        norm: 1, 2 or inf, over all the entries, or "nuclear" for a matrix.

    Raises:
        ValueError: If `radius` is negative, or `norm` is not one of those.
    """

    def __init__(self, radius: float, norm: float | str = 2) -> None:
        self.radius = as_number(radius, "radius of NormBall")
        if norm not in NORM_SUBSCRIPTS:
            raise ValueError(f"norm of NormBall is {norm!r}; pass one of {list(NORM_SUBSCRIPTS)}")
        self.norm = norm

    def format_condition(self, symbol: str) -> str:
        return f"‖{symbol}‖{NORM_SUBSCRIPTS[self.norm]} ≤ {self.radius:g}"

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        import cvxpy as cp

        if self.norm == "nuclear":
            return [cp.normNuc(coef) <= self.radius]
        return [cp.norm(flatten_expression(coef), self.norm) <= self.radius]

    def _make_norm(self, shape: Shape) -> Norm:
        size = math.prod(shape)
        if self.norm == "nuclear":
            if len(shape) != 2:
                raise ValueError(f"NormBall's nuclear norm needs a matrix, not shape {shape}")
            return spectral.NuclearNorm((shape[0], shape[1]))
        if self.norm == math.inf:
            return SortedNorm(np.arange(size) == 0)
        return L1Norm(size) if self.norm == 1 else GroupNorm(np.array([size]))

    def make_function(self, shape: Shape) -> Function:
        return ball.Ball(self._make_norm(shape), self.radius)
