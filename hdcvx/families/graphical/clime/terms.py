"""The terms of CLIME. Its covariance enters through a constraint, whose slack is λ."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.types import Constraint, Expression
from hdcvx.families.graphical.stacked.penalty import compute_unit_factors
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty


class Covariance(GaussianLikelihood):
    """Holds S, and adds nothing to the objective."""

    symmetric = False
    exclusive_pair = "clime"
    symbol = "Ω"
    formula = "‖Ω‖₁"

    @property
    def size(self) -> int:
        return len(self.S) ** 3

    def value(self, coef: Array) -> float:
        return 0.0

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.Constant(0.0)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        pass


class InverseL1(Penalty):
    """‖Z‖₁ where ‖SZ − I‖∞ ≤ λ. Z is `unit_factors`∘Ω, and S the covariance over them."""

    exclusive_pair = "clime"
    S: Array
    unit_factors: Array

    def __init__(self, standardize: bool | None) -> None:
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")

    def fitted_to(self, data: DataFit) -> Self:
        assert isinstance(data, Covariance)
        fitted = copy.copy(self)
        fitted.unit_factors = compute_unit_factors(data.S, self.standardize)
        fitted.S = data.S / fitted.unit_factors
        return fitted

    @property
    def matrix(self) -> Array:
        """The ℓ1 weights, as a new p × p array."""
        return self.unit_factors.copy()

    def compute_residual(self, coef: Array) -> Array:
        """I − SZ."""
        return np.eye(len(coef)) - self.S @ (self.unit_factors * coef)

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        violations = np.abs(self.compute_residual(coef)) - lam
        rounding = 1e-13 * np.abs(self.S) @ np.abs(self.unit_factors * coef)
        is_feasible = (violations <= FEASIBILITY_RTOL * max(lam, 1e-3) + rounding).all()
        return max(float(violations.max()), 0.0), bool(is_feasible)

    def value(self, coef: Array) -> float:
        return float(np.vdot(self.unit_factors, np.abs(coef)))

    def total(self, coef: Array, lam: float) -> float:
        return self.value(coef) if self.measure_violation(coef, lam)[1] else math.inf

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.multiply(self.unit_factors, cp.abs(coef)))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        import cvxpy as cp

        residual = np.eye(len(self.S)) - self.S @ cp.multiply(self.unit_factors, coef)
        return [residual <= lam, residual >= -lam]

    def formula(self, symbol: str) -> str:
        scale = ", on the scale of correlations" if self.standardize else ""
        return f"(0 if ‖S{symbol} − I‖∞ ≤ λ, else ∞){scale}"
