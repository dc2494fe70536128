"""How far each candidate is from the optimum."""

import textwrap
from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MIN_EXCESS = 1e-16


def plot_excesses(
    rows: Sequence[tuple[Hashable, float, bool, str]],
    tol: float,
    title: str,
    xlabel: str,
    ax: Axes = None,
) -> Axes:
    """A bar for each (name, excess, ok, diagnosis), with the diagnosis of a miss beside it."""
    ax = get_axes(ax, (8.5, 1.5 + 0.5 * len(rows)))
    names, excesses, passed, diagnoses = zip(*rows, strict=True)
    finite_mask = np.isfinite(excesses)
    lengths = np.where(finite_mask, np.maximum(excesses, 2 * MIN_EXCESS), MIN_EXCESS)
    positions = np.arange(len(rows))
    ax.barh(
        positions,
        lengths - MIN_EXCESS,
        left=MIN_EXCESS,
        color=["C0" if ok else "C3" for ok in passed],
    )
    ax.axvline(tol, color="0.2", linestyle="--", linewidth=1, label=f"tol = {tol:g}")
    ax.set(xscale="log", xlim=(MIN_EXCESS, 10 * max(lengths.max(), tol)), title=title)
    ax.set_xlabel(xlabel)
    ax.set_yticks(positions, [escape_label(name) for name in names])
    notes = [escape_label(textwrap.fill(textwrap.shorten(text, 76), 38)) for text in diagnoses]
    ax.secondary_yaxis("right").set_yticks(positions, notes, fontsize="small")
    ax.invert_yaxis()
    ax.legend(loc="best", fontsize="small")
    return ax
