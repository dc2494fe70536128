"""Plots of a matrix, of its singular values, and of coefficient curves and surfaces."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MAX_TICKS = 50
MAX_LABELED_CURVES = 10


def _get_color_options(values: Array) -> dict[str, str | float]:
    """A scale centred on zero, unless the values have one sign."""
    limit = np.abs(values).max() or 1.0
    if values.min() < -0.05 * limit and values.max() > 0.05 * limit:
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    return {"cmap": "viridis"}


def plot_matrix(
    submatrix: Array,
    shape: tuple[int, ...],
    row_labels: Sequence[Hashable] | None,
    column_labels: Sequence[Hashable] | None,
    title: str,
    ax: Axes = None,
) -> Axes:
    """A heat map of a matrix of this shape, from evenly spaced rows and columns of it."""
    ax = get_axes(ax, (7.5, 6.5))
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    image = ax.imshow(submatrix, aspect="auto", extent=extent, **_get_color_options(submatrix))
    ax.figure.colorbar(image, ax=ax, label="fitted value")
    for axis, labels, axis_name in (
        (ax.yaxis, row_labels, "row"),
        (ax.xaxis, column_labels, "column"),
    ):
        if labels is None:
            axis.set_label_text(axis_name)
            axis.get_major_locator().set_params(integer=True)
        else:
            ticks = range(0, len(labels), -(-len(labels) // MAX_TICKS))
            names = [escape_label(labels[tick]).removesuffix(" 00:00:00") for tick in ticks]
            axis.set_ticks(ticks, names, fontsize=7, rotation=90 if axis_name == "column" else 0)
    ax.set_title(title)
    return ax


def plot_spectrum(values: Array, title: str, ax: Axes = None) -> Axes:
    """One bar for each singular value."""
    ax = get_axes(ax)
    ax.bar(np.arange(1, values.size + 1), values)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="component", ylabel="singular value", title=title)
    return ax


def plot_surface(surface: Array, r: Array, s: Array, title: str, ax: Axes = None) -> Axes:
    """A heat map of A(r, s), which has a row for each r."""
    ax = get_axes(ax, (5.8, 4.6))
    image = ax.pcolormesh(s, r, surface, shading="nearest", **_get_color_options(surface))
    ax.figure.colorbar(image, ax=ax, label="A(r, s)")
    ax.set(xlabel="s, along the covariate curve", ylabel="r, along the response", title=title)
    return ax


def plot_curves(
    curves: Array, r: Array, names: Sequence[Hashable], title: str, ax: Axes = None
) -> Axes:
    """One line for each row of `curves`; the largest are labelled."""
    ax = get_axes(ax)
    ranked = np.argsort(-np.linalg.norm(curves, axis=1), kind="stable")
    labeled, unlabeled = np.split(ranked, [MAX_LABELED_CURVES])
    ax.axhline(0, color="0.3", linewidth=0.8)
    if unlabeled.size:
        ax.plot(r, curves[unlabeled].T, color="0.75", linewidth=0.6)
    if labeled.size:
        lines = ax.plot(r, curves[labeled].T, linewidth=1.6)
        labels = [escape_label(names[row]) for row in labeled]
        ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    ax.set(xlabel="r, along the response", ylabel="β(r)", title=title, xlim=(r[0], r[-1]))
    return ax
