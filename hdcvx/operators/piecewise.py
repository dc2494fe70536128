"""Sequences that are constant between change points, kept in that compact form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from hdcvx._utils.inputs import Array


@dataclass(frozen=True, eq=False)
class Piecewise:
    """`size` rows that take the next of `segment_values` at each change point."""

    change_points: Array
    segment_values: Array
    size: int

    @property
    def edges(self) -> Array:
        """The change points between 0 and the size."""
        return np.concatenate([[0], self.change_points, [self.size]]).astype(np.int64)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.repeat(self.segment_values, np.diff(self.edges), axis=0)


def find_change_points(coef: Array | Piecewise) -> Array:
    """The rows that differ from the row before."""
    if isinstance(coef, Piecewise):
        return coef.change_points
    return np.flatnonzero((coef[1:] != coef[:-1]).any(axis=tuple(range(1, coef.ndim)))) + 1


def get_segment_means(y: Array, change_points: Array) -> Piecewise:
    """The best fit to y, where NaN is missing, that changes only at the given rows.

    A column with nothing observed in a segment keeps its neighbour's mean, and a change that
    alters no mean is left out.
    """
    n = len(y)
    starts = np.append(0, change_points).astype(np.int64)
    table = y.reshape(n, -1)
    # Measuring from a value in the segment keeps a constant exact, whatever its offset.
    anchors = np.fmax.reduceat(table, starts)
    deviations = np.asarray(Piecewise(starts[1:], anchors, n))
    deviations -= table
    counts = np.diff(starts, append=n)[:, None]
    missing_mask = np.isnan(deviations)
    if missing_mask.any():
        deviations[missing_mask] = 0.0
        counts = np.add.reduceat(~missing_mask, starts, dtype=np.int64)
    means = anchors - np.add.reduceat(deviations, starts) / np.maximum(counts, 1)
    if not counts.all():
        observed_mask = counts > 0
        source = np.where(
            observed_mask, np.arange(len(starts))[:, None], observed_mask.argmax(axis=0)
        )
        means = np.nan_to_num(np.take_along_axis(means, np.maximum.accumulate(source), axis=0))
    retained_indices = np.append(0, find_change_points(means))
    return Piecewise(
        starts[retained_indices[1:]], means[retained_indices].reshape(-1, *y.shape[1:]), n
    )
