"""The indicator of an ℓ1 ball."""

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.ball import Ball
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import L1Norm
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty


class L1Ball(Penalty):
    """0 where ‖b‖₁ ≤ radius, and inf elsewhere.

    Args:
        radius: The bound on ‖b‖₁.

    Raises:
        ValueError: If `radius` is negative.
    """

    def __init__(self, radius: float) -> None:
        self.radius = as_number(radius, "l1_radius")

    def formula(self, symbol: str) -> str:
        return f"(0 if ‖{symbol}‖₁ ≤ {self.radius:g}, else ∞)"

    def value(self, coef: Array) -> float:
        return 0.0 if np.abs(coef).sum() <= self.radius * (1 + FEASIBILITY_RTOL) else np.inf

    def total(self, coef: Array, lam: float) -> float:
        return self.value(coef)

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return 0.0

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        import cvxpy as cp

        return [cp.sum(cp.abs(coef)) <= self.radius]

    def prox(self, coef: Array, step: float) -> Array:
        return Ball(L1Norm(coef.size), self.radius).prox(coef.ravel(), step).reshape(coef.shape)

    def conjugate(self, dual: Array) -> float:
        return self.radius * float(np.abs(dual).max())

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.transforms.indicator(self.constraints(coef, 1.0))

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        collector.add(Ball(L1Norm(coef.row_count), self.radius), coef)

    def scale_into_ball(self, coef: Array) -> Array:
        """`coef`, scaled down if it lies outside the ball."""
        norm = np.abs(coef).sum()
        return coef * (self.radius / norm) if norm > self.radius else coef
