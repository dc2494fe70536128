"""Evaluating a fitted sequence at new numbers or dates."""

import datetime
from typing import NamedTuple

import numpy as np

from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array, as_vector
from hdcvx._utils.types import Index, MatrixLike, Table
from hdcvx.operators.differences import Chain, Trend

_DAY = np.timedelta64(1, "D")


class _Dates(NamedTuple):
    """Dates on the wall clock and in UTC, which are equal without a time zone."""

    local: Array
    universal: Array
    time_zone: datetime.tzinfo | None = None


def is_temporal(labels: Index) -> bool:
    """Whether `labels` hold dates, periods or durations."""
    dtype = getattr(labels, "dtype", None)
    if dtype is None or dtype.kind != "O" or not len(labels):
        return dtype is not None and dtype.kind in "mM"
    first = labels[0]
    return isinstance(first, (datetime.date, datetime.timedelta)) or hasattr(first, "to_timestamp")


def _read_dates(values: MatrixLike, time_zone: datetime.tzinfo | None = None) -> _Dates:
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and time_zone is None:
        dates = values + np.timedelta64(0, "D")  # Converts months and years to days.
        return _Dates(dates, dates)
    pandas = import_optional("pandas", "predict at dates")
    index = pandas.Index(values)
    if index.inferred_type.startswith("timedelta"):
        durations = pandas.to_timedelta(index).to_numpy()
        return _Dates(durations, durations)
    if pandas.api.types.is_numeric_dtype(index):
        raise TypeError("x holds numbers, but the fit is at dates or durations; pass those")
    index = index.to_timestamp() if hasattr(index, "to_timestamp") else pandas.to_datetime(index)
    if time_zone is not None:
        index = index.tz_convert(time_zone) if index.tz else index.tz_localize(time_zone)
    universal = index.tz_convert(None) if index.tz else index
    return _Dates(index.tz_localize(None).to_numpy(), universal.to_numpy(), index.tz)


def _list_calendar_coordinates(dates: _Dates, known: _Dates) -> list[Array]:
    """`dates` in elapsed days, local days, months and business days from the first `known`."""
    elapsed = (dates.universal - known.universal[0]) / _DAY
    if dates.local.dtype.kind == "m":
        return [elapsed]
    months = dates.local.astype("datetime64[M]")
    next_months = months + np.timedelta64(1, "M")
    lengths = (next_months.astype("datetime64[D]") - months) / _DAY
    last_day = ((known.local - known.local.astype("datetime64[M]")) // _DAY).max()
    month_fractions = ((dates.local - months) / _DAY - np.minimum(last_day, lengths - 1)) / lengths
    days = dates.local.astype("datetime64[D]")
    day_fractions = (dates.local - days) / _DAY * np.is_busday(days)
    return [
        elapsed,
        (dates.local - known.local[0]) / _DAY,
        months.astype(np.int64) + month_fractions,
        np.busday_count(known.local[0].astype("datetime64[D]"), days) + day_fractions,
    ]


def _convert_dates(x: MatrixLike, labels: Index, positions: Array) -> tuple[Array, Array]:
    """`x` and `labels` as numbers, in the calendar in which `labels` are linear in `positions`."""
    known = _read_dates(labels)
    new = _read_dates(x, known.time_zone)
    if new.local.dtype.kind != known.local.dtype.kind:
        raise TypeError("x and the fit's positions mix dates with durations; pass the same kind")
    if np.isnat(new.local).any():
        row = np.isnat(new.local).argmax()
        raise ValueError(f"x has a missing date at position {row}; drop it")
    candidates = _list_calendar_coordinates(known, known)

    def measure_nonlinearity(k: int) -> float:
        slopes = np.diff(candidates[k]) / np.diff(positions)
        if not slopes.size or not (slopes * slopes[0] > 0).all():
            return np.inf
        return round(float(np.ptp(slopes) / abs(slopes.mean())), 9)

    best = min(range(len(candidates)), key=measure_nonlinearity)
    return _list_calendar_coordinates(new, known)[best], candidates[best]


def _locate(x: MatrixLike, labels: Index, positions: Array) -> Array:
    """`x` on the scale of `positions`, which are those of `labels`; linear beyond the ends."""
    is_present = np.asarray(labels == labels)
    labels = labels[is_present]
    positions = positions[is_present]
    if is_temporal(labels):
        new, known = _convert_dates(x, labels, positions)
    else:
        new = as_vector(x, "x")
        known = np.asarray(labels, dtype=float)
    if known[-1] < known[0]:
        new, known = -new, -known
    if (np.diff(known) <= 0).any():
        raise ValueError("the dates in the index of y repeat or are unsorted; use trend_filter")
    slope = np.ptp(positions) / (np.ptp(known) or 1.0)
    return np.interp(new, known, positions) + slope * (new - np.clip(new, known[0], known[-1]))


def interpolate_fit(theta: Array, differences: Chain | Trend, labels: Index, x: Table) -> Array:
    """θ at `x`: the last level of a chain, or the discrete spline of a trend (Tibshirani 2020).

    `labels` are the numbers or dates of θ's rows; None stands for 0, 1, 2, ….
    """
    is_scalar = np.ndim(x) == 0
    if np.ndim(x) > 1 and np.shape(x)[1:] != (1,):
        raise ValueError(f"x has shape {np.shape(x)}; pass a vector of numbers or dates")
    if not np.size(x):
        return theta[:0].copy()
    x = [x] if is_scalar else np.ravel(x) if np.ndim(x) > 1 else x
    size = len(theta)
    positions = getattr(differences, "positions", None)
    positions = np.arange(float(size)) if positions is None else positions
    new = _locate(x, np.arange(size) if labels is None else labels, positions)
    if isinstance(differences, Chain):
        values = theta[np.maximum(np.searchsorted(positions, new, "right") - 1, 0)]
        return values[0] if is_scalar else values
    degree = differences.degree
    last = np.clip(np.searchsorted(positions, new), degree, size - 1)
    stencil = last - np.arange(degree + 1)[:, None]
    # Newton's form, whose divided differences do not depend on an offset in θ.
    table = theta.reshape(size, -1)[stencil]
    stencil_positions = positions[stencil][..., None]
    values = table[0]
    basis = np.ones((new.size, 1))
    for depth in range(1, degree + 1):
        table = np.diff(table, axis=0) / (stencil_positions[depth:] - stencil_positions[:-depth])
        basis = basis * (new[:, None] - stencil_positions[depth - 1])
        values = values + basis * table[0]
    values = values.reshape(new.size, *theta.shape[1:])
    return values[0] if is_scalar else values
