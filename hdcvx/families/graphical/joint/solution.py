"""A fit of the joint graphical lasso."""

import functools
from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.display import import_optional, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.base import escape_label
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.core.solution import Solution
from hdcvx.families.graphical.joint.data import JointLikelihood
from hdcvx.families.graphical.joint.penalty import CoupledL1
from hdcvx.families.graphical.plots import plot_graph
from hdcvx.families.graphical.precision_certificate import invert_definite
from hdcvx.families.graphical.solution import compute_edge_weights

TIE_RTOL = 1e-12
"""Standardising leaves this much rounding between entries that are fused."""
MAX_PANEL_COLUMNS = 3


class JointSolution(Solution[JointLikelihood, CoupledL1]):
    """`coef` stacks the groups' precision matrices; so do the other K × p × p attributes."""

    @property
    def groups(self) -> Sequence[Hashable]:
        """The groups' keys, or their indices."""
        return self.problem.data.names

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The column names, or their indices."""
        return self.problem.data.labels or range(self.coef.shape[1])

    @property
    def coupling_lam(self) -> float:
        """The weight of the coupling in this fit."""
        return float(self.problem.penalty.get_second_lam(self.lam))

    @property
    def precision(self) -> Array:
        """Θ, under its statistical name."""
        return self.coef

    @functools.cached_property
    def covariance(self) -> Array:
        """The inverse of each Θ_k."""
        return np.array([invert_definite(theta) for theta in self.coef])

    @property
    def edge_weights(self) -> Array:
        """The partial correlations, with zeros on the diagonal."""
        return np.array([compute_edge_weights(theta) for theta in self.coef])

    @property
    def partial_correlations(self) -> Array:
        """−Θ_kij / √(Θ_kii Θ_kjj), with ones on the diagonal."""
        return self.edge_weights + np.eye(self.coef.shape[1])

    @property
    def adjacency(self) -> Array:
        """Whether each group has each edge."""
        return self.edge_weights != 0

    @property
    def edges(self) -> Array:
        """The indices (i, j), with i < j, of each edge that some group has."""
        return np.argwhere(np.triu(self.adjacency.any(axis=0)))

    def find_tie_leaders(self) -> Array:
        """For each entry, the first group whose entry is fused with it; itself if there is none."""
        leaders = np.indices(self.coef.shape)[0]
        if self.problem.penalty.is_fused and self.coupling_lam:
            values = self.coef * self.problem.penalty.unit_factors
            off_diagonal = ~np.eye(values.shape[1], dtype=bool)
            for k in reversed(range(len(values))):
                is_tied = np.abs(values - values[k]) <= TIE_RTOL * np.abs(values[k])
                leaders[is_tied & off_diagonal] = k
        return leaders

    def _find_differences(self) -> Array:
        adjacency = self.adjacency
        if self.problem.penalty.is_fused:
            return self.find_tie_leaders().any(axis=0) & adjacency.any(axis=0)
        return adjacency.any(axis=0) & ~adjacency.all(axis=0)

    @property
    def differing_edges(self) -> Array:
        """The `edges` that are not fused in all groups or, for group coupling, that some lack."""
        return np.argwhere(np.triu(self._find_differences()))

    def to_frame(self) -> DataFrame:
        """Tabulate the edges.

        Returns:
            One row for each edge, largest first, with each group's partial correlation and
            whether the edge `differs`.
        """
        weights = self.edge_weights
        edges = self.edges
        strengths = np.abs(weights).max(axis=0)[*edges.T]
        rows, columns = edges[np.argsort(-strengths, kind="stable")].T
        nodes = self.nodes
        table = {"source": [nodes[i] for i in rows], "target": [nodes[j] for j in columns]}
        by_group = {
            f"partial_correlation_{name}": each[rows, columns]
            for name, each in zip(self.groups, weights, strict=True)
        }
        return make_frame({**table, **by_group, "differs": self._find_differences()[rows, columns]})

    def describe_structure(self) -> tuple[str, str]:
        return "edges", f"{len(self.edges)}, of which {len(self.differing_edges)} differ"

    def compute_plot_scales(self) -> Array | None:
        penalty = self.problem.penalty
        return penalty.unit_factors if penalty.standardize else None

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each group's graph and the edges that differ, with one layout of the nodes.

        Args:
            ax: The matplotlib axes, which get the differences alone; by default, a new figure.

        Returns:
            The axes of the differences.
        """
        weights = self.edge_weights
        reference = np.abs(weights).max(axis=0)
        labels = self.problem.data.labels
        names = [escape_label(name) for name in self.groups]
        if ax is None:
            width = min(len(names) + 1, MAX_PANEL_COLUMNS)
            height = len(names) // width + 1
            figure = import_optional("matplotlib.pyplot", "plot").figure(
                figsize=(5.6 * width, 4.8 * height), layout="constrained"
            )
            figure.suptitle(self.title)
            for k, (name, each) in enumerate(zip(names, weights, strict=True)):
                title = f"group {name}: {np.count_nonzero(each) // 2} edges"
                panel = figure.add_subplot(height, width, k + 1)
                plot_graph(each, labels, title, "partial correlation", panel, reference)
            ax = figure.add_subplot(height, width, len(names) + 1)
        if len(names) == 2:
            differences = weights[1] - weights[0]
            label = f"group {names[1]} − group {names[0]}"
        else:
            differences = np.ptp(weights, axis=0)
            label = "range over the groups"
        title = f"{len(self.differing_edges)} edges differ"
        differences *= self._find_differences()
        # The differences are small beside the weights, so they get their own colour scale.
        reference *= (np.abs(differences).max() or 1.0) / (reference.max() or 1.0)
        return plot_graph(differences, labels, title, label, ax, reference)
