"""The risk sets of a survival response, as a graph of sums of positive terms.

A row is at risk over a range of event times. Ranges that begin at their component's first time
share one chain of partial sums. Any other range is split into two at a multiple of a power of 2,
as in a disjoint sparse table, and each part joins a chain of that level.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.losses.cox_kernels import RiskGraph
from hdcvx.losses.cox_response import SurvivalResponse
from hdcvx.operators.affine import make_selection


class RiskSets(NamedTuple):
    """The graph, and how its nodes relate to rows and event times.

    A term is one logarithm in the likelihood: an event time has one, or under Efron's method one
    for each of its events.
    """

    graph: RiskGraph
    times: Array
    """The event times, increasing within each stratum."""
    time_strata: Array
    term_nodes: Array
    term_times: Array
    """Each term's index in `times`."""
    term_weights: Array
    event_times: Array
    """Each row's index in `times`, or −1 if it has no weighted event."""
    components: Array
    """Each row's connected component of risk sets, or −1 if it is in no risk set."""
    saturated_value: float
    """A lower bound on the loss."""
    is_forest: bool
    """Whether no node has two parents, as without start times or Efron's ties."""

    def average_terms(self, node_values: Array) -> Array:
        """For each row with an event, the mean of `node_values` over its time's terms; else 0."""
        starts = np.searchsorted(self.term_times, np.arange(len(self.times)))
        sums = np.add.reduceat(node_values[self.term_nodes], starts)
        means = sums.T / np.bincount(self.term_times)
        return (means[..., self.event_times] * (self.event_times >= 0)).T

    def make_edge_differences(self) -> sparse.csr_array:
        """The matrix from a value at each node to each edge's parent less its child."""
        graph = self.graph
        size = len(graph.node_weights)
        parents = np.repeat(np.arange(len(self.components), size), np.diff(graph.starts))
        return make_selection(parents, size) - make_selection(graph.children.astype(np.int64), size)

    def make_recession_system(self) -> tuple[sparse.csr_array, Array]:
        """Rows over the nodes, and their signs along a direction in which the loss never rises.

        There, each event has the largest predictor in its risk set, and a node is its maximum.
        """
        size = len(self.graph.node_weights)
        events = np.flatnonzero(self.event_times >= 0)
        times = self.term_times
        first_nodes = self.term_nodes[np.searchsorted(times, self.event_times[events])]
        time_nodes = self.term_nodes[np.searchsorted(times, times)]
        is_later = self.term_nodes != time_nodes
        left = np.concatenate([events, self.term_nodes[is_later]])
        right = np.concatenate([first_nodes, time_nodes[is_later]])
        edges = self.make_edge_differences()
        rows = sparse.vstack([edges, make_selection(left, size) - make_selection(right, size)])
        return sparse.csr_array(rows), np.repeat([1.0, 0.0], [edges.shape[0], len(left)])


class _GraphBuilder:
    """Collects edges. A node index of −1 stands for an empty sum."""

    def __init__(self, log_weights: Array) -> None:
        self.log_weights = log_weights
        self.node_count = len(log_weights)
        self.edges: list[tuple[Array, Array, Array]] = []

    def add_nodes(self, count: int) -> Array:
        self.node_count += count
        return np.arange(self.node_count - count, self.node_count)

    def add_edges(self, parents: Array, children: Array, log_factors: Array | float = 0.0) -> None:
        mask = children >= 0
        factors = np.broadcast_to(log_factors, mask.shape)
        self.edges.append((parents[mask], children[mask], factors[mask]))

    def add_chain(self, rows: Array, firsts: Array, blocks: Array) -> Array:
        """For each time, the node that sums the `rows` whose first time in its block has come."""
        is_entry = np.bincount(firsts, minlength=len(blocks)) > 0
        entries = np.flatnonzero(is_entry)
        nodes = self.add_nodes(len(entries))
        latest = np.cumsum(is_entry) - 1
        self.add_edges(nodes[latest[firsts]], rows)
        is_linked = blocks[entries[1:]] == blocks[entries[:-1]]
        self.add_edges(nodes[1:][is_linked], nodes[:-1][is_linked])
        return np.where((latest >= 0) & (blocks[entries[latest]] == blocks), nodes[latest], -1)

    def add_reversed_chain(self, rows: Array, lasts: Array, blocks: Array) -> Array:
        """As `add_chain`, for rows at risk from the start of a block to their time in `lasts`."""
        return self.add_chain(rows, len(blocks) - 1 - lasts, blocks[::-1])[::-1]

    def add_ranges(self, rows: Array, firsts: Array, lasts: Array, components: Array) -> Array:
        """For each time, the node that sums the `rows` whose range includes it."""
        times = np.arange(len(components))
        is_prefix = firsts == np.searchsorted(components, components[firsts])
        levels = np.where(is_prefix, -1, np.maximum(np.frexp(firsts ^ lasts)[1] - 1, 0))
        parts = []
        for level in np.unique(levels).tolist():
            mask = levels == level
            blocks = components if level < 0 else times >> level
            parts.append(self.add_reversed_chain(rows[mask], lasts[mask], blocks))
            mask &= firsts < lasts
            if level >= 0 and mask.any():
                parts.append(self.add_chain(rows[mask], firsts[mask], blocks))
        sums = np.max([np.full(len(times), -1), *parts], axis=0)
        is_shared = sum((part >= 0 for part in parts), np.zeros(len(times))) > 1
        sums[is_shared] = self.add_nodes(int(is_shared.sum()))
        for part in parts:
            self.add_edges(sums[is_shared], part[is_shared])
        return sums

    def build_graph(self, node_weights: Array, event_weights: Array) -> RiskGraph:
        parents, children, log_factors = map(np.concatenate, zip(*self.edges, strict=True))
        row_count = len(self.log_weights)
        is_row = children < row_count
        log_factors[is_row] += self.log_weights[children[is_row]]
        order = np.argsort(parents, kind="stable")
        starts = np.searchsorted(parents[order], np.arange(row_count, self.node_count + 1))
        return RiskGraph(
            starts,
            children[order].astype(np.uint64),
            log_factors[order],
            node_weights,
            event_weights,
        )


