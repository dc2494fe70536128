"""The group-lasso and sparse-group penalties."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, align_columns, as_number
from hdcvx._utils.inputs.variables import expand_variables, get_variable_codes
from hdcvx._utils.types import ByColumn, Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.sparsity import Sparsity, get_reciprocal


def _encode_groups(groups: ByColumn | None, data: DataFit) -> Array:
    if groups is None:
        return get_variable_codes(data.labels, data.shape[0])
    groups = expand_variables(groups, data.labels)
    labels = np.asarray(align_columns(groups, "groups", data.labels), dtype=object)
    if labels.shape != data.shape[:1] or isinstance(labels[0], (list, np.ndarray)):
        raise ValueError(
            f"groups has shape {labels.shape} but X has {data.shape[0]} columns; "
            "pass one label per column"
        )
    entries = labels.tolist()
    codes = {label: code for code, label in enumerate(dict.fromkeys(entries))}
    if any(label is None or str(label) in ("nan", "<NA>") for label in codes):
        raise ValueError("groups has a missing label; give every column a group")
    return np.array(list(map(codes.__getitem__, entries)))


class GroupNorms(Sparsity):
    """a‖d∘b‖₁ + (1 − a) Σ_g √|g| ‖(d∘b)_g‖, where a is `l1_ratio` and d the columns' factors.

    Once fitted, `codes` numbers each column's group, with each unpenalised column alone in a
    group of its own, and `sizes` holds (1 − a)√|g|, or 0 for those.

    Args:
        groups: A group label for each column or variable, in order or by name. By default each
            numeric column, categorical variable or formula term is a group.
        l1_ratio: The fraction a of the ℓ1 part, from 0 to 1.
        weights: A weight for each column, in order or by name: 0 leaves it unpenalised, and inf
            fixes it at zero.
        standardize: Whether to multiply each coefficient by its column's standard deviation.

    Raises:
        ValueError: If `l1_ratio` is outside [0, 1].
    """

    def __init__(
        self,
        groups: ByColumn | None = None,
        l1_ratio: float = 0.0,
        weights: ByColumn | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        super().__init__(weights, standardize=standardize)
        self.groups = groups
        self.l1_ratio = as_number(l1_ratio, "l1_ratio", high=1.0)

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        self.groups = _encode_groups(self.groups, data)
        self.factors = weights * scales
        self._inverse_factors = get_reciprocal(self.factors)
        counts = np.bincount(self.groups)
        singleton_indices = np.union1d(self.unpenalized_indices, self.fixed_zero_indices)
        codes = self.groups.copy()
        codes[singleton_indices] = len(counts) + np.arange(len(singleton_indices))
        present, self.codes = np.unique(codes, return_inverse=True)
        sizes = np.append((1 - self.l1_ratio) * np.sqrt(counts), np.zeros(len(singleton_indices)))
        self.sizes = sizes[present]
        self._index_groups()

    def _index_groups(self) -> None:
        self._order = np.argsort(self.codes, kind="stable")
        self._starts = np.searchsorted(self.codes[self._order], np.arange(len(self.sizes)))
        self._is_sorted = bool((np.diff(self.codes) >= 0).all())

    def restrict(self, columns: Array) -> Self:
        restricted = copy.copy(self)
        present, restricted.codes = np.unique(self.codes[columns], return_inverse=True)
        restricted.factors = self.factors[columns]
        restricted.sizes = self.sizes[present]
        restricted._index_groups()
        return restricted

    def formula(self, symbol: str) -> str:
        b = self._format_weighted(symbol)
        a = self.l1_ratio
        groups = f"Σ_g √|g| ‖({b})_g‖" if b != symbol else f"Σ_g √|g| ‖{b}_g‖"
        return f"λ({a:g}‖{b}‖₁ + {1 - a:g} {groups})" if a else f"λ {groups}"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        scaled = cp.multiply(self.factors, coef)
        total = self.l1_ratio * self.factors @ cp.abs(coef) if self.l1_ratio else cp.Constant(0)
        for members in self.batch_groups():  # Each batch makes one atom.
            block = cp.reshape(scaled[members.ravel()], members.shape, order="C")
            total = total + self.sizes[self.codes[members[:, 0]]] @ cp.norm(block, 2, axis=1)
        return total

    def batch_groups(self) -> Iterator[Array]:
        """For each size of penalised group, a matrix with one group's column indices in a row."""
        counts = np.bincount(self.codes)
        for count in np.unique(counts[self.sizes > 0]):
            group_indices = np.flatnonzero((counts == count) & (self.sizes > 0))
            yield self._order[self._starts[group_indices, None] + np.arange(count)]

    def _sum_groups(self, values: Array) -> Array:
        ordered = values if self._is_sorted else values[:, self._order]
        return np.add.reduceat(ordered, self._starts, axis=1)

    def compute_values(self, coefs: Array) -> Array:
        scaled = coefs * self.factors
        total = np.sqrt(self._sum_groups(scaled**2)) @ self.sizes
        return total + self.l1_ratio * np.abs(scaled).sum(axis=1) if self.l1_ratio else total

    def prox(self, coef: Array, step: float) -> Array:
        """By bisection on each group's norm, which unequal factors leave without a closed form."""
        bounds = step * self.l1_ratio * self.factors
        shrunk = self._mask_fixed(coef - np.clip(coef, -bounds, bounds))
        # The prox is shrunk·r / (r + shifts), where r = ‖factors∘prox‖ in its group.
        shifts = step * self.sizes[self.codes] * self.factors**2
        scaled = self.factors * shrunk
        low = np.zeros(len(self.sizes))
        high = np.sqrt(np.bincount(self.codes, scaled**2))
        for _ in range(60):
            middle = (low + high) / 2
            ratios = scaled * get_reciprocal(middle[self.codes] + shifts)
            is_below = np.bincount(self.codes, ratios**2) > 1
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        return (
            shrunk
            * (1 - shifts * get_reciprocal(low[self.codes] + shifts))
            * ((low[self.codes] > 0) | (shifts == 0))
        )

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self._add_l1_part(collector, coef, lam * self.l1_ratio * self.factors)
        is_penalized = lam * self.sizes > 0
        if (rows := self._order[is_penalized[self.codes[self._order]]]).size:
            norm = GroupNorm(np.bincount(self.codes)[is_penalized], lam * self.sizes[is_penalized])
            collector.add(norm, coef.take_rows(rows, self.factors[rows]))

    def get_entry_lams(self, duals: Array) -> Array:
        """The dual norm of each group: the t with ‖soft(z, t·a)‖ = t·size."""
        magnitudes = np.abs(duals) * self._inverse_factors
        a = self.l1_ratio
        if a == 1:
            return magnitudes
        if a == 0:
            return (np.sqrt(self._sum_groups(magnitudes**2)) * get_reciprocal(self.sizes))[
                :, self.codes
            ]
        entry_lams = np.zeros((len(duals), len(self.sizes)))
        for _ in range(60):  # Newton's method, from below, on a convex decreasing function.
            thresholded = np.maximum(magnitudes - a * entry_lams[:, self.codes], 0.0)
            norms = np.sqrt(self._sum_groups(thresholded**2))
            residuals = np.maximum(norms - entry_lams * self.sizes, 0.0)
            if (residuals <= 1e-14 * entry_lams).all():
                break
            rate = self.sizes + a * self._sum_groups(thresholded) / np.maximum(norms, 1e-300)
            entry_lams += residuals / np.maximum(rate, 1e-300)
        # The function decreases at least as fast as this, so the last step gives an upper bound.
        return (entry_lams + residuals / np.maximum(self.sizes, a))[:, self.codes]

    def subgradient(self, coefs: Array) -> Array:
        scaled = coefs * self.factors
        ratios = self.sizes / np.maximum(np.sqrt(self._sum_groups(scaled**2)), 1e-300)
        return self.factors * (self.l1_ratio * np.sign(coefs) + ratios[:, self.codes] * scaled)

    def expand_to_groups(self, columns: Array) -> Array:
        """Whole groups, with the columns of each group adjacent."""
        selected_mask = np.zeros(len(self.sizes), dtype=bool)
        selected_mask[self.codes[columns]] = True
        return self._order[selected_mask[self.codes[self._order]]]


def get_group_curvature(values: Array, codes: Array, sizes: Array) -> Array:
    """The Hessian of Σ_g sizes[g]·‖values_g‖, where no penalised group is zero."""
    norms = np.maximum(np.sqrt(np.bincount(codes, values**2))[codes], 1e-100)
    directions = values / norms
    curvatures = sizes[codes] / norms
    hessian = np.outer(-curvatures * directions, directions)
    hessian *= codes[:, None] == codes
    hessian[np.diag_indices(len(values))] += curvatures
    return hessian
