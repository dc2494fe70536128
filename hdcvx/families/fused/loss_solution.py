"""Fits of a signal under any loss, with weights, repeats or grouped differences."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import Columns, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.signals import plot_signal
from hdcvx._utils.types import Axes, DataFrame, MatrixLike
from hdcvx.core.registry import get_family
from hdcvx.core.segments import make_segment_table
from hdcvx.families.fused.plots import plot_graph_signal, plot_image
from hdcvx.families.fused.solution import FusedRegressionSolution, FusedSolution
from hdcvx.losses.signal_loss import SignalLoss
from hdcvx.operators.differences import Chain, Differences

FUSION_RTOL = 1e-9
"""A difference below this fraction of the range of θ is the generic solver's rounding."""


def find_fitted_jumps(differences: Differences, coef: Array) -> Array:
    """Whether each row of DΘ is non-zero, for Θ with a row for each node."""
    theta = coef.reshape(differences.size, -1)
    magnitudes = np.abs([differences.apply(column) for column in theta.T]).max(axis=0)
    degree = getattr(differences, "degree", 0)
    # A knot of degree k changes θ by its jump times a length to the power k.
    atol = FUSION_RTOL * np.ptp(theta, axis=0).max() / differences.size ** (degree / 2)
    return magnitudes > (atol + 1e-13 * np.abs(theta).max()) * differences.row_sizes


class GenericFusions(FusedSolution):
    """Reads the fusions of a point from the generic solver, which are exact only to rounding."""

    @functools.cached_property
    def _nonzero_rows(self) -> Array:
        return find_fitted_jumps(self._differences, self.coef)

    @functools.cached_property
    def degrees_of_freedom(self) -> float:  # type: ignore[override]
        """The dimension of the fit's structure; under grouped differences, its divergence."""
        return get_family(self.problem).tuning.compute_degrees_of_freedom(self)  # type: ignore[attr-defined]


class FusedLossRegressionSolution(GenericFusions, FusedRegressionSolution):
    """`coef` holds a coefficient for each column of X."""


class SignalLossSolution(GenericFusions):
    """`coef` is θ on the scale of the link, with a row for each distinct position."""

    @property
    def _data(self) -> SignalLoss:
        return self.problem.data

    @property
    def _node_shape(self) -> tuple[int, ...]:
        return self._data.node_shape

    def predict(
        self, x: MatrixLike | None = None, *, kind: Literal["response", "link"] = "response"
    ) -> Array:
        """The fit at the samples, or along a sequence at new positions.

        Args:
            x: Numbers or dates, on the scale of the fit's own, inside or outside their range.
            kind: "response" for the mean, such as a rate or a probability, or "link" for θ.

        Returns:
            An array with a row for each of `x`, or else in the shape of y.

        Raises:
            TypeError: If D is not a chain or a trend, or `x` mixes numbers with dates.
            ValueError: If `x` has a missing entry, or `kind` is unknown.
        """
        if kind not in ("response", "link"):
            raise ValueError(f"kind is {kind!r}; pass 'response' or 'link'")
        theta = self._data.expand(self.coef).copy() if x is None else self._interpolate(x)
        return theta if kind == "link" else self._data.loss.mean(theta)

    def get_path_values(self) -> tuple[Array, None, str]:
        return self.coef.ravel(), None, "fitted value"

    def _get_segment_values(self) -> Columns:
        data = self._data
        means = data.loss.mean(self.coef).reshape(len(self.coef), -1)
        changes = self.change_points
        ends = {"level": np.append(0, changes)}
        if not isinstance(self._differences, Chain):
            ends = {"start value": ends["level"], "end value": np.append(changes, len(means)) - 1}
        if not data.multivariate:
            return {name: means[rows, 0] for name, rows in ends.items()}
        names = data.columns or range(data.column_count)
        return {
            f"{column} {name}": means[rows, k]
            for k, column in enumerate(names)
            for name, rows in ends.items()
        }

    def segments(self) -> DataFrame:
        """A row for each segment: its first and last label, its length and its fitted mean."""
        labels, _ = self._data.get_axis_labels()
        values = self._get_segment_values()
        return make_segment_table(self.change_points, len(self.coef), labels, values)

    def to_frame(self) -> DataFrame:
        """The table of `segments` for a sequence, and otherwise a row for each entry."""
        if self._row_starts is not None:
            return self.segments()
        data = self._data
        regions = np.repeat(self.regions.ravel(), data.column_count)
        columns = {"observed": data.y.ravel(), "fitted": self.predict().ravel(), "region": regions}
        table = make_frame(columns)
        if self.coef.ndim > 1:
            return table.set_index(list(np.indices(data.shape).reshape(self.coef.ndim, -1)))
        return table if data.index is None else table.set_axis(data.index)

    def plot(self, ax: Axes | None = None, *, layout: ArrayLike | None = None) -> Axes:
        """Draw the fitted mean. An image or a graph shows the average of its columns.

        Args:
            ax: The axes to draw on; by default a new figure.
            layout: The (n, 2) coordinates of a graph's nodes; by default a spring layout.

        Returns:
            The axes of the fit.

        Raises:
            ValueError: If `layout` has the wrong shape, or is omitted above 2,000 nodes.
        """
        data = self._data
        fitted = self.predict()
        y = data.y
        if len(data.node_shape) > 1 or self._graph is not None:
            if data.multivariate:
                y = y.mean(axis=-1)
                fitted = fitted.mean(axis=-1)
            if self._graph is not None and y.ndim == 1:
                return plot_graph_signal(fitted, self._graph.ends, self._caption, layout, ax)
            return plot_image(y, fitted, self._caption, ax)
        labels, columns = data.get_axis_labels()
        changes: Array = np.zeros(0, int) if self._row_starts is None else self.change_points
        if data.nodes is not None:
            order = np.argsort(data.nodes, kind="stable")
            y = y[order]
            fitted = fitted[order]
            labels = labels[data.nodes[order]]
            changes = np.searchsorted(data.nodes[order], changes)
        return plot_signal(
            y,
            fitted,
            self._caption,
            index=labels,
            columns=columns,
            change_points=changes,
            steps=isinstance(self._differences, Chain),
            ax=ax,
        )
