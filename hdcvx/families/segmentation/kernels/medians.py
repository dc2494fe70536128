"""Absolute deviations from the median of any range of rows, in O(log n) from a wavelet matrix.

Level l stably partitions the values by bit l of their rank, from the highest bit down, so a range
of one level maps to two ranges of the next. NaN has the highest rank and counts as 0 in the sums.
"""

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel

MAX_TABLE_BYTES = 3 * 2**30


def make_median_tables(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column and level, the running count of zero bits and the next level's sums."""
    n, d = y.shape
    level_count = max((n - 1).bit_length(), 1)
    if 12 * y.size * level_count > MAX_TABLE_BYTES:
        raise ValueError(
            f"y has {y.size:,} entries, and cost='robust' would need over "
            f"{MAX_TABLE_BYTES >> 30} GiB; pass fewer rows or columns, or cost='mean'"
        )
    zero_counts = np.zeros((d, level_count, n + 1), np.int32)
    sums = np.zeros((d, level_count, n + 1))
    for j, column in enumerate(y.T):
        ranks = np.empty(n, np.int64)
        ranks[column.argsort()] = np.arange(n)
        _fill_levels(np.nan_to_num(column), ranks, zero_counts[j], sums[j])
    return zero_counts, sums


@kernel
def _fill_levels(
    values: np.ndarray, ranks: np.ndarray, zero_counts: np.ndarray, sums: np.ndarray
) -> None:
    n = len(values)
    next_values = np.empty(n)
    next_ranks = np.empty(n, np.int64)
    for level in range(len(sums)):
        shift = len(sums) - 1 - level
        for i in range(n):
            zero_counts[level, i + 1] = zero_counts[level, i] + 1 - (ranks[i] >> shift & 1)
        for i in range(n):
            before = zero_counts[level, i]
            index = zero_counts[level, n] + i - before if ranks[i] >> shift & 1 else before
            next_values[index] = values[i]
            next_ranks[index] = ranks[i]
        for i in range(n):
            values[i] = next_values[i]
            ranks[i] = next_ranks[i]
            sums[level, i + 1] = sums[level, i] + values[i]


@inline_kernel
def compute_absolute_deviation(
    zero_counts: np.ndarray, sums: np.ndarray, j: int, low: int, high: int, count: int, total: float
) -> float:
    """Σ|y − median| over rows `low` to `high` of column j, whose `count` values sum to `total`."""
    n = sums.shape[2] - 1
    rank = count // 2
    level = -1
    while level < 0 or high - low > 1:
        level += 1
        zero_low = zero_counts[j, level, low]
        zero_high = zero_counts[j, level, high]
        if rank < zero_high - zero_low:
            low = zero_low
            high = zero_high
        else:
            total -= 2.0 * (sums[j, level, zero_high] - sums[j, level, zero_low])
            rank -= zero_high - zero_low
            low += zero_counts[j, level, n] - zero_low
            high += zero_counts[j, level, n] - zero_high
    return total - (count & 1) * (sums[j, level, high] - sums[j, level, low])
