"""The noise level of a series whose mean changes, and the Potts penalty that follows from it.

Successive differences underestimate noise that is autocorrelated or tied, and the residuals of a
fit with too few changes overestimate it. So λ starts low, from the differences, and is raised to
the value that its fit's residuals imply until it reaches a fixed point. Steps that a fit misses
also look like autocorrelation, so an earlier iterate wins if its description length is shorter.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.piecewise import Piecewise

NORMAL_QUARTILE = 0.6744897501960817
INITIAL_FRACTION = 0.5
"""Short segments inflate the differences, so the iteration starts below their estimate."""
TAIL_FRACTION = 0.9
"""Keeps the variance proxy's sampling error from raising λ in Gaussian noise."""
MAX_LOSS_FRACTION = 0.85
"""One change explains more of the squared error than this in about 5% of random walks."""
WHITE_NOISE_MAX_INFLATION = 1.2
CANDIDATE_MAX_INFLATION = 1.5
"""An iterate whose local variance is within this factor competes with a fixed point beyond it."""
CONVERGENCE_RATIO = 1.05
MAX_SOLVE_COUNT = 10
HISTOGRAM_BIN_COUNT = 256


class NoiseEstimate(NamedTuple):
    """What the residuals at the fixed point imply."""

    lam: float
    variance: float
    """The variance of the white Gaussian noise that would need the same `lam`."""
    min_lam: float
    """The smallest λ at which held-out rows are a valid test of a fit."""


class ResidualSummary(NamedTuple):
    """Variances of a fit's residuals. All but the first allow for tails and noisy segments."""

    marginal: float = 0.0
    independent: float = 0.0
    """With no allowance for dependence."""
    local: float = 0.0
    """With the dependence that differences show, which missed steps hardly affect."""
    long_run: float = 0.0
    """With all significant dependence."""
    deviance: float = 0.0
    """That of an AR(1) model, up to a constant."""


def estimate_noise(
    y: Array, row_count: int, solve_at: Callable[[float], Piecewise | None]
) -> NoiseEstimate:
    """Iterate to the fixed point; `solve_at(lam)` fits the (n, d) `y`, or is None on timeout."""
    factor = compute_log_factor(row_count) * (y.shape[1] + 1) / 2
    variance = pool_variances(estimate_initial_variances(y, row_count).tolist())
    if not variance:
        return NoiseEstimate(0.0, 0.0, 0.0)
    null_loss = sum(column.size * column.var() for column in _split_columns(y) if column.size) / 2
    max_variance = float(MAX_LOSS_FRACTION * null_loss / factor)
    min_lam = None
    first_inflation = math.inf
    candidates: list[tuple[float, float]] = []
    for iteration in range(MAX_SOLVE_COUNT):
        fit = solve_at(factor * variance)
        if fit is None:
            variance /= 1.0 if iteration else INITIAL_FRACTION
            break
        summary = _summarize_fit(y, fit)
        change_count = len(fit.change_points)
        length = summary.deviance + compute_code_length(change_count, row_count, y.shape[1])
        if not iteration and summary.marginal:
            # Only this fit has enough changes that weak steps cannot pass for autocorrelation.
            # Its inflation is an upper confidence bound, two standard errors above the estimate.
            first_inflation = summary.local / summary.marginal * (1 + 4 * math.sqrt(2 / row_count))
            largest = max(summary.local, summary.long_run, variance)
            if largest <= WHITE_NOISE_MAX_INFLATION * summary.marginal:
                min_lam = factor * variance / 2
        previous = variance
        variance = max(variance, min(summary.long_run, max_variance))
        converged = variance <= CONVERGENCE_RATIO * previous or not change_count
        if converged or iteration == MAX_SOLVE_COUNT - 1:
            if summary.long_run > CANDIDATE_MAX_INFLATION * summary.independent:
                variance = min([*candidates, (length, variance)])[1]
            break
        inflation = min(summary.local / previous, first_inflation if iteration == 1 else math.inf)
        if iteration and inflation <= CANDIDATE_MAX_INFLATION:
            candidates.append((length, previous))
    return NoiseEstimate(factor * variance, variance, min_lam or factor * variance)


