"""How the scales of a regression's columns affect the choice of λ."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import MAX_SCALE_RATIO, require_comparable_scales
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.sparsity import Sparsity, get_reciprocal

MIN_REFERENCE_RATIO = 1e-6
"""The default grid ignores columns whose norm is below this fraction of the median."""


def check_column_scales(data: Regression, penalty: Sparsity) -> None:
    """Raise if `standardize` is unstated and a dense penalised column far exceeds the median."""
    if penalty.standardize is not None:
        return
    mask = penalty.get_penalized_mask(data.shape[0])
    if data.design.sparse:
        mask &= 2 * _count_nonzeros(data) > len(data.y)
    if not mask.any():
        return
    stds = data.get_column_stds()
    if penalty.weights is not None and (compared := mask & (stds > 0)).any():
        # The user's weights may already compensate for the units.
        weighted = stds[compared] / np.asarray(penalty.weights)[compared]
        if weighted.max() <= MAX_SCALE_RATIO * np.median(weighted):
            return
    require_comparable_scales(stds, mask, data.labels)


def compute_grid_ratio(
    data: Regression, penalty: Sparsity, ratio: float, get_gradients: Callable[[], Array | None]
) -> float:
    """Lower `ratio`, the last λ over the first, until columns of ordinary scale have entered.

    `get_gradients` returns the negative gradients at the null fit, or None if they are unknown.
    """
    if penalty.standardize:
        return ratio
    norms = _get_norms(data)
    mask = penalty.get_penalized_mask(len(norms)) & (norms > 0)
    if not mask.any() or _compute_last_lam_ratio(data, norms[mask]) >= ratio * norms[mask].max():
        return ratio
    # A column that is seldom non-zero has a small norm whatever its units.
    norms = norms * np.sqrt(len(data.y) * get_reciprocal(_count_nonzeros(data)))
    last_ratio = _compute_last_lam_ratio(data, norms[mask])
    largest = norms[mask].max()
    if last_ratio >= ratio * largest:
        return ratio
    gradients = get_gradients()
    if gradients is None or not gradients.any():
        return float(last_ratio / largest)
    raw, standardized = penalty.get_entry_lams(
        np.vstack([gradients, gradients * get_reciprocal(norms)])
    )
    return min(ratio, float(last_ratio * standardized.max() / raw.max())) if raw.any() else ratio


def compute_ridge_range(data: Regression, penalty: ElasticNet) -> tuple[float, float]:
    """A λ that shrinks every column by over 99.9%, and the ratio to one that shrinks little."""
    norms = _get_norms(data) * np.sqrt(get_reciprocal(penalty.ridge))
    compared = norms[penalty.get_penalized_mask(len(norms)) & (norms > 0)]
    if not compared.size:
        return 1.0, 1e-7
    largest, median, smallest = _get_reference_norms(data, compared)
    max_lam = 1e3 * largest**2
    return max_lam, min(1e-7, 1e-3 * median**2 / max_lam, 3e-2 * smallest**2 / max_lam)


def _compute_last_lam_ratio(data: Regression, norms: Array) -> float:
    """The last λ, as a multiple of the λ at which the first standardised column enters."""
    n, p = data.design.shape
    _, median, smallest = _get_reference_norms(data, norms)
    return min(3e-2 * smallest, (3e-2 if n <= p else 1e-3) * median)


def _count_nonzeros(data: Regression) -> Array:
    """The number of non-zero entries in each column of the user's X."""
    design = data.design
    if design.sparse:
        return np.diff(design.matrix.indptr)
    return np.count_nonzero(design.matrix != -design.offsets, axis=0)


def _get_norms(data: Regression) -> Array:
    return data.get_column_stds() if data.intercept else data.design.norms


def _get_reference_norms(data: Regression, norms: Array) -> tuple[float, float, float]:
    """The largest of the positive `norms`, their median, and the smallest that the grid reaches."""
    descending = (-np.sort(-norms)).tolist()
    middle = len(norms) // 2
    median = descending[middle]
    rank = max(middle, min(len(data.y), len(norms)) - 1)  # Up to n columns are active together.
    return descending[0], median, max(descending[rank], MIN_REFERENCE_RATIO * median)
