"""A series cut into segments."""

import numpy as np

from hdcvx._utils.display import Columns
from hdcvx._utils.plots.signals import plot_signal
from hdcvx._utils.types import Axes
from hdcvx.core.segments import SegmentedSolution
from hdcvx.losses.signal import Signal
from hdcvx.penalties import Changes


class PottsSolution(SegmentedSolution[Signal, Changes]):
    """`coef` holds each sample's segment mean, with missing samples filled in."""

    def _get_segment_values(self) -> Columns:
        means = self.coef[np.append(0, self.change_points)]
        if means.ndim == 1:
            return {"level": means}
        names = self.problem.data.columns or [f"level {j}" for j in range(means.shape[1])]
        return dict(zip(names, means.T, strict=True))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the series, its segment means and its change points.

        Args:
            ax: The matplotlib axes to draw on, or None for new ones.

        Returns:
            The axes.
        """
        data = self.problem.data
        changes = self.change_points
        title = f"{self.title}: {len(changes)} change{'' if len(changes) == 1 else 's'}"
        return plot_signal(
            data.y,
            self.coef,
            title,
            change_points=changes,
            ax=ax,
            index=data.index,
            columns=data.columns,
        )
