"""Difference operators D for the penalty λ‖Dθ‖₁, as SciPy sparse arrays.

Solvers recognise a chain, a graph or evenly spaced differences from the entries of D, so a matrix
built some other way is solved just as fast.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hdcvx._utils.inputs import as_count
from hdcvx._utils.inputs.positions import as_increasing
from hdcvx._utils.types import MatrixLike, SparseArray
from hdcvx.operators.differences import GraphLike

__all__ = ["chain", "difference", "grid", "incidence"]


def chain(n: int) -> sparse.csr_array:
    """The (n − 1) × n matrix with (Dθ)_i = θ_{i+1} − θ_i.

    Args:
        n: The length of θ.

    Returns:
        A CSR array.

    Raises:
        ValueError: If `n` is below 1.

    Example:
        >>> import hdcvx as hd
        >>> hd.operators.chain(3) @ [1, 4, 9]
        array([3., 5.])
    """
    return difference(n, 1)


def difference(n: int, order: int = 1, x: MatrixLike | None = None) -> sparse.csr_array:
    """The (n − order) × n matrix with Dθ = `np.diff(θ, order)`.

    At increasing positions `x`, each difference but the last is divided by the mean step it spans
    (Tibshirani 2014), so that D vanishes on polynomials in x of degree below `order`.
    `trend_filter(y, order=k)` penalises `difference(n, k + 1)`.

    Args:
        n: The length of θ.
        order: The number of differences to take.
        x: The position of each entry; None for unit steps.

    Returns:
        A CSR array.

    Raises:
        ValueError: If `n` is below 1, `order` is negative, or `x` does not increase strictly.

    Example:
        >>> import hdcvx as hd
        >>> hd.operators.difference(4, 2) @ [1, 4, 9, 16]
        array([2., 2.])
    """
    n = as_count(n, "n", low=1)
    order = as_count(order, "order", low=0)
    positions = None if x is None else as_increasing(x, n)
    matrix = sparse.eye_array(n, format="csr")
    for depth in range(min(order, n)):
        if depth and positions is not None:
            matrix = sparse.diags_array(depth / (positions[depth:] - positions[:-depth])) @ matrix
        matrix = matrix[1:] - matrix[:-1]
    return sparse.csr_array(matrix)


def grid(shape: int | Sequence[int]) -> sparse.csr_array:
    """Differences between neighbours along each axis of an image or volume, raveled in C order.

    Args:
        shape: The length of each axis.

    Returns:
        A CSR array with one row for each pair of neighbours.

    Raises:
        ValueError: If an entry of `shape` is below 1.

    Example:
        >>> import hdcvx as hd
        >>> hd.operators.grid((2, 3)).shape
        (7, 6)
    """
    sides = [as_count(side, "shape", low=1) for side in np.atleast_1d(shape).tolist()]
    return make_edge_matrix(*get_grid_edges(sides), np.ones(1), math.prod(sides))


def incidence(
    graph: GraphLike, n_nodes: int | None = None, *, weights: ArrayLike | None = None
) -> sparse.csr_array:
    """One row for each edge (i, j) of weight w, with (Dθ)_edge = w·(θ_j − θ_i).

    `graph` is one of:

    - a list or array of edges `(i, j)` or `(i, j, weight)`, with nodes numbered from 0. Repeated
      edges add up.
    - an adjacency matrix, dense or sparse. Nodes i and j share one edge, of weight
      max(A_ij, A_ji). A dense 2 × 2 or 3 × 3 array is read as one only if its diagonal is zero.
    - a networkx graph, with columns in the order of `graph.nodes` and the edge attribute "weight".

    Args:
        graph: The edges, in one of the forms above.
        n_nodes: The number of nodes, which is needed if the last ones have no edge.
        weights: A further factor for each edge.

    Returns:
        A CSR array.

    Raises:
        ValueError: If a node number is not a non-negative integer, or a weight is negative.

    Example:
        >>> import hdcvx as hd
        >>> hd.operators.incidence([(0, 1, 1.0), (0, 2, 0.5)]) @ [1, 4, 9]
        array([3., 4.])
    """
    if hasattr(graph, "nodes") and hasattr(graph, "edges"):
        column_indices = {node: index for index, node in enumerate(graph.nodes)}
        edges = [
            (column_indices[a], column_indices[b], w)
            for a, b, w in graph.edges(data="weight", default=1.0)
        ]
        table = _read_edges(edges)
        min_node_count = len(column_indices)
    elif _is_adjacency(graph):
        adjacency = sparse.csr_array(graph, dtype=float, copy=True)
        table = _read_adjacency(adjacency)
        min_node_count = adjacency.shape[0]
    else:
        table = _read_edges(graph)
        min_node_count = int(table[:, :2].max(initial=-1)) + 1
    size = min_node_count if n_nodes is None else as_count(n_nodes, "n_nodes", low=min_node_count)
    weight = table[:, 2]
    if weights is not None:
        if np.shape(weights) not in ((), weight.shape):
            raise ValueError(
                f"weights has shape {np.shape(weights)} but the graph has {weight.size} edges; "
                "pass one weight per edge"
            )
        weight = weight * np.asarray(weights, dtype=float)
    if not np.all(np.isfinite(weight) & (weight >= 0)):
        raise ValueError("edge weights must be finite and non-negative; use 0 to drop an edge")
    return make_edge_matrix(table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), weight, size)


def make_edge_matrix(
    tail: np.ndarray, head: np.ndarray, weight: np.ndarray, size: int
) -> sparse.csr_array:
    """The incidence matrix of edges that are known to be valid."""
    values = np.broadcast_to(weight, tail.shape)[:, None] * [-1.0, 1.0]
    columns = np.column_stack([tail, head]).ravel()
    starts = 2 * np.arange(tail.size + 1)
    matrix = sparse.csr_array((values.ravel(), columns, starts), shape=(tail.size, size))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def get_grid_edges(shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The tail and head of each edge of a grid."""
    nodes = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    leading_axes = [(slice(None),) * axis for axis in range(len(shape))]
    tail = np.concatenate([nodes[(*axes, slice(None, -1))].ravel() for axes in leading_axes])
    head = np.concatenate([nodes[(*axes, slice(1, None))].ravel() for axes in leading_axes])
    return tail, head


