"""The non-zero rows of a matrix of coefficients."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MAX_ROWS = 40
MAX_TICKS = 30


def plot_rows(
    coef: Array,
    row_labels: Sequence[Hashable],
    output_labels: Sequence[Hashable],
    title: str,
    ax: Axes = None,
    scales: Array | None = None,
) -> Axes:
    """A heat map of the rows with the largest norms of coef × `scales`, by their main output."""
    values = coef if scales is None else coef * scales
    norms = np.linalg.norm(values, axis=1)
    support = np.flatnonzero(norms)
    rows = support[np.argsort(-norms[support], kind="stable")[:MAX_ROWS]]
    rows = rows[np.argsort(np.abs(values[rows]).argmax(axis=1), kind="stable")]
    ax = get_axes(ax, (7.0, max(2.5, 1.4 + 0.2 * len(rows))))
    if len(rows):
        limit = np.abs(values).max()
        shown = np.ma.masked_equal(values[rows], 0.0)
        image = ax.imshow(shown, "RdBu", vmin=-limit, vmax=limit, aspect="auto")
        label = "coefficient" if scales is None else "standardised coefficient"
        ax.figure.colorbar(image, ax=ax, label=label)
    ax.set_yticks(np.arange(len(rows)), [escape_label(row_labels[row]) for row in rows])
    ticks = range(0, coef.shape[1], -(-coef.shape[1] // MAX_TICKS))
    names = [escape_label(output_labels[tick]) for tick in ticks]
    is_crowded = len(names) * max(map(len, names)) > 50
    ax.set_xticks(ticks, names, rotation=90 * is_crowded)
    note = f", largest {MAX_ROWS} shown" if len(support) > MAX_ROWS else ""
    ax.set_title(f"{title}: {len(support)} of {len(coef)} columns{note}")
    return ax
