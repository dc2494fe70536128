"""Losses, weights, repeated positions, several columns and isotropic images, against cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd

N = 40
LOSSES = {
    "squared": ("squared", lambda eta, y: cp.square(y - eta) / 2),
    "poisson": ("poisson", lambda eta, y: cp.exp(eta) - cp.multiply(y, eta)),
    "logistic": ("logistic", lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta)),
    "huber": (hd.losses.Huber(0.4), lambda eta, y: cp.huber(y - eta, 0.4) / 2),
    "quantile": (hd.losses.Quantile(0.8), lambda eta, y: cp.abs(y - eta) / 2 + 0.3 * (y - eta)),
}


def simulate_response(name, seed=0):
    rng = np.random.default_rng(seed)
    eta = np.where(np.arange(N) < 25, -0.5, 1.5)
    if name == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if name == "logistic":
        return (rng.logistic(size=N) < eta).astype(float)
    return eta + 0.3 * rng.standard_t(3, N)


def assert_matches_cvxpy(fit, objective):
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert (fit.status, fit.certified, fit.solver) == ("optimal", True, "native")
    assert fit.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("order", [0, 2])
@pytest.mark.parametrize("name", LOSSES)
def test_weighted_trend_at_shuffled_repeats_matches_cvxpy(name, order):
    loss, make_loss = LOSSES[name]
    rng = np.random.default_rng(1)
    x = rng.choice(np.arange(30) ** 1.2, N)
    y = simulate_response(name)
    weights = rng.uniform(0, 2, N)
    distinct, nodes = np.unique(x, return_inverse=True)
    theta = cp.Variable(distinct.size)
    D = hd.operators.difference(distinct.size, order + 1, distinct)
    objective = weights[1:] @ make_loss(theta[nodes[1:]], y[1:]) + 1.5 * cp.norm1(D @ theta)
    y[0] = np.nan
    fit = hd.trend_filter(y, 1.5, order=order, x=x, loss=loss, sample_weight=weights).solve()
    assert_matches_cvxpy(fit, objective)
    assert_allclose(fit.predict(x), fit.predict(), atol=1e-9)
    assert fit.segments()["start"].iloc[0] == distinct[0]


@pytest.mark.parametrize("name", LOSSES)
def test_weighted_design_matches_cvxpy(name):
    loss, make_loss = LOSSES[name]
    rng = np.random.default_rng(2)
    X = rng.normal(size=(N, 6))
    y = simulate_response(name)
    weights = rng.uniform(0.5, 2, N)
    theta = cp.Variable(6)
    objective = weights @ make_loss(X @ theta + cp.Variable(), y) + 2 * cp.tv(theta)
    fit = hd.fused_lasso(y, 2.0, X=X, sparsity=0.1, loss=loss, sample_weight=weights).solve()
    assert_matches_cvxpy(fit, objective + 0.1 * cp.norm1(theta))
    assert_array_equal(fit.change_points, np.flatnonzero(np.abs(np.diff(theta.value)) > 1e-4) + 1)


def test_columns_change_together_only_on_request():
    Y = np.column_stack([simulate_response("squared", seed) for seed in range(3)])
    frame = pd.DataFrame(Y, pd.date_range("2020-01-01", periods=N), ["a", "b", "c"])
    theta = cp.Variable(Y.shape)
    loss = cp.sum_squares(Y - theta) / 2
    fit = hd.fused_lasso(frame, 25.0, multivariate=True).solve()
    assert_matches_cvxpy(fit, loss + 25 * cp.sum(cp.norm(cp.diff(theta), 2, axis=1)))
    assert fit.change_points.tolist() == [25]
    assert_allclose(fit.refit().segments()["b level"], [Y[:25, 1].mean(), Y[25:, 1].mean()], 1e-3)
    trend = hd.trend_filter(frame, 6.0).solve()
    assert_matches_cvxpy(trend, loss + 6 * cp.sum(cp.norm(cp.diff(theta, 2), 2, axis=1)))
    assert_allclose(trend.predict(["2020-02-10"])[0], 2 * trend.coef[-1] - trend.coef[-2])
    grid_norm = sum(cp.sum(cp.abs(cp.diff(theta, axis=axis))) for axis in (0, 1))
    assert_matches_cvxpy(hd.fused_lasso(Y, 1.0).solve(), loss + grid_norm)


@pytest.mark.parametrize("name", ["squared", "poisson"])
def test_isotropic_image_matches_cvxpy(name):
    Y = simulate_response(name).reshape(8, 5)
    theta = cp.Variable(Y.shape)
    edges = cp.tv(theta[-1]) + cp.tv(theta[:, -1])  # cvxpy's tv omits the last row and column.
    fit = hd.fused_lasso(Y, 0.3, loss=name, isotropic=True).solve()
    assert_matches_cvxpy(fit, cp.sum(LOSSES[name][1](theta, Y)) + 0.3 * (cp.tv(theta) + edges))
    assert fit.regions.shape == Y.shape
    assert len(fit.to_frame()) == Y.size


def test_equal_repeats_and_masks_keep_the_exact_solver(capsys):
    y = simulate_response("squared")
    fit = hd.trend_filter(y, 2.0, order=0, x=np.arange(N) // 2).solve(verbose=True)
    assert "taut string" in capsys.readouterr().out
    expected = hd.fused_lasso(y.reshape(-1, 2).mean(axis=1), 1.0).solve()
    assert_allclose(fit.coef, expected.coef, atol=1e-12)
    mask = np.arange(N) % 3 > 0
    masked = hd.fused_lasso(y, 1.0, sample_weight=mask).solve()
    assert_array_equal(masked.coef, hd.fused_lasso(np.where(mask, y, np.nan), 1.0).solve().coef)


@pytest.mark.parametrize("name", ["poisson", "logistic", "huber", "quantile"])
def test_paths_tuning_and_plots_take_each_loss(name):
    problem = hd.trend_filter(simulate_response(name), loss=name)
    first, second = problem.path(problem.lam_max * np.array([1, 0.9]))
    assert first.change_points.size == 0 < second.change_points.size
    lams = problem.lam_max * np.geomspace(1, 0.02, 4)
    for result in (problem.cross_validate(3, lams), problem.select("bic", lams)):
        assert result.best.status == "optimal"
    restored = pickle.loads(pickle.dumps(second))
    assert_allclose(restored.plot().lines[1].get_ydata(), second.predict())
    assert hd.verify(second.problem, second.coef).ok
    assert not hd.verify(second.problem, second.coef + 0.5).ok


def test_explicit_folds_count_rows_and_score_their_weighted_loss():
    y = simulate_response("poisson")
    x = np.arange(N) // 2
    weights = np.linspace(1, 2, N)
    test = np.arange(N) % 3 == 1
    problem = hd.trend_filter(y, x=x, loss="poisson", sample_weight=weights)
    scores = problem.cross_validate([(~test, test)], [5.0, 2.0], tol=1e-9).scores
    expected = []
    for lam in np.array([5.0, 2.0]) * weights[~test].sum() / weights.sum():
        fit = hd.trend_filter(y, lam, x=x, loss="poisson", sample_weight=weights * ~test)
        eta = fit.solve(tol=1e-9).predict(kind="link")
        expected.append(np.average((np.exp(eta) - y * eta)[test], weights=weights[test]))
    assert np.diff(scores) == pytest.approx(np.diff(expected), rel=1e-3)


@pytest.mark.parametrize(
    ("make_problem", "message"),
    [
        (lambda: hd.fused_lasso([1, -1, 2], 1, loss="poisson"), "negative"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, loss="logistic"), "two classes"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, loss="sqrt"), "not a sum"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, loss="cox"), "loss"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, sample_weight=[1, -1, 1]), "sample_weight"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, sample_weight=[1, np.nan, 1]), "sample_weight"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, sample_weight=[1, 1]), "sample_weight has shape"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, sample_weight=[0, 0, 0]), "sample_weight"),
        (lambda: hd.fused_lasso([0, 1, 2], 1, isotropic=True), "image"),
        (lambda: hd.fused_lasso(np.eye(3), 1, np.eye(9), multivariate=True), "3 positions"),
        (lambda: hd.fused_lasso(np.eye(3), 1, sparsity=1, isotropic=True), "sparsity"),
        (lambda: hd.trend_filter([0, 1, 2, 3], 1, x=[0, 0, np.nan, 1]), "position 2"),
    ],
)
def test_bad_input_is_named(make_problem, message):
    with pytest.raises(ValueError, match=message):
        make_problem()


def test_a_separating_polynomial_is_reported():
    for y, loss in (([0, 0, 0, 1, 1, 1], "logistic"), ([0, 0, 0, 5], "poisson")):
        with pytest.raises(hd.UnboundedError, match="degree 1"):
            hd.trend_filter(y, 1.0, loss=loss).solve()
    assert hd.trend_filter([0, 0, 5, 0], 1.0, loss="poisson").solve().status == "optimal"


@pytest.mark.parametrize("name", ["huber", "quantile"])
@pytest.mark.parametrize("repeat_count", [1, 5])
def test_robust_trend_with_many_missing_values_matches_cvxpy(name, repeat_count):
    loss, make_loss = LOSSES[name]
    y = np.concatenate([simulate_response(name, seed) for seed in range(repeat_count)])
    y[1:-1:3] = np.nan
    observed = np.flatnonzero(~np.isnan(y))
    theta = cp.Variable(y.size)
    objective = cp.sum(make_loss(theta[observed], y[observed])) + 15 * cp.norm1(cp.diff(theta, 3))
    assert_matches_cvxpy(hd.trend_filter(y, 15.0, order=2, loss=loss).solve(), objective)


def test_column_offsets_only_shift_the_fit():
    Y = np.column_stack([simulate_response("squared", seed) for seed in range(2)])
    offsets = np.array([1e6, -1e4])
    fit, moved = (hd.trend_filter(Z, 2.0).solve() for Z in (Y, Y + offsets))
    assert moved.status == "optimal"
    assert_allclose(moved.coef - offsets, fit.coef, atol=1e-4)
