"""The indicator of a simplex."""

import math

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import flatten_expression
from hdcvx.penalties.indicator import Indicator


class Simplex(Indicator):
    """The constraint that the entries are non-negative and sum to `radius`.

    Args:
        radius: The sum.

    Raises:
        ValueError: If `radius` is not positive.
    """

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = as_number(radius, "radius of Simplex", open_ends=True)

    def format_condition(self, symbol: str) -> str:
        return f"{symbol} ≥ 0 and Σ {symbol} = {self.radius:g}"

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [coef >= 0, flatten_expression(coef).sum() == self.radius]

    def prox(self, coef: Array, step: float) -> Array:
        sums = np.cumsum(np.sort(coef, axis=None)[::-1]) - self.radius
        return np.maximum(coef - (sums / np.arange(1, len(sums) + 1)).max(), 0.0)

    def conjugate(self, dual: Array) -> float:
        return self.radius * float(np.max(dual))

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        collector.add(PiecewiseLinear(coef.row_count, -math.inf, 0.0), coef)
        total = coef.multiply_sparse(sparse.csr_array(np.ones((1, coef.row_count))))
        collector.add(PiecewiseLinear(1, -math.inf, math.inf), total.shift(-self.radius))
