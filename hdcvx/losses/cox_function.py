"""The partial likelihood as a convex function of η, with a bound on its Fenchel–Young gap.

The loss is a sum of log-sum-exps, so a dual point is feasible if it is the sum of one probability
vector for each risk set, less the events. The gap is then at most the Kullback–Leibler divergence
of those vectors from the risk sets' own probabilities p. The dual g + Hv, for the gradient g and
Hessian H, is the sum of the vectors p∘(1 + v − p·v), whose χ² divergence, vᵀHv, bounds it.
"""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Function, Groups
from hdcvx.losses.cox_kernels import (
    RiskState,
    compute_forest_gap,
    compute_max_shortfall,
    evaluate_graph,
    solve_hessian_system,
)
from hdcvx.losses.cox_risk_sets import RiskSets

DUAL_RTOL = 1e-13
"""An error in a dual's entries within this fraction of the largest row's events is rounding."""
SUM_RTOL = 1e-11
MAX_NEWTON_STEPS = 60
MAX_STEP_SHORTFALL = 2.0


def evaluate_risk_sets(risk_sets: RiskSets, eta: Array) -> RiskState:
    """The state of the graph at one predictor."""
    if eta.shape != risk_sets.components.shape:
        raise ValueError(f"eta has shape {eta.shape}; pass one entry for each row of the loss")
    return evaluate_graph(risk_sets.graph, np.array(eta, dtype=np.float64))


def _center_residual(risk_sets: RiskSets, residual: Array, metric: Array) -> Array | None:
    """`residual` with a zero sum in each component; None if that takes more than rounding."""
    labels = risk_sets.components + 1
    sums = np.bincount(labels, residual)
    sums[0] = np.abs(residual[labels == 0]).sum()
    if not np.abs(sums).max() <= SUM_RTOL * metric.sum():
        return None
    totals = np.bincount(labels, metric)
    totals[0] = 1.0
    return np.where(labels > 0, residual - metric * (sums / totals)[labels], 0.0)


def bound_fenchel_gap(risk_sets: RiskSets, eta: Array, dual: Array) -> float:
    """An upper bound on loss(η) + conjugate(dual) − dual·η; inf if none is found."""
    graph = risk_sets.graph
    events = graph.event_weights
    if risk_sets.is_forest:
        return compute_forest_gap(graph, np.array(eta), np.array(dual), DUAL_RTOL * events.sum())
    first_state = state = evaluate_risk_sets(risk_sets, eta)
    if not math.isfinite(state.value):
        return math.inf
    gradient = state.flows[: len(eta)] - events
    atol = DUAL_RTOL * float((state.flows[: len(eta)] + events).max())
    # The conjugate is convex, and at 0 it is minus the infimum of the loss.
    factor = min(max(float(dual @ gradient) / (float(gradient @ gradient) or 1.0), 0.0), 1.0)
    if np.abs(dual - factor * gradient).max() <= atol:
        return (1 - factor) * max(state.value - risk_sets.saturated_value, 0.0)
    # Newton's method moves to a point whose gradient is near enough to `dual` for the χ² bound.
    change = np.zeros(len(eta))
    for _ in range(MAX_NEWTON_STEPS):
        expected = state.flows[: len(eta)]
        residual = _center_residual(risk_sets, dual + events - expected, expected)
        if residual is None or (dual + events).min() < -atol:
            break
        step, is_solved = solve_hessian_system(graph, state, residual, 0.0, atol)
        shortfall = compute_max_shortfall(graph, state, step)
        if not is_solved:
            break
        if shortfall <= 1:
            decrease = first_state.value - state.value + float(dual @ change)
            return max(decrease + float(step @ residual), 0.0)
        range_bound = shortfall + compute_max_shortfall(graph, state, -step)
        change += step * min(1.0, MAX_STEP_SHORTFALL / range_bound)
        state = evaluate_risk_sets(risk_sets, eta + change)
    return math.inf


class PartialLikelihood(Function):
    """The loss, for rows that are all in some risk set and are sorted by component."""

    is_smooth = True
    groups: Groups
    weight: float

    def __init__(self, risk_sets: RiskSets) -> None:
        self.risk_sets = risk_sets
        self.size = len(risk_sets.components)
        self.groups = Groups(np.bincount(risk_sets.components))
        self.weight = 1.0

    def _compute_expected_events(self, z: Array) -> Array:
        return evaluate_risk_sets(self.risk_sets, z).flows[: self.size]

    def value(self, z: Array) -> float:
        return self.weight * evaluate_risk_sets(self.risk_sets, z).value

    def gradient(self, z: Array) -> Array:
        return self.weight * (self._compute_expected_events(z) - self.risk_sets.graph.event_weights)

    def curvature(self, z: Array) -> Curvature:
        """An upper bound with the Hessian's null space: each component as one risk set."""
        expected = self.weight * self._compute_expected_events(z)
        roots = np.sqrt(self.groups.expand(self.groups.sum(expected)))
        return Curvature(expected, self.groups, expected / roots, -1.0)

    def prox(self, v: Array, step: Array | float) -> Array:
        graph = self.risk_sets.graph
        damping = 1 / (float(step) * self.weight)
        atol = DUAL_RTOL * graph.event_weights.max()
        z = np.array(v)
        for _ in range(10 * MAX_NEWTON_STEPS):
            state = evaluate_risk_sets(self.risk_sets, z)
            rhs = damping * (v - z) + graph.event_weights - state.flows[: self.size]
            change = solve_hessian_system(graph, state, rhs, damping, atol)[0]
            # The Hessian changes by a factor of at most exp(range), so this length descends.
            spread = float(np.ptp(change))
            z += change * (math.log1p(spread) / spread if spread > 0.1 else 1.0)
            if spread < 1e-7:
                break
        return z

    def conjugate(self, dual: Array) -> float:
        """An upper bound."""
        zeros = np.zeros(self.size)
        return self.get_gap(zeros, dual) - self.value(zeros)

    def get_gap(self, z: Array, dual: Array) -> float:
        return self.weight * bound_fenchel_gap(self.risk_sets, z, dual / self.weight)

    def project_dual(self, dual: Array) -> Array:
        events = self.weight * self.risk_sets.graph.event_weights
        expected = np.maximum(dual + events, 1e-300)
        factors = self.groups.sum(events) / self.groups.sum(expected)
        return expected * self.groups.expand(factors) - events
