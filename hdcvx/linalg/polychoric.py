"""Two-step polychoric correlations (Olsson, 1979), vectorised over the pairs of items."""

import itertools
import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import split_range

MAX_LEVELS = 20
"""A column with more levels is binned at its quantiles, which keeps the estimate consistent."""
MAX_CORRELATION = 0.9999
CORRELATION_ATOL = 1e-7
MIN_CELL_PROBABILITY = 1e-12
"""A smaller difference of bivariate normal probabilities is dominated by rounding error."""
BATCH_ENTRIES = 1_000_000


def compute_polychoric(codes: Array) -> Array:
    """The correlation matrix from p × n level `codes`, in which −1 is missing.

    Thresholds come from all of an item's answers. An undefined correlation is NaN.
    """
    p, n = codes.shape
    binned, thresholds = zip(*map(_estimate_thresholds, codes), strict=True)
    shifted_codes = np.array(binned, dtype=np.int16) + 1
    level_counts = np.array([len(each) + 1 for each in thresholds])
    correlations = np.full((p, p), np.nan)
    distinct_counts = np.unique(level_counts[level_counts > 1]).tolist()
    for height, width in itertools.combinations_with_replacement(distinct_counts, 2):
        pair_mask = np.outer(level_counts == height, level_counts == width)
        pairs = np.argwhere(np.triu(pair_mask, 1) if height == width else pair_mask)
        if not len(pairs):
            continue
        batch_count = math.ceil(len(pairs) * (n + 8 * height * width) / BATCH_ENTRIES)
        for batch in split_range(len(pairs), min(batch_count, len(pairs))):
            rows, columns = pairs[batch].T
            tables = _count_cells(shifted_codes[rows], shifted_codes[columns], height, width)
            correlations[rows, columns] = correlations[columns, rows] = _maximize_likelihoods(
                tables,
                np.array([thresholds[i] for i in rows]),
                np.array([thresholds[j] for j in columns]),
            )
    return correlations


def _estimate_thresholds(codes: Array) -> tuple[Array, Array]:
    """One item's codes, with at most `MAX_LEVELS` levels, and the normal quantiles between them."""
    from scipy.special import ndtri

    counts = np.bincount(codes[codes >= 0])
    if len(counts) > MAX_LEVELS:
        midranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        bins = np.unique((midranks * MAX_LEVELS).astype(int), return_inverse=True)[1]
        codes = np.where(codes >= 0, bins[codes], -1)
        counts = np.bincount(codes[codes >= 0])
    thresholds = ndtri(np.cumsum(counts)[:-1] / counts.sum())
    # Owen's formula divides by the threshold, and is continuous at 0.
    return codes, np.where(thresholds == 0, 1e-20, thresholds)


def _count_cells(first: Array, second: Array, height: int, width: int) -> Array:
    """The contingency table of each pair of rows of codes, in which 0 is missing."""
    cell_count = (height + 1) * (width + 1)
    cells = first * (width + 1) + second + cell_count * np.arange(len(first))[:, None]
    counts = np.bincount(cells.ravel(), minlength=cell_count * len(first))
    return counts.reshape(-1, height + 1, width + 1)[:, 1:, 1:].astype(np.float64)


def _correct_empty_cells(tables: Array) -> None:
    """Move half an observation into a 2 × 2 table's only empty cell, keeping its margins.

    Otherwise the estimate is ±1 however rare the answers are (Brown and Benedetti, 1977).
    """
    signs = np.array([[1.0, -1.0], [-1.0, 1.0]])
    empty_mask = tables == 0
    directions = (empty_mask * signs).sum(axis=(1, 2)) * (empty_mask.sum(axis=(1, 2)) == 1)
    tables += directions[:, None, None] * signs / 2


