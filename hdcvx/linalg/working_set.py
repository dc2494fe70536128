"""Choosing the variables that enter a working set."""

import numpy as np

from hdcvx._utils.inputs import Array


def select_top_violators(scores: Array, threshold: float, count: int) -> Array:
    """The sorted indices of at most `count` of the largest scores above `threshold`."""
    above = np.flatnonzero(scores > threshold)
    if len(above) > count:
        above = np.sort(above[np.argpartition(scores[above], -count)[-count:]])
    return above
