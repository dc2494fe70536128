"""The sufficient statistics of a tall least-squares problem, as p + 2 equivalent rows.

The squared loss reads its rows only through their means and covariances, so a whole path costs one
pass over them. A fold's moments are those of all the rows less those that it leaves out.
"""

import threading
import weakref

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared, SquareRoot
from hdcvx.operators.design import compute_sparse_gram

MIN_ROWS = 300
MAX_COLUMNS = 1_000
MIN_PATH_LENGTH = 10
COLUMNS_PER_LAM = 40
"""The moments of this many columns cost as much as checking one more λ on all the rows."""
MIN_PIVOT_FRACTION = 1e-6
"""With less of a column's sum of squares left than this, rounding would show in the fit."""
BLOCK_ENTRIES = 250_000

_lock = threading.RLock()
_moment_cache: weakref.WeakKeyDictionary[Regression, Array] = weakref.WeakKeyDictionary()
_summary_cache: weakref.WeakKeyDictionary[Regression, Regression | None] = (
    weakref.WeakKeyDictionary()
)


def _compute_moments(data: Regression, rows: Array | None = None) -> Array:
    """The weighted sums of products of [1, X, y] over some rows, with X as it is stored."""
    matrix = data.design.matrix
    width = data.shape[0] + 2
    if data.design.sparse:
        y = data.y
        weights = data.weights
        if rows is not None:
            matrix = matrix[rows]
            y = y[rows]
            weights = weights[rows]
        ends = np.array([np.ones(len(y)), y])
        total = np.empty((width, width))
        weighted_ends = ends * weights
        total[1:-1, 1:-1] = compute_sparse_gram(matrix, weights)
        total[[0, -1]] = np.column_stack(
            [weighted_ends.sum(axis=1), weighted_ends @ matrix, weighted_ends @ y]
        )
        total[:, [0, -1]] = total[[0, -1]].T
        return total
    total = np.zeros((width, width))
    step = max(BLOCK_ENTRIES // width, 2 * width)
    for first in range(0, len(matrix if rows is None else rows), step):
        row_slice = slice(first, first + step) if rows is None else rows[first : first + step]
        roots = np.sqrt(data.weights[row_slice])
        block = np.empty_like(matrix, shape=(len(roots), width))
        block[:, 0] = roots
        block[:, -1] = roots * data.y[row_slice]
        np.multiply(matrix[row_slice], roots[:, None], out=block[:, 1:-1])
        total += block.T @ block
    return total


def _is_tall_least_squares(data: Regression) -> bool:
    n, p = data.design.shape
    squared = type(data) is Regression and type(data.loss) in (Squared, SquareRoot)
    return squared and n >= MIN_ROWS and p <= min(n / 4, MAX_COLUMNS)


def summarize_for_path(data: Regression, count: int) -> Regression | None:
    """A regression with the loss of `data`; None if inaccurate, or slower for `count` λ."""
    is_long = count >= max(MIN_PATH_LENGTH, data.shape[0] / COLUMNS_PER_LAM)
    if not (is_long and type(data.loss) is Squared and _is_tall_least_squares(data)):
        return None
    with _lock:
        if data not in _summary_cache:
            _summary_cache[data] = summarize_rows(data, np.arange(len(data.y)))
        return _summary_cache[data]


def summarize_rows(data: Regression, train: Array) -> Regression | None:
    """A regression with the loss of `data.take_rows(train)`; None if inaccurate or slower."""
    n, p = data.design.shape
    use_counts = np.bincount(train, minlength=n)
    if not _is_tall_least_squares(data) or len(train) <= 0.6 * n or use_counts.max() > 1:
        return None
    with _lock:
        if data not in _moment_cache:
            _moment_cache[data] = _compute_moments(data)
        total = _moment_cache[data]
    try:
        lower = np.linalg.cholesky(total - _compute_moments(data, np.flatnonzero(use_counts == 0)))
    except np.linalg.LinAlgError:
        return None
    if not (lower.diagonal() ** 2 > MIN_PIVOT_FRACTION * total.diagonal()).all():
        return None
    # Row 0 of the factor now holds the means, and the rest is a root of the covariance.
    root = lower.T[:, 1:] / lower[0, 0]
    count = p + 2
    # This reflection takes the first axis to the constant vector, adding the means to every row.
    householder = np.full(count, -(count**-0.5))
    householder[0] += 1
    rows = count**0.5 * (root - np.outer(householder, householder @ root / householder[0]))
    X = rows[:, :p] + data.design.offsets
    y = rows[:, p] + data.y_offset
    summary = Regression(X, y, data.loss, intercept=data.intercept)
    summary.labels = data.labels
    return summary
