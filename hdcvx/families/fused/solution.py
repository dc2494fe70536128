"""Fits of the fused lasso and of trend filtering."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import Columns, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.signals import plot_signal
from hdcvx._utils.types import Axes, DataFrame, MatrixLike
from hdcvx.core.segments import SegmentedSolution, make_segment_table
from hdcvx.families.fused.certificate import find_nonzero_rows
from hdcvx.families.fused.degrees_of_freedom import count_degrees_of_freedom
from hdcvx.families.fused.interpolation import interpolate_fit, is_temporal
from hdcvx.families.fused.plots import plot_graph_signal, plot_image
from hdcvx.families.fused.types import FusedData
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.operators.differences import Chain, Differences, Graph, Trend
from hdcvx.penalties.fused import Fused


class FusedSolution[D: FusedData](SegmentedSolution[D, Fused]):
    """What fits with and without a design share."""

    @property
    def _differences(self) -> Differences:
        return self.problem.penalty.differences

    @property
    def _node_shape(self) -> tuple[int, ...]:
        """The shape over which D acts."""
        return self.coef.shape

    @property
    def _nonzero_rows(self) -> Array:
        return find_nonzero_rows(self.problem, self.point)

    @property
    def _graph(self) -> Graph | None:
        """D, if it is a graph other than a chain."""
        differences = self._differences
        is_chain = isinstance(differences, Chain)
        return differences if isinstance(differences, Graph) and not is_chain else None

    @functools.cached_property
    def _row_starts(self) -> Array | None:
        """The first entry in each row of D, if every row covers consecutive entries of a vector."""
        if isinstance(self._differences, (Chain, Trend)):
            return np.arange(self._differences.rows)
        matrix = self._differences.matrix
        first = matrix.indices[matrix.indptr[:-1]]
        last = matrix.indices[matrix.indptr[1:] - 1]
        consecutive = (last > first) & (last - first + 1 == np.diff(matrix.indptr))
        return first if len(self._node_shape) == 1 and consecutive.all() else None

    @property
    def change_points(self) -> Array:
        """The index of each new segment's first observed sample; for a trend, of each knot."""
        if self._row_starts is None:
            raise AttributeError("D does not run along a sequence; use regions, not change_points")
        observed = getattr(self.problem.data, "observed", None)
        size = self._differences.size
        observed_indices = np.arange(size) if observed is None else np.flatnonzero(observed)
        if isinstance(self._differences, Chain):
            theta = self.coef.reshape(size, -1)[observed_indices]
            jump_counts = np.append(0, np.cumsum(self._nonzero_rows))[observed_indices]
            is_change = (np.diff(jump_counts) > 0) & np.diff(theta, axis=0).any(axis=1)
            return observed_indices[1:][is_change]
        ranks = np.searchsorted(observed_indices, self._row_starts[self._nonzero_rows] + 1)
        return observed_indices[np.unique(ranks[(ranks > 0) & (ranks < observed_indices.size)])]

    @functools.cached_property
    def regions(self) -> Array:
        """For each entry, the label of its connected set of fused entries, or of its segment."""
        from scipy.sparse.csgraph import connected_components

        if self._row_starts is not None:
            labels = np.searchsorted(self.change_points, np.arange(self._differences.size), "right")
        else:
            fused = abs(self._differences.matrix[~self._nonzero_rows])
            labels = connected_components(fused.T @ fused, directed=False)[1]
        return labels.reshape(self._node_shape)

    @functools.cached_property
    def degrees_of_freedom(self) -> int:
        """The unbiased estimate: on a graph, the number of fused regions that hold data."""
        return count_degrees_of_freedom(self.problem, self.point)

    def describe_structure(self) -> tuple[str, str]:
        if self._row_starts is not None:
            is_chain = isinstance(self._differences, Chain)
            return "changes" if is_chain else "knots", str(len(self.change_points))
        if self._graph is not None:
            return "regions", str(self.regions.max() + 1)
        return "non-zero differences", str(self._nonzero_rows.sum())

    @property
    def _caption(self) -> str:
        heading, count = self.describe_structure()
        return f"{self.title}: {count} {heading.removesuffix('s') if count == '1' else heading}"

    def _interpolate(self, x: MatrixLike) -> Array:
        differences = self._differences
        if not isinstance(differences, (Chain, Trend)) or len(self._node_shape) > 1:
            raise TypeError("predict takes x only for a chain or a trend; add nodes to y as NaN")
        data = self.problem.data
        labels = getattr(data, "x", None)
        if labels is None and is_temporal(data.index):
            labels = data.index
        return interpolate_fit(self.coef, differences, labels, x)

    def _get_segment_values(self) -> Columns:
        theta = self.coef.ravel()
        changes = self.change_points
        first = theta[np.append(0, changes)]
        last = theta[np.append(changes, theta.size) - 1]
        if isinstance(self._differences, Chain):
            return {"level": first}
        return {"start value": first, "end value": last}


