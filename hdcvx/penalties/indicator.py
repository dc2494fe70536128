"""The base of the penalties that are constraints."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty
from hdcvx.penalties.function_penalty import FunctionPenalty
from hdcvx.symbolic.affine import get_feasibility_tolerance


class Indicator(Penalty):
    """0 where `constraints` hold, and inf elsewhere, at every λ. `prox` is the projection."""

    is_indicator = True

    def format_condition(self, symbol: str) -> str:
        """The constraint as a mathematical formula."""
        raise NotImplementedError

    def get_distance(self, coef: Array) -> float:
        """The largest change of an entry under the projection onto the set."""
        return float(np.abs(coef - self.prox(coef, 1.0)).max())

    def formula(self, symbol: str) -> str:
        return f"(0 if {self.format_condition(symbol)}, else ∞)"

    def value(self, coef: Array) -> float:
        return 0.0 if self.get_distance(coef) <= FEASIBILITY_RTOL * np.abs(coef).max() else math.inf

    def total(self, coef: Array, lam: float) -> float:
        return self.value(coef)

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        distance = self.get_distance(coef)
        return distance, bool(distance <= get_feasibility_tolerance(np.abs(coef).max()))

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.transforms.indicator(self.constraints(coef, 1.0))

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return 0.0


class FunctionIndicator(Indicator, FunctionPenalty):
    """An indicator that one `Function` defines."""

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        collector.add(self.make_function(shape), coef)
