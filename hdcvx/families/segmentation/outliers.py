"""Isolated outliers, by a Hampel filter: a running median follows steps and trends, not spikes."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.variance import find_resolution
from hdcvx.families.segmentation.noise import NORMAL_QUARTILE

MEDIAN_WINDOW = 7
"""Up to three adjacent values can be outliers."""
SCALE_WINDOW = 21
LOCAL_RATIO = 2.5
LOCAL_SHRINKAGE = 1.5
"""A local scale within `LOCAL_RATIO` of the overall one may be chance, and is divided by this."""
PASS_COUNT = 2
"""Outliers inflate the scale, so those that they hide are found once they are masked."""
THRESHOLD = 4.0
"""In noise standard deviations."""
MIN_SCALE = 0.9
"""Times the resolution: a count must be 4 above its neighbours to be an outlier."""


def mask_outliers(y: Array, min_scales: Array | None = None) -> Array:
    """A copy of the (n, d) `y` with NaN in place of each outlier, given least noise scales."""
    masked = y.copy()
    for j, column in enumerate(masked.T):
        min_scale = 0.0 if min_scales is None else min_scales[j]
        for _ in range(PASS_COUNT):
            rows = np.flatnonzero(~np.isnan(column))
            if len(rows) < 2 * MEDIAN_WINDOW:
                break
            outliers = rows[_find_outliers(column[rows], min_scale)]
            if not outliers.size:
                break
            column[outliers] = np.nan
    return masked


def _find_outliers(values: Array, min_scale: float) -> Array:
    from scipy.ndimage import median_filter

    deviations = np.abs(values - median_filter(values, MEDIAN_WINDOW, mode="mirror"))
    steps = np.abs(np.diff(values, append=values[-2]))
    typical = np.median(steps)
    # The local scale keeps a noisy segment's values, and the resolution those of low counts.
    local = median_filter(steps, SCALE_WINDOW, mode="mirror")
    local = np.where(
        local > LOCAL_RATIO * typical, local, np.maximum(local / LOCAL_SHRINKAGE, typical)
    )
    resolution = find_resolution(values)
    scales = np.maximum(local / (NORMAL_QUARTILE * np.sqrt(2)), MIN_SCALE * resolution)
    return (deviations > THRESHOLD * np.maximum(scales, min_scale)) & (resolution > 0)
