"""A series cut into segments under any cost."""

import numpy as np

from hdcvx._utils.display import Columns
from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.plots.signals import plot_signal
from hdcvx._utils.types import Axes, Index
from hdcvx.core.segments import SegmentedSolution
from hdcvx.families.segmentation.costs.compiled import CompiledSeries
from hdcvx.families.segmentation.costs.series import SegmentedSeries
from hdcvx.families.segmentation.costs.variance import MeanVarianceSeries
from hdcvx.families.segmentation.dispersion import find_location_intervals
from hdcvx.penalties.changes import CostChanges


class ChangePointSolution(SegmentedSolution[SegmentedSeries, CostChanges]):
    """`coef` holds the parameters of each row's segment, with a last axis if a column has two."""

    @property
    def cost(self) -> str:
        """The name of the cost, which for `cost="auto"` is the one chosen."""
        return self.problem.data.name

    @property
    def reason(self) -> str:
        """Why `cost="auto"` chose the cost; empty for any other."""
        return self.problem.data.reason

    @property
    def outliers(self) -> Array:
        """The rows in which `cost="auto"` treated a value as missing."""
        return self.problem.data.outliers.copy()

    @property
    def scales(self) -> Array:
        """What each column was divided by: σ for "mean", "linear" and "robust"."""
        data = self.problem.data
        return (
            data.scales.copy()
            if isinstance(data, CompiledSeries)
            else np.ones(data.values.shape[1])
        )

    @property
    def change_labels(self) -> Index:
        """The dates or other labels of `change_points`; the indices if y has no labels."""
        index = self.problem.data.index
        return self.change_points if index is None else index[self.change_points]

    def _get_segment_values(self) -> Columns:
        return self.problem.data.get_parameter_columns(self.coef[np.append(0, self.change_points)])

    def predict(self) -> Array:
        """The fitted mean or median of each entry of y; `coef` for a user's cost."""
        return self.problem.data.compute_fitted_values(self.coef.copy())

    def conf_int(self, level: float = 0.95) -> Array:
        """Likelihood-ratio confidence intervals for the change points, given their number.

        Args:
            level: The confidence level of each interval.

        Returns:
            For each change, the first and the last row index of its interval, both included.

        Raises:
            ValueError: If `level` is not strictly between 0 and 1.
        """
        level = as_number(level, "level", high=1.0, open_ends=True)
        data = self.problem.data
        edges = data.get_edges(self.change_points)
        lower, upper = find_location_intervals(data, edges, self.problem.penalty.min_size, level).T
        # The change may be anywhere in a gap that precedes the first accepted row.
        return np.column_stack([data.to_row_indices(lower - 1) + 1, data.to_row_indices(upper)])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the series, its fit and its change points, with ±2σ if the variance changes.

        Args:
            ax: The matplotlib axes to draw on, or None for new ones.

        Returns:
            The axes.
        """
        data = self.problem.data
        y = data.signal.y
        fitted = self.predict()
        count = len(self.change_points)
        ax = plot_signal(
            y,
            fitted if fitted.shape == y.shape else np.full(y.shape, np.nan),
            f"{self.cost}, λ = {self.lam:.3g}: {count} change{'' if count == 1 else 's'}",
            change_points=self.change_points,
            steps=self.cost != "linear",
            ax=ax,
            index=data.index,
            columns=data.signal.columns,
        )
        if isinstance(data, MeanVarianceSeries):
            x = next(line for line in ax.lines[::-1] if line.get_marker() == ".").get_xdata()
            widths = 2 * np.sqrt(self.coef.reshape(len(y), len(data.counts), -1)[..., -1])
            for j, (mean, width) in enumerate(
                zip(fitted.reshape(len(y), -1).T, widths.T, strict=True)
            ):
                ax.fill_between(
                    x, mean - width, mean + width, color=f"C{j}", alpha=0.2, step="post"
                )
        return ax

    def _summary(self) -> dict[str, list[str]]:
        reason = {"chosen because": [self.reason]} if self.reason else {}
        return {"cost": [self.cost], **super()._summary(), **reason}
