"""The data fit of a signal observed with noise."""

import numpy as np

from hdcvx._utils.inputs import Array, as_array, get_column_labels, get_row_labels
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap


class Signal(DataFit):
    """½‖y − θ‖² over the observed entries of an array y; NaN is missing.

    `y` is a private C-ordered copy. `observed` is None when nothing is missing. `index` and
    `columns` are a table's labels.

    Args:
        y: An array, series or data frame with one to four axes.
        name: The name of `y` in error messages.

    Raises:
        ValueError: If `y` has an infinite entry, or no observed entry.
    """

    symbol = "θ"
    formula = "½‖y − θ‖²"
    carries_response_offset = True
    x: Index = None
    """The numbers or dates at which the samples lie, if they were given."""

    def __init__(self, y: MatrixLike, name: str = "y") -> None:
        self.y = np.array(as_array(y, name, (1, 2, 3, 4), check_finite=False), order="C")
        self.shape = self.y.shape
        self.index = get_row_labels(y)
        self.columns = get_column_labels(y)
        self.observed: Array | None = None
        finite_mask = np.isfinite(self.y)
        if not finite_mask.all():
            as_array(y, name, missing=True)
            self.observed = finite_mask
            if not finite_mask.any():
                raise ValueError(f"{name} is all missing (NaN); pass at least one observed value")

    def residual(self, coef: Array) -> Array:
        """y − θ, with 0 where y is missing."""
        difference = self.y - coef
        return difference if self.observed is None else np.where(self.observed, difference, 0.0)

    def get_axis_labels(self) -> tuple[Index, Index]:
        return (self.index if self.labels is None else self.labels), self.columns

    def value(self, coef: Array) -> float:
        residual = self.residual(coef).ravel()
        return float(residual @ residual) / 2

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        flat = cp.vec(coef, order="C")
        y = self.y.ravel()
        if self.observed is None:
            return cp.sum_squares(y - flat) / 2
        observed_indices = np.flatnonzero(self.observed)
        return cp.sum_squares(y[observed_indices] - flat[observed_indices]) / 2

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        residual = coef.shift(-np.nan_to_num(self.y).ravel())
        if self.observed is not None:
            residual = residual.take_rows(np.flatnonzero(self.observed))
        collector.add(PiecewiseQuadratic(residual.row_count, 1.0), residual)
