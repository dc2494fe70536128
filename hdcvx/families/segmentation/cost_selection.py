"""`cost="auto"`: the choice of a cost and a penalty from the data.

Where some cost leaves residuals that look like stationary noise, a change is whatever is
significant against that noise. A series that drifts at every time scale has no such noise level,
so there a change must instead be large against the variance of the whole series.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.families.segmentation import noise
from hdcvx.families.segmentation.costs.compiled import CompiledSeries
from hdcvx.families.segmentation.costs.counts import BernoulliSeries, PoissonSeries
from hdcvx.families.segmentation.costs.location import LinearSeries, MeanSeries
from hdcvx.families.segmentation.costs.variance import MeanVarianceSeries, VarianceSeries
from hdcvx.families.segmentation.dispersion import (
    PenalizedFit,
    compute_base_lam,
    estimate_dispersion,
    find_edges,
    fit_default_lam,
)
from hdcvx.families.segmentation.outliers import mask_outliers
from hdcvx.losses.signal import Signal
from hdcvx.penalties.changes import CostChanges

DEFAULT_MIN_SIZE = 4
"""A shorter excursion is an outlier."""
POISSON_DISPERSION_RANGE = (1 / 3, 1.5)
MAX_WHITE_RATIO = 1.5
"""Residuals whose long-run variance is within this multiple of their variance count as white."""
MIN_EFFECTIVE_LENGTH = 12.0
"""Stationary noise has this many independent observations in a segment; a random walk, few."""
MAX_WEAK_CORRELATION = 0.6
"""A series with less at lag 1 does not drift, however short it is."""
MIN_LINEAR_LENGTH = 25.0
"""Shorter lines fit any smooth curve, and leave white residuals."""
MAX_TIE_FRACTION = 0.2
"""With more equal neighbours, a low variance is a run of ties."""
DRIFT_FRACTION = 2 / 3
"""The share of BIC's penalty in a drifting series, which makes it log n for one line."""
MIN_DRIFT_SHARE = 0.15
"""A moving average keeps about 0.8 of a random walk's variance, and little of a cycle's."""
MAX_STEP_RESIDUAL = 0.15
"""Recurring changes that leave less of the variance than this are steps, not a cycle."""
EXACT_VARIANCE = 1e-12
"""Residuals this small, over the noise scale, are rounding error."""
_UNLIMITED = Request(0.0)


class Choice(NamedTuple):
    """A cost, bound to the series, with its penalty and segmentation."""

    data: CompiledSeries
    fit: PenalizedFit
    reason: str

    @property
    def segment_length(self) -> float:
        """The mean number of rows in a segment."""
        return len(self.data.values) / (len(self.fit.edges) - 1)

    @property
    def objective(self) -> float:
        """The cost, with λ for every segment."""
        return self.data.sum_costs(self.fit.edges) + self.fit.lam * (len(self.fit.edges) - 1)

    @property
    def complexity(self) -> float:
        """The description length of all parameters and positions, in the form of BIC's penalty."""
        n = len(self.data.values)
        count = self.data.parameter_count
        changes = noise.compute_code_length(len(self.fit.edges) - 2, n, count)
        return (changes + count * math.log(n)) / 2


class _Residuals(NamedTuple):
    """Negative log-likelihoods of a fit's residuals, in the units of y, and their dependence."""

    white_cost: float
    autoregressive_cost: float
    long_run_ratio: float
    correlation: float


