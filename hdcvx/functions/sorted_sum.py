"""Weighted sums of sorted entries: the maximum, the top-k sum, ℓ∞ and the sorted ℓ1 norm."""

import math

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import DOMAIN_RTOL, Function, Lifting, Norm, Term
from hdcvx.functions.piecewise import PiecewiseLinear, make_inequalities
from hdcvx.operators.affine import AffineMap

MAX_LIFTED_ROWS = 200_000


def _sort_descending(values: Array) -> Array:
    return np.sort(values)[::-1]


class SortedSum(Function):
    """Σ weight_i·z_(i), with z sorted downwards, for non-negative, non-increasing weights."""

    weight: Array
    _signs: tuple[float, ...] = (1.0,)

    def __init__(self, weight: Array) -> None:
        self.weight = np.asarray(weight, dtype=float)
        self.size = len(self.weight)

    def value(self, z: Array) -> float:
        return float(self.weight @ _sort_descending(z))

    def prox(self, v: Array, step: Array | float) -> Array:
        """By isotonic regression of the sorted entries (Bogdan et al., 2015)."""
        from scipy.optimize import isotonic_regression

        order = np.argsort(-v)
        z = np.empty(self.size)
        z[order] = isotonic_regression(v[order] - step * self.weight, increasing=False).x
        return z

    def conjugate(self, dual: Array) -> float:
        excess = np.cumsum(_sort_descending(dual) - self.weight)
        inside = max(excess.max(), -excess[-1]) <= DOMAIN_RTOL * self.weight.sum()
        return 0.0 if inside else math.inf

    def project_dual(self, dual: Array) -> Array:
        return dual - self.prox(dual, 1.0)

    def _get_levels(self) -> tuple[Array, Array] | None:
        """The function as Σ drops·(sum of the `counts` largest entries), unless that is large."""
        drops = -np.diff(self.weight, append=0.0)
        counts = np.flatnonzero(drops > 0) + 1
        return None if len(counts) * self.size > MAX_LIFTED_ROWS else (counts, drops[counts - 1])

    def _get_excess_rows(self, level_count: int) -> sparse.sparray:
        """The rows ±z_i − t_l, by sign, then level, then entry."""
        entries = sparse.vstack([sparse.eye_array(self.size)] * level_count)
        thresholds = sparse.kron(sparse.eye_array(level_count), np.ones((self.size, 1)))
        return sparse.block_array([[sign * entries, -thresholds] for sign in self._signs])

    def _get_threshold_signs(self, level_count: int, column_count: int) -> list[Term]:
        """t ≥ 0, under which at most one of ±z_i − t is positive."""
        if len(self._signs) == 1:
            return []
        return [make_inequalities(-sparse.eye_array(level_count, column_count, k=self.size))]

    def lift(self) -> Lifting | None:
        # The sum of the k largest entries is the minimum over t of k·t + Σ max(z_i − t, 0).
        if (levels := self._get_levels()) is None:
            return None
        counts, drops = levels
        rows = sparse.csr_array(self._get_excess_rows(len(counts)))
        slopes = np.tile(np.repeat(drops, self.size), len(self._signs))
        hinges = Term(PiecewiseLinear(len(slopes), 0.0, slopes), AffineMap(rows, 0 * slopes))
        signs = self._get_threshold_signs(len(counts), rows.shape[1])
        return Lifting([hinges, *signs], counts * drops)

    def lift_epigraph(self) -> Lifting | None:
        if (levels := self._get_levels()) is None:
            return None
        counts, drops = levels
        rows = self._get_excess_rows(len(counts))
        if counts.tolist() == [1]:
            return Lifting([make_inequalities(rows)], drops)
        slacks = -sparse.eye_array(len(counts) * self.size)
        blocks = [[rows, sparse.vstack([slacks] * len(self._signs))], [None, slacks]]
        cost = np.concatenate([counts * drops, np.repeat(drops, self.size)])
        return Lifting([make_inequalities(sparse.block_array(blocks))], cost)


class SortedNorm(Norm, SortedSum):
    """Σ weight_i·|z|_(i), with |z| sorted downwards. The first weight is positive."""

    _signs = (1.0, -1.0)

    def value(self, z: Array) -> float:
        return super().value(np.abs(z))

    def prox(self, v: Array, step: Array | float) -> Array:
        return np.sign(v) * np.maximum(super().prox(np.abs(v), step), 0.0)

    def get_dual_norm(self, dual: Array) -> float:
        return float((np.cumsum(_sort_descending(np.abs(dual))) / np.cumsum(self.weight)).max())

    def project_dual(self, dual: Array) -> Array:
        return dual

    def take_rows(self, mask: Array) -> SortedNorm:
        return SortedNorm(self.weight[: np.count_nonzero(mask)])
