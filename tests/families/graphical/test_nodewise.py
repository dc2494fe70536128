import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LassoLars

import hdcvx as hd
from hdcvx.core.dispatch import certify
from problems._graphs import sample_ising_spins, simulate_autoregressive

SOLVERS = ["native", "clarabel", "scs"]


def make_observations(n=50, p=6, seed=0):
    return simulate_autoregressive(np.random.default_rng(seed), n, p, 0.6) + 0.3


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("intercept", [True, False])
def test_each_row_is_that_columns_lasso(solver, intercept):
    X = make_observations()
    fit = hd.neighborhood_selection(X, 0.1, intercept=intercept).solve(solver)
    for j in range(6):
        sklearn_fit = LassoLars(0.1, fit_intercept=intercept).fit(np.delete(X, j, 1), X[:, j])
        assert_allclose(fit.coef[j], np.insert(sklearn_fit.coef_, j, 0), rtol=1e-3)
        assert_allclose(fit.predict(X)[:, j], sklearn_fit.predict(np.delete(X, j, 1)), atol=1e-4)
    assert fit.certified


def test_many_nodes_on_threads():
    X = make_observations(40, 320)
    fit = hd.neighborhood_selection(X, 0.05).solve(tol=1e-10)
    for j in (0, 170, 319):
        sklearn_fit = LassoLars(0.05).fit(np.delete(X, j, 1), X[:, j])
        assert_allclose(fit.coef[j], np.insert(sklearn_fit.coef_, j, 0), atol=1e-8)


def test_rules():
    both, either = (
        hd.neighborhood_selection(make_observations(20, 15), 0.15, rule=r) for r in ("and", "or")
    )
    selected = both.solve().coef != 0
    assert (selected != selected.T).any()
    assert_array_equal(both.solve().adjacency, selected & selected.T)
    assert len(either.solve().to_frame()) == (selected | selected.T).sum() // 2
    with pytest.raises(ValueError, match="rule"):
        hd.ising(selected, 0.1, rule="xor")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_neighborhoods_do_not_depend_on_units(solver, scale):
    expected = hd.neighborhood_selection(make_observations(), 0.1).solve().coef
    fit = hd.neighborhood_selection(make_observations() * scale, 0.1 * scale**2).solve(solver)
    assert_allclose(fit.coef, expected, rtol=1e-3)


def test_standardize_offsets_and_sparse_input():
    X = np.round(make_observations() * 2)
    scales = 10.0 ** np.arange(-6, 12, 3)
    expected = hd.neighborhood_selection(X / X.std(axis=0), 0.1).solve().edge_weights
    for form in (X * scales, X + 1e9, sp.csr_array(X)):
        fit = hd.neighborhood_selection(form, 0.1, standardize=True).solve()
        assert_allclose(fit.edge_weights, expected, rtol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_ising_matches_the_literal_pseudolikelihood(solver):
    X = np.sign(make_observations(80))
    theta = cp.Variable((6, 6))
    field = cp.Variable((1, 6))
    margins = 2 * cp.multiply(X, X @ theta.T + np.ones((80, 1)) @ field)
    objective = cp.sum(cp.logistic(-margins)) / 80 + 0.04 * cp.sum(cp.abs(2 * theta))
    value = cp.Problem(cp.Minimize(objective), [cp.diag(theta) == 0]).solve(solver="CLARABEL")
    fit = hd.ising(X, 0.04).solve(solver)
    assert fit.objective == pytest.approx(value, rel=1e-6) and fit.certified
    assert_allclose(fit.coef, theta.value, atol=1e-3)
    assert_array_equal(fit.coef != 0, np.abs(theta.value) > 1e-5)
    assert_allclose(fit.node_intercepts, field.value[0], atol=1e-3)
    assert_allclose(fit.predict(X > 0), 1 / (1 + np.exp(-margins.value * X)), atol=1e-3)


def test_ising_reports_theta_on_the_scale_of_the_distribution():
    couplings = np.array([[0, 0.5, 0], [0.5, 0, -0.3], [0, -0.3, 0]])
    field = np.array([0.2, 0, -0.1])
    states = np.array(list(itertools.product([-1, 1], repeat=3)))
    probabilities = np.exp(((states @ couplings) * states).sum(axis=1) / 2 + states @ field)
    X = np.repeat(
        states, np.round(70_000 * probabilities / probabilities.sum()).astype(int), axis=0
    )
    for coded in (X, X > 0, pd.DataFrame((X + 1) // 2).astype("Int8")):
        fit = hd.ising(coded, 0).solve()
        assert_allclose(fit.edge_weights, couplings, atol=1e-3)
        assert_allclose(fit.node_intercepts, field, atol=1e-3)


def test_ising_recovers_a_ring():
    ring = 0.5 * np.roll(np.eye(10), 1, axis=0)
    spins = sample_ising_spins(np.random.default_rng(0), ring + ring.T, 1500, sweeps=30)
    assert_array_equal(hd.ising(spins, 0.06).solve().adjacency, ring + ring.T != 0)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1e-5, 0.1]))
