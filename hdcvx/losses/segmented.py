"""The data fit of a regression whose coefficients change over time."""

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.types import Index, MatrixLike
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.operators.piecewise import Piecewise, find_change_points

MAX_DENSE_ENTRIES = 50_000_000


class SegmentedRegression(DataFit):
    """Σ_t (y_t − b0_t − x_tᵀβ_t)², where β and b0 are constant on segments of rows.

    `X` and `y` are centred once if there is an intercept, by `x_means` and `y_mean`. `observed`
    is false for a table's empty rows. The lasso penalises `scales` times the coefficients.
    `dense_mask` is false for the columns of a sparse X that are mostly empty.
    """

    symbol = "β"
    formula = "Σ_I (residual sum of squares of the lasso on segment I)"
    stores_coefficients = False
    exclusive_pair = "segments"

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        *,
        intercept: bool = True,
        standardize: bool | None = None,
    ) -> None:
        regression = Regression(X, y, intercept=intercept)
        self.shape = regression.design.shape
        if self.size > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"X has more than {MAX_DENSE_ENTRIES:,} entries; pass fewer rows or columns"
            )
        self.X = np.ascontiguousarray(regression.design.centred())
        self.y = regression.y
        self.x_means = regression.design.offsets + regression.design.means
        self.y_mean = regression.y_offset
        self.observed = regression.weights > 0
        self.intercept = regression.intercept
        self.index = regression.index
        self.columns = regression.labels
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")
        self.dense_mask = np.ones(self.shape[1], dtype=bool)
        if regression.design.sparse:
            self.dense_mask = 2 * np.diff(regression.design.matrix.indptr) > len(self.y)
        self.scales = regression.design.scales if self.standardize else np.ones(self.shape[1])

    def get_scaled_rows(self, rows: Array) -> Array:
        """Some rows of X, in the units in which the lasso penalises every column alike."""
        return self.X[rows] / self.scales

    def get_intercepts_and_residuals(self, coef: Array | Piecewise) -> tuple[Array, Array]:
        """For each row, its segment's best intercept on the centred data, and its residual."""
        residuals = self.y - np.einsum("ij,ij->i", self.X, np.asarray(coef))
        intercepts = np.zeros(len(residuals))
        if self.intercept:
            starts = np.append(0, find_change_points(coef))
            counts = np.maximum(np.add.reduceat(self.observed, starts, dtype=np.int64), 1)
            means = np.add.reduceat(residuals * self.observed, starts) / counts
            intercepts = np.asarray(Piecewise(starts[1:], means, len(residuals)))
        return intercepts, residuals - intercepts

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, self.columns

    def value(self, coef: Array | Piecewise) -> float:
        return float(self.get_intercepts_and_residuals(coef)[1] ** 2 @ self.observed)
