"""A series with its fitted signal and change points."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes, Index


def plot_signal(
    y: Array,
    fitted: Array,
    title: str,
    *,
    index: Index = None,
    columns: Sequence[Hashable] | None = None,
    change_points: Sequence[int] | Array = (),
    steps: bool = True,
    ax: Axes = None,
) -> Axes:
    """Observations as dots, the fit as a line, and a dashed line at each of few change points."""
    ax = get_axes(ax)
    x = np.arange(len(y)) if index is None else index
    if hasattr(x, "to_timestamp"):
        x = x.to_timestamp()
    if np.asarray(x).dtype.kind not in "fiuM" and not hasattr(x, "tz"):
        x = np.arange(len(y))
        index = None
    y = y.reshape(len(y), -1)
    fitted = fitted.reshape(len(y), -1)
    lines = []
    for k in range(y.shape[1]):
        color = f"C{k}" if y.shape[1] > 1 else "0.55"
        dots = ax.plot(x, y[:, k], ".", color=color, markersize=3, alpha=0.5, zorder=1)
        style = "steps-post" if steps else "default"
        lines += ax.plot(x, fitted[:, k], color=f"C{k}", linewidth=2, drawstyle=style)
    for change_point in change_points if len(change_points) <= 30 else ():
        ax.axvline(x[change_point], color="0.3", linestyle="--", linewidth=0.7)
    if y.shape[1] == 1:
        ax.legend(dots + lines, ["observed", "fitted"])
    elif y.shape[1] <= 10:
        ax.legend(lines, [escape_label(name) for name in columns or range(y.shape[1])])
    name = "position" if index is None else getattr(index, "name", None) or ""
    ax.set(xlabel=escape_label(name), ylabel="y", title=title)
    return ax
