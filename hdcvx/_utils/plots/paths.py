"""Curves against λ."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MAX_LABELED_CURVES = 10
MAX_CURVES = 500


def format_lam_axis(ax: Axes, lams: Array) -> None:
    """Put λ on a decreasing log scale, so that model size grows from left to right."""
    if lams.min() > 0:
        ax.set_xscale("log")
    elif lams.max() > 0:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("λ (weaker penalty to the right)")


def plot_path(
    lams: Array,
    curves: Array,
    labels: Sequence[Hashable] | None,
    title: str,
    ax: Axes = None,
    ylabel: str = "coefficient",
    scales: Array | None = None,
) -> Axes:
    """One line for each column of `curves` with a non-zero entry.

    The largest, by mean magnitude × `scales`, are labelled.
    """
    ax = get_axes(ax, (8.0, 4.5))
    order = np.argsort(lams)
    sizes = np.abs(curves).mean(axis=0)
    support = np.flatnonzero(sizes)
    sizes = sizes if scales is None else sizes * scales
    ranked = support[np.argsort(-sizes[support], kind="stable")[:MAX_CURVES]]
    labeled, unlabeled = np.split(ranked, [MAX_LABELED_CURVES])
    if unlabeled.size:
        ax.plot(lams[order], curves[:, unlabeled][order], color="0.75", linewidth=0.6)
    if labeled.size:
        lines = ax.plot(lams[order], curves[:, labeled][order], linewidth=1.6)
        names = [f"entry {j}" if labels is None else escape_label(labels[j]) for j in labeled]
        ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    format_lam_axis(ax, lams)
    ax.set(ylabel=ylabel, title=title)
    return ax
