"""Default tuning of graphs with unequal units, and singular or indefinite covariances."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from hdcvx.families.graphical.solvers.dual_box import (
    DualBox,
    diagnose_singularity,
    reject_unbounded,
)
from hdcvx.solvers.conic.solver import ConicSolver
from problems._graphs import simulate_autoregressive

GAUSSIAN_FACTORIES = [hd.graphical_lasso, hd.neighborhood_selection]


def make_chain(n=300, p=10, correlation=0.5):
    return simulate_autoregressive(np.random.default_rng(3), n, p, correlation)


def make_pairwise_correlation(seed):
    """Four blocks of four columns, with 60% of the values missing."""
    rng = np.random.default_rng(seed)
    values = np.kron(rng.normal(size=(100, 4)), np.ones(4)) + 0.5 * rng.normal(size=(100, 16))
    correlation = pd.DataFrame(values).mask(rng.random(values.shape) < 0.6).corr().to_numpy()
    assert np.linalg.eigvalsh(correlation)[0] < -0.1
    return correlation


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
@pytest.mark.parametrize("method", ["select", "cross_validate", "stability_selection"])
def test_tuning_names_a_large_column_unless_standardize_is_stated(factory, method):
    table = pd.DataFrame(make_chain(60, 4) * [1, 1, 500, 1], columns=["a", "b", "income", "d"])
    with pytest.raises(ValueError, match=r"'income'.*standardize=True.*standardize=False"):
        getattr(factory(table), method)()
    stated = factory(table, 0.1, standardize=False)
    assert_array_equal(factory(table, 0.1).solve().coef, stated.solve().coef)


def test_scale_check_reads_cov_and_skips_unpenalized_columns():
    S = np.cov(make_chain(60, 4) * [1, 1, 500, 1], rowvar=False)
    with pytest.raises(ValueError, match="column 2"):
        hd.graphical_lasso(cov=S, n_samples=60).select()
    weights = np.outer([1, 1, 0, 1], [1, 1, 0, 1])
    fit = hd.graphical_lasso(cov=S, n_samples=60, weights=weights).select().best
    assert fit.adjacency[2].sum() == 3


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
@pytest.mark.parametrize("method", ["select", "cross_validate"])
def test_independent_columns_in_unequal_units_give_few_edges(factory, method):
    X = np.random.default_rng(5).normal(size=(300, 10)) * np.logspace(-2, 2, 10)
    assert len(getattr(factory(X, standardize=False), method)().best.edges) <= 2


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
def test_default_grid_reaches_typical_pairs(factory):
    X = make_chain() * np.r_[3e4, np.ones(9)]
    adjacency = factory(X, standardize=False).select().best.adjacency[1:, 1:]
    assert np.diag(adjacency, 1).all() and np.triu(adjacency, 2).sum() <= 2


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
def test_standardized_cross_validation_does_not_depend_on_units(factory):
    X = make_chain(80, 6)
    expected = factory(X, standardize=True).cross_validate().best
    actual = factory(X * np.logspace(-3, 3, 6), standardize=True).cross_validate().best
    assert actual.lam == pytest.approx(expected.lam)


@pytest.mark.parametrize("penalize_diagonal", [True, False])
def test_ebic_finds_blocks_in_an_indefinite_correlation(penalize_diagonal, monkeypatch):
    monkeypatch.setattr(ConicSolver, "solve", lambda *_: pytest.fail("a conic solver ran"))
    recalls = []
    for seed in range(6):
        S = make_pairwise_correlation(seed)
        problem = hd.graphical_lasso(cov=S, n_samples=100, penalize_diagonal=penalize_diagonal)
        blocks = problem.select().best.edges // 4
        assert np.count_nonzero(blocks[:, 0] != blocks[:, 1]) <= 3
        recalls.append(np.count_nonzero(blocks[:, 0] == blocks[:, 1]) / 24)
    assert min(recalls) > 0 and np.mean(recalls) >= 0.4  # A pair has about 16 complete rows.


@pytest.mark.parametrize("penalize_diagonal", [True, False])
def test_default_grid_ends_where_the_minimizer_ceases_to_exist(penalize_diagonal):
    S = make_pairwise_correlation(0)
    weights = np.ones((16, 16)) if penalize_diagonal else 1 - np.eye(16)
    W = cp.Variable((16, 16), PSD=True)
    lam = cp.Variable()
    limit = cp.Problem(cp.Minimize(lam), [cp.abs(W - S) <= lam * weights]).solve("CLARABEL")
    problem = hd.graphical_lasso(cov=S, penalize_diagonal=penalize_diagonal)
    path = problem.path()
    assert path.status == "optimal" and limit < path.lams[-1] < 1.25 * limit
    assert problem.with_lam(1.01 * limit).solve().status == "optimal"
    with pytest.raises(hd.UnboundedError):
        problem.with_lam(0.99 * limit).solve()


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
@pytest.mark.parametrize("method", ["select", "cross_validate"])
def test_a_duplicate_column_does_not_give_the_complete_graph(factory, method):
    X = make_chain()
    fit = getattr(factory(np.c_[X, X[:, 0]]), method)().best
    assert np.diag(fit.adjacency, 1)[1:9].all() and fit.adjacency[0, 10]
    assert len(fit.edges) <= (15 if method == "select" else 40)


def test_ebic_finds_a_chain_with_more_columns_than_rows():
    edges = hd.graphical_lasso(make_chain(50, 60, 0.7), standardize=True).select().best.edges
    chain_count = np.count_nonzero(np.diff(edges) == 1)
    assert chain_count >= 45 and len(edges) - chain_count <= 20


@pytest.mark.parametrize(
    ("factory", "settings"),
    [
        (hd.graphical_lasso, {"penalize_diagonal": False}),
        (hd.graphical_lasso, {"standardize": True}),
        (hd.neighborhood_selection, {"standardize": True}),
        (hd.ising, {}),
        (hd.ising, {"intercept": False}),
    ],
)
def test_resampling_accepts_a_column_that_is_constant_in_one_fold(factory, settings):
    chain = make_chain(200, 4, 0.7)
    X = np.c_[np.arange(200) == 17, chain > 0 if factory is hd.ising else chain]
    problem = factory(X, **settings)
    result = problem.cross_validate(3)
    assert np.isfinite(result.scores).all() and np.diag(result.best.adjacency, 1)[1:].all()
    stability = problem.stability_selection(n_resamples=6, max_selected=4)
    assert {(1, 2), (2, 3), (3, 4)} <= set(stability.selected)


@pytest.mark.parametrize("factory", GAUSSIAN_FACTORIES)
@pytest.mark.parametrize("method", ["select", "cross_validate"])
def test_a_column_that_is_constant_up_to_rounding_is_isolated(factory, method):
    X = make_chain(100, 5)
    ones = np.sin(X[:, 0]) ** 2 + np.cos(X[:, 0]) ** 2
    assert np.ptp(ones) > 0
    expected = getattr(factory(X, standardize=True), method)().best
    actual = getattr(factory(np.c_[X, ones], standardize=True), method)().best
    assert_allclose(actual.edge_weights, np.pad(expected.edge_weights, (0, 1)), atol=1e-6)


def test_unbounded_error_needs_a_semidefinite_descent_direction():
    S = np.array([[1.0, 0.9], [0.9, 1.0]])
    bounds = np.zeros((1, 2))
    box = DualBox(S, bounds, bounds, np.ones(2))
    indefinite_ray = np.array([[1.0, -2.0], [-2.0, 1.0]])
    assert np.vdot(S, indefinite_ray) < 0
    reject_unbounded(box, indefinite_ray)
    assert isinstance(diagnose_singularity(box, np.ones((2, 2))), hd.SolverError)
    with pytest.raises(hd.UnboundedError):
        diagnose_singularity(DualBox(np.ones((2, 2)), bounds, bounds, np.ones(2)), np.ones((2, 2)))