def select_cost(signal: Signal, min_size: int | None, n_changes: int | None) -> Choice:
    """Choose the cost and λ, and record the reason on the data term."""
    original = signal.y.reshape(len(signal.y), -1)
    penalty = CostChanges(min_size or 1, n_changes).fitted_to(MeanSeries(signal, min_size))
    segment_count = (n_changes or 0) + 1
    values = mask_outliers(original)
    row_count = int(np.count_nonzero(~np.isnan(values).all(axis=1)))
    if row_count < penalty.min_size * segment_count:
        values = original
        row_count = penalty.row_count
    min_size = min_size or min(DEFAULT_MIN_SIZE, max(row_count // max(segment_count, 4), 1))
    choice = _Selector(signal, values, min_size).select()
    data = choice.data
    suffix = f"; outliers ignored: {len(data.outliers)}" if data.outliers.size else ""
    data.reason = choice.reason + suffix
    return choice


@dataclass(frozen=True)
class _Selector:
    signal: Signal
    values: Array
    """The series with its outliers masked."""
    min_size: int

    def select(self) -> Choice:
        if (counts := self._fit_counts()) is not None:
            return counts
        mean, residuals = self._fit_means()
        is_stationary = residuals.long_run_ratio <= max(
            MAX_WHITE_RATIO, mean.segment_length / MIN_EFFECTIVE_LENGTH
        )
        is_stationary |= len(mean.fit.edges) == 2 and residuals.correlation <= MAX_WEAK_CORRELATION
        # Each alternative has its gain in BIC over `mean`, and is None if its noise drifts.
        alternatives = [(0.0, mean if is_stationary else None), self._fit_lines(mean, residuals)]
        if is_stationary:
            alternatives += self._iter_variance_fits(mean, residuals)
        return max(alternatives, key=lambda pair: pair[0])[1] or self._fit_large_changes()

    def _fit(self, series_type: type[CompiledSeries], reason: str) -> Choice:
        data = series_type(self.signal, self.min_size, self.values)
        return Choice(data, fit_default_lam(data, self.min_size, _UNLIMITED), reason)

    def _fit_counts(self) -> Choice | None:
        observed = self.values[~np.isnan(self.values)]
        if observed.min() < 0 or (observed != np.rint(observed)).any():
            return None
        if observed.max() <= 1:
            return self._fit(BernoulliSeries, "every value is 0 or 1")
        choice = self._fit(PoissonSeries, "the values are counts whose variance is their mean")
        low, high = POISSON_DISPERSION_RANGE
        return choice if low <= estimate_dispersion(choice.data, choice.fit.edges) <= high else None

    def _fit_means(self) -> tuple[Choice, _Residuals]:
        """The default fit, unless AR(1) noise with no change describes the series as briefly."""
        choice = self._fit(MeanSeries, "constant means leave stationary noise")
        data = choice.data
        residuals = _summarize_residuals(data, choice.fit.edges)
        null = choice._replace(fit=choice.fit._replace(edges=choice.fit.edges[[0, -1]]))
        null_residuals = _summarize_residuals(data, null.fit.edges)
        gain = null_residuals.autoregressive_cost - residuals.autoregressive_cost
        if gain >= choice.complexity - null.complexity:
            return choice, residuals
        lam = max(
            choice.fit.lam, compute_base_lam(data) * estimate_dispersion(data, null.fit.edges)
        )
        fit = PenalizedFit(lam, find_edges(data, lam, self.min_size, _UNLIMITED))
        return choice._replace(fit=fit), _summarize_residuals(data, fit.edges)

    def _fit_lines(self, mean: Choice, mean_residuals: _Residuals) -> tuple[float, Choice | None]:
        choice = self._fit(LinearSeries, "lines fit better than constants, with stationary noise")
        residuals = _summarize_residuals(choice.data, choice.fit.edges)
        # A line mimics a small step, and BIC overcharges the step's position, so lines pay more.
        margin = noise.compute_log_factor(len(choice.data.values))
        gain = mean_residuals.autoregressive_cost + mean.complexity - margin
        gain -= residuals.autoregressive_cost + choice.complexity
        ratio = residuals.long_run_ratio if residuals.long_run_ratio > MAX_WHITE_RATIO else 1.0
        return gain, choice if choice.segment_length >= MIN_LINEAR_LENGTH * ratio else None

    def _iter_variance_fits(
        self, mean: Choice, residuals: _Residuals
    ) -> Iterator[tuple[float, Choice]]:
        steps = np.abs(np.diff(mean.data.values, axis=0))
        step_counts = np.count_nonzero(steps >= 0, axis=0)
        has_ties = np.count_nonzero(steps == 0, axis=0) >= MAX_TIE_FRACTION * step_counts
        if has_ties.any() or self.min_size < 2 or not _has_variance_change(mean):
            return
        for series_type in (VarianceSeries, MeanVarianceSeries):
            choice = self._fit(series_type, "the noise level differs between segments")
            data = choice.data
            gain = residuals.white_cost - data.sum_costs(choice.fit.edges) - data.offset
            gain /= max(choice.fit.lam / compute_base_lam(data), residuals.long_run_ratio)
            if len(choice.fit.edges) > 2:
                yield gain - choice.complexity + mean.complexity, choice

    def _fit_large_changes(self) -> Choice:
        """Constants or lines, with each column's total variance as its noise variance."""
        scales = np.array([_compute_spread(column) for column in self.values.T])
        original = self.signal.y.reshape(self.values.shape)
        # Only what is extreme on that larger scale too remains an outlier.
        values = np.fmax(self.values, mask_outliers(original, scales))
        selector = replace(self, values=values)
        fits = [selector._fit_on_scales(each, scales) for each in (MeanSeries, LinearSeries)]
        best = min(fits, key=lambda choice: choice.objective)
        data = best.data
        unexplained = 2 * data.sum_costs(best.fit.edges) / data.counts.sum()
        if unexplained < MAX_STEP_RESIDUAL or _compute_drift_share(data.tables.y) > MIN_DRIFT_SHARE:
            return best
        data = fits[0].data
        lam = compute_base_lam(data) * estimate_dispersion(data, np.array([0, len(data.values)]))
        fit = PenalizedFit(lam, find_edges(data, lam, self.min_size, _UNLIMITED))
        return Choice(data, fit, "the series oscillates, so λ is set by its long-run variance")

    def _fit_on_scales(self, series_type: type[CompiledSeries], scales: Array) -> Choice:
        data = series_type(self.signal, self.min_size, self.values, scales)
        lam = DRIFT_FRACTION * (data.parameter_count + 1) / 2 * math.log(len(data.values))
        fit = PenalizedFit(lam, find_edges(data, lam, self.min_size, _UNLIMITED))
        return Choice(data, fit, "the series drifts, so λ is set by its total variance")


def _compute_drift_share(y: Array) -> float:
    """The largest variance of a standardised column's moving average over an eighth of its rows."""
    shares = [0.0]
    for column in y.T:
        sums = np.append(0, np.cumsum(column[~np.isnan(column)]))
        if window := len(sums) // 8:
            shares.append(float(np.var(sums[window:] - sums[:-window])) / window**2)
    return max(shares)


def _has_variance_change(mean: Choice) -> bool:
    """Whether the residuals' normal scores have one; they are Gaussian whatever the noise is."""
    from scipy.special import ndtri

    scores = mean.data.compute_residuals(mean.fit.edges)
    for column in scores.T:
        count = np.count_nonzero(~np.isnan(column))
        column[column.argsort()[:count]] = ndtri((np.arange(count) + 0.5) / count)
    data = VarianceSeries(Signal(scores), None)
    return len(find_edges(data, compute_base_lam(data), data.min_size, _UNLIMITED)) > 2


def _compute_spread(column: Array) -> float:
    """The standard deviation of the observed values, or 1 if they are constant."""
    column = column[~np.isnan(column)]
    extent = np.ptp(column) if column.size else 0.0
    return float(extent * np.std(column / extent)) if extent else 1.0


def _summarize_residuals(data: CompiledSeries, edges: Array) -> _Residuals:
    white_cost = 0.0
    autoregressive_gain = 0.0
    ratio = 1.0
    max_correlation = 0.0
    for column, scale in zip(data.compute_residuals(edges).T, data.scales, strict=True):
        observed = column[~np.isnan(column)]
        squares = observed @ observed
        # The floor makes exact fits tie, so that the simpler one wins.
        variance = max(squares / max(observed.size, 1), EXACT_VARIANCE)
        white_cost += observed.size * (math.log(variance) / 2 + math.log(scale))
        if variance > EXACT_VARIANCE:
            correlation = max(observed[1:] @ observed[:-1] / squares, 0.0)
            autoregressive_gain -= observed.size / 2 * math.log(1 - correlation**2)
            max_correlation = max(max_correlation, correlation)
            ratio = max(ratio, noise.estimate_long_run_variance(column, edges) / variance)
    return _Residuals(white_cost, white_cost - autoregressive_gain, ratio, max_correlation)
