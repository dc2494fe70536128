"""The Potts recursion F(t) = min_s F(s) + ½SSE(s, t) + λ, with whole ranges of s ruled out at once.

Ends t are solved `BLOCK` at a time. Earlier starts s are the leaves of a binary tree, and a node
is opened only if a lower bound on its starts beats the best value known for some end in the block.
Functional pruning retains all of a segment's starts on a smooth ramp; these bounds open a few
nodes at each depth, for any number of columns. docs/potts.md proves them.
"""

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.families.segmentation.kernels.potts_block import (
    START,
    VALUE,
    can_skip_inner_starts,
    compute_block_costs,
    compute_edge_costs,
    compute_joined_costs,
    get_pruning_threshold,
    update_best,
)
from hdcvx.families.segmentation.kernels.potts_tree import (
    BLOCK,
    CHORD_END,
    CHORD_START,
    COST,
    COUNT,
    COUNT_DEFICIT,
    LOWER_BOUND,
    MAX_GAIN,
    MEAN,
    RADIUS,
    VISIT_COUNT,
    PottsTree,
    add_node,
    add_row,
    add_rows,
    append_block,
    get_node_index,
    summarize_node,
)

# A node is summarised once it has been opened this often; most are never opened again.
VISITS_BEFORE_SUMMARY = 8


@inline_kernel
def _can_prune_by_chord(
    tree: PottsTree,
    node: int,
    run: np.ndarray,
    base: float,
    prefixes: np.ndarray,
    joined: np.ndarray,
    start_bounds: np.ndarray,
    end_bounds: np.ndarray,
    best: np.ndarray,
) -> bool:
    """Whether no start in the node can improve an end, by a bound that is tight to second order."""
    columns = tree.columns
    nodes = tree.nodes
    lower_bound = nodes[node, LOWER_BOUND]
    chord_start = nodes[node, CHORD_START]
    chord_end = nodes[node, CHORD_END]
    for k in range(BLOCK):
        start_bounds[k] = chord_start
        end_bounds[k] = chord_end
    for j in range(run.shape[1]):
        count = run[COUNT, j]
        mean = run[MEAN, j]
        node_mean = columns[node, MEAN, j]
        radius = columns[node, RADIUS, j]
        min_change = -columns[node, MAX_GAIN, j]
        min_count = -columns[node, COUNT_DEFICIT, j]
        max_count = columns[node, COUNT, j] + min_count
        for k in range(BLOCK):
            total_count = count + prefixes[j, COUNT, k]
            residual_sum = abs(
                count * (mean - node_mean)
                + prefixes[j, COUNT, k] * (prefixes[j, MEAN, k] - node_mean)
            )
            square = residual_sum * residual_sum / total_count
            loss = radius * (2.0 * residual_sum + radius)
            convex = total_count + 2.0 * min_count > 0.0
            start_bounds[k] += (
                0.5 * (min_count * square - loss) / (min_count + total_count)
                if convex
                else min_change
            )
            end_bounds[k] += (
                0.5 * (max_count * square - loss) / (max_count + total_count)
                if convex
                else min_change
            )
    open_ends = 0
    for k in range(BLOCK):
        bound = max(lower_bound, min(start_bounds[k], end_bounds[k]))
        open_ends += base + joined[0, k] + bound < best[VALUE, k]
    return open_ends == 0


