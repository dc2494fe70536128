"""Refusing to choose λ when the units of a few columns would decide the result."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs.arrays import Array

MAX_SCALE_RATIO = 100.0
MAX_LISTED_COLUMNS = 5


def require_comparable_scales(stds: Array, mask: Array, labels: Sequence[Hashable] | None) -> None:
    """Raise if a column in `mask` has over 100 times the median of their positive `stds`."""
    compared = mask & (stds > 0)
    if not compared.any():
        return
    ratios = np.where(compared, stds / np.median(stds[compared]), 0.0)
    indices = np.flatnonzero(ratios > MAX_SCALE_RATIO).tolist()
    if not indices:
        return
    names = ", ".join(
        f"{index if labels is None else labels[index]!r} ({ratios[index]:,.0f}×)"
        for index in indices[:MAX_LISTED_COLUMNS]
    )
    if len(indices) > MAX_LISTED_COLUMNS:
        names += f" and {len(indices) - MAX_LISTED_COLUMNS} more"
    raise ValueError(
        f"the standard deviation of column {names} is over {MAX_SCALE_RATIO:g} times the median, "
        "so the units would decide what is selected; pass standardize=True to penalise all "
        "columns alike, or standardize=False to keep the units"
    )
