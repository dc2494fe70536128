"""The fused lasso on a graph, by recursive minimum cuts (Hochbaum 2001; Chambolle and Darbon 2009).

The dual point is a flow. A region, a set of nodes joined by open edges, is set to its mean value;
a maximum flow then either routes every node's excess, which proves the region fused, or finds a
cut whose two sides are solved separately. A cut edge is saturated, and is closed by negating the
residual capacity of its reverse arc.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel

_UNREACHABLE = 2**30
_STREAM_COUNT = 8
_MIN_RESUMED_NODES = 1_000


class FlowNetwork(NamedTuple):
    """Arcs grouped by the node they leave, and the state of each node."""

    first_arc: np.ndarray
    target: np.ndarray
    reverse: np.ndarray
    residual: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    excess: np.ndarray
    worker: np.ndarray
    """The thread that solves the node's region, counted from 1; 0 once it is solved."""
    distance: np.ndarray


@kernel
def link_arcs(
    network: FlowNetwork, tail: np.ndarray, head: np.ndarray, capacity: np.ndarray, flow: np.ndarray
) -> np.ndarray:
    """Fill the arcs, cutting saturated edges; return each edge's arc from tail to head."""
    first_arc = network.first_arc
    target = network.target
    reverse = network.reverse
    residual = network.residual
    forward = np.empty(tail.size, np.uint32)
    for edge in range(tail.size):
        first_arc[tail[edge] + 1] += 1
        first_arc[head[edge] + 1] += 1
    for node in range(first_arc.size - 1):
        first_arc[node + 1] += first_arc[node]
    next_arc = first_arc.copy()
    for edge in range(tail.size):
        out = next_arc[tail[edge]]
        back = next_arc[head[edge]]
        next_arc[tail[edge]] += 1
        next_arc[head[edge]] += 1
        target[out] = head[edge]
        target[back] = tail[edge]
        reverse[out] = back
        reverse[back] = out
        forward_residual = capacity[edge] - flow[edge]
        backward_residual = capacity[edge] + flow[edge]
        residual[out] = forward_residual if backward_residual > 0.0 else -forward_residual
        residual[back] = backward_residual if forward_residual > 0.0 else -backward_residual
        forward[edge] = out
    return forward


@kernel
def relax_flows(
    tail: np.ndarray, head: np.ndarray, capacity: np.ndarray, flow: np.ndarray,
    value: np.ndarray, step: float,
) -> None:  # fmt: skip
    """One sweep of coordinate ascent on the flows; a `step` above ½ over-relaxes it."""
    stride = (tail.size + _STREAM_COUNT - 1) // _STREAM_COUNT
    for offset in range(stride):
        # Consecutive edges share nodes; distant ones can be pipelined.
        for stream in range(_STREAM_COUNT):
            edge = np.uint64(offset + stream * stride)
            if edge < np.uint64(tail.size):
                a = tail[edge]
                b = head[edge]
                new_flow = flow[edge] + step * (value[a] - value[b])
                new_flow = min(max(new_flow, -capacity[edge]), capacity[edge])
                change = new_flow - flow[edge]
                flow[edge] = new_flow
                value[a] -= change
                value[b] += change


@kernel
def _collect_region(
    network: FlowNetwork, seed: int, nodes: np.ndarray, parent_arcs: np.ndarray
) -> int:
    """List the seed's region breadth first, with the arc by which each node was reached."""
    first_arc = network.first_arc
    target = network.target
    reverse = network.reverse
    residual = network.residual
    visited = network.distance
    nodes[0] = seed
    visited[seed] = 0
    size = 1
    index = 0
    while index < size:
        node = nodes[index]
        index += 1
        for arc in range(first_arc[node], first_arc[node + np.uint32(1)]):
            other = target[arc]
            if visited[other] < 0 and (residual[arc] > 0.0 or residual[reverse[arc]] > 0.0):
                nodes[size] = other
                parent_arcs[size] = arc
                visited[other] = 0
                size += 1
    return size


@kernel
def _average_region(
    network: FlowNetwork, nodes: np.ndarray, parent_arcs: np.ndarray, atol: float
) -> None:
    """Move a region to its mean value, then sweep excess and deficit up its spanning tree."""
    value = network.value
    excess = network.excess
    weight = network.weight
    residual = network.residual
    reference = value[nodes[0]]
    total = 0.0
    total_weight = 0.0
    is_constant = True
    for node in nodes:
        total += excess[node] + weight[node] * (value[node] - reference)
        total_weight += weight[node]
        is_constant &= value[node] == reference
    if is_constant and nodes.size > _MIN_RESUMED_NODES and abs(total) <= atol * nodes.size:
        return  # Its maximum flow was interrupted, and gathering would undo the progress.
    mean = reference + total / total_weight if total_weight > 0.0 else reference
    for index in range(nodes.size - 1, -1, -1):
        node = nodes[index]
        excess[node] += weight[node] * (value[node] - mean)
        value[node] = mean
        if index:
            down = parent_arcs[index]
            up = network.reverse[down]
            amount = min(max(excess[node], -residual[down]), residual[up])
            residual[up] -= amount
            residual[down] += amount
            excess[node] -= amount
            excess[network.target[up]] += amount


