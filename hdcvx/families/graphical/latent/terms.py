"""The terms of the latent-variable graphical lasso, whose coefficients stack Θ and L."""

import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Constraint, Expression
from hdcvx.families.graphical.latent.scaled import LatentProblem
from hdcvx.families.graphical.stacked.penalty import (
    StackPenalty,
    compute_unit_factors,
    select_matrix,
)
from hdcvx.families.graphical.stacked.scaled import (
    factor_definite,
    is_singular,
    make_unbounded_error,
)
from hdcvx.functions.collector import Collector
from hdcvx.functions.spectral import SemidefiniteCone
from hdcvx.losses.base import DataFit
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape

SEMIDEFINITE_RTOL = 1e-8
"""An eigenvalue of L above minus this, on the scale of Θ's diagonal, is rounding."""


class LatentLikelihood(GaussianLikelihood):
    """The Gaussian likelihood of Θ − L."""

    symmetric = False
    exclusive_pair = "latent_precision"
    symbol = "(Θ, L)"
    formula = "−log det(Θ − L) + tr S(Θ − L)"

    def get_coef_shape(self) -> tuple[int, ...]:
        return 2, *self.S.shape

    def get_axis_labels(self) -> tuple[tuple[str, str], None]:
        return ("sparse", "low_rank"), None

    def value(self, coef: Array) -> float:
        return super().value(coef[0] - coef[1])

    def cvxpy(self, coef: Expression) -> Expression:
        return super().cvxpy(coef[0] - coef[1])

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        theta, L = (select_matrix(coef, index, len(self.S)) for index in range(2))
        super().decompose(collector, theta + L.scale_rows(-1.0))


class SparseLowRank(StackPenalty):
    """λ‖Θ‖₁ + `rank_lam`·tr L, where L ⪰ 0."""

    exclusive_pair = "latent_precision"

    def __init__(
        self, rank_lam: float | None, penalize_diagonal: bool, standardize: bool | None
    ) -> None:
        weight = None if rank_lam is None else as_number(rank_lam, "rank_lam", open_ends=True)
        super().__init__(weight, penalize_diagonal, standardize)

    def fitted_to(self, data: DataFit) -> Self:
        fitted = super().fitted_to(data)
        # Below a ratio of 1, L takes every edge; above p, Θ takes every factor.
        fitted.default_ratio = math.sqrt(data.shape[1])
        return fitted

    def make_scaled_problem(self, lam: float) -> LatentProblem:
        if lam == 0 and is_singular(self.S[0]):
            raise make_unbounded_error()
        return LatentProblem(self.S, self.unit_factors, lam * self.matrix, self.get_second_lam(lam))

    def compute_second_term(self, coef: Array) -> float:
        return float(self.unit_factors[0].diagonal() @ coef[1].diagonal())

    def make_second_term(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.multiply(np.diag(self.unit_factors[0].diagonal()), coef[1]))

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        asymmetry, is_symmetric = super().measure_violation(coef, lam)
        L = coef[1] / compute_unit_factors(np.abs(coef[0]), True)
        if math.isfinite(factor_definite(L + SEMIDEFINITE_RTOL * np.eye(len(L)))[1]):
            return asymmetry, is_symmetric
        return max(asymmetry, -float(np.linalg.eigvalsh(L)[0])), False

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [*super().constraints(coef, lam), (coef[1] + coef[1].T) / 2 >> 0]

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        super().decompose(collector, coef, shape, lam)
        weights = self.get_second_lam(lam) * np.diag(self.unit_factors[0].diagonal())
        collector.add(SemidefiniteCone(shape[1]), select_matrix(coef, 1, shape[1]), weights.ravel())

    def formula(self, symbol: str) -> str:
        trace = "Σ_i w_ii L_ii" if self.standardize else "tr L"
        return f"{self.format_l1_norm('Θ_ij')} + {self.format_second_lam()} {trace}, L ⪰ 0"
