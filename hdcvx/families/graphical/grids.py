"""The default grid of λ for a graph whose columns may differ in scale."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.family import make_log_grid

GRID_SIZE = 30
MAX_GRID_SIZE = 100
MAX_STD_RATIO = 3.0
"""A standard deviation within this factor of the reference one is typical."""


def make_graph_grid(
    lam_max: float, S: Array, weights: Array, stds: Array, *, is_wide: bool
) -> Array:
    """A grid from `lam_max` to well below the λ at which pairs of typical columns enter.

    A pair enters near |S_ij| / weights_ij. `stds` are the standard deviations that the weights do
    not cancel. Dense fits are slow and overfitted if `is_wide`, so the grid then ends earlier.
    """
    ratio = 0.05 if is_wide else 0.01
    positive_stds = stds[stds > 0]
    if positive_stds.size < 2:
        return make_log_grid(lam_max, ratio, GRID_SIZE)
    max_std = MAX_STD_RATIO * np.quantile(positive_stds, 0.5 if is_wide else 0.25, method="lower")
    if positive_stds.max() <= max_std:
        return make_log_grid(lam_max, ratio, GRID_SIZE)
    entry_lams = np.divide(np.abs(S), weights, out=np.zeros(S.shape), where=weights > 0)
    np.fill_diagonal(entry_lams, 0.0)
    factors = max_std / np.maximum(stds, max_std)
    typical_entry_lam = float((entry_lams * factors * factors[:, None]).max())
    min_ratio = ratio * min((typical_entry_lam or lam_max) / lam_max, 1.0)
    lam_count = 1 + round((GRID_SIZE - 1) * math.log(min_ratio, ratio))
    return make_log_grid(lam_max, min_ratio, min(lam_count, MAX_GRID_SIZE))