def build_risk_sets(
    response: SurvivalResponse, weights: Array, weight_scale: float, is_efron: bool
) -> RiskSets:
    """`weights` sum to 1, and are multiplied by `weight_scale` within a risk set's sum."""
    row_count = len(weights)
    event_weights = weights * response.event
    events = np.flatnonzero(event_weights)
    # One integer key orders times by stratum, and then by value.
    values = np.unique(response.stop[events])
    stride = len(values) + 1
    start_keys, stop_keys = (
        response.strata * stride + np.searchsorted(values, times, side="right")
        for times in (response.start, response.stop)
    )
    keys = np.unique(stop_keys[events])
    firsts = np.searchsorted(keys, start_keys, side="right")
    lasts = np.searchsorted(keys, stop_keys, side="right") - 1
    rows = np.flatnonzero((firsts <= lasts) & (weights > 0))
    time_count = len(keys)
    span_counts = np.cumsum(
        np.bincount(firsts[rows], minlength=time_count)
        - np.bincount(lasts[rows], minlength=time_count)
    )
    time_components = np.append(0, np.cumsum(span_counts[:-1] == 0))
    components = np.full(row_count, -1)
    components[rows] = time_components[firsts[rows]]
    event_times = np.where(event_weights > 0, lasts, -1)

    time_weights = np.bincount(lasts[events], event_weights[events])
    term_counts = np.bincount(lasts[events]) if is_efron else np.ones(time_count, dtype=np.int64)
    is_tied = term_counts > 1
    tied_rows = events[is_tied[lasts[events]]]
    lasts[tied_rows] -= 1  # Their last time counts them through a node of their own.
    rows = rows[firsts[rows] <= lasts[rows]]
    builder = _GraphBuilder(np.log(np.where(weights > 0, weights * weight_scale, 1.0)))
    sums = builder.add_ranges(rows, firsts[rows], lasts[rows], time_components)
    tied_sums = np.full(time_count, -1)
    tied_sums[is_tied] = builder.add_nodes(int(is_tied.sum()))
    builder.add_edges(tied_sums[event_times[tied_rows]], tied_rows)

    term_times = np.repeat(np.arange(time_count), term_counts)
    ranks = np.arange(len(term_times)) - np.searchsorted(term_times, term_times)
    log_fractions = np.log1p(-ranks / term_counts[term_times])
    term_weights = (time_weights / term_counts)[term_times]
    term_nodes = sums[term_times]
    mask = is_tied[term_times]
    term_nodes[mask] = builder.add_nodes(int(mask.sum()))
    builder.add_edges(term_nodes[mask], sums[term_times[mask]])
    builder.add_edges(term_nodes[mask], tied_sums[term_times[mask]], log_fractions[mask])
    node_weights = np.bincount(term_nodes, term_weights, builder.node_count)
    # A risk set holds at least its events, to which Jensen's inequality applies.
    saturated = term_weights @ (np.log(time_weights * weight_scale)[term_times] + log_fractions)
    graph = builder.build_graph(node_weights, event_weights)
    return RiskSets(
        graph,
        values[keys % stride - 1],
        keys // stride,
        term_nodes,
        term_times,
        term_weights,
        event_times,
        components,
        float(saturated),
        bool(np.bincount(graph.children.astype(np.int64)).max() == 1),
    )
