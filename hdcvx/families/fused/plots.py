"""A fitted signal on an image or on a graph."""

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import get_axes
from hdcvx._utils.types import Axes

MAX_LAYOUT_NODES = 2000


def plot_image(y: Array, fitted: Array, title: str, ax: Axes | None = None) -> Axes:
    """The fit beside the data, or alone on given axes. A volume shows its middle slice."""
    while y.ndim > 2:
        title += f", slice {len(y) // 2}"
        y, fitted = y[len(y) // 2], fitted[len(y) // 2]
    colormap = import_optional("matplotlib", "plot").colormaps["gray"].with_extremes(bad="C3")
    aspect = "equal" if max(y.shape) <= 4 * min(y.shape) else "auto"
    style = {"cmap": colormap, "vmin": fitted.min(), "vmax": fitted.max(), "aspect": aspect}
    panels: list[Axes] = [ax]
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        _, panels = pyplot.subplots(1, 2, figsize=(9.0, 4.4), layout="constrained", sharey=True)
        panels[0].imshow(y, **style)
        panels[0].set_title("observed" + (" (missing in red)" if np.isnan(y).any() else ""))
    image = panels[-1].imshow(fitted, **style)
    panels[-1].set_title(title)
    panels[-1].figure.colorbar(image, ax=panels, shrink=0.85)
    return panels[-1]


def plot_graph_signal(
    fitted: Array,
    ends: tuple[Array, Array],
    title: str,
    layout: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Nodes coloured by the fit, with fused edges solid and cut edges dotted."""
    coordinates = (
        _compute_spring_layout(fitted.size, ends) if layout is None else np.asarray(layout, float)
    )
    if coordinates.shape != (fitted.size, 2):
        raise ValueError(
            f"layout has shape {coordinates.shape}; pass ({fitted.size}, 2) coordinates"
        )
    ax = get_axes(ax, (7.0, 5.5))
    lines = import_optional("matplotlib.collections", "plot").LineCollection
    segments = np.stack([coordinates[end] for end in ends], 1)
    cut = fitted[ends[0]] != fitted[ends[1]]
    ax.add_collection(lines(segments[~cut], color="0.55", linewidth=0.7, label="fused edge"))
    ax.add_collection(lines(segments[cut], color="C3", linewidth=0.8, ls=":", label="cut edge"))
    size = np.clip(12_000 / fitted.size, 2, 80)
    nodes = ax.scatter(*coordinates.T, c=fitted, s=size, zorder=2, linewidths=0)
    ax.figure.colorbar(nodes, ax=ax, label="fitted value")
    ax.legend(loc="lower left")
    ax.set_title(title)
    if layout is None:
        ax.set(xticks=[], yticks=[])
    return ax


def _compute_spring_layout(size: int, ends: tuple[Array, Array]) -> Array:
    if size > MAX_LAYOUT_NODES:
        raise ValueError(
            f"{size:,} nodes are too many to lay out; pass layout, their (n, 2) coordinates"
        )
    networkx = import_optional("networkx", "plot")
    graph = networkx.empty_graph(size)
    graph.add_edges_from(np.column_stack(ends).tolist())
    return np.array(list(networkx.spring_layout(graph, seed=0).values()))
