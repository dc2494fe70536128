"""The base of the penalties on a stack of symmetric matrices."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.types import Constraint, Expression
from hdcvx.families.graphical.stacked.scaled import ScaledProblem
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty, add_weighted_l1


def compute_unit_factors(S: Array, standardize: bool | None) -> Array:
    """√(S_ii S_jj) for a covariance or a stack of them if `standardize`, and otherwise ones."""
    variances = S.diagonal(0, -2, -1)
    stds = np.sqrt(np.where((variances > 0) & bool(standardize), variances, 1.0))
    return stds[..., :, None] * stds[..., None, :]


def select_matrix(stack: AffineMap, index: int, p: int) -> AffineMap:
    """The map to the p × p matrix at `index` of a stack."""
    return stack.take_rows(np.arange(index * p * p, (index + 1) * p * p))


class StackPenalty(Penalty):
    """λ times an ℓ1 norm, plus a second term, where every matrix is symmetric.

    Once fitted, `S` holds a covariance for each sparse matrix, and the terms apply to the
    coefficients times `unit_factors`.
    """

    S: Array
    unit_factors: Array
    default_ratio: float
    """The second term's weight over λ, if `second_lam` is None."""

    def __init__(
        self, second_lam: float | None, penalize_diagonal: bool, standardize: bool | None
    ) -> None:
        self.second_lam = second_lam
        self.penalize_diagonal = as_flag(penalize_diagonal, "penalize_diagonal")
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted.S = vars(data)["S"].reshape(-1, *data.shape[1:])
        fitted.unit_factors = compute_unit_factors(fitted.S, self.standardize)
        return fitted

    @property
    def matrix(self) -> Array:
        """The ℓ1 weights before standardisation, as a new p × p array."""
        return 1 - (not self.penalize_diagonal) * np.eye(self.S.shape[1])

    def get_second_lam(self, lam: Expression | float) -> Expression | float:
        """The weight of the second term."""
        return self.default_ratio * lam if self.second_lam is None else self.second_lam

    def make_scaled_problem(self, lam: float) -> ScaledProblem:
        """The native solver's problem. Raises `UnboundedError` if it plainly has no minimiser."""
        raise NotImplementedError

    def compute_second_term(self, coef: Array) -> float:
        """The second term, without its weight."""
        raise NotImplementedError

    def make_second_term(self, coef: Expression) -> Expression:
        """`compute_second_term` as a cvxpy expression."""
        raise NotImplementedError

    def compute_l1_norm(self, coef: Array) -> float:
        """The weighted ℓ1 norm of the sparse matrices."""
        return float(np.vdot(self.matrix * self.unit_factors, np.abs(coef[: len(self.S)])))

    def value(self, coef: Array) -> float:
        is_proportional = self.second_lam is None
        second = self.default_ratio * self.compute_second_term(coef) if is_proportional else 0.0
        return self.compute_l1_norm(coef) + second

    def total(self, coef: Array, lam: float) -> float:
        if not self.measure_violation(coef, lam)[1]:
            return math.inf
        second = self.get_second_lam(lam) * self.compute_second_term(coef)
        return lam * self.compute_l1_norm(coef) + second

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        if np.array_equal(coef, coef.mT):
            return 0.0, True
        scales = compute_unit_factors(np.abs(coef[: len(self.S)]), True)
        asymmetry = float(np.abs((coef - coef.mT) / scales).max())
        return asymmetry, asymmetry <= FEASIBILITY_RTOL

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        import cvxpy as cp

        weights = self.matrix * self.unit_factors
        l1 = sum(cp.sum(cp.multiply(each, cp.abs(coef[k]))) for k, each in enumerate(weights))
        return lam * l1 + self.get_second_lam(lam) * self.make_second_term(coef)

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        import cvxpy as cp

        count, p, _ = coef.shape
        return [cp.upper_tri(coef[k]) == cp.upper_tri(coef[k].T) for k in range(count) if p > 1]

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        indices = np.arange(math.prod(shape)).reshape(shape)
        upper_mask = indices < indices.mT
        asymmetry = coef.take_rows(indices[upper_mask]) + coef.take_rows(
            indices.mT[upper_mask]
        ).scale_rows(-1.0)
        add_weighted_l1(collector, asymmetry, np.full(asymmetry.row_count, np.inf))
        weights = np.zeros(shape)
        weights[: len(self.S)] = lam * self.matrix * self.unit_factors
        add_weighted_l1(collector, coef, weights.ravel())

    def format_l1_norm(self, entry: str) -> str:
        """The ℓ1 term as text."""
        weight = "w_ij" if self.standardize else ""
        return f"λ Σ_{'ij' if self.penalize_diagonal else 'i≠j'} {weight}|{entry}|"

    def format_second_lam(self) -> str:
        """The second term's weight as text."""
        return f"{self.default_ratio:.3g}λ" if self.second_lam is None else f"{self.second_lam:g}"
