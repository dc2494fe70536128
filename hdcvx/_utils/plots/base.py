"""Axes creation and label escaping."""

from hdcvx._utils.display import import_optional
from hdcvx._utils.types import Axes


def get_axes(ax: Axes = None, size: tuple[float, float] = (7.0, 4.2)) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        _, ax = import_optional("matplotlib.pyplot", "plot").subplots(
            figsize=size, layout="constrained"
        )
    return ax


def escape_label(label: object) -> str:
    """A user's label as text that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")
