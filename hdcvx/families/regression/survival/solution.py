"""A fitted Cox model."""

import functools

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label, get_axes
from hdcvx._utils.types import Axes, MatrixLike
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.survival.baseline import BaselineHazard, estimate_baseline_hazard
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.penalties.base import Penalty

MAX_LEGEND_ENTRIES = 10


class CoxSolution(RegressionSolution[CoxRegression, Penalty]):
    """Log hazard ratios. `predict` gives exp(Xb + offset), and `intercept` is 0."""

    def linear_predictor(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        eta = super().linear_predictor(X, offset=offset)
        design = self.problem.data.design
        return eta + self.coef @ (design.offsets + design.means) if X is None else eta

    @functools.cached_property
    def baseline_hazard(self) -> BaselineHazard:
        """The cumulative hazard at Xb + offset = 0, by the fit's method for ties."""
        return estimate_baseline_hazard(self.problem.data, self.linear_predictor())

    def predict_cumulative_hazard(
        self,
        X: MatrixLike | None = None,
        times: MatrixLike | float | None = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Array:
        """Compute the cumulative hazard of each row, with its covariates held constant.

        Args:
            X: New rows, or None for the training rows.
            times: The times, by default the distinct event times in increasing order.
            strata: One label, or one for each row. New rows need it if the fit has strata.
            offset: As in `linear_predictor`.

        Returns:
            An array with one row for each row of X, and one column for each time.

        Raises:
            ValueError: If `strata` is missing or has an unknown label, or as in
                `linear_predictor`.
        """
        data = self.problem.data
        baseline = self.baseline_hazard
        eta = np.atleast_1d(self.linear_predictor(X, offset=offset))
        if X is None and strata is None:
            return baseline.compute_cumulative_hazards(eta, times, data.survival.strata)
        index = data.index if X is None else inputs.get_row_labels(X)
        codes = baseline.encode_strata(strata, index, len(eta))
        return baseline.compute_cumulative_hazards(eta, times, codes)

    def predict_survival(
        self,
        X: MatrixLike | None = None,
        times: MatrixLike | float | None = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Array:
        """Compute the probability of no event up to and including each time.

        Args:
            X: As in `predict_cumulative_hazard`.
            times: Likewise.
            strata: Likewise.
            offset: Likewise.

        Returns:
            exp(−cumulative hazard), with one row for each row of X and one column for each time.

        Raises:
            ValueError: As in `predict_cumulative_hazard`.
        """
        return np.exp(-self.predict_cumulative_hazard(X, times, strata=strata, offset=offset))

    def plot_survival(
        self,
        X: MatrixLike,
        ax: Axes = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Axes:
        """Draw one survival curve for each row.

        Args:
            X: New rows. A data frame's index labels the curves.
            ax: The matplotlib axes, or None for a new figure.
            strata: As in `predict_cumulative_hazard`.
            offset: Likewise.

        Returns:
            The axes.

        Raises:
            ValueError: As in `predict_cumulative_hazard`.
        """
        stops = self.problem.data.survival.stop
        times = np.unique([min(stops.min(), 0.0), *self.baseline_hazard.times, stops.max()])
        curves = self.predict_survival(X, times, strata=strata, offset=offset)
        index = inputs.get_row_labels(X)
        labels = [f"row {i}" for i in range(len(curves))] if index is None else index
        ax = get_axes(ax)
        lines = ax.plot(times, curves.T, drawstyle="steps-post")
        if len(lines) <= MAX_LEGEND_ENTRIES:
            ax.legend(lines, list(map(escape_label, labels)), frameon=False)
        ax.set(xlabel="time", ylabel="survival probability", ylim=(0.0, 1.02))
        ax.set_title(escape_label(self.title))
        return ax