def estimate_initial_variances(y: Array, row_count: int) -> Array:
    """For each column, a low estimate from neighbouring values; 0 only for a constant column."""
    return np.array([_estimate_initial_variance(each, row_count) for each in _split_columns(y)])


def compute_log_factor(row_count: int) -> float:
    """BIC's log n, raised enough on short series to cover the error of the noise estimate."""
    return (math.log(row_count) + 1) * (1 + 10 / row_count)


def compute_code_length(change_count: int, row_count: int, column_count: int) -> float:
    """The cost of the changes' positions and means, on the scale of a deviance."""
    log_length = math.log(row_count / max(change_count, 1))
    return change_count * (2 * (log_length + 1) + column_count * log_length)


def _split_columns(y: Array) -> list[Array]:
    return [column[~np.isnan(column)] for column in y.T]


def pool_variances(variances: Sequence[float]) -> float:
    """The mean with the largest counted twice: a change adds d means and one position."""
    return (sum(variances) + max(variances)) / (len(variances) + 1)


def _estimate_initial_variance(column: Array, row_count: int) -> float:
    steps = np.diff(column)
    nonzero_count = np.count_nonzero(steps)
    if not nonzero_count:
        return 0.0
    if 2 * nonzero_count > steps.size:
        steps, std = _drop_outliers(steps)
        # On a short series, the residuals of an overfitted start are too few to correct it.
        fraction = min(INITIAL_FRACTION + 15 / column.size, 1.0)
        return fraction * min(float(np.mean(steps**2)), std**2) / 2
    # Most steps are ties. Residuals from a running median of 3 are 0 at a jump, but not at a spike.
    spikes = np.clip(steps[:-1], np.minimum(-steps[1:], 0), np.maximum(-steps[1:], 0))
    if spikes.any():
        return TAIL_FRACTION * _compute_variance_proxy(_drop_outliers(spikes)[0])
    # Without noise every step is a change, and merging across one costs at least step²/4.
    return float(np.min(steps[steps != 0] ** 2)) / (8 * compute_log_factor(row_count))


def _drop_outliers(values: Array) -> tuple[Array, float]:
    """`values` without outliers, and the robust standard deviation of the non-zero ones."""
    magnitudes = np.abs(values)
    std = float(np.median(magnitudes[magnitudes > 0])) / NORMAL_QUARTILE
    return values[magnitudes <= (4 + 40 / values.size) * std], std


def _summarize_fit(y: Array, fit: Piecewise) -> ResidualSummary:
    residuals = y - np.asarray(fit).reshape(y.shape)
    summaries = [_summarize_column(column, fit.edges) for column in residuals.T]
    *variances, deviances = zip(*summaries, strict=True)
    return ResidualSummary._make([*map(pool_variances, variances), sum(deviances)])


def _summarize_column(residuals: Array, edges: Array) -> ResidualSummary:
    from scipy.special import chdtri

    residuals, counts = _drop_missing(residuals, edges)
    if not residuals.any():
        return ResidualSummary()
    sums = np.add.reduceat(residuals**2, np.cumsum(counts) - counts)
    marginal = float(sums.sum() / max((counts - 1).sum(), 1))
    # One λ serves every segment, so the noisiest sets it, by a simultaneous lower confidence bound.
    dfs, df_indices = np.unique(np.maximum(counts - 1, 1), return_inverse=True)
    noisiest = float(np.max(sums / chdtri(dfs, 0.1 / len(counts))[df_indices]))
    independent = max(marginal, noisiest, TAIL_FRACTION * _compute_variance_proxy(residuals))
    correlation, std_error = _estimate_variogram_correlation(residuals, counts)
    local = independent * _compute_ar1_ratio(correlation, counts.mean())
    ratio = _estimate_dependence_ratio(residuals, counts, correlation, std_error)
    explained = max(residuals[1:] @ residuals[:-1] / sums.sum(), 0.0) ** 2
    deviance = residuals.size * math.log(sums.sum() * (1 - explained))
    return ResidualSummary(marginal, independent, local, independent * ratio, deviance)


