"""The Potts recursion on one block of ends, in loops of fixed length that vectorise.

`prefixes[j, :, k]` is column j's run of the block's rows 0 to k, and `inner[i, k]` is the cost of
its rows i to k. `best[:, k]` holds the best value and start known for the k-th end.
"""

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.families.segmentation.kernels.potts_tree import BLOCK, COUNT, MEAN

# Fields of `best`.
VALUE, START = range(2)


@kernel
def compute_block_costs(y: np.ndarray, first: int, prefixes: np.ndarray, inner: np.ndarray) -> None:
    """Set `inner` and `prefixes` for the block that starts at row `first`."""
    prefixes[:] = 0.0
    for k in range(BLOCK):
        inner[min(BLOCK, len(y) - first), k] = 0.0
    for i in range(min(BLOCK, len(y) - first) - 1, -1, -1):
        for k in range(BLOCK):
            inner[i, k] = inner[i + 1, k]
        for j in range(y.shape[1]):
            sample = y[first + i, j]
            if sample == sample:
                for k in range(BLOCK):
                    inside = 1.0 if k >= i else 0.0
                    count = prefixes[j, COUNT, k] + inside
                    step = (sample - prefixes[j, MEAN, k]) * inside
                    mean_change = step / max(count, 1.0)
                    prefixes[j, COUNT, k] = count
                    prefixes[j, MEAN, k] += mean_change
                    inner[i, k] += 0.5 * step * (step - mean_change)


@inline_kernel
def compute_edge_costs(y: np.ndarray, first: int, prefixes: np.ndarray, inner: np.ndarray) -> None:
    """Set only the costs that touch a block edge, for a full block of one column."""
    head = 0.0
    head_cost = 0.0
    tail = 0.0
    tail_cost = 0.0
    for k in range(BLOCK):
        fraction = 1.0 / (k + 1)
        forward = y[first + k, 0] - head
        backward = y[first + BLOCK - 1 - k, 0] - tail
        head = head + forward * fraction
        head_cost = head_cost + forward**2 * (0.5 - 0.5 * fraction)
        tail = tail + backward * fraction
        tail_cost = tail_cost + backward**2 * (0.5 - 0.5 * fraction)
        prefixes[0, COUNT, k] = k + 1
        prefixes[0, MEAN, k] = head
        inner[0, k] = head_cost
        inner[BLOCK - 1 - k, BLOCK - 1] = tail_cost


@inline_kernel
def can_skip_inner_starts(
    y: np.ndarray,
    first: int,
    segment_mean: float,
    running_value: float,
    lam: float,
    best: np.ndarray,
) -> bool:
    """Whether no start inside the block can win, given the current `segment_mean`.

    A start gains at most (Σ(y − segment_mean))²/2k over k rows, which a two-sided CUSUM bounds.
    """
    max_deficit = 0.0
    for k in range(BLOCK):
        running_value += 0.5 * (y[first + k, 0] - segment_mean) ** 2
        max_deficit = max(max_deficit, running_value - best[VALUE, k])
    if not max_deficit < lam:
        return False
    threshold = np.sqrt(2.0 * (lam - max_deficit))
    drift = threshold / (1.0 + np.sqrt(BLOCK))
    up = 0.0
    down = 0.0
    alarm_count = 0
    for k in range(BLOCK):
        up = max(up - drift, 0.0) + (y[first + k, 0] - segment_mean)
        down = max(down - drift, 0.0) - (y[first + k, 0] - segment_mean)
        alarm_count += max(up, down) > threshold
    return alarm_count == 0


@inline_kernel
def update_best(
    costs: np.ndarray, row: int, base: float, s: int, first_end: int, best: np.ndarray
) -> None:
    """Give start s to each end, from the `first_end`-th on, that base + costs[row] improves."""
    for k in range(BLOCK):
        total = base + costs[row, k]
        better = (total < best[VALUE, k]) & (k >= first_end)
        best[VALUE, k] = total if better else best[VALUE, k]
        best[START, k] = s if better else best[START, k]


@inline_kernel
def compute_joined_costs(
    run: np.ndarray, prefixes: np.ndarray, inner: np.ndarray, out: np.ndarray
) -> None:
    """Set out[0, k] to what the block's rows up to k add to the cost of the run before them."""
    for k in range(BLOCK):
        out[0, k] = inner[0, k]
    for j in range(run.shape[1]):
        count = run[COUNT, j]
        mean = run[MEAN, j]
        for k in range(BLOCK):
            step = prefixes[j, MEAN, k] - mean
            added_count = prefixes[j, COUNT, k]
            out[0, k] += 0.5 * step * step * count * added_count / max(count + added_count, 1.0)


@inline_kernel
def get_pruning_threshold(best: np.ndarray, inner: np.ndarray, lam: float) -> float:
    """A start whose F(s) + ½SSE(s, block) reaches this cannot improve any end in the block."""
    even = -np.inf
    odd = -np.inf
    for k in range(0, BLOCK, 2):
        even = max(even, best[VALUE, k] - inner[0, k])
        odd = max(odd, best[VALUE, k + 1] - inner[0, k + 1])
    return max(even, odd) - lam
