"""Regression data that enter as constraints: the Dantzig selector's and basis pursuit's."""

import functools
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.types import Constraint, Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.regression import Regression
from hdcvx.operators.affine import AffineMap


class ResidualConstraints(Regression):
    """The constraints |c − Ab| ≤ slack on the constraint residual c − Ab. The term is zero."""

    standardize: bool | None = False
    exclusive_pair = "residual_constraints"

    @property
    def formula(self) -> str:  # type: ignore[override]
        return "‖sd∘b‖₁" if self.standardize else "‖b‖₁"

    @property
    def condition(self) -> str:
        """The constraints as a mathematical formula."""
        raise NotImplementedError

    @functools.cached_property
    def coef_weights(self) -> Array:
        """The weight of each coefficient in the ℓ1 norm."""
        if not self.standardize:
            return np.ones(self.shape)
        stds = self.get_column_stds()
        return np.where(stds > 0, stds, self.column_scales)

    def take_rows(self, rows: Array | slice, *, intercept: bool | None = None) -> Self:
        subset = super().take_rows(rows, intercept=intercept)
        subset.__dict__.pop("coef_weights", None)
        return subset

    def value(self, coef: Array) -> float:
        return 0.0

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        """The term is zero; `ConstrainedL1` adds the constraints."""

    def cvxpy(self, coef: Expression) -> Expression:
        return 0.0

    def as_regression(self) -> Regression:
        """The same data under the squared loss."""
        regression = object.__new__(Regression)
        regression.__dict__.update(self.__dict__)
        return regression

    @property
    def response_scale(self) -> float:
        """The root mean square of the centred response, or 1 if that is zero."""
        return float(np.sqrt(self.y**2 @ self.weights)) or 1.0

    @property
    def column_scales(self) -> Array:
        return self.design.scales

    def get_tolerance(self, rtol: float) -> Array:
        """The feasibility tolerance of each constraint: `rtol` of its scale, plus rounding in y."""
        rounding = 4 * np.finfo(float).eps * abs(self.y_offset)
        return self.row_scales * (rtol * self.response_scale + rounding)

    def is_feasible(self, coef: Array, lam: float, rtol: float) -> bool:
        """Whether every constraint holds to within its feasibility tolerance."""
        limits = self.get_slack(lam) + self.get_tolerance(rtol)
        return bool((np.abs(self.compute_constraint_residual(coef)) <= limits).all())

    def compute_constraint_residual(self, coef: Array) -> Array:
        return self.apply_to_residual(self.y - self.design.apply(coef))

    @property
    def row_scales(self) -> Array:
        """The scale of each constraint when the residual has scale 1."""
        raise NotImplementedError

    def get_slack(self, lam: float) -> Array | float:
        """The limit on each entry of the constraint residual."""
        raise NotImplementedError

    def apply_to_residual(self, residual: Array) -> Array:
        """The constrained quantities, which are linear in the residual."""
        raise NotImplementedError

    def apply_adjoint(self, multipliers: Array) -> Array:
        """Aᵀ times a vector."""
        raise NotImplementedError

    def get_constraint_rows(self, index: Array) -> Array:
        """Some rows of A."""
        raise NotImplementedError

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        """The constraints in cvxpy."""
        raise NotImplementedError


class Correlations(ResidualConstraints):
    """‖Xᵀ(y − Xb)‖∞/n ≤ λ, on centred data when there is an intercept."""

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        *,
        intercept: bool = True,
        standardize: bool | None = None,
        offset: MatrixLike | float | None = None,
    ) -> None:
        super().__init__(X, y, intercept=intercept, offset=offset)
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")

    @property
    def condition(self) -> str:
        return "|Xᵀ(y − Xb)|/n ≤ λ·sd" if self.standardize else "‖Xᵀ(y − Xb)‖∞/n ≤ λ"

    def compute_required_lams(self, coef: Array) -> Array:
        """The least λ at which `coef` meets each constraint."""
        return np.abs(self.compute_constraint_residual(coef)) / self.coef_weights

    @property
    def row_scales(self) -> Array:
        return self.column_scales

    def get_slack(self, lam: float) -> Array | float:
        return lam * self.coef_weights

    def apply_to_residual(self, residual: Array) -> Array:
        return self.design.apply_adjoint(self.weights * residual)

    def apply_adjoint(self, multipliers: Array) -> Array:
        return self.apply_to_residual(self.design.apply(multipliers))

    def get_constraint_rows(self, index: Array) -> Array:
        return self.apply_to_residual(self.design.get_columns(index))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        import cvxpy as cp

        # With the residual as a variable, XᵀX is never formed.
        response_scale = self.response_scale
        design = self.design
        residual = cp.Variable(len(self.y), name="residual")
        weighted = cp.multiply(self.weights, residual)
        columns = design.matrix if design.sparse else design.centred()
        scaled = cp.multiply(1 / self.row_scales, weighted @ columns)
        limit = lam * (self.coef_weights / (response_scale * self.row_scales))
        # Two opposed inequalities would leave an interior-point solver no interior.
        is_equality = isinstance(lam, float) and lam == 0
        return [
            residual == (self.y - self.make_cvxpy_predictor(coef, response_scale)) / response_scale,
            *([cp.sum(weighted) == 0] if self.intercept else []),
            *([scaled == 0] if is_equality else [scaled - limit <= 0, -scaled - limit <= 0]),
        ]


class Equations(ResidualConstraints):
    """b0 + Xb = y."""

    @property
    def condition(self) -> str:
        return "b0 + Xb = y"

    @property
    def row_scales(self) -> Array:
        return np.ones(len(self.y))

    def get_slack(self, lam: float) -> Array | float:
        return 0.0

    def apply_to_residual(self, residual: Array) -> Array:
        return residual

    def apply_adjoint(self, multipliers: Array) -> Array:
        return self.design.apply_adjoint(multipliers)

    def get_constraint_rows(self, index: Array) -> Array:
        entries = self.design.matrix[index]
        return (entries.toarray() if self.design.sparse else entries) - self.design.means

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [self.make_cvxpy_predictor(coef, self.response_scale) == self.y]