def test_gap_bounds_the_error_of_any_point(seed, binary, size):
    X = make_observations(30, 5, seed)
    problem = hd.ising(X > 0.3, 0.05) if binary else hd.neighborhood_selection(X, 0.1)
    best = problem.solve(tol=1e-10)
    coef = best.coef + size * np.random.default_rng(seed).normal(size=(5, 5)) * (1 - np.eye(5))
    certificate = certify(problem, hd.Point(coef))
    assert certificate.objective == pytest.approx(problem.objective(coef), rel=1e-12)
    assert 0 < certificate.objective - best.objective <= certificate.gap < 1e3 * size
    assert not certify(problem, hd.Point(best.coef + np.eye(5))).meets(1.0)


@pytest.mark.parametrize("factory", [hd.neighborhood_selection, hd.ising])
def test_degenerate_columns_and_paths(factory):
    X = np.sign(make_observations())
    X[:, 1] = X[:, 0]
    X[:, 4] = 1
    problem = factory(X)
    path = problem.path(problem.lam_max * np.array([1, 0.99, 0.1]))
    assert not path[0].coef.any() and path[1].edges.tolist() == [[0, 1]]
    assert not path[2].adjacency[4].any()
    assert (path[2].predict(X)[:, 4] == 1).all()
    conic = problem.with_lam(path.lams[2]).solve("clarabel")
    assert conic.objective == pytest.approx(path[2].objective, rel=1e-6)
    for tiny in (X[:1], X[:, :1]):
        assert not factory(tiny, 0.1).solve().coef.any()


def test_unpenalized_neighborhoods_invert_the_covariance():
    X = make_observations()
    precision = np.linalg.inv(np.cov(X, rowvar=False))
    expected = np.eye(6) - precision / np.diag(precision)[:, None]
    assert_allclose(hd.neighborhood_selection(X, 0).solve().coef, expected, atol=1e-9)


def test_symmetry_constraint_gives_the_joint_pseudolikelihood():
    problem = hd.ising(make_observations() > 0, 0.03)
    joint = problem.subject_to(problem.variable == problem.variable.T)
    fit = joint.solve()
    assert_allclose(fit.coef, fit.coef.T, atol=1e-8)
    assert fit.objective == pytest.approx(joint.to_cvxpy().solve(solver="CLARABEL"), rel=1e-6)
    assert fit.objective > problem.solve().objective


def test_ising_rejects_invalid_input():
    with pytest.raises(ValueError, match="column 'b' of X holds"):
        hd.ising(pd.DataFrame({"a": [0, 1, 1], "b": [-1, 0, 1]}), 0.1)
    with pytest.raises(ValueError, match="constant"):
        hd.ising([[1, 1], [1, 0]], 0.1, intercept=False)
    with pytest.raises(hd.UnboundedError, match="perfectly"):
        hd.ising(np.repeat(make_observations()[:, :1] > 0, 2, axis=1), 0).solve()


def test_isolated_node_is_certified_with_its_own_gradient():
    X = np.array([[1, 2, 1], [1, 2, -1], [-1, -1, 1], [-1, -1, -1], [0, -1, 1], [0, -1, -1]])
    fit = hd.neighborhood_selection(X, 1e-6).solve("native")
    assert fit.status == "optimal"
    assert_allclose(fit.coef[2], 0, atol=1e-12)
