"""Scores against λ, and how often resamples select each candidate."""

from collections.abc import Mapping, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.plots.paths import format_lam_axis
from hdcvx._utils.types import Axes


def plot_scores(
    lams: Array,
    scores: Array,
    errors: Array | None,
    marks: Mapping[str, float],
    ylabel: str,
    title: str,
    ax: Axes = None,
) -> Axes:
    """A curve with its error band, and a labelled line at each chosen λ."""
    ax = get_axes(ax)
    order = np.argsort(lams)
    ax.plot(lams[order], scores[order], marker=".", markersize=4, color="C0")
    if errors is not None:
        ax.fill_between(
            lams[order],
            (scores - errors)[order],
            (scores + errors)[order],
            color="C0",
            alpha=0.2,
            linewidth=0,
        )
    for (label, lam), color, style in zip(marks.items(), ("C3", "0.2"), ("-", "--"), strict=False):
        ax.axvline(lam, color=color, linestyle=style, linewidth=1.2, label=escape_label(label))
    format_lam_axis(ax, lams)
    ax.set(ylabel=escape_label(ylabel), title=escape_label(title))
    ax.legend(framealpha=1.0)
    return ax


def plot_frequencies(
    probabilities: Array, labels: Sequence[str], threshold: float, title: str, ax: Axes = None
) -> Axes:
    """One bar for each candidate, coloured where it reaches the threshold."""
    ax = get_axes(ax, (7.0, max(2.5, 1.2 + 0.22 * len(labels))))
    rows = np.arange(len(labels))
    ax.barh(rows, probabilities, color=np.where(probabilities >= threshold, "C0", "0.75").tolist())
    ax.set_yticks(rows, [escape_label(label) for label in labels])
    ax.invert_yaxis()
    ax.axvline(threshold, color="C3", linestyle="--", label=f"threshold {threshold:g}")
    ax.set(xlim=(0, 1), xlabel="fraction of resamples that select it", title=escape_label(title))
    ax.legend(loc="lower right", framealpha=1.0)
    return ax
