"""Solutions that estimate an undirected graph."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hdcvx._utils.display import import_optional, make_frame
from hdcvx._utils.inputs import Array, as_array, is_sparse, match_columns
from hdcvx._utils.inputs.ordinal import as_answers
from hdcvx._utils.types import Axes, DataFrame, MatrixLike
from hdcvx.core.solution import Solution
from hdcvx.families.graphical.marginals import iter_marginals
from hdcvx.families.graphical.plots import plot_graph
from hdcvx.families.graphical.precision_certificate import invert_definite
from hdcvx.families.graphical.types import GraphData, GraphPenalty
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.losses.nodewise import Nodewise
from hdcvx.operators.observations import as_spins
from hdcvx.operators.survey import require_data_units
from hdcvx.penalties import EdgeL1, NeighbourL1


def compute_edge_weights(precision: Array) -> Array:
    """The partial correlations, with a zero diagonal. A zero on Θ's diagonal gives no scaling."""
    roots = np.sqrt(np.abs(precision.diagonal()))
    roots[roots == 0] = 1.0
    weights = 0.0 - precision / np.outer(roots, roots)
    np.fill_diagonal(weights, 0.0)
    return weights


class GraphSolution[D: GraphData = GraphData, P: GraphPenalty = GraphPenalty](Solution[D, P]):
    """A subclass gives `edge_weights`; the graph's other forms follow from them."""

    weight_name = "weight"

    @property
    def edge_weights(self) -> Array:
        """A symmetric p × p array that is zero on the diagonal and wherever there is no edge."""
        raise NotImplementedError

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The column names, or their indices."""
        return self.problem.data.labels or range(self.coef.shape[-1])

    @property
    def adjacency(self) -> Array:
        """A symmetric boolean p × p array of the edges."""
        return self.edge_weights != 0

    @property
    def edges(self) -> Array:
        """The indices (i, j), with i < j, of each edge."""
        return np.argwhere(np.triu(self.adjacency))

    def _get_edge_columns(self, rows: Array, columns: Array) -> dict[str, Array]:
        return {self.weight_name: self.edge_weights[rows, columns]}

    def _make_edge_table(self) -> dict[str, Any]:
        rows, columns = self.edges.T
        order = np.argsort(-np.abs(self.edge_weights[rows, columns]), kind="stable")
        rows = rows[order]
        columns = columns[order]
        nodes = self.nodes
        endpoints = {"source": [nodes[i] for i in rows], "target": [nodes[j] for j in columns]}
        return endpoints | self._get_edge_columns(rows, columns)

    def to_frame(self) -> DataFrame:
        """Tabulate the edges.

        Returns:
            One row for each edge, by decreasing absolute weight, with the column names of X.
        """
        return make_frame(self._make_edge_table())

    def to_networkx(self) -> Any:
        """Convert the graph to NetworkX.

        Returns:
            A `networkx.Graph` with every node; edges have `weight` and the columns of `to_frame`.

        Raises:
            ValueError: Column names repeat.
        """
        if len(set(self.nodes)) < len(self.nodes):
            raise ValueError("column names repeat, so they cannot name nodes; rename them")
        graph = import_optional("networkx", "plot").Graph()
        graph.add_nodes_from(self.nodes)
        table = self._make_edge_table()
        table["weight"] = table[self.weight_name]
        for k, endpoints in enumerate(zip(table.pop("source"), table.pop("target"), strict=True)):
            graph.add_edge(*endpoints, **{name: float(column[k]) for name, column in table.items()})
        return graph

    def describe_structure(self) -> tuple[str, str]:
        p = self.coef.shape[-1]
        return "edges", f"{len(self.edges)} of {p * (p - 1) // 2}"

    def describe_graph(self) -> str:
        """The summary in the title of a plot."""
        return f"{self.describe_structure()[1]} edges"

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the graph.

        Args:
            ax: The matplotlib axes; by default, those of a new figure.

        Returns:
            The axes.
        """
        title = f"{self.title}: {self.describe_graph()}"
        weight_label = self.weight_name.replace("_", " ")
        return plot_graph(self.edge_weights, self.problem.data.labels, title, weight_label, ax)


