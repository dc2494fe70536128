"""Distances between estimates and the truth."""

import math
from collections.abc import Set

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import Array, as_vector
from hdcvx.core.solution import Solution
from hdcvx.losses.cox_concordance import compute_concordance

__all__ = ["compute_concordance", "hausdorff"]

type ChangePoints = ArrayLike | Set[int] | Solution


def hausdorff(first: ChangePoints, second: ChangePoints) -> float:
    """The two-sided Hausdorff distance between two sets of change points, or fits that have them.

    Args:
        first: Change points, or a fit with `change_points`.
        second: Likewise.

    Returns:
        The largest distance from a point of either set to the other set: 0 if both are empty,
        and inf if only one is.

    Raises:
        ValueError: If a set is not a vector of finite numbers.
    """
    a = _read_points(first, "first")
    b = _read_points(second, "second")
    if not (a.size and b.size):
        return 0.0 if a.size == b.size else math.inf
    return max(_get_directed_distance(a, b), _get_directed_distance(b, a))


def _read_points(source: ChangePoints, name: str) -> Array:
    value = getattr(source, "change_points", source)
    if isinstance(value, Set):
        value = list(value)
    return np.sort(as_vector(value, name)) if np.asarray(value).size else np.zeros(0)


def _get_directed_distance(points: Array, others: Array) -> float:
    padded = np.concatenate([[-np.inf], others, [np.inf]])
    after = np.searchsorted(padded, points)
    return float(np.minimum(points - padded[after - 1], padded[after] - points).max())
