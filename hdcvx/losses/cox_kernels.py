"""Passes over a `RiskGraph`, each linear in its edges. No sum of hazards is ever subtracted."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel


class RiskGraph(NamedTuple):
    """The sums over risk sets, as a directed acyclic graph whose leaves are the rows.

    Inner node j has index `row_count + j`, and sums the `children` from `starts[j]` to
    `starts[j + 1]`, each times exp(`log_factors`). Children precede their parents. The loss is
    Σ `node_weights`·log(node) − `event_weights`·η.
    """

    starts: np.ndarray
    children: np.ndarray
    log_factors: np.ndarray
    node_weights: np.ndarray
    event_weights: np.ndarray


class RiskState(NamedTuple):
    """The graph at one predictor."""

    value: float
    log_sums: np.ndarray
    probabilities: np.ndarray
    """Each edge's fraction of its parent's sum."""
    flows: np.ndarray
    """The derivative of the loss's first part in each `log_sums`; expected events, for a row."""


@kernel
def evaluate_graph(graph: RiskGraph, eta: np.ndarray) -> RiskState:
    """The loss and its derivatives. Each node is a log-sum-exp, so no `eta` overflows."""
    starts, children, log_factors, node_weights, event_weights = graph
    row_count = eta.size
    log_sums = np.empty(node_weights.size)
    probabilities = np.empty(children.size)
    flows = node_weights.copy()
    value = 0.0
    for i in range(row_count):
        log_sums[i] = eta[i]
        value -= event_weights[i] * eta[i]
    for j in range(starts.size - 1):
        largest = -np.inf
        for edge in range(starts[j], starts[j + 1]):
            probabilities[edge] = log_sums[children[edge]] + log_factors[edge]
            largest = max(largest, probabilities[edge])
        total = 0.0
        for edge in range(starts[j], starts[j + 1]):
            difference = probabilities[edge] - largest
            probabilities[edge] = 1.0 if difference == 0.0 else math.exp(difference)
            total += probabilities[edge]
        for edge in range(starts[j], starts[j + 1]):
            probabilities[edge] /= total
        log_sums[row_count + j] = largest + math.log(total)
        value += node_weights[row_count + j] * log_sums[row_count + j]
    for j in range(starts.size - 2, -1, -1):
        for edge in range(starts[j], starts[j + 1]):
            flows[children[edge]] += probabilities[edge] * flows[row_count + j]
    return RiskState(value, log_sums, probabilities, flows)


@vector_kernel
def compute_node_means(graph: RiskGraph, state: RiskState, values: np.ndarray) -> np.ndarray:
    """The hazard-weighted mean under each node of `values`, which has shape (rows, m)."""
    starts, children = graph.starts, graph.children
    row_count, width = values.shape
    means = np.zeros((state.flows.size, width))
    for i in range(row_count):
        for k in range(width):
            means[i, k] = values[i, k]
    for j in range(starts.size - 1):
        parent = means[row_count + j]
        for edge in range(starts[j], starts[j + 1]):
            child = means[children[edge]]
            probability = state.probabilities[edge]
            for k in range(width):
                parent[k] += probability * child[k]
    return means


@vector_kernel
def multiply_hessian(graph: RiskGraph, state: RiskState, means: np.ndarray) -> np.ndarray:
    """The Hessian times the values whose `compute_node_means` are `means`."""
    starts, children = graph.starts, graph.children
    row_count = graph.event_weights.size
    changes = np.zeros(means.shape)
    for j in range(starts.size - 2, -1, -1):
        parent = row_count + j
        flow = state.flows[parent]
        for edge in range(starts[j], starts[j + 1]):
            child = children[edge]
            probability = state.probabilities[edge]
            for k in range(means.shape[1]):
                deviation = means[child, k] - means[parent, k]
                changes[child, k] += probability * (changes[parent, k] + flow * deviation)
    return changes[:row_count]


