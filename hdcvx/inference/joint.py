"""Statements about several estimates at once, from the influence of each row or cluster."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array

DRAW_COUNT = 10_000
DRAW_BATCH_SIZE = 500
CORRELATION_RTOL = 1e-12


class GroupTest(NamedTuple):
    """A test that every coefficient of a group is zero.

    Attributes:
        statistic: Wald's statistic, or the largest absolute z-score.
        p_value: Its p-value.
        method: "wald" or "max".
        size: The number of identifiable coefficients that were tested.
    """

    statistic: float
    p_value: float
    method: str
    size: int


def draw_maxima(influence: Array, seed: int) -> Array:
    """The largest absolute z-score in each draw of a Gaussian multiplier bootstrap."""
    rng = np.random.default_rng(seed)
    shape = influence.shape[1], DRAW_BATCH_SIZE
    return np.concatenate(
        [
            np.abs(influence @ rng.standard_normal(shape)).max(axis=0)
            for _ in range(DRAW_COUNT // DRAW_BATCH_SIZE)
        ]
    )


def find_simultaneous_tail(influence: Array, tail: float, seed: int) -> float:
    """The tail probability for each interval that leaves `tail` on each side for them all."""
    from scipy.special import ndtr

    bonferroni_tail = tail / max(len(influence), 1)
    if len(influence) < 2 or 2 * tail * DRAW_COUNT < 20:  # Too few draws would lie beyond it.
        return bonferroni_tail
    quantile = np.quantile(draw_maxima(influence, seed), 1 - 2 * tail)
    return float(np.clip(ndtr(-quantile), bonferroni_tail, tail))


def run_group_test(
    z_scores: Array, p_values: Array, influence: Array, degrees_of_freedom: float, seed: int
) -> GroupTest:
    """Wald's test if the group's covariance can be estimated; else a bootstrap of the maximum."""
    from scipy.special import chdtrc, fdtrc, ndtri

    size = len(z_scores)
    if size <= max(degrees_of_freedom / 4, 1) and size <= influence.shape[1]:
        values, vectors = np.linalg.eigh(influence @ influence.T)
        if values[0] > CORRELATION_RTOL * values[-1] and np.isfinite(z_scores).all():
            statistic = float((z_scores @ vectors) ** 2 @ (1 / values))
            if math.isinf(degrees_of_freedom):
                return GroupTest(statistic, float(chdtrc(size, statistic)), "wald", size)
            # Hotelling's T² allows for the noise in the covariance.
            denominator_df = degrees_of_freedom - size + 1
            ratio = statistic * denominator_df / (size * degrees_of_freedom)
            return GroupTest(statistic, float(fdtrc(size, denominator_df, ratio)), "wald", size)
    smallest = p_values.min()
    exceed_count = np.count_nonzero(draw_maxima(influence, seed) >= -ndtri(smallest / 2))
    p_value = np.clip((exceed_count + 1) / (DRAW_COUNT + 1), smallest, size * smallest)
    return GroupTest(float(np.abs(z_scores).max()), float(p_value), "max", size)