def estimate_long_run_variance(residuals: Array, edges: Array) -> float:
    """The variance of one column's residuals, times the inflation from significant dependence."""
    residuals, counts = _drop_missing(residuals, edges)
    if not residuals.any():
        return 0.0
    variogram = _estimate_variogram_correlation(residuals, counts)
    marginal = float(residuals @ residuals / max((counts - 1).sum(), 1))
    return marginal * _estimate_dependence_ratio(residuals, counts, *variogram)


def _drop_missing(residuals: Array, edges: Array) -> tuple[Array, Array]:
    """The observed residuals, and their number in each segment that has any."""
    observed = ~np.isnan(residuals)
    counts = np.add.reduceat(observed, edges[:-1], dtype=np.int64)
    return residuals[observed], counts[counts > 0]


def _estimate_dependence_ratio(
    residuals: Array, counts: Array, correlation: float, std_error: float
) -> float:
    """The larger of the long-run ratio and the one from a significant variogram `correlation`."""
    ratio = _estimate_long_run_ratio(residuals)
    if correlation > 2 * std_error:
        ratio = max(ratio, _compute_ar1_ratio(correlation - std_error, counts.mean()))
    return ratio


def _compute_ar1_ratio(correlation: float, segment_length: float) -> float:
    """(1 + ρ)/(1 − ρ), from 1 to `segment_length`: a mean varies no more than one of its rows."""
    clipped = min(max(correlation, 0.0), 1 - 2 / (segment_length + 1))
    return float((1 + clipped) / (1 - clipped))


def _compute_variance_proxy(values: Array) -> float:
    """The sub-Gaussian variance proxy, sup_t 2 log E[exp(tX)]/t², of the centred `values`.

    It is the variance for Gaussian noise, and larger for counts, rare events and heavy tails.
    """
    values = values - values.mean()
    largest = float(np.abs(values).max())
    if not largest:
        return 0.0
    values /= largest
    bins = np.rint((values + 1) * (HISTOGRAM_BIN_COUNT // 2)).astype(np.intp)
    counts = np.bincount(bins)
    means = np.bincount(bins, values)[counts > 0] / counts[counts > 0]
    exponents = np.outer([-1, 1], 2 ** np.arange(-1, 6, 0.25)).ravel()
    moments = np.exp(np.outer(exponents, means)) @ counts[counts > 0] / values.size
    return largest**2 * float(np.max(2 * np.log(moments) / exponents**2))


def _estimate_long_run_ratio(residuals: Array) -> float:
    """The long-run variance over the marginal one: (1 + ρ)/(1 − ρ), if ρ > 0 at the 5% level.

    Sums of adjacent pairs are tested in turn, which finds dependence that outlasts an AR(1)'s.
    """
    total = residuals @ residuals
    ratio = 1.0
    while residuals.size >= 4 and (squares := residuals @ residuals):
        correlation = residuals[1:] @ residuals[:-1] / squares
        if correlation * math.sqrt(residuals.size) <= 1.645:
            break
        ratio = max(ratio, squares / total * _compute_ar1_ratio(correlation, math.inf))
        residuals = residuals[:-1:2] + residuals[1::2]
    return float(ratio)


def _estimate_variogram_correlation(residuals: Array, counts: Array) -> tuple[float, float]:
    """ρ and its standard error: within segments, 1 + ρ is the variogram at lag 2 over lag 1.

    Fitted means cancel in differences, so short segments do not bias this ρ towards 0.
    """
    labels = np.repeat(np.arange(len(counts)), counts)
    steps = np.diff(residuals)
    within = labels[2:] == labels[:-2]
    before = steps[:-1][within]
    after = steps[1:][within]
    squares = before @ before + after @ after
    if not squares:
        return 0.0, math.inf
    return float(1 + 4 * (before @ after) / squares), math.sqrt(2 / before.size)
