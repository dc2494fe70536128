"""Gaussian costs whose variance changes.

A variance is constrained to at least that of rounding to the column's resolution. This keeps the
likelihood of a constant segment finite, and never binds on a complete column without ties.
"""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.compiled import CompiledSeries, repeat_rows
from hdcvx.families.segmentation.costs.location import ROUNDING_RTOL, estimate_noise_scale
from hdcvx.families.segmentation.kernels.statistics import MEANVAR, VARIANCE, CostTables

GAP_RESOLUTION = 0.01
"""The least resolution, over σ, of a column that can have one value in a segment of many rows."""


def find_resolution(column: Array) -> float:
    """The least distance between two values that exceeds rounding error; 0 if there is none."""
    values = np.sort(column)
    gaps = np.diff(values)
    typical = max(-values[len(values) // 10], values[-1 - len(values) // 10])
    gaps = gaps[gaps > ROUNDING_RTOL * np.maximum(np.abs(values[1:]), typical)]
    return float(gaps.min()) if gaps.size else 0.0


class MeanVarianceSeries(CompiledSeries):
    """Each segment has its own mean and variance."""

    name = "meanvar"
    kind = MEANVAR
    formula = "Σ_segments (length/2)·log(variance)"
    default_min_size = 5
    parameter_names: tuple[str, ...] = ("mean", "variance")

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        self.centers[j] = column.mean()
        resolution = self._find_resolution(column, self.centers[j])
        if not resolution:
            raise ValueError(
                f"{self._format_column(j)} is constant, so cost={self.name!r} has no variance to "
                "fit; drop it, or pass cost='mean'"
            )
        if column.size < len(self.values):
            resolution = max(resolution, GAP_RESOLUTION * estimate_noise_scale(column))
        deviations = column - self.centers[j]
        largest = np.abs(deviations).max()
        self.scales[j] = largest * np.std(deviations / largest)
        self._constants[j] = (resolution / self.scales[j]) ** 2 / 12
        self.offset += column.size * math.log(self.scales[j])

    def _find_resolution(self, column: Array, center: float) -> float:
        if self.min_size < 2:
            raise ValueError(
                "min_size is 1, but one row has no variance about its own mean; pass min_size ≥ 2 "
                "with cost='meanvar'"
            )
        return find_resolution(column)

    def _fit_moments(self, edges: Array) -> tuple[Array, Array]:
        counts, means, squared_errors = self._compute_statistics(edges)
        return means, np.maximum(squared_errors / counts, self._constants)

    def _fit_columns(self, edges: Array) -> list[Array]:
        means, variances = self._fit_moments(edges)
        return [means * self.scales + self.centers, variances * self.scales**2]

    def compute_scores(self, edges: Array) -> list[Array]:
        means, variances = (repeat_rows(each, edges) for each in self._fit_moments(edges))
        residuals = ((self.values - self.centers) / self.scales - means) / np.sqrt(variances)
        scores = [(residuals**2 - 1) / math.sqrt(2), residuals]
        return scores[: len(self.parameter_names)]

    def compute_fitted_values(self, coef: Array) -> Array:
        return coef[..., 0]


class VarianceSeries(MeanVarianceSeries):
    """Each segment has its own variance about the mean of the whole column."""

    name = "variance"
    kind = VARIANCE
    parameter_names = ("variance",)

    def _find_resolution(self, column: Array, center: float) -> float:
        deviations = np.abs(column - center)
        deviations = deviations[deviations > ROUNDING_RTOL * np.abs(column).mean()]
        return float(deviations.min()) if deviations.size else 0.0

    def _complete_tables(self, tables: CostTables) -> CostTables:
        return tables._replace(y=tables.y**2)

    def _fit_moments(self, edges: Array) -> tuple[Array, Array]:
        variances = np.maximum(self._compute_statistics(edges)[1], self._constants)
        return np.zeros_like(variances), variances

    def _fit_columns(self, edges: Array) -> list[Array]:
        return super()._fit_columns(edges)[1:]

    def compute_fitted_values(self, coef: Array) -> Array:
        return np.broadcast_to(self.centers, coef.shape).copy()