def _maximize_likelihoods(tables: Array, row_thresholds: Array, column_thresholds: Array) -> Array:
    """Each table's root of the score: a scoring step, then secant steps inside a bracket."""
    is_defined = (tables.any(axis=1).sum(axis=1) > 1) & (tables.any(axis=2).sum(axis=1) > 1)
    if tables.shape[1:] == (2, 2):
        _correct_empty_cells(tables)
    estimates = np.where(is_defined, 0.0, np.nan)
    lower = np.full(len(tables), -MAX_CORRELATION)
    upper = -lower
    last_estimates, last_scores = np.full((2, len(tables)), np.nan)
    active = np.flatnonzero(is_defined)
    for _ in range(100):
        if not active.size:
            break
        rho = estimates[active]
        scores, information = _compute_scores(
            tables[active], row_thresholds[active, :, None], column_thresholds[active, None], rho
        )
        # A score that underflows to 0 is on a plateau of the likelihood that extends to ±1.
        is_below = np.where(scores == 0, rho > 0, scores > 0)
        low = lower[active] = np.where(is_below, rho, lower[active])
        high = upper[active] = np.where(is_below, upper[active], rho)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            slopes = (last_scores[active] - scores) / (rho - last_estimates[active])
            proposals = rho + scores / np.where(slopes > 0, slopes, information)
        proposals = np.where((low <= proposals) & (proposals <= high), proposals, (low + high) / 2)
        last_estimates[active] = rho
        last_scores[active] = scores
        estimates[active] = proposals
        active = active[np.abs(proposals - rho) > CORRELATION_ATOL]
    return estimates


def _compute_scores(tables: Array, h: Array, k: Array, correlations: Array) -> tuple[Array, Array]:
    """The log-likelihoods' derivatives and their outer-product information, at thresholds h, k."""
    from scipy.special import ndtr, owens_t

    rho = correlations[:, None, None]
    variance = 1 - rho**2
    std = np.sqrt(variance)
    cdf = np.zeros((len(tables), tables.shape[1] + 1, tables.shape[2] + 1))
    cdf[:, 1:-1, -1:] = row_cdf = ndtr(h)
    cdf[:, -1:, 1:-1] = column_cdf = ndtr(k)
    cdf[:, -1, -1] = 1.0
    cdf[:, 1:-1, 1:-1] = row_cdf * column_cdf
    if correlations.any():  # Owen (1956).
        cdf[:, 1:-1, 1:-1] = (
            (row_cdf + column_cdf - (h * k < 0)) / 2
            - owens_t(h, (k - rho * h) / (h * std))
            - owens_t(k, (h - rho * k) / (k * std))
        )
    # The derivative of the distribution function in ρ is the density (Plackett, 1954).
    distances = (h**2 - 2 * rho * h * k + k**2) / variance
    density = np.zeros(cdf.shape)
    density[:, 1:-1, 1:-1] = np.exp(-distances / 2) / (2 * np.pi * std)
    probabilities = np.diff(np.diff(cdf, axis=1), axis=2)
    cell_scores = np.diff(np.diff(density, axis=1), axis=2)
    cell_scores /= np.maximum(probabilities, MIN_CELL_PROBABILITY)
    pairs, rows, columns = np.nonzero((probabilities < MIN_CELL_PROBABILITY) & (tables > 0))
    if pairs.size:
        # Laplace's approximation: a tail cell's probability comes from its nearest finite corner.
        corner_rows = np.clip(rows - [[0], [0], [1], [1]], 0, h.shape[1] - 1)
        corner_columns = np.clip(columns - [[0], [1], [0], [1]], 0, k.shape[2] - 1)
        corners = pairs, corner_rows, corner_columns
        nearest = distances[corners].argmin(axis=0), np.arange(pairs.size)
        tail_scores = (h * k - rho * (distances + 3)) / variance
        cell_scores[pairs, rows, columns] = tail_scores[corners][nearest]
    weighted_scores = tables * cell_scores
    return weighted_scores.sum(axis=(1, 2)), (weighted_scores * cell_scores).sum(axis=(1, 2))
