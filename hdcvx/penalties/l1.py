"""The lasso and elastic-net penalties."""

import copy
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import ByColumn, Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.sparsity import Sparsity, get_reciprocal


class L1(Sparsity):
    """Σ w_j |b_j|. Once fitted to data, `l1` holds each coefficient's whole factor.

    Args:
        weights: A weight for each column, in order or by name: 0 leaves it unpenalised, and inf
            fixes it at zero.
        standardize: Whether to multiply each coefficient by its column's standard deviation.

    Raises:
        ValueError: If `standardize` is not a boolean or None.
    """

    l1: Array
    ridge: Array | None = None

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        self.l1 = weights * scales
        self._inverse_factors = (
            1 / self.l1
            if self.weights is None and not self.standardize
            else get_reciprocal(self.l1)
        )

    def restrict(self, columns: Array) -> Self:
        restricted = copy.copy(self)
        restricted.l1 = self.l1[columns]
        restricted.ridge = None if self.ridge is None else self.ridge[columns]
        return restricted

    def formula(self, symbol: str) -> str:
        return f"λ‖{self._format_weighted(symbol)}‖₁"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        if self.unpenalized_indices.size == 0:
            return self.l1 @ cp.abs(coef)
        penalized_indices = np.flatnonzero(self.l1)
        return (
            self.l1[penalized_indices] @ cp.abs(coef[penalized_indices])
            if penalized_indices.size
            else cp.Constant(0)
        )

    def compute_values(self, coefs: Array) -> Array:
        return np.abs(coefs) @ self.l1

    def prox(self, coef: Array, step: float) -> Array:
        shrunk = coef - np.clip(coef, -step * self.l1, step * self.l1)
        shrunk[self.fixed_zero_indices] = 0.0
        return shrunk

    def get_entry_lams(self, duals: Array) -> Array:
        entry_lams = np.abs(duals)
        entry_lams *= self._inverse_factors
        return entry_lams

    def subgradient(self, coefs: Array) -> Array:
        return np.sign(coefs) * self.l1

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self._add_l1_part(collector, coef, lam * self.l1)


class NoPenalty(L1):
    """Zero, as an ℓ1 norm without weight, so that the lasso's solver takes its constraints."""

    def __init__(self) -> None:
        super().__init__(0.0)

    def formula(self, symbol: str) -> str:
        return ""


class ElasticNet(L1):
    """Σ w_j (a|b_j| + (1 − a)/2 b_j²), where a is `l1_ratio`.

    Args:
        l1_ratio: The fraction a of the ℓ1 part, from 0 to 1.
        weights: A weight for each column, in order or by name: 0 leaves it unpenalised, and inf
            fixes it at zero.
        standardize: Whether to multiply each coefficient by its column's standard deviation.

    Raises:
        ValueError: If `l1_ratio` is outside [0, 1].
    """

    ridge: Array

    def __init__(
        self,
        l1_ratio: float = 0.5,
        weights: ByColumn | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        super().__init__(weights, standardize=standardize)
        self.l1_ratio = as_number(l1_ratio, "l1_ratio", high=1.0)

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        self.l1 = self.l1_ratio * weights * scales
        self.ridge = (1 - self.l1_ratio) * weights * scales**2
        # With no ℓ1 part any non-zero dual activates a coefficient, so its entry λ is huge.
        self._inverse_factors = get_reciprocal(max(self.l1_ratio, 1e-100) * weights * scales)

    def formula(self, symbol: str) -> str:
        b = self._format_weighted(symbol)
        return f"λ({self.l1_ratio:g}‖{b}‖₁ + {(1 - self.l1_ratio) / 2:g}‖{b}‖²)"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        squares = cp.sum_squares(cp.multiply(np.sqrt(self.ridge), coef)) / 2
        return super().cvxpy(coef) + squares if self.l1_ratio else squares

    def compute_values(self, coefs: Array) -> Array:
        return super().compute_values(coefs) + coefs**2 @ self.ridge / 2

    def prox(self, coef: Array, step: float) -> Array:
        return super().prox(coef, step) / (1 + step * self.ridge)

    def subgradient(self, coefs: Array) -> Array:
        return super().subgradient(coefs) + self.ridge * coefs

    def conjugate(self, dual: Array) -> float:
        if self.l1_ratio == 1:
            return super().conjugate(dual)
        if dual[self.unpenalized_indices].any():
            return np.inf
        excess = np.maximum(np.abs(self._mask_fixed(dual)) - self.l1, 0.0)
        return float(excess**2 @ get_reciprocal(self.ridge)) / 2

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        super().decompose(collector, coef, shape, lam)
        if (rows := np.flatnonzero(lam * self.ridge)).size:
            collector.add(
                PiecewiseQuadratic(len(rows), lam * self.ridge[rows]), coef.take_rows(rows)
            )

    def fenchel_gaps(
        self, coefs: Array, duals: Array, lams: Array, scales: Array
    ) -> tuple[Array, Array, Array]:
        if self.l1_ratio == 1 or not lams.all():
            return super().fenchel_gaps(coefs, duals, lams, scales)
        # The conjugate is finite everywhere: split each dual between the two parts.
        scaled_duals = duals * (scales / lams)[:, None]
        l1_duals = np.clip(scaled_duals, -self.l1, self.l1)
        gaps = np.abs(coefs) @ self.l1 - np.vecdot(l1_duals, coefs)
        gaps += (scaled_duals - l1_duals - self.ridge * coefs) ** 2 @ get_reciprocal(self.ridge) / 2
        return scales, lams * self.compute_values(coefs), lams * np.maximum(gaps, 0.0)
