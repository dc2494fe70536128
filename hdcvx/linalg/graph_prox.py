"""The proximal operator of total variation on a weighted graph.

Approximate flows estimate the fused regions, minimum cuts solve each region exactly, and cuts that
violate the optimality conditions are reopened.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import get_thread_count, is_past, map_threads
from hdcvx.linalg import graph_cuts

VISITS_PER_CALL = 3_000_000
VISITS_PER_NODE = 6
MIN_THREADED_NODES = 10_000
RELAXATION_SWEEPS = 50
MAX_HEURISTIC_ROUNDS = 20


class GraphProx(NamedTuple):
    """The minimiser and its dual."""

    fit: Array
    flows: Array
    """u within ±capacity, such that y − fit = Bᵀu where (Bθ)_e = θ[head_e] − θ[tail_e]."""


def solve_graph_prox(
    y: Array,
    tail: Array,
    head: Array,
    capacity: Array | float,
    observed: Array | None = None,
    deadline: float = math.inf,
) -> GraphProx:
    """Minimise ½ Σ_observed (y − θ)² + Σ_e capacity_e·|θ[head_e] − θ[tail_e]|.

    Args:
        y: A float vector with an entry for each node. Unobserved entries are ignored.
        tail: The first node of each edge.
        head: The second node of each edge, which differs from the first.
        capacity: A non-negative weight for each edge, or one for all. It may be infinite.
        observed: A boolean mask with at least one true entry; None if all are observed.
        deadline: The value of `time.perf_counter` after which the current iterate is returned.

    Returns:
        θ and the edge flows. Fused entries of θ are exactly equal.
    """
    sample = y if observed is None else y[observed]
    sample = sample[:: 1 + sample.size // 1000]
    center = sample[0] + (sample - sample[0]).mean()
    filled = y if observed is None else np.where(observed, y, center)
    centered = filled - center
    if not (tail.size and np.any(capacity) and centered.any()):
        return GraphProx(filled.copy(), np.zeros(tail.size))

    tail, head = (np.require(end, np.uint32, ["C", "W"]) for end in (tail, head))
    magnitude = np.abs(centered).max()
    # No flow exceeds this bound, and a larger capacity loses precision.
    max_flow = 2 * np.abs(centered).sum() + (y.size - np.count_nonzero(centered)) * magnitude
    capacities = np.broadcast_to(np.minimum(capacity, max_flow), tail.size).copy()
    initial_margin = 0.02 * min(capacities.mean(), centered.std())
    flow = np.zeros(tail.size)
    for sweep in range(RELAXATION_SWEEPS if observed is None else 0):
        # The last sweeps are not over-relaxed, so that the node values converge.
        step = 0.93 if sweep < RELAXATION_SWEEPS - 3 else 0.5
        graph_cuts.relax_flows(tail, head, capacities, flow, centered, step)
        if is_past(deadline):
            break

    network = _allocate_network(centered, 2 * tail.size, observed)
    forward_arcs = graph_cuts.link_arcs(network, tail, head, capacities, flow)
    atol = 1e-15 * magnitude
    graph_cuts.reopen_cuts(network, initial_margin)
    for attempt in range(MAX_HEURISTIC_ROUNDS + 1):
        _solve_regions(network, atol, deadline)
        # With every cut reopened, the recursion is exact and needs no further check.
        margin = atol if attempt < MAX_HEURISTIC_ROUNDS - 1 else np.inf
        if attempt == MAX_HEURISTIC_ROUNDS or not graph_cuts.reopen_cuts(network, margin):
            break
    residual = np.abs(network.residual)
    forward = residual.take(forward_arcs)
    backward = residual.take(network.reverse.take(forward_arcs))
    flows = np.where(backward == 0, capacities, forward - capacities)
    return GraphProx(network.value + center, flows)


def _solve_regions(network: graph_cuts.FlowNetwork, atol: float, deadline: float) -> None:
    """Solve every unsolved region, reassigning regions to threads as they split."""
    node_count = network.value.size
    worker_count = get_thread_count() if node_count >= MIN_THREADED_NODES else 1
    scratch = np.empty((worker_count, 4, node_count + 1), np.uint32)
    while network.worker.any() and not is_past(deadline):
        loads = np.zeros(worker_count, np.int64)
        budget = VISITS_PER_CALL
        if worker_count > 1:
            graph_cuts.assign_regions(network, scratch[0], loads)
            budget = min(budget, max(VISITS_PER_NODE * int(loads.sum()), 50_000))
        tasks = [
            (k + 1, atol, budget, scratch[k]) for k in range(worker_count) if loads[k] or not k
        ]
        map_threads(lambda task: graph_cuts.solve_regions(network, *task), tasks)


def _allocate_network(
    values: Array, arc_count: int, observed: Array | None
) -> graph_cuts.FlowNetwork:
    """A network with these node values, whose arcs `link_arcs` must fill."""
    return graph_cuts.FlowNetwork(
        first_arc=np.zeros(values.size + 1, np.uint32),
        target=np.empty(arc_count, np.uint32),
        reverse=np.empty(arc_count, np.uint32),
        residual=np.empty(arc_count),
        weight=np.ones(values.size) if observed is None else observed.astype(float),
        value=values,
        excess=np.zeros(values.size),
        worker=np.ones(values.size, np.uint8),
        distance=np.full(values.size, -1, np.int32),
    )
