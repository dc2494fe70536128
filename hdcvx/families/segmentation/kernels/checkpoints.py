"""F(t) = min_s G(s) + C(s, t) + λ for any cost that splitting never raises, in about n log n.

Starts are kept in a stack of groups whose sizes at least halve. A group has a checkpoint c, and is
a heap on the key G(s) + C(s, c). Since C(s, t) ≥ C(s, c) + C(c, t), only starts whose key plus
C(c, t) is below the best known value are evaluated. Merging groups moves their checkpoint to
b = t − min_size, and drops each start whose key exceeds G(b): b beats it at t and ever after.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.families.segmentation.kernels.statistics import (
    CostTables,
    compute_run_cost,
    load_run,
    make_empty_run,
    make_statistics_table,
    merge_runs,
    read_row,
    store_run,
)

MAX_GROUP_COUNT = 64
# Rows of `runs` after those of the groups, which hold the rows from one checkpoint to the next.
PREFIX, TAIL, INCUMBENT, CANDIDATE = range(MAX_GROUP_COUNT, MAX_GROUP_COUNT + 4)


class CheckpointSearch(NamedTuple):
    """The state of the recursion, kept between calls."""

    previous: np.ndarray  # G, which is `value` itself unless the number of changes is fixed.
    value: np.ndarray  # F.
    start: np.ndarray
    keys: np.ndarray  # With `heap`, the groups' entries, oldest group first.
    heap: np.ndarray
    heads: np.ndarray  # For each start, the statistics up to its group's checkpoint.
    runs: np.ndarray
    offsets: np.ndarray  # Where each group begins in `heap`, and then where the last one ends.
    checkpoints: np.ndarray
    evaluation_counts: np.ndarray  # For each group, since its checkpoint was set.


def make_search(tables: CostTables, previous: np.ndarray | None) -> CheckpointSearch:
    """Allocate the state; without `previous`, G is F."""
    size = len(tables.y) + 1
    value = np.full(size, np.inf)
    if previous is None:
        value[0] = 0.0
    return CheckpointSearch(
        value if previous is None else previous,
        value,
        np.zeros(size, np.int64),
        np.empty(size),
        np.empty(size, np.int64),
        make_statistics_table(tables, size),
        make_statistics_table(tables, CANDIDATE + 1),
        *np.zeros((3, MAX_GROUP_COUNT + 1), np.int64),
    )


@inline_kernel
def _build_heap(keys: np.ndarray, heap: np.ndarray, first: int, stop: int) -> None:
    size = stop - first
    for root in range(size // 2 - 1, -1, -1):
        key = keys[first + root]
        entry = heap[first + root]
        parent = root
        while 2 * parent + 1 < size:
            child = 2 * parent + 1
            child += child + 1 < size and keys[first + child + 1] < keys[first + child]
            if keys[first + child] >= key:
                break
            keys[first + parent] = keys[first + child]
            heap[first + parent] = heap[first + child]
            parent = child
        keys[first + parent] = key
        heap[first + parent] = entry


@kernel
def advance_search(
    tables: CostTables,
    search: CheckpointSearch,
    lam: float,
    min_size: int,
    end: int,
    group_count: int,
    budget: int,
) -> tuple[int, int, int]:
    """Solve the ends after `end` until `budget` is spent; return the three, updated."""
    kind, y, x, constants, zero_counts, sums = tables
    previous, value, start, keys, heap, heads, runs, offsets, checkpoints, evaluations = search
    n, d = y.shape
    while end < n and budget > 0:
        end += 1
        newest = end - min_size

        # TAIL becomes the last `min_size` rows: a suffix of one block and a prefix of the next.
        is_block_start = min_size == 1 or newest % min_size == 0
        incumbent = start[end - 1]
        best = previous[incumbent] if value[end - 1] < np.inf else np.inf
        for j in range(d):
            last = read_row(kind, y, x, end - 1, j)
            prefix = make_empty_run()
            if is_block_start:
                run = prefix
                for row in range(end - 1, newest - 1, -1):
                    run = merge_runs(kind, run, read_row(kind, y, x, row, j))
                    store_run(kind, heads, row, j, run)
            else:
                prefix = merge_runs(kind, load_run(kind, runs, PREFIX, j), last)
                run = merge_runs(kind, load_run(kind, heads, newest, j), prefix)
            store_run(kind, runs, PREFIX, j, prefix)
            store_run(kind, runs, TAIL, j, run)
            store_run(kind, heads, newest, j, make_empty_run())
            store_run(kind, runs, group_count, j, make_empty_run())
            if group_count:
                run = load_run(kind, runs, group_count - 1, j)
                run = merge_runs(kind, run, read_row(kind, y, x, newest - 1, j))
                store_run(kind, runs, group_count - 1, j, run)
            if best < np.inf:  # The last end's best start gives the first upper bound.
                run = merge_runs(kind, load_run(kind, runs, INCUMBENT, j), last)
                store_run(kind, runs, INCUMBENT, j, run)
                best += compute_run_cost(
                    kind, constants[j], zero_counts, sums, run, j, incumbent, end
                )

        if previous[newest] < np.inf:
            # The new start absorbs groups of similar size, and any whose keys have become so
            # loose that evaluations have cost more than new keys would.
            oldest = group_count
            for group in range(group_count - 1, -1, -1):
                size = offsets[group + 1] - offsets[group]
                merged_size = offsets[group_count] + 1 - offsets[oldest]
                if size < 2 * merged_size or evaluations[group] > 2 * size + 32:
                    oldest = group
            for group in range(group_count - 2, max(oldest - 2, -1), -1):
                for j in range(d):
                    later = load_run(kind, runs, group + 1, j)
                    run = merge_runs(kind, load_run(kind, runs, group, j), later)
                    store_run(kind, runs, group, j, run)
            stop = offsets[oldest]
            for group in range(oldest, group_count):
                for index in range(offsets[group], offsets[group + 1]):
                    s = heap[index]
                    key = previous[s]
                    for j in range(d):
                        later = load_run(kind, runs, group, j)
                        run = merge_runs(kind, load_run(kind, heads, s, j), later)
                        store_run(kind, heads, s, j, run)
                        key += compute_run_cost(
                            kind, constants[j], zero_counts, sums, run, j, s, newest
                        )
                    if key <= previous[newest]:
                        keys[stop] = key
                        heap[stop] = s
                        stop += 1
            budget -= d * (offsets[group_count] - offsets[oldest])
            keys[stop] = previous[newest]
            heap[stop] = newest
            _build_heap(keys, heap, offsets[oldest], stop + 1)
            for j in range(d):
                store_run(kind, runs, oldest, j, make_empty_run())
            group_count = oldest + 1
            offsets[group_count] = stop + 1
            checkpoints[oldest] = newest
            evaluations[oldest] = 0

        for group in range(group_count - 1, -1, -1):
            tail_cost = 0.0
            for j in range(d):
                later = load_run(kind, runs, TAIL, j)
                run = merge_runs(kind, load_run(kind, runs, group, j), later)
                store_run(kind, runs, TAIL, j, run)
                tail_cost += compute_run_cost(
                    kind, constants[j], zero_counts, sums, run, j, checkpoints[group], end
                )
            budget -= d
            node = 1  # A preorder traversal, in which node k has the children 2k and 2k + 1.
            while node:
                index = offsets[group] + node - 1
                if index >= offsets[group + 1] or keys[index] + tail_cost >= best:
                    while node & 1:
                        node >>= 1
                    node += node > 0
                    continue
                node *= 2
                s = heap[index]
                if s == incumbent and best < np.inf:
                    continue
                evaluations[group] += 1
                budget -= d
                total = previous[s]
                for j in range(d):
                    later = load_run(kind, runs, TAIL, j)
                    run = merge_runs(kind, load_run(kind, heads, s, j), later)
                    store_run(kind, runs, CANDIDATE, j, run)
                    total += compute_run_cost(kind, constants[j], zero_counts, sums, run, j, s, end)
                if total < best:
                    best = total
                    incumbent = s
                    for j in range(d):
                        store_run(kind, runs, INCUMBENT, j, load_run(kind, runs, CANDIDATE, j))
        value[end] = best + lam
        start[end] = incumbent
    return end, group_count, budget
