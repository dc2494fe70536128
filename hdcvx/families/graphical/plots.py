"""A weighted graph, as a network when it is small and as a matrix when it is not."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes

MAX_DRAWN_NODES = 60


def plot_graph(
    weights: Array,
    labels: Sequence[Hashable] | None,
    title: str,
    weight_label: str,
    ax: Axes = None,
    reference: Array | None = None,
) -> Axes:
    """Draw symmetric `weights` with a zero diagonal; `weight_label` labels the colour bar.

    Graphs with one `reference` share its order of the nodes and its colour scale.
    """
    reference = weights if reference is None else reference
    ax = get_axes(ax, (7.5, 6.0))
    max_weight = float(np.abs([weights, reference]).max()) or 1.0
    if len(weights) <= MAX_DRAWN_NODES:
        names = [escape_label(label) for label in labels or range(len(weights))]
        artist = _draw_network(ax, weights, reference, names, max_weight)
    else:
        rows, columns = np.nonzero(weights)
        # Markers, unlike the pixels of an image, stay visible however many nodes there are.
        size = max((300 / len(weights)) ** 2, 1.5)
        artist = ax.scatter(columns, rows, size, weights[rows, columns], marker="s", linewidths=0)
        axis_limits = (-0.5, len(weights) - 0.5)
        ax.set(xlim=axis_limits, ylim=axis_limits[::-1], xlabel="column", ylabel="column")
    artist.set(cmap="coolwarm_r", clim=(-max_weight, max_weight))
    ax.figure.colorbar(artist, ax=ax, label=weight_label, shrink=0.7)
    ax.set(aspect="equal", title=title)
    return ax


def _draw_network(
    ax: Axes, weights: Array, reference: Array, names: list[str], max_weight: float
) -> Any:
    """Nodes on a circle, where no label can hide another, with linked nodes side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    p = len(weights)
    order = np.arange(p)
    if p > 2:
        distances = 1 - np.abs(reference[np.triu_indices(p, 1)]) / (np.abs(reference).max() or 1.0)
        order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    angles = np.pi / 2 - 2 * np.pi * np.argsort(order) / p
    positions = np.column_stack([np.cos(angles), np.sin(angles)])
    edges = np.argwhere(np.triu(weights))
    values = weights[edges[:, 0], edges[:, 1]]
    draw_order = np.argsort(np.abs(values))
    edges = edges[draw_order]
    values = values[draw_order]
    # Arcs bend towards the centre, so that short edges do not overlap on the circle.
    t = np.linspace(0, 1, 20)[:, None]
    first = positions[edges[:, 0], None]
    second = positions[edges[:, 1], None]
    arcs = (1 - t) ** 2 * first + 0.7 * t * (1 - t) * (first + second) + t**2 * second
    lines = import_optional("matplotlib.collections", "plot").LineCollection(
        arcs, array=values, linewidths=0.8 + 4 * np.abs(values) / max_weight
    )
    ax.add_collection(lines)
    ax.scatter(*positions.T, s=45, color="0.25", zorder=3)
    for name, (x, y), angle in zip(names, positions, np.degrees(angles), strict=True):
        is_left = x < -1e-9
        rotation = angle + 180 * is_left if p > 24 else 0
        is_centered = abs(x) < 0.1 and p <= 24
        alignment = "center" if is_centered else "right" if is_left else "left"
        ax.text(
            1.08 * x,
            1.08 * y,
            name,
            ha=alignment,
            va="center",
            rotation=rotation,
            rotation_mode="anchor",
        )
    radius = 1.15 + 0.04 * min(max(map(len, names)), 20)
    ax.set(xlim=(-radius, radius), ylim=(-radius, radius))
    ax.set_axis_off()
    return lines