@vector_kernel
def compute_hessian_factor(graph: RiskGraph, state: RiskState, values: np.ndarray) -> np.ndarray:
    """B with BᵀB = valuesᵀ·Hessian·values, by Welford's update of each node's covariance."""
    starts, children = graph.starts, graph.children
    row_count, width = values.shape
    means = np.empty((starts.size - 1, width))
    factor = np.empty((children.size - len(means), width))
    for j in range(len(means)):
        mean = means[j]
        total = 0.0
        for edge in range(starts[j], starts[j + 1]):
            index = children[edge]
            child = values[index] if index < row_count else means[index - row_count]
            probability = state.probabilities[edge]
            if edge == starts[j]:
                for k in range(width):
                    mean[k] = child[k]
            else:
                fraction = probability / (total + probability) if probability > 0.0 else 0.0
                root = math.sqrt(state.flows[row_count + j] * total * fraction)
                row = factor[edge - j - 1]
                for k in range(width):
                    deviation = child[k] - mean[k]
                    row[k] = root * deviation
                    mean[k] += fraction * deviation
            total += probability
    return factor


@kernel
def solve_hessian_system(
    graph: RiskGraph, state: RiskState, rhs: np.ndarray, damping: float, atol: float
) -> tuple[np.ndarray, bool]:
    """Conjugate gradients on (Hessian + `damping`·I) v = `rhs`, and whether they reached `atol`."""
    size = rhs.size
    solution = np.zeros(size)
    residual = rhs.copy()
    direction = np.zeros((size, 1))
    inverse_diagonal = np.empty(size)
    for i in range(size):
        diagonal = state.flows[i] + damping
        inverse_diagonal[i] = 1.0 / (diagonal + atol) if diagonal > 0.0 else 0.0
    previous = np.inf
    for _ in range(1000):
        largest = 0.0
        squared_norm = 0.0
        for i in range(size):
            largest = max(largest, abs(residual[i]))
            squared_norm += residual[i] ** 2 * inverse_diagonal[i]
        if largest <= atol:
            return solution, math.isfinite(squared_norm)
        for i in range(size):
            direction[i, 0] *= squared_norm / previous
            direction[i, 0] += residual[i] * inverse_diagonal[i]
        previous = squared_norm
        product = multiply_hessian(graph, state, compute_node_means(graph, state, direction))
        curvature = 0.0
        for i in range(size):
            product[i, 0] += damping * direction[i, 0]
            curvature += product[i, 0] * direction[i, 0]
        if not curvature > 0.0:
            break
        for i in range(size):
            solution[i] += squared_norm / curvature * direction[i, 0]
            residual[i] -= squared_norm / curvature * product[i, 0]
    return solution, False


@kernel
def compute_max_shortfall(graph: RiskGraph, state: RiskState, values: np.ndarray) -> float:
    """The largest difference between a risk set's mean of `values` and its minimum."""
    starts, children = graph.starts, graph.children
    means = compute_node_means(graph, state, values.reshape(values.size, 1))
    minima = means.copy()
    shortfall = 0.0
    for j in range(starts.size - 1):
        parent = values.size + j
        for edge in range(starts[j], starts[j + 1]):
            minima[parent, 0] = min(minima[parent, 0], minima[children[edge], 0])
        shortfall = max(shortfall, means[parent, 0] - minima[parent, 0])
    return shortfall


@kernel
def compute_forest_gap(graph: RiskGraph, eta: np.ndarray, dual: np.ndarray, atol: float) -> float:
    """The exact Fenchel–Young gap, where no node has two parents and `dual` fixes every flow.

    It is inf if a flow is negative, or a tree's flows do not balance, by more than `atol`.
    """
    starts, children, _, node_weights, event_weights = graph
    value, _, probabilities, flows = evaluate_graph(graph, eta)
    row_count = eta.size
    changes = np.zeros(flows.size)
    has_parent = np.zeros(flows.size, dtype=np.bool_)
    for i in range(row_count):
        changes[i] = dual[i] - (flows[i] - event_weights[i])
    gap = 0.0
    for j in range(starts.size - 1):
        parent = row_count + j
        for edge in range(starts[j], starts[j + 1]):
            changes[parent] += changes[children[edge]]
            has_parent[children[edge]] = True
        for edge in range(starts[j], starts[j + 1]):
            flow = probabilities[edge] * flows[parent] + changes[children[edge]]
            expected = max(probabilities[edge] * (flows[parent] + changes[parent]), 1e-300)
            if not flow >= -atol:
                return np.inf
            gap += expected - flow + (flow * math.log(flow / expected) if flow > 0.0 else 0.0)
    for node in range(node_weights.size):
        if not (has_parent[node] or abs(changes[node]) <= atol):
            return np.inf
    return max(gap, 0.0) if math.isfinite(value) else np.inf
