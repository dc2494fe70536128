"""What `trace_convergence` returns."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from hdcvx._utils.display import Columns, Tabulated, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.verification.plots import MIN_EXCESS

MAX_MARKERS = 40


class Curve(NamedTuple):
    """One entry for each iterate. `suboptimality` and `gap` are relative, as `tol` is."""

    iteration: Array
    time: Array
    """The solver's seconds, without the checks; NaN for a stored sequence."""
    objective: Array
    suboptimality: Array
    """The distance of the objective from that of a tightly solved reference."""
    gap: Array
    """The certified bound on the suboptimality; inf at an infeasible iterate."""
    violation: Array


class ConvergenceTrace(Tabulated, Mapping[Hashable, Curve]):
    """A curve for each solver, by name. It prints the last row of each.

    Attributes:
        reference_gap: The reference's relative gap, below which a suboptimality is not resolved.
    """

    def __init__(self, curves: dict[Hashable, Curve], title: str, reference_gap: float) -> None:
        self._curves = curves
        self.title = title
        self.reference_gap = reference_gap
        self._row_limit = len(curves)

    def __getitem__(self, name: Hashable) -> Curve:
        return self._curves[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._curves)

    def __len__(self) -> int:
        return len(self._curves)

    def to_frame(self) -> DataFrame:
        """A pandas data frame with a row for each iterate: "solver", and the fields of `Curve`."""
        names = [name for name, curve in self.items() for _ in curve.iteration]
        columns = map(np.concatenate, zip(*self.values(), strict=True))
        return make_frame({"solver": names, **dict(zip(Curve._fields, columns, strict=True))})

    def plot(self, ax: Axes = None, *, x: Literal["iteration", "time"] = "iteration") -> Axes:
        """Draw each suboptimality as a solid line, and each certified gap as a dashed one.

        Args:
            ax: The matplotlib axes; by default those of a new figure.
            x: "iteration" or "time". Stored sequences have no times, and are left out of that.

        Returns:
            The axes.

        Raises:
            ValueError: If `x` is neither, or is "time" and no curve has times.
        """
        if x not in ("iteration", "time"):
            raise ValueError(f"x is {x!r}; pass 'iteration' or 'time'")
        if all(np.isnan(getattr(curve, x)).all() for curve in self.values()):
            raise ValueError("x is 'time', but stored sequences have no times; pass generators")
        ax = get_axes(ax)
        handles = []
        labels = []
        for index, (name, curve) in enumerate(self.items()):
            positions = getattr(curve, x)
            if np.isnan(positions).all():
                continue
            style = {"color": f"C{index}", "marker": "." if len(positions) <= MAX_MARKERS else ""}
            handles += ax.plot(positions, np.maximum(curve.suboptimality, MIN_EXCESS), **style)
            ax.plot(positions, np.maximum(curve.gap, MIN_EXCESS), "--", linewidth=1, **style)
            labels.append(escape_label(name))
        handles += ax.plot([], [], "--", color="0.3", linewidth=1)
        ax.legend(handles, [*labels, "certified gap"], loc="best", fontsize="small")
        ax.set(xscale="log", yscale="log", title=escape_label(self.title))
        ax.set(xlabel="seconds" if x == "time" else x, ylabel="relative suboptimality")
        return ax

    def _get_table(self) -> tuple[str, Columns]:
        curves = list(self.values())
        caption = (
            f"{self.title}: last iterates, against a reference gap of {self.reference_gap:.1e}"
        )
        return caption, {
            "solver": list(self),
            "iterations": [curve.iteration[-1] for curve in curves],
            "seconds": [None if math.isnan(c.time[-1]) else f"{c.time[-1]:.3g}" for c in curves],
            "suboptimality": [f"{curve.suboptimality[-1]:.1e}" for curve in curves],
            "certified gap": [f"{curve.gap[-1]:.1e}" for curve in curves],
        }
