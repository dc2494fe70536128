"""The ℓ1 norm under constraints from the data."""

import copy

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.losses.base import DataFit
from hdcvx.losses.residual_constraints import ResidualConstraints
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty


class ConstrainedL1(Penalty):
    """‖b‖₁ where the data's constraints hold, and inf elsewhere. λ is their slack."""

    data: ResidualConstraints
    exclusive_pair = "residual_constraints"

    def fitted_to(self, data: DataFit) -> Penalty:
        if not isinstance(data, ResidualConstraints):
            raise TypeError("ConstrainedL1 needs data that are constraints; use penalties.L1")
        fitted = copy.copy(self)
        fitted.data = data
        return fitted

    @property
    def standardize(self) -> bool | None:
        """Whether the norm weights each coefficient by its column's standard deviation."""
        return self.data.standardize

    def formula(self, symbol: str) -> str:
        return f"(0 if {self.data.condition}, else ∞)"

    def value(self, coef: Array) -> float:
        return float(np.abs(coef) @ self.data.coef_weights)

    def total(self, coef: Array, lam: float) -> float:
        return self.value(coef) if self.data.is_feasible(coef, lam, FEASIBILITY_RTOL) else np.inf

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.multiply(self.data.coef_weights, cp.abs(coef)))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return self.data.constraints(coef, lam)