@kernel
def advance_recursion(
    y: np.ndarray, lam: float, min_size: int, tree: PottsTree, first: int, stop: int, budget: int
) -> int:
    """Solve the ends after `first` up to `stop`, or for `budget` steps; return the last one."""
    n, d = y.shape
    value, start, columns, nodes = tree
    prefixes = np.zeros((d, 2, BLOCK))
    inner = np.zeros((BLOCK + 1, BLOCK))
    best = np.zeros((2, BLOCK))
    joined = np.zeros((1, BLOCK))  # Two-dimensional like `inner`, for `update_best`.
    start_bounds = np.zeros(BLOCK)
    end_bounds = np.zeros(BLOCK)
    run = np.zeros((2, d))
    incumbent_run = np.zeros((2, d))
    incumbent_start = -1
    incumbent_cost = 0.0
    while first < stop and budget > 0:
        skip_inner = d == 1 and min_size <= first <= n - BLOCK
        if skip_inner:
            compute_edge_costs(y, first, prefixes, inner)
        else:
            compute_block_costs(y, first, prefixes, inner)
        for k in range(BLOCK):
            best[VALUE, k] = np.inf if min_size <= first + k + 1 <= n else -np.inf

        # The last end's best start is usually best again, so it gives the upper bounds.
        if incumbent_start == start[first]:
            incumbent_cost += add_rows(y, tree, first - BLOCK, first, incumbent_run)
        else:
            incumbent_start = start[first]
            incumbent_run[:] = 0.0
            incumbent_cost = add_rows(y, tree, incumbent_start, first, incumbent_run)
        compute_joined_costs(incumbent_run, prefixes, inner, joined)
        base = value[incumbent_start] + incumbent_cost + lam
        update_best(joined, 0, base, incumbent_start, incumbent_start + min_size - first - 1, best)
        update_best(inner, 0, value[first] + lam, first, min_size - 1, best)
        if skip_inner and not can_skip_inner_starts(
            y, first, incumbent_run[MEAN, 0], value[first], lam, best
        ):
            skip_inner = False
            compute_block_costs(y, first, prefixes, inner)
        for i in range(1, BLOCK):
            value[first + i] = abs(best[VALUE, i - 1])
            if not skip_inner:
                update_best(inner, i, value[first + i] + lam, first + i, i + min_size - 1, best)

        # Walk back through the earlier starts; `run` holds the rows from `end` to the block.
        run[:] = 0.0
        cost = 0.0
        threshold = get_pruning_threshold(best, inner, lam)
        end = first
        size = first & -first
        while end > 0:
            node = get_node_index(end, size)
            budget -= d
            is_pruned = (
                nodes[node, LOWER_BOUND] + cost >= threshold
                or end - size + min_size > first + BLOCK
            )
            if not is_pruned and not end - size <= incumbent_start < end:
                nodes[node, VISIT_COUNT] += 1
                if nodes[node, VISIT_COUNT] == VISITS_BEFORE_SUMMARY:
                    summarize_node(y, tree, end, size)
                    budget -= d * size // BLOCK
                if nodes[node, VISIT_COUNT] >= VISITS_BEFORE_SUMMARY:
                    compute_joined_costs(run, prefixes, inner, joined)
                    is_pruned = _can_prune_by_chord(
                        tree,
                        node,
                        run,
                        cost + lam,
                        prefixes,
                        joined,
                        start_bounds,
                        end_bounds,
                        best,
                    )
            if is_pruned:
                cost += nodes[node, COST] + add_node(run, columns, node)
            elif size > BLOCK:
                size //= 2
                continue
            else:
                for s in range(end - 1, end - BLOCK - 1, -1):
                    cost += add_row(run, y, s)
                    if value[s] + cost < threshold and s != incumbent_start:
                        compute_joined_costs(run, prefixes, inner, joined)
                        base = value[s] + cost + lam
                        update_best(joined, 0, base, s, s + min_size - first - 1, best)
                threshold = get_pruning_threshold(best, inner, lam)
                budget -= d * BLOCK
            end -= size
            size = end & -end

        for i in range(1, BLOCK + 1):
            final_value = abs(best[VALUE, i - 1])  # An infeasible end was marked −inf.
            if i < BLOCK and final_value < value[first + i]:
                if skip_inner:
                    skip_inner = False
                    compute_block_costs(y, first, prefixes, inner)
                update_best(inner, i, final_value + lam, first + i, i + min_size - 1, best)
            value[first + i] = final_value
            start[first + i] = int(best[START, i - 1])
        append_block(tree, first + BLOCK, prefixes, inner, run)
        first += BLOCK
        budget -= d * BLOCK
    return min(first, n)


@kernel
def find_earliest_start(y: np.ndarray, value: np.ndarray, end: int, lam: float) -> int:
    """The least s for which a segment from s to beyond `end` may beat one that is cut at `end`."""
    run = np.zeros((2, y.shape[1]))
    cost = 0.0
    earliest = end
    for s in range(end - 1, -1, -1):
        cost += add_row(run, y, s)
        suboptimality = value[s] + cost - value[end]
        if suboptimality <= 1e-13 * value[end]:
            earliest = s
        elif suboptimality > 2.0 * lam:  # Every earlier start has at least this, less λ.
            break
    return earliest
