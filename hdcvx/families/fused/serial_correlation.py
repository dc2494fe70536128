"""Serially correlated noise in a sequence, and its effect on the choice of λ.

A held-out sample shares noise with its neighbours, so a fit that follows the noise predicts it
well. The held-out loss is then too low by the covariance of the prediction with the sample
(Rabinowicz and Rosset 2022), which is computed here for AR(1) noise.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.dispatch import find_best_solution, make_request
from hdcvx.core.lam_max import get_default_lams
from hdcvx.core.model import Model
from hdcvx.families.fused.certificate import find_nonzero_rows
from hdcvx.losses.pilot import MAD_TO_SD
from hdcvx.losses.signal import Signal
from hdcvx.operators.differences import Chain, Differences, Trend, make_polynomial_differences
from hdcvx.penalties.fused import Fused

MIN_PILOT_SAMPLES = 20
MAX_PILOT_SAMPLES = 4000
"""The pilot fits only the middle of a longer series, which bounds its time."""
MAX_PILOT_COLUMNS = 5
PILOT_GRID_STRIDE = 2
MIN_CORRELATION = 0.1
WHITENESS_Z = 2.0
"""The standard errors by which the test of second differences must reject white noise."""
WHITENESS_VARIANCE = 14 / 3
"""n times the variance of that test's statistic in Gaussian white noise."""
KNOT_COSTS = 5.5, 4.0
"""The deviance that a knot of the pilot must gain, in a chain and in a trend. A chain's levels are
refitted, so its knots gain more from noise."""


class SerialNoise(NamedTuple):
    """AR(1) noise, as estimated from the residuals of a pilot fit."""

    correlation: float
    variance: float
    residual: Array

    def count_effective_df(self, knots: Array, sample_count: int, degree: int) -> float:
        """Σ_i cov(fit at i, noise at i) / `variance`, for a fit with these `knots`."""
        return _sum_leverages(_list_piece_lengths(knots, sample_count, degree), self.correlation)


def _list_piece_lengths(knots: Array, sample_count: int, degree: int) -> Array:
    """The number of samples that each degree of freedom spans: its B-spline's integral."""
    ends = np.pad(knots, degree + 1, constant_values=(0, sample_count))
    return np.maximum((ends[degree + 1 :] - ends[: -degree - 1]) / (degree + 1), 1.0)


def _sum_leverages(lengths: Array, rho: float) -> float:
    """tr(PR), where P averages over pieces of these `lengths` and R is the AR(1) correlation."""
    edge_terms = 2 * rho * (1 - rho**lengths) / (lengths * (1 - rho) ** 2)
    return float(np.sum((1 + rho) / (1 - rho) - edge_terms))


def _is_white(y: Array) -> bool:
    """Whether second differences are no larger at lag 2 than at lag 1, as in white noise.

    They remove a smooth trend, and clipping removes jumps and outliers.
    """
    variances = []
    for lag in (1, 2):
        magnitudes = np.abs(y[2 * lag :] - 2 * y[lag:-lag] + y[: -2 * lag])
        scale = MAD_TO_SD * np.median(magnitudes) or magnitudes.max()
        variances.append(np.mean(np.minimum(magnitudes, 3 * scale) ** 2))
    threshold = math.exp(WHITENESS_Z * math.sqrt(WHITENESS_VARIANCE / y.size))
    return bool(variances[0] < 1e-24 or variances[1] <= threshold * variances[0])


def _fit_noise(residual: Array, lengths: Array) -> SerialNoise:
    """A pilot absorbs slow noise, which lowers the residual's variance but not its variogram."""
    n = residual.size
    variogram = float(np.mean(np.diff(residual) ** 2)) / 2
    rho = 0.0
    for _ in range(20):
        variance = float(residual @ residual) / max(n - _sum_leverages(lengths, rho), 0.1 * n)
        rho = min(max(1 - variogram / variance, 0.0), 1 - 0.5 / math.sqrt(n))
    return SerialNoise(rho, variogram / (1 - rho), residual)