class FusedSignalSolution(FusedSolution[Signal]):
    """`coef` is the fitted signal, in y's shape, with missing entries filled in."""

    def predict(self, x: MatrixLike | None = None) -> Array:
        """The fit at the samples, or along a sequence at new positions.

        Args:
            x: Numbers or dates, on the scale of the fit's own, inside or outside their range.

        Returns:
            An array with an entry for each of `x`, or else θ in the shape of y.

        Raises:
            TypeError: If D is not a chain or a trend, or `x` mixes numbers with dates.
            ValueError: If `x` has a missing entry.
        """
        return self.coef.copy() if x is None else self._interpolate(x)

    def get_path_values(self) -> tuple[Array, None, str]:
        return self.coef.ravel(), None, "fitted value"

    def to_frame(self) -> DataFrame:
        """The table of `segments` for a sequence, and otherwise a row for each entry."""
        data = self.problem.data
        if self._row_starts is not None:
            return self.segments()
        columns = {"observed": data.y, "fitted": self.coef, "region": self.regions}
        table = make_frame({name: values.ravel() for name, values in columns.items()})
        if self.coef.ndim > 1:
            return table.set_index(list(np.indices(data.shape).reshape(self.coef.ndim, -1)))
        return table if data.index is None else table.set_axis(data.index)

    def plot(self, ax: Axes | None = None, *, layout: ArrayLike | None = None) -> Axes:
        """Draw the signal, image or graph.

        Args:
            ax: The axes to draw on; by default a new figure.
            layout: The (n, 2) coordinates of a graph's nodes; by default a spring layout.

        Returns:
            The axes of the fit.

        Raises:
            ValueError: If `layout` has the wrong shape, or is omitted above 2,000 nodes.
        """
        data = self.problem.data
        if sum(side > 1 for side in data.shape) > 1:
            return plot_image(data.y.squeeze(), self.coef.squeeze(), self._caption, ax)
        y = data.y.ravel()
        theta = self.coef.ravel()
        if self._graph is not None:
            return plot_graph_signal(theta, self._graph.ends, self._caption, layout, ax)
        changes = () if self._row_starts is None else self.change_points
        steps = isinstance(self._differences, Chain)
        index = data.index if data.y.ndim == 1 else None
        return plot_signal(
            y, theta, self._caption, index=index, ax=ax, change_points=changes, steps=steps
        )


class FusedRegressionSolution(FusedSolution[Regression], RegressionSolution):
    """`coef` holds a coefficient for each column of X."""

    to_frame = RegressionSolution.to_frame

    def segments(self) -> DataFrame:
        """A data frame with a row for each run of fused columns."""
        labels = self.problem.data.labels
        names = None if labels is None else np.fromiter(labels, object)
        return make_segment_table(
            self.change_points, self.coef.size, names, self._get_segment_values()
        )

    def plot(self, ax: Axes | None = None, *, layout: ArrayLike | None = None) -> Axes:
        """Draw the coefficients along the columns, or on their graph.

        Args:
            ax: The axes to draw on; by default a new figure.
            layout: The (n, 2) coordinates of a graph's nodes; by default a spring layout.

        Returns:
            The axes of the fit.

        Raises:
            ValueError: If `layout` has the wrong shape, or is omitted above 2,000 nodes.
        """
        if self._graph is not None:
            return plot_graph_signal(self.coef, self._graph.ends, self._caption, layout, ax)
        steps = isinstance(self._differences, Chain)
        missing = np.full(self.coef.size, np.nan)
        ax = plot_signal(missing, self.coef, self._caption, steps=steps, ax=ax)
        ax.get_legend().remove()
        ax.set(xlabel="column of X", ylabel="coefficient")
        return ax
