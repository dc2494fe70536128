"""A regression cut into segments."""

import functools
from collections.abc import Hashable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hdcvx._utils.display import Columns
from hdcvx._utils.inputs import Array, multiply_new_rows
from hdcvx._utils.plots.base import escape_label
from hdcvx._utils.plots.signals import plot_signal
from hdcvx._utils.types import Axes, Index, MatrixLike
from hdcvx.core.segments import SegmentedSolution
from hdcvx.families.segmentation.solvers.partition import get_piecewise
from hdcvx.losses.segmented import SegmentedRegression
from hdcvx.penalties import LassoSegments

MAX_PLOTTED_COLUMNS = 8


@runtime_checkable
class _Refiner(Protocol):
    """`SegmentsProblem`, whose module imports this one."""

    def refine(self, fit: RegressionSegments, zeta: float | None) -> RegressionSegments: ...


class RegressionSegments(SegmentedSolution[SegmentedRegression, LassoSegments]):
    """`coef` has a row β_t for each observation; `segment_coefs` has one for each segment."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data = self.problem.data
        pieces = get_piecewise(self.point)
        assert self.problem.penalty.gamma is not None
        self.gamma: float = self.problem.penalty.gamma
        self.segment_coefs: Array = pieces.segment_values
        centered_intercepts = data.get_intercepts_and_residuals(pieces)[0][pieces.edges[:-1]]
        self.segment_intercepts: Array = (
            centered_intercepts + data.y_mean - pieces.segment_values @ data.x_means
        )
        self.intercept = np.repeat(self.segment_intercepts, np.diff(pieces.edges))  # type: ignore[assignment]

    @functools.cached_property
    def _names(self) -> list[Hashable]:
        data = self.problem.data
        return list(data.columns or (f"column {j}" for j in range(data.shape[1])))

    @property
    def title(self) -> str:
        return f"{super().title}, γ = {self.gamma:.3g}"

    def refine(self, zeta: float | None = None) -> RegressionSegments:
        """Move each change point to where a two-sided group lasso around it fits best.

        Args:
            zeta: That group lasso's penalty; by default σ√(2 log p), with σ from the residuals.

        Returns:
            The segments' lassos at the new change points, with status "refined".

        Raises:
            ValueError: If `zeta` is negative.
        """
        assert isinstance(self.problem, _Refiner)
        return self.problem.refine(self, zeta)

    def predict(self, X: MatrixLike | None = None) -> Array:
        """Predict the response.

        Args:
            X: New rows, or None for the training rows.

        Returns:
            The last segment's predictions for `X`, or else the fitted values.

        Raises:
            ValueError: If the columns of `X` differ from the training columns.
        """
        data = self.problem.data
        if X is None:
            fitted = data.y - data.get_intercepts_and_residuals(self.point.coef)[1] + data.y_mean
            return np.where(data.observed, fitted, np.nan)
        products = multiply_new_rows(X, data.columns, self.segment_coefs[-1])
        return products + self.segment_intercepts[-1]

    def get_path_values(self) -> tuple[Array, Index, str]:
        return np.array([len(self.change_points)]), ["changes"], "number of changes"

    def _get_segment_values(self) -> Columns:
        support = np.flatnonzero(self.segment_coefs.any(axis=0))
        values = {self._names[j]: self.segment_coefs[:, j] for j in support}
        name = "(intercept)" if "intercept" in values else "intercept"
        return {name: self.segment_intercepts, **values} if self.problem.data.intercept else values

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the largest coefficients over time, with the change points.

        Args:
            ax: The matplotlib axes to draw on, or None for new ones.

        Returns:
            The axes.
        """
        magnitudes = np.abs(self.segment_coefs).max(axis=0) * self.problem.data.X.std(axis=0)
        plotted_indices = np.argsort(-magnitudes, kind="stable")[
            : np.clip(np.count_nonzero(magnitudes), 1, MAX_PLOTTED_COLUMNS)
        ]
        curves = self.coef[:, plotted_indices]
        index = self.problem.data.index
        changes = self.change_points
        ax = plot_signal(
            curves * np.nan, curves, self.title, index=index, change_points=changes, ax=ax
        )
        lines = [line for line in ax.lines if line.get_drawstyle() == "steps-post"][
            -len(plotted_indices) :
        ]
        names = [escape_label(self._names[j]) for j in plotted_indices]
        ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        ax.set_ylabel("coefficient")
        return ax