def _compute_innovation_deviance(residual: Array) -> float:
    """−2 × the profile log-likelihood under AR(2) noise, which covers smooth cycles too."""
    lagged = np.column_stack([residual[1:-1], residual[:-2]])
    innovations = residual[2:] - lagged @ np.linalg.lstsq(lagged, residual[2:])[0]
    return residual.size * math.log(innovations @ innovations + 1e-300)


def _iter_pilots(y: Array, positions: Array, degree: int) -> Iterator[tuple[Array, Array]]:
    """The residual and the piece lengths of each fit of a path, while it has few knots."""
    n = y.size
    model = Model(Signal(y), Fused(make_polynomial_differences(n, degree, positions)))
    for lam in get_default_lams(model)[::PILOT_GRID_STRIDE].tolist():
        at_lam = model.replace(lam=lam)
        fit = find_best_solution(at_lam, "native", make_request(at_lam, 1e-6))
        knots = np.flatnonzero(find_nonzero_rows(at_lam, fit.point)) + 1
        if knots.size > n / (4 + 2 * degree):
            return
        residual = y - fit.coef
        lengths = _list_piece_lengths(knots, n, degree)
        if degree == 0:  # Shrunken levels would leave correlated residuals in any noise.
            means = np.add.reduceat(residual, np.append(0, knots)) / lengths
            residual -= np.repeat(means, lengths.astype(np.intp))
        yield residual, lengths


def _estimate_column_noise(y: Array, positions: Array, degree: int) -> SerialNoise | None:
    """The noise at the step function or trend that is best under autoregressive errors."""
    std = float(y.std())
    y = (y - y.mean()) / std
    if _is_white(y):
        return None
    best_key = (True, math.inf)
    best: SerialNoise | None = None
    for pilot_degree, knot_cost in zip((0, max(degree, 1)), KNOT_COSTS, strict=True):
        for residual, lengths in _iter_pilots(y, positions, pilot_degree):
            if residual @ residual <= 1e-18 * y.size:
                return None
            noise = _fit_noise(std * residual, lengths)
            # What stays correlated over √n samples is trend, of which a pilot should leave least.
            is_trend = noise.correlation > 1 - 1 / math.sqrt(y.size)
            score = _compute_innovation_deviance(residual) + knot_cost * lengths.size
            if (key := (is_trend, noise.variance if is_trend else score)) < best_key:
                best_key = key
                best = noise
    return best if best and best.correlation >= MIN_CORRELATION else None


def estimate_serial_noise(y: Array, differences: Differences | None) -> SerialNoise | None:
    """The noise of a sequence with a row for each node; None if it is white, or D is no sequence.

    Over several columns, the correlation is averaged with the variances as weights.
    """
    if not isinstance(differences, (Chain, Trend)):
        return None
    degree = getattr(differences, "degree", 0)
    positions = getattr(differences, "positions", None)
    columns = y.reshape(differences.size, -1).T
    columns = columns[:: math.ceil(len(columns) / MAX_PILOT_COLUMNS)]
    noises = []
    for column in columns:
        indices = np.flatnonzero(~np.isnan(column))
        indices = indices[max(indices.size - MAX_PILOT_SAMPLES, 0) // 2 :][:MAX_PILOT_SAMPLES]
        if indices.size >= MIN_PILOT_SAMPLES and np.ptp(column[indices]):
            x = indices.astype(float) if positions is None else positions[indices]
            if noise := _estimate_column_noise(column[indices], x, degree):
                noises.append(noise)
    if not noises:
        return None
    variances = np.array([noise.variance for noise in noises])
    correlation = np.average([noise.correlation for noise in noises], weights=variances)
    residual = np.concatenate([noise.residual for noise in noises])
    return SerialNoise(float(correlation), float(variances.sum()) / len(columns), residual)


def is_interleaved(test_nodes: Array, observed: Array) -> bool:
    """Whether `test_nodes` are every k-th observed node between the two ends, for some k > 1."""
    inner = np.flatnonzero(observed)[1:-1]
    ranks = np.searchsorted(inner, test_nodes[:2])
    stride = int(ranks[1] - ranks[0]) if ranks.size == 2 else 0
    return stride > 1 and np.array_equal(inner[ranks[0] % stride :: stride], test_nodes)
