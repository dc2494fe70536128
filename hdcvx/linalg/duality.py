"""Rescaling a dual point into the ball of a dual norm."""

import numpy as np

from hdcvx._utils.inputs import Array


def get_shrink_factor(dual_norm: Array | float, bound: Array | float) -> Array:
    """min(1, bound / dual_norm), which is 1 where both are 0."""
    is_outside = np.greater(dual_norm, bound)
    return np.divide(bound, dual_norm, out=np.ones(is_outside.shape), where=is_outside)
