import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import hdcvx as hd


def simulate_sign_changes(seed, n, p, changes=(), noise=1.0):
    """The first three coefficients flip their sign at each change."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    signs = (-1.0) ** np.searchsorted(changes, np.arange(n), "right")
    return X, signs * X[:, :3].sum(axis=1) + noise * rng.normal(size=n)


def compute_lasso_cost(X, y, s, t, lam, intercept):
    alpha = lam * np.sqrt(max(t - s, np.log(max(X.shape)))) / (2 * (t - s))
    fit = Lasso(alpha, fit_intercept=intercept, tol=1e-13, max_iter=10**6).fit(X[s:t], y[s:t])
    return np.sum((y[s:t] - fit.predict(X[s:t])) ** 2)


def test_the_case_that_pelt_gets_wrong():
    fit = hd.regression_change_points(np.ones((3, 1)), [3, 0, 2], 2, 2, intercept=False).solve()
    assert fit.objective == pytest.approx(23 / 3) and fit.change_points.size == 0
    assert (fit.status, fit.certified, fit.gap) == ("optimal", True, 0)


@pytest.mark.filterwarnings("ignore:Objective did not converge")
@given(
    st.integers(0, 999),
    st.integers(2, 7),
    st.integers(1, 9),
    st.sampled_from([0.3, 2]),
    st.sampled_from([0, 1, 5]),
    st.integers(1, 2),
    st.booleans(),
)
def test_it_matches_enumeration(seed, n, p, lam, gamma, min_size, intercept):
    X, y = simulate_sign_changes(seed, n, p, [n // 2])
    pairs = itertools.combinations(range(n + 1), 2)
    costs = {
        (s, t): compute_lasso_cost(X, y, s, t, lam, intercept)
        for s, t in pairs
        if t - s >= min_size
    }
    best = min(
        sum(
            costs.get(interval, np.inf) + gamma
            for interval in itertools.pairwise([0, *change_points, n])
        )
        for count in range(n)
        for change_points in itertools.combinations(range(1, n), count)
    )
    problem = hd.regression_change_points(X, y, lam, gamma, min_size=min_size, intercept=intercept)
    assert problem.solve().objective == pytest.approx(best, rel=1e-7, abs=1e-12)


@given(
    st.integers(0, 999),
    st.sampled_from([2, 25]),
    st.sampled_from([0, 0.5, 3, 8]),
    st.sampled_from([1, 10, 40]),
    st.sampled_from([1, 6]),
    st.booleans(),
)
def test_skipping_intervals_changes_nothing(seed, p, lam, gamma, min_size, intercept):
    from hdcvx.families.segmentation.kernels.interval_lasso import fit_interval, make_lassos

    X, y = simulate_sign_changes(seed, 70, p, [25, 50])
    lassos = make_lassos(X, y, float(lam), intercept)
    value = [0.0]
    for t in range(1, 71):
        totals = [value[s] + fit_interval(lassos, s, t) for s in range(t - min_size + 1)]
        value.append(min(totals, default=np.inf) + gamma)
    problem = hd.regression_change_points(X, y, lam, gamma, min_size=min_size, intercept=intercept)
    assert problem.solve().objective == pytest.approx(value[-1], rel=1e-9)


def test_with_a_large_lam_it_is_potts():
    X, y = simulate_sign_changes(0, 80, 3)
    y += np.repeat([0, 6], 40)
    problem = hd.regression_change_points(X, y, gamma=20)
    fit = problem.with_lam(problem.lam_max).solve()
    potts = hd.potts(y, 10).solve()
    np.testing.assert_array_equal(fit.change_points, potts.change_points)
    assert fit.objective == pytest.approx(2 * potts.objective + 20) and not fit.coef.any()
    np.testing.assert_allclose(fit.predict(), potts.coef)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("zeta", [1.0, 6.0])
def test_refinement_matches_the_literal_model(zeta, intercept):
    X, y = simulate_sign_changes(3, 24, 4, [13], noise=1.5)
    fit = hd.regression_change_points(X, y, 3, 5, min_size=9, intercept=intercept).solve()
    (change,) = fit.change_points
    s = change // 3
    e = int(np.ceil((change + 48) / 3))

    def solve_split(eta):
        b = cp.Variable((2, 4))
        intercepts = intercept * cp.Variable(2)
        loss = cp.sum_squares(y[s:eta] - intercepts[0] - X[s:eta] @ b[0])
        loss += cp.sum_squares(y[eta:e] - intercepts[1] - X[eta:e] @ b[1])
        penalty = cp.sum(cp.norm(np.diag(np.sqrt([eta - s, e - eta])) @ b, axis=0))
        return cp.Problem(cp.Minimize(loss + zeta * penalty)).solve(cp.CLARABEL)

    refined = fit.refine(zeta)
    assert refined.change_points.tolist() == [min(range(s + 1, e), key=solve_split)]
    assert refined.status == "refined"


@pytest.mark.parametrize("changes", [[], [70, 140]])
def test_the_defaults_find_the_changes(changes):
    X, y = simulate_sign_changes(0, 210, 40, changes)
    fit = hd.regression_change_points(X, y).solve()
    assert len(fit.change_points) == len(changes)
    assert hd.metrics.hausdorff(fit.refine(), changes) <= 3
    rescaled = hd.regression_change_points(1e8 * X + 1e9, 1e-8 * y).solve()
    np.testing.assert_array_equal(rescaled.change_points, fit.change_points)
    assert (rescaled.lam, 1e16 * rescaled.gamma) == pytest.approx((fit.lam, fit.gamma))


def test_a_perfect_fit_is_refined_in_place():
    fit = hd.regression_change_points(
        *simulate_sign_changes(0, 40, 12, [20], noise=0), 0, 3
    ).solve()
    assert fit.change_points.tolist() == fit.refine().change_points.tolist() == [20]


@pytest.mark.parametrize("seed", range(5))
def test_free_segments_fit_perfectly(seed):
    X, y = simulate_sign_changes(seed, 37, 11, [18], noise=0)
    fit = hd.regression_change_points(X > 0.5, y.round(), 1e-3, 0).solve()
    assert fit.status == "optimal" and fit.objective < 1e-20


def test_a_dated_table_with_empty_rows():
    X, y = simulate_sign_changes(0, 60, 4, [30], noise=0.1)
    reference_fit = hd.regression_change_points(X, y + 5, 1, 10).solve()
    dates = pd.date_range("2020-01-01", periods=62)
    observed_dates = dates.delete([0, 31])
    table = pd.DataFrame(X, observed_dates, list("abcd")).reindex(dates)
    fit = hd.regression_change_points(
        table, pd.Series(y + 5, observed_dates).reindex(dates), 1, 10
    ).solve()
    fit = pickle.loads(pickle.dumps(fit))
    assert fit.objective == pytest.approx(reference_fit.objective)
    assert fit.change_points.tolist() == fit.refine().change_points.tolist() == [32]
    segments = fit.segments()
    assert segments["start"].tolist() == [dates[0], dates[32]]
    np.testing.assert_allclose(segments[["intercept", "a"]], [[5, 1], [5, -1]], atol=0.2)
    np.testing.assert_allclose(
        reference_fit.predict(), reference_fit.intercept + (X * reference_fit.coef).sum(axis=1)
    )
    np.testing.assert_allclose(fit.predict(table.iloc[-3:, ::-1]), reference_fit.predict()[-3:])
    assert {text.get_text() for text in fit.plot().get_legend().texts} >= set("abc")


@pytest.mark.parametrize(
    ("X", "y"), [([[1.0]], [2.0]), (np.eye(6), np.ones(6)), (np.ones((6, 2)), np.ones(6))]
)
def test_degenerate_data_have_one_segment(X, y):
    fit = hd.regression_change_points(X, y).solve()
    assert fit.refine().change_points.size == 0 and fit.objective == fit.gamma
    np.testing.assert_allclose(fit.predict(), y)


def test_a_time_limit_leaves_a_valid_gap():
    problem = hd.regression_change_points(*simulate_sign_changes(0, 60, 4, [30]), 2, 10, min_size=5)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        fit = problem.solve(time_limit=0)
    assert fit.objective - fit.gap <= problem.solve().objective < fit.objective


def test_a_time_limit_also_bounds_the_choice_of_penalties():
    problem = hd.regression_change_points(*simulate_sign_changes(0, 3000, 300, [1500]))
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        assert problem.solve(time_limit=0).change_points.size == 0


def test_a_path_needs_gamma():
    X, y = simulate_sign_changes(0, 40, 4, [20])
    with pytest.raises(ValueError, match="gamma is not set"):
        hd.regression_change_points(X, y).path([1.0])
    problem = hd.regression_change_points(X, y, gamma=20)
    assert problem.path([1.0, 3.0])[1].objective == problem.with_lam(3).solve().objective
