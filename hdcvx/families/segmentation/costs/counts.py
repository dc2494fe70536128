"""Costs of counts and of binary outcomes."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.compiled import CompiledSeries
from hdcvx.families.segmentation.kernels.statistics import BERNOULLI, POISSON


class PoissonSeries(CompiledSeries):
    """Each segment has its own rate."""

    name = "poisson"
    kind = POISSON
    formula = "Σ_segments Σ (rate − y·log(rate))"
    parameter_names = ("rate",)

    def _check_values(self, j: int, invalid: Array, kind: str, expected: str) -> None:
        if invalid.size:
            raise ValueError(
                f"{self._format_column(j)} has the {kind} value {invalid[0].item()!r}, but "
                f"cost={self.name!r} needs {expected}; pass those, or cost='mean'"
            )

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        self._check_values(j, column[column < 0], "negative", "counts")
        self._check_values(j, column[column != np.rint(column)], "fractional", "whole counts")
        # Costs are measured from the overall rate's, which keeps them small for large counts.
        mean = float(column.mean())
        rate = self._constants[j] = mean or 1 / column.size
        self.offset += column.size * (rate - mean * math.log(rate))

    def _compute_variances(self, means: Array) -> Array:
        return means

    def compute_scores(self, edges: Array) -> list[Array]:
        residuals = self.compute_residuals(edges)
        variances = self._compute_variances(self.values - residuals)
        return [residuals / np.sqrt(np.where(variances > 0, variances, 1.0))]


class BernoulliSeries(PoissonSeries):
    """Each segment has its own probability of a 1."""

    name = "bernoulli"
    kind = BERNOULLI
    formula = "−Σ_segments Σ (y·log(p) + (1 − y)·log(1 − p))"
    parameter_names = ("probability",)

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        self._check_values(j, column[(column != 0) & (column != 1)], "non-binary", "0 or 1")

    def _compute_variances(self, means: Array) -> Array:
        return means * (1 - means)
