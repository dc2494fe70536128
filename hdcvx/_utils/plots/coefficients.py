"""The non-zero coefficients of one fit."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MAX_BARS = 30


def plot_coefficients(
    coef: Array,
    labels: Sequence[Hashable] | None,
    title: str,
    ax: Axes = None,
    scales: Array | None = None,
) -> Axes:
    """One bar for each of the largest non-zero coefficients, ranked by |coef| × `scales`."""
    support = np.flatnonzero(coef)
    nonzero_count = support.size
    sizes = np.abs(coef if scales is None else coef * scales)
    visible_indices = support[np.argsort(-sizes[support], kind="stable")[:MAX_BARS]]
    ax = get_axes(ax, (7.0, max(2.5, 1.2 + 0.22 * visible_indices.size)))
    ax.barh(
        np.arange(visible_indices.size),
        coef[visible_indices],
        color=np.where(coef[visible_indices] > 0, "C0", "C3"),
    )
    names = [f"column {j}" if labels is None else escape_label(labels[j]) for j in visible_indices]
    ax.set_yticks(np.arange(visible_indices.size), names)
    ax.invert_yaxis()
    ax.axvline(0, color="0.3", linewidth=0.8)
    truncation_note = f", largest {MAX_BARS} shown" if nonzero_count > MAX_BARS else ""
    xlabel = "coefficient" if scales is None else "coefficient (ranked by standardised size)"
    ax.set(
        xlabel=xlabel, title=f"{title}: {nonzero_count} of {coef.size} non-zero{truncation_note}"
    )
    return ax
