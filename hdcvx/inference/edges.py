"""Confidence intervals and p-values for the edges of a Gaussian graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdcvx._utils.display import make_frame
from hdcvx._utils.inputs import Array, as_count
from hdcvx._utils.types import Axes, DataFrame, MatrixLike
from hdcvx.core.solution import Solution
from hdcvx.inference.edge_estimates import estimate_edges
from hdcvx.inference.estimates import Estimates
from hdcvx.inference.intervals import Summary
from hdcvx.inference.plots import plot_intervals
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.losses.nodewise import NodewiseLeastSquares
from hdcvx.operators.observations import Observations
from hdcvx.problem import Problem

MAX_NODES = 5_000
"""Inference holds about fifteen p × p arrays: 3 GB at this limit."""
MIN_SAMPLE_SIZE = 10


@dataclass(frozen=True, eq=False, repr=False)
class DebiasedEdges:
    """The result of `debiased_edges`. Arrays have one entry for each row of `pairs`.

    Attributes:
        nodes: The column names, or their indices.
        pairs: The indices (i, j), with i < j, of every pair of columns.
    """

    nodes: Sequence[Hashable]
    pairs: Array
    _fisher: Estimates
    """The estimates of artanh ρ, whose variance does not depend on ρ."""

    @property
    def coef(self) -> Array:
        """The de-biased partial correlations, which are not sparse."""
        return np.tanh(self._fisher.coef)

    @property
    def std_error(self) -> Array:
        """Their standard errors."""
        return self._fisher.std_error * (1 - self.coef**2)

    @property
    def p_values(self) -> Array:
        """Two-sided p-values for the absence of each edge, not adjusted for multiple testing."""
        return self._fisher.p_values

    def adjusted_p_values(self, method: Literal["holm", "bh"] = "holm") -> Array:
        """Adjust the p-values for testing every pair.

        Args:
            method: "holm", or "bh" for Benjamini–Hochberg.

        Returns:
            One p-value for each pair.

        Raises:
            ValueError: `method` is unknown.
        """
        return self._fisher.adjusted_p_values(method)

    def conf_int(self, level: float = 0.95) -> Array:
        """Compute the confidence intervals, which lie within ±1.

        Args:
            level: The confidence level, strictly between 0 and 1.

        Returns:
            The lower and upper limits, with one row for each pair.

        Raises:
            ValueError: `level` is out of range.
        """
        return np.tanh(self._fisher.conf_int(level))

    def _compute_columns(self, level: float) -> dict[str, Array]:
        lower, upper = self.conf_int(level).T
        estimates = {"coef": self.coef, "std_error": self.std_error, "lower": lower, "upper": upper}
        return self._fisher._compute_columns(level) | estimates

    def _rank_pairs(self, top: int) -> tuple[Array, list[Hashable]]:
        """The indices and names of the `top` most significant pairs."""
        order = np.argsort(-np.abs(self._fisher.z_scores), kind="stable")[: as_count(top, "top")]
        return order, [f"{self.nodes[i]} – {self.nodes[j]}" for i, j in self.pairs[order]]

    def to_frame(self, level: float = 0.95) -> DataFrame:
        """Tabulate the estimates, intervals and p-values.

        Args:
            level: The confidence level, strictly between 0 and 1.

        Returns:
            A pandas data frame with one row for each pair, named by `source` and `target`.

        Raises:
            ValueError: `level` is out of range.
        """
        sources, targets = ([self.nodes[i] for i in ends] for ends in self.pairs.T.tolist())
        return make_frame({"source": sources, "target": targets, **self._compute_columns(level)})

    def summary(self, level: float = 0.95, top: int = 20) -> Summary:
        """Tabulate the most significant pairs.

        Args:
            level: The confidence level, strictly between 0 and 1.
            top: The number of pairs, in order of significance.

        Returns:
            A table that renders as text or HTML.

        Raises:
            ValueError: `level` or `top` is out of range.
        """
        order, names = self._rank_pairs(top)
        columns: dict[str, list[Hashable]] = {
            heading: [f"{value:.4g}" for value in values[order]]
            for heading, values in self._compute_columns(level).items()
        }
        caption = f"{self._describe_ranking(order)}, {100 * level:g}% intervals"
        return Summary(caption, {"": names, **columns}, len(order))

    def _describe_ranking(self, order: Array) -> str:
        return f"The {len(order)} most significant of {len(self.pairs)} partial correlations"

    def plot(self, ax: Axes = None, level: float = 0.95, top: int = 20) -> Axes:
        """Draw the intervals of the most significant pairs.

        Args:
            ax: The matplotlib axes; by default, those of a new figure.
            level: The confidence level, strictly between 0 and 1.
            top: The number of pairs, in order of significance.

        Returns:
            The axes.

        Raises:
            ValueError: `level` or `top` is out of range.
        """
        order, names = self._rank_pairs(top)
        intervals = self.conf_int(level)[order]
        significant = self.adjusted_p_values()[order] < 1 - level
        title = self._describe_ranking(order)
        ax = plot_intervals(self.coef[order], intervals, names, significant, level, title, ax)
        ax.set_xlabel(f"partial correlation, with its {100 * level:g}% interval")
        return ax

    def __repr__(self) -> str:
        return repr(self.summary(top=10))

    def _repr_html_(self) -> str:
        return self.summary(top=10)._repr_html_()


def debiased_edges(graph: Solution | Problem | MatrixLike) -> DebiasedEdges:
    """Estimate every partial correlation of a Gaussian graph, with its standard error.

    The result depends on the graph's observations, `correlation` and `missing`, but not on its
    λ, weights or constraints, so it is valid however those were chosen.

    Args:
        graph: A fit or problem from `graphical_lasso` or `neighborhood_selection`, or complete
            n × p observations.

    Returns:
        The estimates, with their intervals and p-values.

    Raises:
        TypeError: `graph` is a fit or problem of another model.
        ValueError: It was given by `cov`, has under 10 rows or 2 columns, or has constant or
            exactly collinear columns.
        MemoryError: There are more than 5,000 columns.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1)
        >>> result = debiased_edges(X)
        >>> result.pairs[result.adjusted_p_values() < 0.01].tolist()
        [[0, 1], [1, 2]]
    """
    table = _get_observations(graph)
    if table.p > MAX_NODES:
        raise MemoryError(
            f"graph has {table.p:,} columns, past the limit of {MAX_NODES:,} for debiased_edges; "
            "screen out some columns first"
        )
    if table.p < 2 or table.sample_size < MIN_SAMPLE_SIZE:
        raise ValueError(
            f"graph has n = {table.sample_size} and p = {table.p}; debiased_edges needs at least "
            f"{MIN_SAMPLE_SIZE} rows and 2 columns"
        )
    estimates = estimate_edges(table)
    upper = np.triu_indices(table.p, 1)
    coef = np.arctanh(estimates.partial_correlations[upper])
    std_error = np.sqrt(estimates.variances[upper])
    fisher = Estimates(coef, std_error, estimates.degrees_of_freedom)
    return DebiasedEdges(table.labels or range(table.p), np.transpose(upper), fisher)


def _get_observations(graph: Solution | Problem | MatrixLike) -> Observations:
    if isinstance(graph, (Solution, Problem)):
        data = graph.problem.data if isinstance(graph, Solution) else graph.data
    else:
        data = GaussianLikelihood(graph)
    if not isinstance(data, (GaussianLikelihood, NodewiseLeastSquares)):
        raise TypeError(
            f"graph has the data term {type(data).__name__}; pass a fit from graphical_lasso or "
            "neighborhood_selection"
        )
    if data.table is None:
        raise ValueError("standard errors need the observations; build graph from X, not cov")
    return data.table
