"""The data term of `change_points`: a series with a cost for each segment."""

import itertools

import numpy as np

from hdcvx._utils.display import Columns
from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.protocol import SegmentCost
from hdcvx.losses.base import DataFit
from hdcvx.losses.signal import Signal
from hdcvx.operators.piecewise import Piecewise, find_change_points


class SegmentedSeries(DataFit):
    """The sum of the segments' costs, each at its best parameters.

    `values` is y as (rows, columns) without its empty rows, and `edges`, `starts` and `end` count
    in those rows. Costs leave out `offset`, which is the same for every segmentation.
    `outliers` are the rows in which the argument `values` masks an entry of `signal`.
    """

    symbol = "θ"
    exclusive_pair = "segment costs"
    stores_coefficients = False
    name: str
    parameter_count: int
    """The number of parameters in one segment."""
    is_superadditive = True
    offset = 0.0
    reason = ""
    """Why `cost="auto"` chose this cost."""

    def __init__(self, signal: Signal, values: Array | None = None) -> None:
        self.signal = signal
        self.index = signal.index
        self.values = signal.y.reshape(len(signal.y), -1) if values is None else values
        self.outliers = np.zeros(0, np.int64)
        if values is not None:
            is_masked = np.isnan(values) & ~np.isnan(signal.y.reshape(values.shape))
            self.outliers = np.flatnonzero(is_masked.any(axis=1))
        self.observed_mask: Array | None = None
        self.rows: Array | None = None
        if values is not None or signal.observed is not None:
            self.observed_mask = ~np.isnan(self.values).all(axis=1)
            self.rows = np.flatnonzero(self.observed_mask)
            self.values = self.values[self.rows]

    def get_edges(self, change_points: Array) -> Array:
        """0, the change points and n, among the observed rows and without empty segments."""
        inner = change_points if self.rows is None else np.searchsorted(self.rows, change_points)
        return np.unique(np.concatenate([[0], inner, [len(self.values)]])).astype(np.int64)

    def to_row_indices(self, indices: Array) -> Array:
        """Indices among the observed rows, as indices among all rows."""
        return indices if self.rows is None else self.rows[indices]

    def compute_costs(self, starts: Array, end: int) -> Array:
        """The costs of the segments from each of the increasing `starts` to `end`."""
        raise NotImplementedError

    def compute_prefix_costs(self, start: int, ends: Array) -> Array:
        """The costs of the segments from `start` to each of the increasing `ends`."""
        return np.concatenate([self.compute_costs(np.array([start]), end) for end in ends.tolist()])

    def sum_costs(self, edges: Array) -> float:
        """The cost of a segmentation."""
        pairs = itertools.pairwise(edges.tolist())
        return float(sum(self.compute_costs(np.array([start]), end)[0] for start, end in pairs))

    def fit_parameters(self, edges: Array) -> Array:
        """Each segment's parameters, along the first axis."""
        raise NotImplementedError

    def compute_scores(self, edges: Array) -> list[Array]:
        """Arrays like `values` whose long-run variance is 1 if the likelihood is right."""
        return []

    def get_parameter_columns(self, parameters: Array) -> Columns:
        """The result of `fit_parameters` as named columns."""
        columns = parameters.reshape(len(parameters), -1).T
        return {f"parameter {index}": column for index, column in enumerate(columns)}

    def compute_fitted_values(self, coef: Array) -> Array:
        """What the parameters of each row predict."""
        return coef

    def fit_segments(self, edges: Array) -> Piecewise:
        """The coefficients of a segmentation."""
        change_points = self.to_row_indices(edges[1:-1])
        return Piecewise(change_points, self.fit_parameters(edges), self.shape[0])

    def value(self, coef: Array | Piecewise) -> float:
        return self.sum_costs(self.get_edges(find_change_points(coef))) + self.offset


class UserCostSeries(SegmentedSeries):
    """A series with a user's `SegmentCost`, whose results it checks."""

    def __init__(self, signal: Signal, cost: SegmentCost) -> None:
        super().__init__(signal)
        self.cost = cost
        self.name = type(cost).__name__
        self.formula = f"Σ_segments {self.name}"
        self.is_superadditive = bool(cost.is_superadditive)
        self._y = self.values.reshape(-1, *signal.shape[1:])
        self._y.flags.writeable = False
        self._data = cost.prepare_data(self._y)
        self.shape = (len(signal.y), *np.shape(cost.fit_segment(self._y)))
        self.parameter_count = self.size // len(signal.y)

    def compute_costs(self, starts: Array, end: int) -> Array:
        costs = np.asarray(self.cost.compute_costs(self._data, starts, end), dtype=float)
        if costs.shape != starts.shape:
            raise ValueError(
                f"{self.name}.compute_costs returned shape {costs.shape} for {len(starts)} "
                "starts; return one cost for each start"
            )
        if not np.isfinite(costs).all():
            index = np.isfinite(costs).argmin()
            raise ValueError(
                f"{self.name}.compute_costs returned {costs[index]} for start {starts[index]} and "
                f"end {end}; return finite costs, or raise min_size"
            )
        return costs

    def fit_parameters(self, edges: Array) -> Array:
        segments = np.split(self._y, edges[1:-1])
        return np.array([self.cost.fit_segment(each) for each in segments], dtype=float)
