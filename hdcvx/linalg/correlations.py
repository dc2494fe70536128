"""Correlations of each pair of columns, on the rows in which both are observed.

Missing values are NaN. So is a correlation that is undefined, because a column is constant on the
pair's rows. The matrices need not be positive semidefinite.
"""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import kernel

VARIANCE_RTOL = 1e-12
"""A variance below this fraction of the mean square is rounding error."""


def count_pairs(values: Array) -> Array:
    """The p × p numbers of rows in which both columns are observed."""
    observed = 1.0 - np.isnan(values)
    return observed.T @ observed


def encode_levels(values: Array) -> Array:
    """The p × n indices of the values among their column's sorted levels; −1 where missing."""
    codes = np.full(values.shape[::-1], -1, dtype=np.int32)
    for column, column_codes in zip(values.T, codes, strict=True):
        observed_mask = ~np.isnan(column)
        column_codes[observed_mask] = np.unique(column[observed_mask], return_inverse=True)[1]
    return codes


def compute_pearson(deviations: Array) -> Array:
    """Pearson correlations of columns that are centred, so that the sums do not cancel."""
    observed = 1.0 - np.isnan(deviations)
    filled = np.nan_to_num(deviations)
    counts = np.maximum(observed.T @ observed, 1.0)
    sums = filled.T @ observed
    squares = (filled**2).T @ observed
    variations = squares - sums**2 / counts
    norms = np.sqrt(np.where(variations > VARIANCE_RTOL * squares, variations, np.nan))
    return (filled.T @ filled - sums * sums.T / counts) / (norms * norms.T)


def compute_spearman(codes: Array) -> Array:
    """Spearman correlations from `encode_levels`; each pair is ranked on its own rows."""
    is_complete = codes.min(axis=1) >= 0
    correlations = np.full((len(codes),) * 2, np.nan)
    ranks = np.empty((np.count_nonzero(is_complete), codes.shape[1]))
    for column, column_ranks in zip(codes[is_complete], ranks, strict=True):
        counts = np.bincount(column)
        column_ranks[:] = (np.cumsum(counts) - (counts + len(column)) / 2)[column]
    norms = np.linalg.norm(ranks, axis=1, keepdims=True)
    ranks /= np.where(norms > 0, norms, np.nan)
    correlations[np.ix_(is_complete, is_complete)] = ranks @ ranks.T
    if not is_complete.all():
        level_counts = codes.max(axis=1) + 1
        for column in range(len(codes)):
            _correlate_incomplete_ranks(codes, level_counts, is_complete, column, correlations)
    return correlations


@kernel
def _correlate_incomplete_ranks(
    codes: Array, level_counts: Array, is_complete: Array, i: int, correlations: Array
) -> None:
    """Fill in the pairs (i, j < i) in which either column has missing values."""
    first = codes[i]
    for j in range(i):
        if is_complete[i] and is_complete[j]:
            continue
        second = codes[j]
        first_ranks = np.zeros(level_counts[i])
        second_ranks = np.zeros(level_counts[j])
        for row in range(len(first)):
            if first[row] >= 0 and second[row] >= 0:
                first_ranks[first[row]] += 1
                second_ranks[second[row]] += 1
        squares = _convert_counts_to_ranks(first_ranks) * _convert_counts_to_ranks(second_ranks)
        product = 0.0
        for row in range(len(first)):
            if first[row] >= 0 and second[row] >= 0:
                product += first_ranks[first[row]] * second_ranks[second[row]]
        correlations[i, j] = correlations[j, i] = product / np.sqrt(squares)


@kernel
def _convert_counts_to_ranks(counts: Array) -> float:
    """Overwrite each level's count with its centred midrank; return the ranks' sum of squares."""
    offset = -counts.sum() / 2
    squares = 0.0
    for level in range(len(counts)):
        count = counts[level]
        counts[level] = offset + count / 2
        squares += count * counts[level] ** 2
        offset += count
    return squares
