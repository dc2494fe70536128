"""Reading and checking a survival response."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.inputs.frames import is_pandas, wrap_table
from hdcvx._utils.types import Index, MatrixLike

LAYOUT_ADVICE = "pass the columns (time, event) or (start, stop, event), in that order"


class SurvivalResponse(NamedTuple):
    """Each row is at risk on (`start`, `stop`], and has an event at `stop` if `event` is 1."""

    start: Array
    stop: Array
    event: Array
    strata: Array
    """Each row's index in `stratum_labels`, or 0 if there are none."""
    stratum_labels: tuple[Hashable, ...] | None = None

    def take_rows(self, rows: Array | slice) -> SurvivalResponse:
        """The response of some rows."""
        columns = self.start[rows], self.stop[rows], self.event[rows], self.strata[rows]
        return SurvivalResponse(*columns, self.stratum_labels)

    def to_array(self) -> Array:
        """The columns (time, event), or (start, stop, event) if there are start times."""
        columns = [self.start, self.stop, self.event]
        return np.column_stack(columns if np.isfinite(self.start).any() else columns[1:])


def _format_rows(mask: Array, index: Index) -> str:
    rows = np.flatnonzero(mask)
    names = rows[:5].tolist() if index is None else index[rows[:5]].tolist()
    return f"rows {names}" + (f" and {len(rows) - 5} more" if len(rows) > 5 else "")


def read_stratum_labels(
    strata: MatrixLike, index: Index, row_count: int, name: str = "strata"
) -> list[Hashable]:
    """One label for each row; a table with several columns gives tuples."""
    strata = inputs.align_rows(strata, name, index)
    table = wrap_table(strata, name)
    cells = np.asarray(strata if table is None else table.to_numpy(), dtype=object)
    if cells.ndim not in (1, 2) or len(cells) != row_count:
        raise ValueError(
            f"{name} has shape {cells.shape}; pass one label for each of {row_count} rows"
        )
    is_missing = (
        np.asarray(strata.isna()) if is_pandas(strata) else find_missing_cells(cells.ravel())
    )
    if (mask := is_missing.reshape(row_count, -1).any(axis=1)).any():
        raise ValueError(f"{name} is missing in {_format_rows(mask, index)}; drop or label them")
    return cells.ravel().tolist() if cells.size == row_count else list(map(tuple, cells.tolist()))


def _convert_records(y: MatrixLike) -> MatrixLike:
    """A record array as columns, with a Boolean field last: scikit-survival stores it first."""
    if not (isinstance(y, np.ndarray) and y.dtype.names):
        return y
    fields = [y[name] for name in y.dtype.names]
    return np.column_stack(sorted(fields, key=lambda field: field.dtype == bool))


def read_survival_response(
    y: MatrixLike, strata: MatrixLike | None = None, index: Index = None
) -> SurvivalResponse:
    """Check `y` and `strata`, whose rows are matched to the labels in `index`."""
    y = inputs.align_rows(_convert_records(y), "y", index)
    index = inputs.get_row_labels(y) if index is None else index
    table = inputs.as_array(y, "y")
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise ValueError(f"y has shape {table.shape}; for survival data {LAYOUT_ADVICE}")
    stop, event = table[:, -2:].T.copy()
    start = table[:, 0].copy() if table.shape[1] == 3 else np.full(len(table), -np.inf)
    if (mask := (event != 0) & (event != 1)).any():
        raise ValueError(
            f"the last column of y is {event[mask][0]:g} or otherwise not 0 or 1 in "
            f"{_format_rows(mask, index)}; {LAYOUT_ADVICE}, with 1 for an event and 0 for censoring"
        )
    if (mask := stop <= start).any():
        raise ValueError(
            f"y has stop ≤ start in {_format_rows(mask, index)}; a row is at risk on "
            "(start, stop], so correct or drop them"
        )
    if strata is None:
        return SurvivalResponse(start, stop, event, np.zeros(len(table), dtype=np.int64))
    labels = read_stratum_labels(strata, index, len(table))
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return SurvivalResponse(
        start, stop, event, np.array([codes[label] for label in labels]), tuple(codes)
    )
