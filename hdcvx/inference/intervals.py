"""The result of a de-biased lasso: its joint intervals and tests, tables and plot."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.display import Tabulated, make_frame
from hdcvx._utils.inputs import Array, as_count, as_flag
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.inference.arguments import ColumnNames, read_columns
from hdcvx.inference.estimates import Estimates, get_tail_probability
from hdcvx.inference.joint import GroupTest, find_simultaneous_tail, run_group_test
from hdcvx.inference.plots import plot_intervals


class Summary(Tabulated):
    """The table of a de-biased lasso's estimates."""

    def __init__(self, caption: str, columns: dict[str, list[Hashable]], limit: int) -> None:
        self.caption = caption
        self.columns = columns
        self._row_limit = limit

    def _get_table(self) -> tuple[str, dict[str, list[Hashable]]]:
        return self.caption, self.columns


@dataclass(frozen=True, eq=False, repr=False)
class DebiasedLasso(Estimates):
    """The result of `debiased_lasso`.

    Attributes:
        coef: The de-biased estimates, which are not sparse.
        std_error: Their standard errors; inf for a constant or exactly collinear column.
        sigma: The standard deviation of the noise, given or estimated; NaN unless the loss is
            squared.
        lasso_coef: The lasso that was corrected, with an entry for every column of X.
        design_labels: The column names, if X had any.
        degrees_of_freedom: Those of the t distribution behind the intervals and p-values, for
            each estimate; or inf, for the normal distribution.
        columns: The index in X of each estimate.
        influence: A matrix whose product with its transpose holds the estimates' correlations.
    """

    sigma: float
    lasso_coef: Array
    design_labels: tuple[Hashable, ...] | None
    columns: Array
    influence: Array

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The name of each estimate, if X had column names."""
        labels = self.design_labels
        return None if labels is None else tuple(labels[j] for j in self.columns)

    def conf_int(self, level: float = 0.95, *, simultaneous: bool = False, seed: int = 0) -> Array:
        """Compute the confidence intervals.

        Args:
            level: The confidence level, strictly between 0 and 1.
            simultaneous: Whether `level` is the probability that all the intervals cover at once.
                A multiplier bootstrap allows for the correlations between the estimates.
            seed: That of the bootstrap.

        Returns:
            The lower and upper limits, with one row for each estimate.

        Raises:
            ValueError: `level` is out of range.
        """
        tail = get_tail_probability(level)
        if as_flag(simultaneous, "simultaneous"):
            tail = find_simultaneous_tail(self.influence[np.isfinite(self.std_error)], tail, seed)
        return self._compute_limits(tail)

    def test_group(self, columns: ColumnNames, *, seed: int = 0) -> GroupTest:
        """Test that every coefficient of a group is zero.

        It is Wald's test, unless the group is too large for its covariance to be estimated. The
        largest z-score is then compared with its multiplier bootstrap.

        Args:
            columns: Names or indices of columns of X, or the name of a categorical variable.
            seed: That of the bootstrap.

        Returns:
            The statistic and its p-value.

        Raises:
            ValueError: A column is unknown or was not estimated, or none is identifiable.
        """
        indices = read_columns(columns, self.design_labels, len(self.lasso_coef))
        if (absent := np.setdiff1d(indices, self.columns)).size:
            raise ValueError(
                f"columns {absent[:5].tolist()} were not estimated; include them in the columns "
                "of debiased_lasso"
            )
        mask = np.isin(self.columns, indices) & np.isfinite(self.std_error)
        if not mask.any():
            raise ValueError("columns are all constant or exactly collinear; drop redundant ones")
        mean_df = float(np.broadcast_to(self.degrees_of_freedom, mask.shape)[mask].mean())
        return run_group_test(
            self.z_scores[mask], self.p_values[mask], self.influence[mask], mean_df, seed
        )

    def _rank_columns(self) -> tuple[Array, list[Hashable]]:
        """The columns' indices and names, most significant first."""
        order = np.argsort(-np.abs(self.z_scores), kind="stable")
        labels = self.design_labels
        return order, [f"column {j}" if labels is None else labels[j] for j in self.columns[order]]

    def to_frame(self, level: float = 0.95) -> DataFrame:
        """Tabulate the estimates, intervals and p-values.

        Args:
            level: The confidence level, strictly between 0 and 1.

        Returns:
            A pandas data frame with one row for each estimate.

        Raises:
            ValueError: `level` is out of range.
        """
        return make_frame(self._compute_columns(level), list(self.labels or self.columns.tolist()))

    def summary(self, level: float = 0.95, top: int = 20) -> Summary:
        """Tabulate the most significant columns.

        Args:
            level: The confidence level, strictly between 0 and 1.
            top: The number of columns, in order of significance.

        Returns:
            A table that renders as text or HTML.

        Raises:
            ValueError: `level` or `top` is out of range.
        """
        order, names = self._rank_columns()
        columns: dict[str, list[Hashable]] = {
            heading: [f"{value:.4g}" for value in values[order]]
            for heading, values in self._compute_columns(level).items()
        }
        noise_level = "" if math.isnan(self.sigma) else f"σ = {self.sigma:.4g}, "
        caption = f"de-biased lasso, {noise_level}{100 * level:g}% intervals"
        return Summary(caption, {"": names, **columns}, as_count(top, "top"))

    def plot(self, ax: Axes = None, level: float = 0.95, top: int = 20) -> Axes:
        """Draw the intervals of the most significant columns.

        Args:
            ax: The matplotlib axes; by default, those of a new figure.
            level: The confidence level, strictly between 0 and 1.
            top: The number of columns, in order of significance.

        Returns:
            The axes.

        Raises:
            ValueError: `level` or `top` is out of range.
        """
        order, names = self._rank_columns()
        top_indices = order[: as_count(top, "top")]
        significant = self.adjusted_p_values("holm")[top_indices] < 1 - level
        title = f"De-biased lasso: the {top_indices.size} most significant of {order.size} columns"
        intervals = self.conf_int(level)[top_indices]
        return plot_intervals(
            self.coef[top_indices], intervals, names, significant, level, title, ax
        )

    def __repr__(self) -> str:
        return repr(self.summary(top=10))

    def _repr_html_(self) -> str:
        return self.summary(top=10)._repr_html_()
