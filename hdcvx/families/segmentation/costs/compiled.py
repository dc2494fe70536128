"""What the built-in costs share: the compiled kernels compute them from `CostTables`."""

import numpy as np

from hdcvx._utils.display import Columns
from hdcvx._utils.inputs import Array
from hdcvx.families.segmentation.costs.series import SegmentedSeries
from hdcvx.families.segmentation.kernels.statistics import (
    CostTables,
    compute_nested_costs,
    make_statistics_table,
    summarize_segments,
)
from hdcvx.losses.signal import Signal


class CompiledSeries(SegmentedSeries):
    """A series with a built-in cost, whose kernels read (y − `centers`)/`scales`.

    `values` replaces the entries of `signal`, to mask some, and `scales` the estimated scales.
    """

    kind: int
    default_min_size = 1
    parameter_names: tuple[str, ...] = ("mean",)
    tables: CostTables

    def __init__(
        self,
        signal: Signal,
        min_size: int | None,
        values: Array | None = None,
        scales: Array | None = None,
    ) -> None:
        super().__init__(signal, values)
        self.min_size = min_size or min(self.default_min_size, max(len(self.values), 2))
        name_count = len(self.parameter_names)
        self.shape = signal.shape + (name_count,) * (name_count > 1)
        missing_mask = np.isnan(self.values)
        self.has_gaps = bool(missing_mask.any())
        self.counts = np.full(self.values.shape[1], len(self.values))
        if self.has_gaps:
            self.counts -= missing_mask.sum(axis=0)
        self.parameter_count = name_count * int(np.count_nonzero(self.counts))
        self.centers = np.zeros(len(self.counts))
        self.scales = np.ones(len(self.counts)) if scales is None else scales
        self._constants = np.ones(len(self.counts))
        for j in np.flatnonzero(self.counts).tolist():
            column = self.values[~missing_mask[:, j], j] if self.has_gaps else self.values[:, j]
            self._calibrate_column(j, column, has_scale=scales is not None)
        y = np.subtract(self.values, self.centers, order="C")
        y /= self.scales
        empty = np.zeros((0, 0, 0))
        tables = CostTables(
            self.kind, y, np.zeros(0), self._constants, empty.astype(np.int32), empty
        )
        self.tables = self._complete_tables(tables)

    def _calibrate_column(self, j: int, column: Array, *, has_scale: bool) -> None:
        """Check column j's observed values, and set its centre, scale, constant and offset."""
        raise NotImplementedError

    def _complete_tables(self, tables: CostTables) -> CostTables:
        return tables

    def _format_column(self, j: int) -> str:
        if len(self.signal.shape) == 1:
            return "y"
        return f"column {(self.signal.columns or range(j + 1))[j]!r} of y"

    def compute_costs(self, starts: Array, end: int) -> Array:
        return compute_nested_costs(self.tables, int(starts[0]), end, True)[end - 1 - starts]

    def compute_prefix_costs(self, start: int, ends: Array) -> Array:
        return compute_nested_costs(self.tables, start, int(ends[-1]), False)[ends - 1 - start]

    def sum_costs(self, edges: Array) -> float:
        table = make_statistics_table(self.tables, len(edges) - 1)
        return summarize_segments(self.tables, edges, table)

    def _compute_statistics(self, edges: Array) -> Array:
        """The fields of `RunStatistics` as (field, segment, column); NaN if nothing is observed."""
        table = make_statistics_table(self.tables, len(edges) - 1)
        summarize_segments(self.tables, edges, table)
        table[table[:, :, 0] == 0] = np.nan
        return np.moveaxis(table, 2, 0)

    def _fit_columns(self, edges: Array) -> list[Array]:
        """For each of `parameter_names`, a (segment, column) array in the units of y."""
        return [self._compute_statistics(edges)[1] * self.scales + self.centers]

    def fit_parameters(self, edges: Array) -> Array:
        return np.stack(self._fit_columns(edges), axis=-1).reshape(-1, *self.shape[1:])

    def compute_residuals(self, edges: Array) -> Array:
        """`values` less their fitted means, over `scales`."""
        return self.tables.y - repeat_rows(self._compute_statistics(edges)[1], edges)

    def compute_scores(self, edges: Array) -> list[Array]:
        return [self.compute_residuals(edges)]

    def get_parameter_columns(self, parameters: Array) -> Columns:
        columns = parameters.reshape(len(parameters), -1).T
        names = list(self.parameter_names)
        if len(self.signal.shape) > 1:
            labels = self.signal.columns or range(len(self.counts))
            names = [f"{label} {name}" for label in labels for name in names]
        return dict(zip(names, columns, strict=True))


def repeat_rows(segment_values: Array, edges: Array) -> Array:
    """Each segment's values, once for each of its rows."""
    return np.repeat(segment_values, np.diff(edges), axis=0)
