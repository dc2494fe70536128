import itertools
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hdcvx as hd


def simulate_regression(seed, n, p, rho=0.0, k=3, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    support = np.sort(rng.choice(p, min(k, p), replace=False))
    return X, X[:, support].sum(axis=1) + noise * rng.normal(size=n), support


def enumerate_min_losses(X, y, intercept=True):
    """The least loss for each number of columns, by enumeration."""
    if intercept:
        X = X - X.mean(axis=0)
        y = y - y.mean()

    def compute_loss(subset):
        A = X[:, list(subset)]
        return np.mean((y - A @ np.linalg.lstsq(A, y, rcond=1e-12)[0]) ** 2) / 2

    p = X.shape[1]
    return np.array(
        [min(map(compute_loss, itertools.combinations(range(p), k))) for k in range(p + 1)]
    )


def compute_optimum(losses, lam):
    return np.min(losses + lam * np.arange(len(losses)))


@pytest.mark.parametrize("name", ["tecator_collinear", "uscrime_rawscale"])
def test_reference(reference, name):
    case = reference(f"best_subset__{name}")
    fit = hd.best_subset(case["X"], case["y"], case["lam"]).solve(tol=1e-10)
    assert fit.objective == pytest.approx(case["objective"], rel=1e-10) and fit.certified
    np.testing.assert_allclose(fit.coef, case["coef"], rtol=1e-6)
    assert fit.intercept == pytest.approx(case["intercept"])


@pytest.mark.parametrize("limits", [(32, 128), (0, 0), (2, 4)], ids=["compiled", "bounds", "mixed"])
@settings(max_examples=100)
@given(
    seed=st.integers(0, 9999),
    n=st.sampled_from([1, 2, 5, 8, 30, 100]),
    p=st.integers(1, 8),
    rho=st.sampled_from([0, 0.8, 0.9999]),
    lam=st.sampled_from([0, 1e-3, 0.03, 0.3]),
    dependent=st.booleans(),
    intercept=st.booleans(),
)
def test_the_tree_alone_matches_enumeration(limits, seed, n, p, rho, lam, dependent, intercept):
    X, y, _ = simulate_regression(seed, n, p, rho)
    if dependent and p > 4:
        X[:, 0] = -2 * X[:, 1]
        X[:, 2] = X[:, 1] + X[:, 3]
        X[:, 4] = 3.0
    with pytest.MonkeyPatch.context() as patch:
        # Without the local search, a bound that is too high loses the optimum.
        patch.setattr("hdcvx.families.subset.search.SubsetSearch._search_locally", lambda _: None)
        patch.setattr("hdcvx.families.subset.search.MAX_COMPILED_COLUMNS", limits[0])
        patch.setattr("hdcvx.families.subset.search.MAX_FALLBACK_COLUMNS", limits[1])
        fit = hd.best_subset(X, y, lam, intercept=intercept).solve()
    assert fit.objective == pytest.approx(
        compute_optimum(enumerate_min_losses(X, y, intercept), lam), abs=1e-10
    )


def test_it_finds_a_pair_that_is_only_jointly_predictive():
    X, noise, _ = simulate_regression(0, 100, 40, k=0, noise=0.1)
    y = X[:, 1] + noise
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    assert hd.best_subset(X, y, 0.05).solve().support.tolist() == [0, 1]


def test_an_orthogonal_design_gives_hard_thresholding():
    rng = np.random.default_rng(0)
    X = np.sqrt(80) * np.linalg.qr(rng.normal(size=(80, 60)))[0]
    y = rng.normal(size=80)
    z = X.T @ y / 80
    fit = hd.best_subset(X, y, 0.01, intercept=False).solve()
    np.testing.assert_allclose(fit.coef, z * (z**2 > 0.02), atol=1e-12)


@pytest.mark.parametrize(("n", "rho", "lam"), [(1500, 0.3, 0.03), (500, 0.0, 0.1)])
def test_a_clear_signal_among_a_thousand_columns_is_certified(n, rho, lam):
    X, y, support = simulate_regression(0, n, 1000, rho, k=4, noise=0.4)
    fit = hd.best_subset(X, y, lam).solve()
    assert fit.support.tolist() == support.tolist() and fit.gap == 0


@pytest.mark.parametrize("checks", [0, 30, 36, 60])
def test_an_interrupted_search_has_a_valid_gap(checks, monkeypatch):
    X, y, _ = simulate_regression(1, 55, 40, 0.7, k=12, noise=2)
    problem = hd.best_subset(X, y, 0.06)
    best = problem.solve().objective
    calls = itertools.count()
    monkeypatch.setattr("hdcvx.families.subset.search.WORK_BUDGET", 1000)
    monkeypatch.setattr(
        "hdcvx.core.solver.Request.expired", property(lambda _: next(calls) >= checks)
    )
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        fit = problem.solve()
    assert 0 < fit.objective - fit.gap <= best <= fit.objective * (1 + 1e-12)


def test_an_intractable_search_stops_at_the_default_time_limit(monkeypatch):
    monkeypatch.setattr("hdcvx.families.subset.family.SubsetFamily.default_time_limit", 0.2)
    problem = hd.best_subset(*simulate_regression(0, 100, 300)[:2], 0.01)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        assert problem.solve().status == "inaccurate"
    with pytest.warns(hd.ConvergenceWarning):
        assert problem.path([0.02, 0.01]).status == "inaccurate"


def test_units_offsets_and_containers_do_not_matter():
    X, y, _ = simulate_regression(2, 60, 40, 0.8, k=6)
    expected = hd.best_subset(X, y, 0.04).solve()
    scales = np.logspace(-8, 8, 40)
    scaled = hd.best_subset(X * scales, y * 1e-8, 0.04e-16).solve()
    np.testing.assert_allclose(scaled.coef * scales * 1e8, expected.coef)
    for other in (hd.best_subset(X + 1e9, y + 1e9, 0.04), hd.best_subset(sp.csr_array(X), y, 0.04)):
        np.testing.assert_allclose(other.solve().coef, expected.coef, rtol=1e-5)
    table = pd.DataFrame(X).add_prefix("x").reindex(range(61))
    fit = pickle.loads(
        pickle.dumps(hd.best_subset(table, pd.Series(y).reindex(range(61)), 0.04).solve())
    )
    np.testing.assert_allclose(fit.to_frame()["coef"], expected.coef)


def test_constant_data_select_nothing():
    X, y, _ = simulate_regression(0, 10, 3)
    assert hd.best_subset(X, np.full(10, 0.1), 0).solve().support.size == 0
    assert hd.best_subset(0 * X, y, 0).solve().intercept == pytest.approx(y.mean())
    assert len(hd.best_subset(0 * X, y).path()) == 1


def test_the_path_is_the_lower_envelope():
    X, y, _ = simulate_regression(3, 30, 8, 0.9)
    losses = enumerate_min_losses(X, y)
    problem = hd.best_subset(X, y)
    assert problem.lam_max == pytest.approx(np.max((losses[0] - losses[1:]) / np.arange(1, 9)))
    path = problem.path(lam_range=(0, problem.lam_max))
    assert (path.counts[0], path.counts[-1]) == (0, 8)
    for loss, count, ends in zip(path.losses, path.counts, path.lam_ranges, strict=True):
        assert loss + count * ends == pytest.approx([compute_optimum(losses, lam) for lam in ends])
    lams = [0.01, 0.3, 0.001]
    assert problem.path(lams).objectives == pytest.approx(
        [compute_optimum(losses, lam) for lam in lams]
    )


def test_a_conic_solver_is_refused():
    with pytest.raises(hd.SolverError, match="not convex"):
        hd.best_subset(np.eye(2), [0, 1], 1).solve(solver="clarabel")


@pytest.mark.parametrize("seed", range(4))
def test_a_warm_start_does_not_confine_the_search(seed):
    X, y, _ = simulate_regression(seed, 25, 18, 0.9, k=8, noise=1)
    problem = hd.best_subset(X, y)
    for fit in problem.path(np.geomspace(0.3, 1e-3, 12)):
        assert fit.objective == pytest.approx(fit.problem.solve().objective, rel=1e-12)


def test_a_factorization_that_exceeds_time_limit_is_cancelled(monkeypatch):
    release_event = threading.Event()
    monkeypatch.setattr("hdcvx.families.subset.solver.MIN_THREADED_ENTRIES", 0)
    problem = hd.best_subset(*simulate_regression(0, 50, 20)[:2], 0.05)
    best = problem.solve().objective
    monkeypatch.setattr(
        "hdcvx.families.subset.search.SubsetSearch._expand_node", lambda *_: release_event.wait(30)
    )
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        fit = problem.solve(time_limit=0.2)
    release_event.set()
    assert 0 < fit.objective - fit.gap <= best <= fit.objective * (1 + 1e-12)
