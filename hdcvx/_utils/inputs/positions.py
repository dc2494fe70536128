"""The coordinates of a series' samples, from numbers or dates."""

import datetime
import re
import warnings
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs.arrays import Array, as_vector
from hdcvx._utils.inputs.calendars import count_calendar_steps
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.inputs.frames import is_pandas, wrap_table
from hdcvx._utils.inputs.tables import align_rows
from hdcvx._utils.types import Index, Table

_DATE_TEXT = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")


class _Timestamps(NamedTuple):
    ticks: Array
    is_missing: Array


def as_increasing(x: object, size: int, name: str = "x") -> Array:
    """`size` finite numbers that increase strictly."""
    positions = as_vector(x, name, size, "sample")
    non_increasing = np.flatnonzero(np.diff(positions) <= 0)
    if non_increasing.size:
        raise ValueError(
            f"{name} must increase strictly, but does not at position {non_increasing[0] + 1}; "
            "sort the samples and average those that share a position"
        )
    return positions


def _convert_dates(cells: Array, *, local: bool = False) -> Array:
    """Python's dates or durations as NumPy's; aware dates are in UTC, unless `local`."""
    if any(isinstance(cell, datetime.timedelta) for cell in cells):
        kind = "timedelta64[us]"
    elif any(isinstance(cell, datetime.date) for cell in cells):
        kind = "datetime64[us]"
    else:
        return cells
    naive = [
        cell.replace(tzinfo=None) - (datetime.timedelta() if local else cell.utcoffset())
        if getattr(cell, "tzinfo", None)
        else cell
        for cell in np.where(find_missing_cells(cells), np.array(None), cells)
    ]
    return np.array(naive, dtype=kind)


def _read_ticks(value: Table) -> _Timestamps | None:
    """Dates, periods or durations as integers; None for other values."""
    if is_pandas(value) and hasattr(value.__class__, "levels"):  # A MultiIndex holds only labels.
        return None
    values: Table = getattr(value, "array", value) if is_pandas(value) else None
    if hasattr(values, "asi8"):
        return _Timestamps(values.asi8, values.isna())
    dates = np.asarray(value)
    dates = _convert_dates(dates.ravel()) if dates.dtype == object else dates
    if dates.dtype.kind not in "mM":
        return None
    return _Timestamps(dates.astype(np.int64), np.isnat(dates))


def _read_local_dates(value: Table) -> Array:
    """Dates as `datetime64` in their own time zone; periods and durations keep another dtype."""
    if is_pandas(value):
        values: Table = getattr(value, "array", value)
        if hasattr(values, "tz_localize"):
            return np.asarray(values.tz_localize(None))
        if hasattr(values, "asi8"):
            return values.asi8
    elif getattr(getattr(series := wrap_table(value), "dtype", None), "time_zone", None):
        return series.dt.replace_time_zone(None).to_numpy()
    dates = np.ravel(value)
    return _convert_dates(dates, local=True) if dates.dtype == object else dates


def _apply_calendar(source: Table, ticks: Array, missing_mask: Array) -> Array:
    """`ticks`, counted in calendar units if the dates in `source` follow a calendar."""
    dates = _read_local_dates(source)
    if dates.dtype.kind != "M":
        return ticks
    if getattr(source, "freq", None) is not None and (np.diff(ticks) > 0).all():
        return np.arange(ticks.size)
    steps = count_calendar_steps(dates[~missing_mask])
    if steps is None:
        return ticks
    counted = np.zeros_like(ticks)
    counted[~missing_mask] = steps
    return counted


def warn_if_dates_are_unsorted(index: Index, name: str = "y") -> None:
    """Warn if the dates in `index` are neither increasing nor decreasing."""
    if index is None or index.is_monotonic_increasing or index.is_monotonic_decreasing:
        return
    timestamps = _read_ticks(index)
    steps = np.zeros(0) if timestamps is None else np.diff(timestamps.ticks[~timestamps.is_missing])
    if (steps < 0).any() and (steps > 0).any():
        warnings.warn(
            f"the dates in the index of {name} are out of order, and rows are taken as they come; "
            f"pass {name}.sort_index(), or {name}.to_numpy() to keep this order",
            stacklevel=3,
        )


def _warn_if_spacing_is_lost(index: Index) -> None:
    """Warn if `index` is treated as labels but appears to hold times."""
    if index is None:
        return
    if isinstance(index[0], str) and _DATE_TEXT.match(index[0]):
        description = f"text such as {index[0]!r}"
        advice = "convert it with pandas.to_datetime"
    # An index without a name is usually the row numbers that a filter left behind.
    elif index.name is not None and index.dtype.kind in "fiu" and _is_uneven(index.dropna()):
        description = "unevenly spaced numbers"
        advice = "pass x=y.index to use them"
    else:
        return
    warnings.warn(
        f"the index of y holds {description}, not dates, so samples are taken as evenly spaced; "
        f"{advice}, or pass x=range(len(y)) to keep this",
        stacklevel=4,
    )


def _is_uneven(numbers: Index) -> bool:
    gaps = np.diff(np.asarray(numbers, dtype=np.float64))
    return gaps.size > 1 and not np.allclose(gaps, gaps[0], rtol=0.01, atol=0)


def get_sample_positions(
    x: object, index: Index, empty_mask: Array
) -> tuple[Array | None, float, Index]:
    """Positions from `x`, or else from dates in `index`; their scale; and labels for them.

    Dates that follow a calendar are counted in its months or business days. Their scale is the
    modal gap (the median, if none repeats), so that λ means the same for a regular series with
    or without its dates. The positions of rows in `empty_mask` are interpolated.
    """
    source = index if x is None else align_rows(x, "x", index, "y")
    name = "the index of y" if x is None else "x"
    timestamps = None if source is None else _read_ticks(source)
    if timestamps is None and x is None:
        _warn_if_spacing_is_lost(index)
        return None, 1.0, None
    if timestamps is None:
        values = labels = as_vector(source, name, empty_mask.size, "sample", missing=True)
        missing_mask = np.isnan(values)
    else:
        values, missing_mask = (array.ravel() for array in timestamps)
        labels = (source.array if hasattr(source.__class__, "array") else np.ravel(source)).copy()
        values = _apply_calendar(source, values, missing_mask)
        values = np.where(missing_mask, 0, values - values[missing_mask.argmin()])
        values = as_vector(values // max(np.gcd.reduce(values), 1), name, empty_mask.size, "sample")
    if (missing_mask & ~empty_mask).any():
        kind = "value" if timestamps is None else "date"
        row = (missing_mask & ~empty_mask).argmax()
        raise ValueError(f"{name} has a missing {kind} at position {row}; drop that row")

    observed_indices = np.flatnonzero(~missing_mask)
    gaps = np.diff(values[observed_indices])
    step = (
        _get_modal_gap(gaps)
        if gaps.size and (timestamps is not None or missing_mask.any())
        else 1.0
    )
    if missing_mask.any():
        rows = np.arange(empty_mask.size)
        overhang = rows - np.clip(rows, observed_indices[0], observed_indices[-1])
        values = np.interp(rows, observed_indices, values[observed_indices]) + step * overhang
    return as_increasing(values, empty_mask.size, name), 1.0 if timestamps is None else step, labels


def _get_modal_gap(gaps: Array) -> float:
    sizes, counts = np.unique(gaps, return_counts=True)
    return float(sizes[counts.argmax()] if counts.max() > 1 else np.median(sizes))
