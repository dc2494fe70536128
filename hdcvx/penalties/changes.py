"""The penalties on the number of change points."""

import copy
import math

import numpy as np

from hdcvx._utils.inputs import Array, as_count, as_number
from hdcvx.losses.base import DataFit
from hdcvx.losses.segmented import SegmentedRegression
from hdcvx.losses.signal import Signal
from hdcvx.operators.piecewise import Piecewise, find_change_points
from hdcvx.penalties.base import Penalty


class Changes(Penalty):
    """The number of changes between rows; inf if a segment has under `min_size` observed rows.

    Args:
        min_size: The least number of observed rows in a segment.

    Raises:
        ValueError: If `min_size` is below 1.
    """

    convex = False
    rows: Array | None = None
    """The rows in which anything is observed; None if that is all of them."""
    row_count = 0

    def __init__(self, min_size: int = 1) -> None:
        self.min_size = as_count(min_size, "min_size")

    def get_observed_mask(self, data: DataFit) -> Array | None:
        """Which rows count towards `min_size`, as a mask; None for all."""
        if not isinstance(data, Signal) or len(data.shape) > 2:
            raise ValueError(f"y has shape {data.shape}; pass a series of shape (n,) or (n, d)")
        observed_mask = data.observed
        return (
            None
            if observed_mask is None
            else np.asarray(observed_mask.reshape(len(observed_mask), -1).any(axis=1))
        )

    def fitted_to(self, data: DataFit) -> Changes:
        fitted = copy.copy(self)
        mask = self.get_observed_mask(data)
        fitted.rows = None if mask is None or mask.all() else np.flatnonzero(mask)
        count = fitted.row_count = data.shape[0] if fitted.rows is None else len(fitted.rows)
        if self.min_size > count:
            raise ValueError(
                f"min_size is {self.min_size} but y has {count} observed rows; lower min_size"
            )
        return fitted

    def to_row_indices(self, observed: Array) -> Array:
        """Indices among the observed rows, as indices among all rows."""
        return observed if self.rows is None else self.rows[observed]

    def has_valid_segments(self, coef: Array | Piecewise) -> bool:
        """Whether every segment is long enough."""
        if self.min_size == 1:
            return True
        if isinstance(coef, Piecewise):
            edges = coef.edges
        else:
            edges = np.concatenate([[0], find_change_points(coef), [len(coef)]])
        if self.rows is not None:
            edges = np.searchsorted(self.rows, edges)
        return bool(np.diff(edges).min() >= self.min_size)

    def value(self, coef: Array | Piecewise) -> float:
        return float(len(find_change_points(coef)))

    def total(self, coef: Array | Piecewise, lam: float) -> float:
        return lam * self.value(coef) if self.has_valid_segments(coef) else math.inf

    def formula(self, symbol: str) -> str:
        return "λ·(number of changes)" + self._format_size_limit()

    def _format_size_limit(self) -> str:
        return f", in segments of {self.min_size} rows or more" if self.min_size > 1 else ""


class CostChanges(Changes):
    """The changes of a series with a segment cost; inf if they do not number `n_changes`."""

    exclusive_pair = "segment costs"

    def __init__(self, min_size: int, n_changes: int | None = None) -> None:
        super().__init__(min_size)
        self.n_changes = n_changes

    def get_observed_mask(self, data: DataFit) -> Array | None:
        return getattr(data, "observed_mask", None)

    def fitted_to(self, data: DataFit) -> Changes:
        fitted = super().fitted_to(data)
        max_count = fitted.row_count // self.min_size - 1
        if self.n_changes is not None and self.n_changes > max_count:
            raise ValueError(
                f"n_changes is {self.n_changes}, but {fitted.row_count} observed rows allow only "
                f"{max_count} with min_size = {self.min_size}; lower n_changes or min_size"
            )
        return fitted

    def total(self, coef: Array | Piecewise, lam: float) -> float:
        return super().total(coef, lam) if self.n_changes in (None, self.value(coef)) else math.inf

    def formula(self, symbol: str) -> str:
        count = "" if self.n_changes is None else f", with exactly {self.n_changes} changes"
        return super().formula(symbol) + count


class LassoSegments(Changes):
    """γ for each segment. λ does not multiply it: λ is the penalty of each segment's lasso."""

    exclusive_pair = "segments"

    def __init__(self, gamma: float | None, min_size: int = 1) -> None:
        super().__init__(min_size)
        self.gamma = None if gamma is None else as_number(gamma, "gamma")

    def get_observed_mask(self, data: DataFit) -> Array | None:
        assert isinstance(data, SegmentedRegression)
        return data.observed

    def total(self, coef: Array | Piecewise, lam: float) -> float:
        assert self.gamma is not None
        return self.gamma + super().total(coef, self.gamma)

    def formula(self, symbol: str) -> str:
        gamma = "γ not set" if self.gamma is None else f"γ = {self.gamma:.6g}"
        return f"γ·(number of segments){self._format_size_limit()}, {gamma}"
