"""The proximal operator of total variation on a graph."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hdcvx.linalg.graph_prox import solve_graph_prox


@pytest.mark.parametrize("missing_fraction", [0.0, 0.3])
@pytest.mark.parametrize("offset", [0.0, 1e6])
def test_fit_matches_cvxpy_and_flows_are_stationary(missing_fraction, offset):
    rng = np.random.default_rng(0)
    y = rng.normal(size=30)
    tail = rng.integers(30, size=60)
    head = (tail + rng.integers(1, 30, size=60)) % 30
    capacity = rng.choice([0.0, 0.1, 0.6], 60)
    observed = rng.random(30) >= missing_fraction
    theta = cp.Variable(30)
    loss = cp.sum_squares((y - theta)[observed]) / 2
    cp.Problem(cp.Minimize(loss + capacity @ cp.abs(theta[head] - theta[tail]))).solve(cp.CLARABEL)

    data = np.where(observed, y + offset, np.nan)
    fit, flows = solve_graph_prox(
        data, tail, head, capacity, observed if missing_fraction else None
    )
    assert_allclose(fit[observed] - offset, theta.value[observed], atol=1e-5)
    adjoint = np.bincount(head, flows, 30) - np.bincount(tail, flows, 30)
    assert_allclose(adjoint, np.where(observed, data - fit, 0.0), atol=1e-8)
    assert (np.abs(flows) <= capacity + 1e-12).all()


@pytest.mark.parametrize(("capacity", "expected"), [(0.0, [0, 4]), (1.0, [1, 3]), (np.inf, [2, 2])])
def test_one_edge_has_the_closed_form(capacity, expected):
    result = solve_graph_prox(np.array([0.0, 4.0]), np.array([0]), np.array([1]), capacity)
    assert_allclose(result.fit, expected)
