"""The sorted ℓ1 norm of a regression's weighted coefficients."""

from typing import Self

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import ByColumn, Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape, multiply_map
from hdcvx.penalties.sorted_l1 import SortedL1
from hdcvx.penalties.sparsity import Sparsity, get_reciprocal


def compute_prefix_ratios(descending: Array, sequence: Array) -> Array:
    """The partial sums of `descending` over those of `sequence`; the largest is the dual norm."""
    return np.cumsum(descending, axis=-1) / np.cumsum(sequence[: descending.shape[-1]])


def find_cluster_starts(descending: Array, rtol: float) -> Array:
    """The first index of each run of positive magnitudes that are equal to within `rtol`."""
    return np.flatnonzero(-np.diff(descending, prepend=np.inf) > rtol * descending)


class Slope(Sparsity):
    """`SortedL1` of `l1`∘b, where `l1` holds each coefficient's weight times its scale."""

    l1: Array
    norm: SortedL1

    def __init__(
        self,
        sequence: MatrixLike | None = None,
        q: float = 0.1,
        weights: ByColumn | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        super().__init__(weights, standardize=standardize)
        self.q = as_number(q, "q", high=1.0, open_ends=True)
        self._given_norm = None if sequence is None else SortedL1(sequence)

    def fitted_to(self, data: DataFit) -> Self:
        fitted = super().fitted_to(data)
        fitted._set_norm(data.shape[0])
        return fitted

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        self.l1 = weights * scales
        self._inverse_factors = self._mask_fixed(get_reciprocal(self.l1))

    def _adjust_flat(self, flat: Self, data: DataFit) -> None:
        flat._set_norm(len(flat.l1))
        self.norm = flat.norm

    def _set_norm(self, size: int) -> None:
        from scipy.special import ndtri

        self.norm = self._given_norm or SortedL1(
            -ndtri(self.q * np.arange(1, size + 1) / (2 * size))
        )
        self.norm.make_function((size,))  # It checks the length of a given sequence.

    def formula(self, symbol: str) -> str:
        return self.norm.formula(self._format_weighted(symbol))

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return self.norm.cvxpy(cp.multiply(self.l1, coef))

    def compute_values(self, coefs: Array) -> Array:
        active = np.flatnonzero(coefs.any(axis=0))
        descending = -np.sort(-np.abs(coefs[:, active]) * self.l1[active])
        return descending @ self.norm.sequence[: active.size]

    def get_entry_lams(self, duals: Array) -> Array:
        """A coefficient enters with the longest prefix of the sorted duals that violates λ."""
        sizes = np.abs(duals) * self._inverse_factors
        order = np.argsort(-sizes)
        ratios = compute_prefix_ratios(np.take_along_axis(sizes, order, -1), self.norm.sequence)
        entry_lams = np.empty_like(sizes)
        suffix_maxima = np.maximum.accumulate(ratios[..., ::-1], axis=-1)[..., ::-1]
        np.put_along_axis(entry_lams, order, suffix_maxima, -1)
        return entry_lams * (self._inverse_factors > 0)

    def _sort_candidates(self, sizes: Array, lam: float) -> Array:
        """In decreasing order, the `sizes` that can increase a partial sum of size − `lam`·s."""
        return np.sort(sizes[sizes > lam * self.norm.sequence[-1]])[::-1]

    def compute_dual_norms(self, duals: Array) -> Array:
        norms = np.empty(len(duals))
        for row, sizes in enumerate(np.abs(duals) * self._inverse_factors):
            first_ratio = sizes.max() / self.norm.sequence[0]
            descending = self._sort_candidates(sizes, first_ratio)
            ratios = compute_prefix_ratios(descending, self.norm.sequence)
            norms[row] = ratios.max(initial=first_ratio)
        return norms

    def find_entering_mask(self, dual: Array, lam: float) -> Array:
        """The prefix of the sorted duals that violates λ by the largest amount."""
        sizes = np.abs(dual) * self._inverse_factors
        descending = self._sort_candidates(sizes, lam)
        excess = np.cumsum(descending - lam * self.norm.sequence[: descending.size])
        is_violated = excess.max(initial=0.0) > 0
        return sizes >= (descending[excess.argmax()] if is_violated else np.inf)

    def count_degrees_of_freedom(self, coef: Array) -> float:
        """The distinct non-zero magnitudes (Minami, 2020), and the unpenalised coefficients."""
        sizes = np.abs(coef) * self.l1
        cluster_count = find_cluster_starts(-np.sort(-sizes[sizes > 0]), 1e-9).size
        return float(cluster_count + np.count_nonzero(coef[self.unpenalized_indices]))

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self._add_l1_part(collector, coef, np.zeros(len(self.l1)))
        rows = np.flatnonzero(self._inverse_factors)
        if rows.size:
            argument = coef if rows.size == len(self.l1) else coef.take_rows(rows)
            if (self.l1[rows] != 1).any():
                argument = multiply_map(argument, sparse.diags_array(self.l1[rows], format="csr"))
            norm = SortedL1(self.norm.sequence[: rows.size])
            norm.decompose(collector, argument, rows.shape, lam)
