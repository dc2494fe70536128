"""The table of segments that every change-point fit gives."""

import numpy as np

from hdcvx._utils.display import Columns, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame, Index
from hdcvx.core.solution import Solution
from hdcvx.losses.base import DataFit
from hdcvx.operators.piecewise import find_change_points
from hdcvx.penalties.base import Penalty


def make_segment_table(change_points: Array, size: int, index: Index, values: Columns) -> DataFrame:
    """One row for each segment: its first and last label, its length, then `values`.

    Without an `index`, the labels are integer indices.
    """
    starts = np.concatenate([[0], change_points]).astype(np.int64)
    stops = np.append(starts[1:], size)
    first, last = (starts, stops - 1) if index is None else (index[starts], index[stops - 1])
    table = make_frame({"start": first, "end": last, "length": stops - starts})
    for name, column in values.items():
        table.insert(table.shape[1], name, column, allow_duplicates=True)
    return table


class SegmentedSolution[D: DataFit = DataFit, P: Penalty = Penalty](Solution[D, P]):
    """A fit that is constant between its change points."""

    @property
    def change_points(self) -> Array:
        """The index of each new segment's first observed sample."""
        return find_change_points(self.point.coef).copy()

    def describe_structure(self) -> tuple[str, str]:
        return "changes", str(len(self.change_points))

    def _get_segment_values(self) -> Columns:
        raise NotImplementedError

    def segments(self) -> DataFrame:
        """A data frame with a row for each segment: its first and last label, length and fit."""
        data = self.problem.data
        return make_segment_table(
            self.change_points, data.shape[0], data.index, self._get_segment_values()
        )

    def to_frame(self) -> DataFrame:
        """The table of `segments`."""
        return self.segments()
