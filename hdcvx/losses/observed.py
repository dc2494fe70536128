"""The data fit of a matrix of which only some entries are observed."""

import copy
import functools
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.operators.spectral import compute_operator_norm


@dataclass(frozen=True, eq=False)
class NullFit:
    """The best fit of rank zero: a constant `intercept`, and the `residual` that it leaves."""

    residual: Entries
    intercept: float

    @property
    def coef(self) -> LowRank:
        return LowRank.constant(self.residual.shape, self.intercept)

    @functools.cached_property
    def objective(self) -> float:
        return float(self.residual.values @ self.residual.values) / 2

    @functools.cached_property
    def lam_max(self) -> float:
        """The smallest λ at which this fit is optimal."""
        return compute_operator_norm(self.residual)


class Observed(DataFit):
    """½ Σ (Y − M)² over the observed entries of Y.

    In an array or a data frame NaN is missing. In a sparse matrix the stored entries, explicit
    zeros included, are the observed ones.

    Args:
        Y: An array, a data frame or a sparse matrix.

    Raises:
        ValueError: If `Y` is not a matrix, or has an infinite entry.
    """

    symbol = "M"
    formula = "½ Σ_observed (Y − M)²"
    stores_coefficients = False
    triplets: tuple[Hashable, Hashable, Hashable] | None = None
    """The keys of the row, column and value, if Y was a long table."""
    record_entries: Array | None = None
    """For each record of a long table, its index among `entries`, or −1 if it has no value."""

    def __init__(self, Y: MatrixLike) -> None:
        self.index = inputs.get_row_labels(Y)
        self.row_index = self.index
        self.columns = inputs.get_column_labels(Y)
        self.labels = None if self.index is None else tuple(self.index)
        if inputs.is_sparse(Y):
            rows = inputs.as_sparse(Y, "Y").tocsr()
            self.entries = Entries.from_rows(rows.shape, rows.indptr, rows.indices, rows.data)
        else:
            matrix = inputs.as_array(Y, "Y", 2, missing=True)
            self.entries = Entries.from_mask(matrix, ~np.isnan(matrix))
        self.shape: tuple[int, int] = self.entries.shape
        self._null_fits: dict[bool, NullFit] = {}

    @property
    def size(self) -> int:
        # A nuclear norm becomes a semidefinite matrix of side m + n, of which a solver keeps many.
        return 12 * sum(self.shape) ** 2

    def with_entries(self, entries: Entries) -> Observed:
        """A matrix with the same shape and labels, and other observed entries."""
        other = copy.copy(self)
        other.entries = entries
        other.record_entries = None
        other._null_fits = {}
        return other

    def get_entry_indices(self, samples: Array) -> Array:
        """The entries of `samples`: a long table's records, or else entries counted by rows."""
        if self.record_entries is None:
            return samples
        indices = self.record_entries[samples]
        return indices[indices >= 0]

    def subset(self, indices: Array) -> Observed:
        """The same matrix with only the samples at `indices`."""
        return self.with_entries(self.entries.subset(self.get_entry_indices(indices)))

    def get_null_fit(self, intercept: bool) -> NullFit:
        """The mean of the observed entries if there is an `intercept`, and otherwise zero."""
        if intercept not in self._null_fits:
            residual, mean = self.entries.center() if intercept else (self.entries, 0.0)
            self._null_fits[intercept] = NullFit(residual, mean)
        return self._null_fits[intercept]

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, self.columns

    def value(self, coef: Array | LowRank) -> float:
        residual = self.entries.subtract_fit(coef).values
        return float(residual @ residual) / 2

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        entries = self.entries
        if not entries.values.size:
            return 0 * cp.sum(coef)
        return cp.sum_squares(entries.values - coef[entries.rows, entries.columns]) / 2

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        entries = self.entries
        if entries.values.size:
            fitted = coef.take_rows(
                np.ravel_multi_index((entries.rows, entries.columns), self.shape)
            )
            collector.add(PiecewiseQuadratic(fitted.row_count, 1.0), fitted.shift(-entries.values))