@kernel
def _measure_distances(
    network: FlowNetwork, nodes: np.ndarray, queue: np.ndarray, atol: float
) -> int:
    """Label nodes by their distance to a deficit; queue those that reach one, nearest first."""
    first_arc = network.first_arc
    target = network.target
    reverse = network.reverse
    residual = network.residual
    distance = network.distance
    size = 0
    index = 0
    for node in nodes:
        distance[node] = _UNREACHABLE
        if network.excess[node] < -atol:
            distance[node] = 0
            queue[size] = node
            size += 1
    while index < size:
        node = queue[index]
        index += 1
        for arc in range(first_arc[node], first_arc[node + np.uint32(1)]):
            other = target[arc]
            if distance[other] == _UNREACHABLE and residual[reverse[arc]] > 0.0:
                distance[other] = distance[node] + 1
                queue[size] = other
                size += 1
    return size


@kernel
def _push_relabel(
    network: FlowNetwork, ring: np.ndarray, count: int, relabel_budget: int, atol: float
) -> None:
    """Discharge the first `count` nodes of `ring` in turn, until `relabel_budget` is used up."""
    first_arc = network.first_arc
    target = network.target
    reverse = network.reverse
    residual = network.residual
    distance = network.distance
    excess = network.excess
    read = 0
    write = count
    while read != write:
        node = ring[read]
        read = read + 1 if read + 1 < ring.size else 0
        remaining = excess[node]
        while True:
            nearest = _UNREACHABLE
            max_distance = distance[node] - 1
            for arc in range(first_arc[node], first_arc[node + np.uint32(1)]):
                if residual[arc] > 0.0:
                    other = target[arc]
                    if distance[other] > max_distance:
                        nearest = min(nearest, distance[other])
                        continue
                    amount = min(remaining, residual[arc])
                    before = excess[other]
                    residual[arc] -= amount
                    residual[reverse[arc]] += amount
                    excess[other] = before + amount
                    remaining -= amount
                    if before <= atol < before + amount:
                        ring[write] = other
                        write = write + 1 if write + 1 < ring.size else 0
                    if remaining <= atol:
                        break
            if remaining <= atol or relabel_budget <= 0:
                break
            relabel_budget -= 1
            distance[node] = min(nearest + 1, _UNREACHABLE)
            if nearest == _UNREACHABLE:
                break
        excess[node] = remaining


@kernel
def _split_region(network: FlowNetwork, nodes: np.ndarray, atol: float) -> bool:
    """Close the edges out of the nodes that reach no deficit, unless their excess is rounding."""
    blocked_excess = 0.0
    count = 0
    for node in nodes:
        if network.distance[node] == _UNREACHABLE:
            blocked_excess += network.excess[node]
            count += 1
    if count == nodes.size or blocked_excess <= 2.0 * atol * nodes.size:
        return False
    for node in nodes:
        if network.distance[node] == _UNREACHABLE:
            for arc in range(network.first_arc[node], network.first_arc[node + np.uint32(1)]):
                if network.distance[network.target[arc]] != _UNREACHABLE:
                    network.residual[network.reverse[arc]] = -abs(
                        network.residual[network.reverse[arc]]
                    )
    return True


@kernel
def assign_regions(network: FlowNetwork, scratch: np.ndarray, loads: np.ndarray) -> None:
    """Assign each unsolved region to the worker with the fewest nodes, counted in `loads`."""
    for seed in range(network.value.size):
        if network.worker[seed] and network.distance[seed] < 0:
            nodes = scratch[0, : _collect_region(network, seed, scratch[0], scratch[1])]
            least_loaded = loads.argmin()
            loads[least_loaded] += nodes.size
            for node in nodes:
                network.worker[node] = least_loaded + 1
    network.distance[:] = -1


@kernel
def solve_regions(
    network: FlowNetwork, worker: int, atol: float, budget: int, scratch: np.ndarray
) -> None:
    """Work on one worker's regions for about `budget` node visits; call again while any remain.

    Workers may run at once, since regions share only closed edges. `scratch` has
    shape (4, nodes + 1). Excess below `atol` counts as rounding.
    """
    region = scratch[0]
    parent_arcs = scratch[1]
    queue = scratch[2]
    ring = scratch[3]
    seed = 0
    while seed < network.value.size and budget > 0:
        if network.worker[seed] != worker:
            seed += 1
            continue
        nodes = region[: _collect_region(network, seed, region, parent_arcs)]
        _average_region(network, nodes, parent_arcs, atol)
        budget -= nodes.size
        unsolved = False
        for node in nodes:
            unsolved |= network.excess[node] > atol * nodes.size
        while unsolved and budget > -2 * nodes.size:
            budget -= nodes.size
            count = 0
            for index in range(_measure_distances(network, nodes, queue, atol) - 1, -1, -1):
                ring[count] = queue[index]
                count += network.excess[queue[index]] > atol
            if count == 0:
                unsolved = _split_region(network, nodes, atol)
                break
            _push_relabel(network, ring, count, nodes.size // 2 + 2, atol)
        for node in nodes:
            network.worker[node] = worker * unsolved
            network.distance[node] = -1


@kernel
def reopen_cuts(network: FlowNetwork, margin: float) -> int:
    """Reopen each cut edge across which the value drops by at most `margin`; return the count."""
    count = 0
    for arc in range(network.residual.size):
        if network.residual[arc] < 0.0:
            upper = network.target[arc]
            lower = network.target[network.reverse[arc]]
            if network.value[upper] - network.value[lower] <= margin:
                network.residual[arc] = -network.residual[arc]
                network.worker[upper] = 1
                count += 1
    return count
