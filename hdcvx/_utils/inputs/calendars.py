"""Counting dates in calendar units, whose lengths in seconds vary."""

import numpy as np

from hdcvx._utils.inputs.arrays import Array


def count_calendar_steps(dates: Array) -> Array | None:
    """Local `datetime64` dates as counts of months, business days or days, whichever they follow.

    Returns None if the time of day varies, as then only elapsed time is meaningful.
    """
    days = dates.astype("datetime64[D]")
    if days.size < 2 or np.ptp(dates - days):
        return None
    months = days.astype("datetime64[M]")
    if _is_monthly(days, months):
        return months.astype(np.int64)
    if np.is_busday(days).all():
        steps = np.busday_count(days.min(), days)
        is_consecutive = np.abs(np.diff(steps)) == 1
        skips_weekend = is_consecutive & (np.abs(np.diff(days.astype(np.int64))) > 1)
        if skips_weekend.any() and is_consecutive.mean() > 0.5:
            return steps
    return days.astype(np.int64)


def _is_monthly(days: Array, months: Array) -> bool:
    """Whether all dates share a day of the month, or are its first or its last business day."""
    if (months[1:] == months[:-1]).any():
        return False
    starts = months.astype("datetime64[D]")
    ends = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    if (days == np.minimum(starts + (days - starts).max(), ends)).all():
        return True
    # One business day of tolerance allows for a public holiday.
    offsets = (
        np.busday_count(starts, days),
        np.busday_count(days, ends + np.timedelta64(1, "D")) - 1,
    )
    return bool(np.is_busday(days).all() and any(offset.max() <= 1 for offset in offsets))
