"""Summaries of the rows that the Potts recursion has passed, in a binary tree of blocks.

Costs are merged from counts and means, never differenced from running sums, so large jumps lose no
precision. NaN is missing. A *run* of rows is a (2, d) array of counts and means beside its cost.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel

BLOCK = 32

# Fields of `columns`. `summarize_node` sets the last three, and the chord in `nodes`.
COUNT, MEAN, RADIUS, COUNT_DEFICIT, MAX_GAIN = range(5)
# Fields of `nodes`, in one table so that a visit reads adjacent memory. `COST` is ½SSE, and
# `LOWER_BOUND` is at most F(s) + ½SSE(s, the node's end).
COST, LOWER_BOUND, CHORD_START, CHORD_END, VISIT_COUNT = range(5)


class PottsTree(NamedTuple):
    """The state of the recursion, kept between calls."""

    value: np.ndarray  # F(t), with λ added for every segment.
    start: np.ndarray  # Where the last segment begins in the best partition of the first t rows.
    columns: np.ndarray
    nodes: np.ndarray


def make_tree(n: int, d: int) -> PottsTree:
    """Allocate the state for n rows and d columns."""
    value = np.full(n + BLOCK + 1, np.inf)
    value[0] = 0.0
    size = 2 * (n + BLOCK) // BLOCK
    start = np.zeros(len(value), np.int64)
    return PottsTree(value, start, np.zeros((size, 5, d)), np.zeros((size, 5)))


@inline_kernel
def get_node_index(end: int, size: int) -> int:
    """The in-order index of the node that covers rows end − size to end."""
    return (2 * end - size) // BLOCK - 1


@inline_kernel
def add_row(run: np.ndarray, y: np.ndarray, row: int) -> float:
    """Extend a run by one row, and return the increase in its cost."""
    cost_increase = 0.0
    for j in range(y.shape[1]):
        step = y[row, j] - run[MEAN, j]
        if step == step:
            run[COUNT, j] += 1.0
            fraction = 1.0 / run[COUNT, j]
            run[MEAN, j] += step * fraction
            cost_increase += 0.5 * step * step * (1.0 - fraction)
    return cost_increase


@inline_kernel
def add_node(run: np.ndarray, columns: np.ndarray, node: int) -> float:
    """Extend a run by a node, and return their joint cost less their separate costs."""
    cost_increase = 0.0
    for j in range(run.shape[1]):
        count = run[COUNT, j]
        step = columns[node, MEAN, j] - run[MEAN, j]
        run[COUNT, j] += columns[node, COUNT, j]
        fraction = columns[node, COUNT, j] / max(run[COUNT, j], 1.0)
        run[MEAN, j] += step * fraction
        cost_increase += 0.5 * step * step * count * fraction
    return cost_increase


@inline_kernel
def append_block(
    tree: PottsTree, end: int, prefixes: np.ndarray, inner: np.ndarray, run: np.ndarray
) -> None:
    """Make a leaf of the block that ends at `end`, and every larger node that it completes."""
    value, _, columns, nodes = tree
    for j in range(len(prefixes)):
        run[COUNT, j] = prefixes[j, COUNT, BLOCK - 1]
        run[MEAN, j] = prefixes[j, MEAN, BLOCK - 1]
    cost = inner[0, BLOCK - 1]
    lower_bound = np.inf
    size = BLOCK
    for i in range(BLOCK):
        lower_bound = min(lower_bound, value[end - BLOCK + i] + inner[i, BLOCK - 1])
    while True:
        node = get_node_index(end, size)
        nodes[node, COST] = cost
        nodes[node, LOWER_BOUND] = lower_bound
        for j in range(len(prefixes)):
            columns[node, COUNT, j] = run[COUNT, j]
            columns[node, MEAN, j] = run[MEAN, j]
        if end & size:
            return
        left = get_node_index(end - size, size)
        lower_bound = min(lower_bound, nodes[left, LOWER_BOUND] + cost)
        cost += nodes[left, COST] + add_node(run, columns, left)
        size *= 2


@kernel
def summarize_node(y: np.ndarray, tree: PottsTree, end: int, size: int) -> None:
    """Read a node's rows, for its exact lower bound and its chord bound."""
    value, _, columns, nodes = tree
    node = get_node_index(end, size)
    slope = (value[end - size] + nodes[node, COST] - value[end]) / size
    if not np.isfinite(slope):
        slope = 0.0
    counts = np.zeros(y.shape[1])
    sums = np.zeros(y.shape[1])
    cost = 0.0
    chord_start = np.inf
    lower_bound = np.inf
    for length in range(1, size + 1):
        gain = 0.0
        for j in range(y.shape[1]):
            residual = y[end - length, j] - columns[node, MEAN, j]
            if residual == residual:
                counts[j] += 1.0
                sums[j] += residual
                cost += 0.5 * residual * residual
            count = counts[j]
            total = sums[j]
            column_gain = 0.5 * total * total / max(count, 1.0)
            gain += column_gain
            deficit = columns[node, COUNT, j] * length / size - count
            columns[node, RADIUS, j] = max(columns[node, RADIUS, j], abs(total))
            columns[node, COUNT_DEFICIT, j] = max(columns[node, COUNT_DEFICIT, j], deficit)
            columns[node, MAX_GAIN, j] = max(columns[node, MAX_GAIN, j], column_gain)
        chord_start = min(chord_start, value[end - length] + cost - slope * length)
        lower_bound = min(lower_bound, value[end - length] + cost - gain)
    rounding = 1e-13 * cost  # The differences above cancel at a large jump.
    nodes[node, LOWER_BOUND] = max(nodes[node, LOWER_BOUND], lower_bound - rounding)
    nodes[node, CHORD_START] = chord_start - rounding
    nodes[node, CHORD_END] = chord_start - rounding + slope * size


@inline_kernel
def add_rows(y: np.ndarray, tree: PottsTree, s: int, end: int, run: np.ndarray) -> float:
    """Extend a run by rows s to `end`, a multiple of `BLOCK`, and return its cost increase."""
    cost = 0.0
    while end - s >= BLOCK:
        size = end & -end
        while size > end - s:
            size //= 2
        node = get_node_index(end, size)
        cost += tree.nodes[node, COST] + add_node(run, tree.columns, node)
        end -= size
    for row in range(s, end):
        cost += add_row(run, y, row)
    return cost
