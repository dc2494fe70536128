"""Costs of a mean, a line or a median, with each column measured in its own noise scale."""

import itertools
import math
import warnings

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.compiled import CompiledSeries, repeat_rows
from hdcvx.families.segmentation.kernels.medians import make_median_tables
from hdcvx.families.segmentation.kernels.statistics import LINEAR, MEAN, ROBUST, CostTables
from hdcvx.families.segmentation.noise import NORMAL_QUARTILE

SAMPLE_SIZE = 20_000
ROUNDING_RTOL = 1e-14
LAPLACE_SCALE = math.sqrt(math.pi / 2)
"""In Gaussian noise, this multiple of σ gives twice the gain of a false change a χ² law."""


def estimate_noise_scale(column: Array) -> float:
    """σ from successive differences, less their median and their outliers; 1 if it is constant."""
    if column.size < 2:
        return 1.0
    stride = 1 + column.size // SAMPLE_SIZE
    steps = column[1::stride] - column[:-1:stride]
    deviations = np.abs(steps - np.median(steps))
    rounding = ROUNDING_RTOL * np.median(np.abs(column[::stride]))
    spread = np.median(deviations) / NORMAL_QUARTILE
    if spread > rounding:
        return float(
            spread * np.sqrt(np.mean((deviations[deviations < 4 * spread] / spread) ** 2) / 2)
        )
    # Most steps are equal, so the few others are all that there is to measure.
    steps = np.diff(column)
    largest = np.abs(steps).max()
    if largest <= rounding:
        return float(np.abs(column).max()) or 1.0
    return float(largest * np.sqrt(np.mean((steps / largest) ** 2) / 2))


class MeanSeries(CompiledSeries):
    """Gaussian noise of constant variance about a constant."""

    name = "mean"
    kind = MEAN
    formula = "Σ_segments ½‖y − mean‖²/σ²"

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        self.centers[j] = np.median(column[:: 1 + column.size // 512])
        if not has_scale:
            self.scales[j] = estimate_noise_scale(column)


class LinearSeries(MeanSeries):
    """Gaussian noise of constant variance about a line in the row index."""

    name = "linear"
    kind = LINEAR
    formula = "Σ_segments ½‖y − intercept − slope·row‖²/σ²"
    default_min_size = 3
    parameter_names = ("intercept", "slope")

    def _complete_tables(self, tables: CostTables) -> CostTables:
        return tables._replace(x=self.to_row_indices(np.arange(len(tables.y))).astype(float))

    def _fit_columns(self, edges: Array) -> list[Array]:
        _, means, _, x_means, _, slopes = self._compute_statistics(edges)
        return [(means - slopes * x_means) * self.scales + self.centers, slopes * self.scales]

    def compute_residuals(self, edges: Array) -> Array:
        statistics = self._compute_statistics(edges)[1::2]
        means, x_means, slopes = (repeat_rows(each, edges) for each in statistics)
        return self.tables.y - means - slopes * (self.tables.x[:, None] - x_means)

    def compute_fitted_values(self, coef: Array) -> Array:
        return coef[..., 0] + (coef[..., 1].T * np.arange(len(coef))).T


class RobustSeries(MeanSeries):
    """Laplace noise of constant scale about a median."""

    name = "robust"
    kind = ROBUST
    formula = "Σ_segments ‖y − median‖₁/σ"
    default_min_size = 5
    parameter_names = ("median",)

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        super()._calibrate_column(j, column, has_scale=has_scale)
        self.scales[j] *= LAPLACE_SCALE

    def _complete_tables(self, tables: CostTables) -> CostTables:
        y = tables.y
        if len(y) >= self.min_size >= 3 and not self.has_gaps:
            # Each segment has a median within the range of the medians of three adjacent rows.
            # Clipping to it shifts all objectives alike, and keeps huge outliers out of the sums.
            medians = np.clip(y[1:-1], np.minimum(y[:-2], y[2:]), np.maximum(y[:-2], y[2:]))
            y = np.clip(y, medians.min(axis=0), medians.max(axis=0))
            self.offset = float(np.abs(y - tables.y).sum())
        zero_counts, sums = make_median_tables(y)
        return tables._replace(y=y, zero_counts=zero_counts, sums=sums)

    def _fit_columns(self, edges: Array) -> list[Array]:
        median = np.nanmedian if self.has_gaps else np.median
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
            pairs = itertools.pairwise(edges.tolist())
            return [np.array([median(self.values[start:end], axis=0) for start, end in pairs])]

    def compute_residuals(self, edges: Array) -> Array:
        return (self.values - repeat_rows(self._fit_columns(edges)[0], edges)) / self.scales

    def compute_scores(self, edges: Array) -> list[Array]:
        # The gain of a false change is proportional to the noise scale, not to its square.
        residuals = self.compute_residuals(edges)
        spreads = [
            np.median(np.abs(each[each == each])) if count else 0.0
            for each, count in zip(residuals.T, self.counts, strict=True)
        ]
        return [np.sign(residuals) * np.sqrt(np.array(spreads) * LAPLACE_SCALE / NORMAL_QUARTILE)]