class PrecisionSolution(GraphSolution[GaussianLikelihood, EdgeL1]):
    """A graphical-lasso fit. `coef` is the precision matrix Θ."""

    weight_name = "partial_correlation"

    @property
    def precision(self) -> Array:
        """Θ, under its statistical name."""
        return self.coef

    @property
    def sparse_precision(self) -> Array:
        """The matrix whose non-zero entries are the edges."""
        return self.precision

    @functools.cached_property
    def covariance(self) -> Array:
        """The inverse of `precision`."""
        return invert_definite(self.precision)

    @property
    def partial_correlations(self) -> Array:
        """−Θ_ij / √(Θ_ii Θ_jj), with ones on the diagonal."""
        return self.edge_weights + np.eye(self.coef.shape[-1])

    @property
    def edge_weights(self) -> Array:
        return compute_edge_weights(self.sparse_precision)

    def _get_edge_columns(self, rows: Array, columns: Array) -> dict[str, Array]:
        entries = self.sparse_precision[rows, columns]
        return super()._get_edge_columns(rows, columns) | {"precision": entries}

    def compute_plot_scales(self) -> Array | None:
        """Under `standardize=True`, the factors s_i s_j that standardise Θ."""
        if not self.problem.penalty.standardize:
            return None
        stds = np.sqrt(self.problem.data.S.diagonal())
        return np.outer(stds, stds)

    def predict(self, X: MatrixLike) -> Array:
        """The conditional mean of each entry of X, given the rest of its row.

        Args:
            X: Rows with the columns of the fit. A data frame's columns are matched by name.
                After `missing="pairwise"` they may have missing values, which are predicted too.

        Returns:
            An array with the shape of `X`.

        Raises:
            ValueError: `X` has other columns or unexpected missing values, or the fit is to
                rank-based correlations.
        """
        data = self.problem.data
        values = _as_observations(X, data, missing=True)
        means = 0.0 if data.table is None else data.table.means
        if not np.isnan(values).any():
            return values - (values - means) @ self.precision / self.precision.diagonal()
        deviations = values - means
        for rows, observed_mask, precision in iter_marginals(values, self.covariance):
            block = np.ix_(rows, observed_mask)
            scores = deviations[block] @ precision
            deviations[rows] = scores @ self.covariance[observed_mask]
            deviations[block] -= scores / precision.diagonal()
        return deviations + means


class NodewiseSolution(GraphSolution[Nodewise, NeighbourL1]):
    """Row j of `coef` is node j's regression; the rule combines the two estimates of each pair."""

    @property
    def edge_weights(self) -> Array:
        """The mean of the pair's two coefficients, on a common scale, where the rule links it."""
        data = self.problem.data
        stds = np.ones(len(self.coef)) if data.loss.binary else data.table.scales
        weights = self.coef * stds / stds[:, None]
        return np.where(self.adjacency, (weights + weights.T) / 2, 0.0)

    @property
    def adjacency(self) -> Array:
        selected = self.coef != 0
        return selected & selected.T if self.problem.data.rule == "and" else selected | selected.T

    @functools.cached_property
    def node_intercepts(self) -> Array:
        """Each regression's intercept; for an Ising model, the external field."""
        return self.problem.data.get_intercepts(self.coef)

    def _get_edge_columns(self, rows: Array, columns: Array) -> dict[str, Array]:
        coef_columns = {
            "source_coef": self.coef[rows, columns],
            "target_coef": self.coef[columns, rows],
        }
        return super()._get_edge_columns(rows, columns) | coef_columns

    def compute_plot_scales(self) -> Array | None:
        """Under `standardize=True`, the factors s_k / s_j that standardise entry (j, k)."""
        if not self.problem.penalty.standardize:
            return None
        stds = self.problem.data.table.scales
        return np.outer(1 / stds, stds)

    def predict(self, X: MatrixLike) -> Array:
        """Each entry's mean given the rest of its row; for an Ising model, P(x = +1).

        Args:
            X: Rows with the columns of the fit. A data frame's columns are matched by name.

        Returns:
            An array with the shape of `X`.

        Raises:
            ValueError: `X` has other columns, missing values or non-binary Ising data, or the
                fit is to rank-based correlations.
        """
        data = self.problem.data
        values = _as_observations(X, data)
        if data.loss.binary:
            values = as_spins(values, data.labels)
        return data.loss.mean(data.factor * (values @ self.coef.T + self.node_intercepts))


def _as_observations(X: MatrixLike, data: GraphData, *, missing: bool = False) -> Array:
    """New rows as a dense array, matched by name; `missing` allows NaN after a pairwise fit."""
    matched = match_columns(X, "X", data.labels)
    dense = matched.toarray() if is_sparse(matched) else matched
    if data.table is not None and data.table.is_pairwise:
        require_data_units(data.table.correlation, "predict")
        values = as_answers(dense, "X", missing=missing)
    else:
        values = as_array(dense, "X", 2)
    if values.shape[1] != data.shape[-1]:
        raise ValueError(f"X has {values.shape[1]} columns; pass the {data.shape[-1]} of the fit")
    return values
