"""What the penalties that select columns have in common."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, align_columns, as_flag, as_weights
from hdcvx._utils.inputs.variables import expand_variables
from hdcvx._utils.types import ByColumn, Constraint, Expression
from hdcvx.functions.base import DOMAIN_RTOL
from hdcvx.functions.collector import Collector
from hdcvx.linalg.duality import get_shrink_factor
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import Penalty, add_weighted_l1


class Sparsity(Penalty):
    """A penalty on a vector that keeps coefficients at zero while their gradient is small.

    A weight of 0 leaves a coefficient unpenalised, and inf fixes it at zero. `standardize`
    multiplies each coefficient by its column's standard deviation; None has the objective of
    False, but tuning then refuses columns of very different scales. The working set and the
    certificate use the methods here, each of which takes one fit in each row.
    """

    unpenalized_indices: Array
    fixed_zero_indices: Array

    def __init__(self, weights: ByColumn | None = None, *, standardize: bool | None = None) -> None:
        self.weights = weights
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")

    def fitted_to(self, data: DataFit) -> Self:
        if len(data.shape) != 1:
            raise ValueError(f"{type(self).__name__} is for a vector, not shape {data.shape}")
        fitted = copy.copy(self)
        size = data.shape[0]
        weights = scales = np.ones(size)
        fitted.unpenalized_indices = fitted.fixed_zero_indices = np.empty(0, dtype=np.int64)
        if self.weights is not None:
            is_indexed = data.labels is None and isinstance(self.weights, Mapping)
            labels = range(size) if is_indexed else data.labels
            named = align_columns(
                expand_variables(self.weights, labels), "weights", labels, default=1.0
            )
            fitted.weights = as_weights(named, "weights", size, "column of X", infinite=True)
            fitted.fixed_zero_indices = np.flatnonzero(np.isinf(fitted.weights))
            weights = np.where(np.isinf(fitted.weights), 1.0, fitted.weights)
        if self.standardize:
            if not isinstance(data, Regression):
                raise ValueError("standardize needs the columns of a design X; leave it False")
            scales = data.get_column_stds()
        if self.weights is not None or self.standardize:
            fitted.unpenalized_indices = np.setdiff1d(
                np.flatnonzero(weights * scales == 0), fitted.fixed_zero_indices
            )
        fitted._set_factors(data, weights, scales)
        return fitted

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        raise NotImplementedError

    def _adjust_flat(self, flat: Self, data: DataFit) -> None:
        """Complete `flat`, a copy whose factors are repeated for each of the outputs of `data`."""

    def get_penalized_mask(self, size: int) -> Array:
        """Whether each of the `size` coefficients is penalised with a finite weight."""
        mask = np.ones(size, dtype=bool)
        mask[self.unpenalized_indices] = False
        mask[self.fixed_zero_indices] = False
        return mask

    def _format_weighted(self, symbol: str) -> str:
        prefix = "w∘" * (self.weights is not None) + "sd∘" * bool(self.standardize)
        return prefix + symbol

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [coef[self.fixed_zero_indices] == 0] if self.fixed_zero_indices.size else []

    def value(self, coef: Array) -> float:
        return (
            np.inf
            if coef[self.fixed_zero_indices].any()
            else float(self.compute_values(coef[None])[0])
        )

    def total(self, coef: Array, lam: float) -> float:
        value = self.value(coef)
        return lam * value if value < np.inf else value

    def _add_l1_part(self, collector: Collector, coef: AffineMap, weights: Array) -> None:
        """Add Σ weights·|b|, and the constraints on the coefficients that are fixed at zero."""
        bounds = weights.copy()
        bounds[self.fixed_zero_indices] = np.inf
        add_weighted_l1(collector, coef, bounds)

    def conjugate(self, dual: Array) -> float:
        entry_lams = self.get_entry_lams(self._mask_fixed(dual)[None])
        is_inside = entry_lams.max() <= 1 + DOMAIN_RTOL and not dual[self.unpenalized_indices].any()
        return 0.0 if is_inside else np.inf

    def _mask_fixed(self, values: Array) -> Array:
        """A copy that is zero at the coefficients that are fixed at zero."""
        masked = np.array(values, dtype=float)
        masked[self.fixed_zero_indices] = 0.0
        return masked

    def compute_values(self, coefs: Array) -> Array:
        """The penalty of each fit."""
        raise NotImplementedError

    def get_entry_lams(self, duals: Array) -> Array:
        """For each coefficient at zero, the λ below which it enters; 0 if it is unpenalised."""
        raise NotImplementedError

    def compute_dual_norms(self, duals: Array) -> Array:
        """The largest entry λ in each row."""
        return self.get_entry_lams(duals).max(axis=1)

    def find_entering_mask(self, dual: Array, lam: float) -> Array:
        """For one fit, the coefficients that a working set needs at `lam`."""
        return self.get_entry_lams(dual[None])[0] > lam

    def subgradient(self, coefs: Array) -> Array:
        """The subgradient of least norm."""
        raise NotImplementedError

    def restrict(self, columns: Array) -> Self:
        """The penalty on some columns alone, valid only for its `cvxpy` form."""
        raise NotImplementedError

    def expand_to_groups(self, columns: Array) -> Array:
        """The columns, with any that must enter a working set with them."""
        return columns

    def fenchel_gaps(
        self, coefs: Array, duals: Array, lams: Array, scales: Array
    ) -> tuple[Array, Array, Array]:
        """For a norm: shrink `duals` into the dual ball, by no less than `scales`."""
        scales = np.minimum(scales, get_shrink_factor(self.compute_dual_norms(duals), lams))
        values = lams * self.compute_values(coefs)
        return scales, values, np.maximum(values - scales * np.vecdot(duals, coefs), 0.0)


def get_reciprocal(values: Array) -> Array:
    """1 / values, with 0 for 0."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)
