"""De-biased partial correlations and their variances. Everything is on the correlation scale."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.graphical.solvers.shared_gram import GramLasso, map_nodes
from hdcvx.operators.observations import Observations
from hdcvx.operators.survey import SurveyObservations, estimate_moments

NODE_RTOL = 0.02
MIN_RESIDUAL_VARIANCE = 1e-10
MAX_PARTIAL_CORRELATION = 1 - 1e-12
DENSE_ROWS_PER_COLUMN = 2
PAIRWISE_DENSE_ROWS_PER_COLUMN = 10
"""From these ratios each node is regressed on all the others, which assumes no sparsity. The
inverse of a pairwise matrix needs more rows, since its bias does not cancel as a Wishart's does."""
JACKKNIFE_GROUPS = 100


class EdgeEstimates(NamedTuple):
    """p × p partial correlations, the variances of their Fisher transforms, and the t's df."""

    partial_correlations: Array
    variances: Array
    degrees_of_freedom: float


def estimate_edges(table: Observations) -> EdgeEstimates:
    """Correct node-wise estimates Θ to Θ + Θᵀ − ΘSΘᵀ (Janková and van de Geer, 2017)."""
    if not table.gram.diagonal().all():
        raise _make_collinearity_error(table, np.flatnonzero(table.gram.diagonal() == 0))
    scale_products = np.outer(table.scales, table.scales)
    correlation = table.gram / scale_products
    if isinstance(table, SurveyObservations):
        raw = table.raw_covariance / scale_products
        n = _estimate_effective_size(table, raw)
        is_dense = n >= PAIRWISE_DENSE_ROWS_PER_COLUMN * table.p
    else:
        raw = correlation
        n = table.n
        is_dense = n >= DENSE_ROWS_PER_COLUMN * table.p
    if is_dense and len(table.dependence.undetermined) < table.p:
        raise _make_collinearity_error(
            table, np.setdiff1d(range(table.p), table.dependence.undetermined)
        )
    theta = np.linalg.inv(correlation) if is_dense else _regress_nodes(table, correlation, n)
    support_size = table.p if is_dense else np.count_nonzero(theta) / table.p + 1
    residual_df = max(table.sample_size - support_size, 2.0)

    roots = np.sqrt(theta.diagonal())
    residual_map = theta / roots[:, None]
    partials = residual_map @ raw @ residual_map.T - (theta + theta.T) / np.outer(roots, roots)
    partials = np.clip(partials, -MAX_PARTIAL_CORRELATION, MAX_PARTIAL_CORRELATION)
    np.fill_diagonal(partials, 0.0)
    residual_map /= table.scales
    if isinstance(table, SurveyObservations):
        variances = _compute_jackknife_variances(table, residual_map, partials)
        degrees_of_freedom = min(JACKKNIFE_GROUPS, table.n) - 1.0
    else:
        variances = _compute_sandwich_variances(table, residual_map, partials)
        degrees_of_freedom = math.inf
    # The Gaussian variance is a floor, since the empirical one is noisy and shrunk by the fit.
    variances *= table.sample_size / (1 - partials**2) ** 2
    return EdgeEstimates(
        partials, np.maximum(variances, 1.0) / (residual_df - 1), degrees_of_freedom
    )


def _make_collinearity_error(table: Observations, columns: Array) -> ValueError:
    names = [(table.labels or range(table.p))[j] for j in columns[:5]]
    return ValueError(
        f"columns {names} of X are constant or exactly collinear, so their partial correlations "
        "are undefined; drop the redundant ones"
    )


def _regress_nodes(table: Observations, correlation: Array, n: float) -> Array:
    """Row j is (e_j − b)/τ², from least squares on the neighbours that a scaled lasso selects."""
    p = len(correlation)
    relative_lam = math.sqrt(2 * math.log(p) / n)

    def select_neighbors(node: int) -> Array:
        lasso = GramLasso.for_node(correlation, node, np.ones(p))
        lasso.solve_scaled(relative_lam, NODE_RTOL)
        return lasso.coef != 0

    selected = np.array(map_nodes(select_neighbors, p))
    theta = np.eye(p)
    for node, row in enumerate(theta):
        # A neighbour that either regression selects is kept, unless the refit would interpolate.
        support = np.flatnonzero(selected[node] | selected[:, node])
        if len(support) > n / 2:
            support = np.flatnonzero(selected[node])
        block = correlation[np.ix_(support, support)]
        row[support] = -np.linalg.lstsq(block, correlation[node, support])[0]
        residual_variance = row @ correlation[node]
        if residual_variance < MIN_RESIDUAL_VARIANCE:
            raise _make_collinearity_error(table, np.flatnonzero(np.abs(row) > 1e-6))
        row /= residual_variance
    return theta


def _compute_sandwich_variances(table: Observations, residual_map: Array, partials: Array) -> Array:
    """The variance of the mean of r_i r_j + ρ(r_i² + r_j²)/2, for standardised residuals r."""
    residuals = table.design.apply(residual_map)
    squares = residuals**2
    second = squares @ squares.T
    third = (squares * residuals) @ residuals.T
    fourth = second.diagonal()
    sums = second + partials * (third + third.T)
    sums += partials**2 * (fourth + fourth[:, None] + 2 * second) / 4
    return sums / table.n**2


def _shuffle_rows(table: SurveyObservations) -> Array:
    """The rows in a pseudo-random order that does not depend on the order given."""
    order = np.lexsort(table.values.T)
    return table.values[np.random.default_rng(0).permutation(order)]


def _estimate_effective_size(table: SurveyObservations, raw: Array) -> float:
    """The number of complete Gaussian rows whose correlations would be as noisy as the table's."""
    first, second = (
        estimate_moments(half, table.correlation) / np.outer(table.scales, table.scales)
        for half in np.array_split(_shuffle_rows(table), 2)
    )
    pair_mask = np.triu(np.isfinite(first - second), 1)
    # With few pairs the two halves say little about the noise.
    if np.count_nonzero(pair_mask) < 45:
        return table.sample_size
    noise = np.mean((first - second)[pair_mask] ** 2) / 4
    return min(
        table.sample_size, max(np.mean((1 - raw[pair_mask] ** 2) ** 2) / max(noise, 1e-300), 2.0)
    )


def _compute_jackknife_variances(
    table: SurveyObservations, residual_map: Array, partials: Array
) -> Array:
    """Delete each group of rows, estimate S again, and linearise the partial correlations."""
    values = _shuffle_rows(table)
    group_count = min(JACKKNIFE_GROUPS, table.n)
    groups = np.arange(table.n) % group_count
    sums = np.zeros(partials.shape)
    squares = np.zeros(partials.shape)
    for group in range(group_count):
        moments = estimate_moments(values[groups != group], table.correlation)
        change = residual_map @ np.nan_to_num(moments - table.raw_covariance) @ residual_map.T
        change += partials * (change.diagonal() + change.diagonal()[:, None]) / 2
        sums += change
        squares += change**2
    return (squares - sums**2 / group_count) * (group_count - 1) / group_count