def _is_adjacency(graph: Any) -> bool:
    if sparse.issparse(graph):
        return True
    if not hasattr(graph, "shape") and not (isinstance(graph, list) and graph):
        return False
    if isinstance(graph, list) and isinstance(graph[0], tuple):
        return False
    table = np.asarray(graph)
    if table.ndim != 2 or table.shape[0] != table.shape[1]:
        return False
    if len(table) == 2:
        return not table.diagonal().any() and table[0, 1] == table[1, 0]
    return len(table) != 3 or not table.diagonal().any()


def _read_adjacency(matrix: SparseArray) -> np.ndarray:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"an adjacency matrix must be square, but graph has shape {matrix.shape}")
    matrix.sum_duplicates()
    if not np.all(matrix.data >= 0):
        raise ValueError("graph has negative or missing entries; pass non-negative edge weights")
    upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="coo")
    return np.column_stack([upper.row, upper.col, upper.data])


def _read_edges(edges: Any) -> np.ndarray:
    """Edges as rows (tail, head, weight)."""
    remedy = "pass edges (i, j) or (i, j, weight) with nodes numbered from 0, or a networkx graph"
    try:
        table = np.asarray(edges if hasattr(edges, "shape") else list(edges), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"graph is not a table of numbers; {remedy}") from error
    if table.size == 0:
        return np.empty((0, 3))
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise ValueError(f"graph has shape {table.shape}; {remedy}")
    nodes = table[:, :2]
    if not np.all(np.isfinite(nodes) & (nodes >= 0) & (nodes == np.rint(nodes))):
        raise ValueError(f"graph has negative or fractional node numbers; {remedy}")
    return table if table.shape[1] == 3 else np.column_stack([table, np.ones(len(table))])
