"""Estimates with their confidence intervals."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes


def plot_intervals(
    coef: Array,
    intervals: Array,
    names: Sequence[Hashable],
    significant: Array,
    level: float,
    title: str,
    ax: Axes = None,
) -> Axes:
    """One row for each estimate; those significant after Holm's adjustment are highlighted."""
    ax = get_axes(ax, (7.0, max(2.8, 1.6 + 0.24 * coef.size)))
    rows = np.arange(coef.size)
    bounded = np.isfinite(intervals).all(axis=1)
    styles = [(significant, "C0", "significant"), (~significant, "0.55", "not significant")]
    for mask, color, description in styles:
        drawn_mask = mask & bounded
        if drawn_mask.any():
            label = f"{description} after Holm's adjustment"
            ax.hlines(rows[drawn_mask], *intervals[drawn_mask].T, color=color)
            ax.plot(coef[drawn_mask], rows[drawn_mask], "o", color=color, label=label)
    suffixes = np.where(bounded, "", " (not identifiable)")
    ax.set_yticks(
        rows, [escape_label(name) + suffix for name, suffix in zip(names, suffixes, strict=False)]
    )
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set(xlabel=f"coefficient, with its {100 * level:g}% interval", title=title)
    ax.set_ylim(coef.size + 1.5, -0.7)
    if bounded.any():
        ax.legend(loc="lower center", ncols=2, fontsize="small", framealpha=1)
    return ax
