"""SLOPE, MCP, SCAD, and the adaptive and relaxed lasso, with several responses or classes."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import MultiTaskLasso

import hdcvx as hd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 6)) * [1, 2, 1, 1, 1, 0.7]
Y = X[:, :3] @ np.diag([1.0, 0.5, -1.0]) + RNG.normal(size=(120, 3))
LABELS = (Y + RNG.gumbel(size=Y.shape)).argmax(axis=1)
RESPONSES = {"squared": Y, "multinomial": LABELS}
TARGETS = {"squared": Y, "multinomial": np.eye(3)[LABELS]}
WEIGHTS = np.array([1, 0.5, 2, 1, 0, 1])
LAM = 0.04
each_loss = pytest.mark.parametrize("loss", list(RESPONSES))


def solve_literal(loss, penalize, is_zero=None):
    B = cp.Variable((6, 3))
    eta = X @ B + np.ones((120, 1)) @ cp.Variable((1, 3))
    if loss == "squared":
        total = cp.sum_squares(Y - eta) / 2
    else:
        total = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(TARGETS[loss], eta))
    constraints = [] if is_zero is None else [cp.multiply(is_zero, B) == 0]
    return cp.Problem(cp.Minimize(total / 120 + LAM * penalize(B)), constraints).solve("CLARABEL")


@each_loss
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_slope_matches_a_literal_model(loss, solver):
    sequence = norm.isf(0.1 * np.arange(1, 19) / 36)
    factors = (WEIGHTS * X.std(axis=0))[:, None]
    expected = solve_literal(loss, lambda B: cp.dotsort(cp.abs(cp.multiply(factors, B)), sequence))
    problem = hd.slope(X, RESPONSES[loss], LAM, loss=loss, weights=WEIGHTS, standardize=True)
    fit = problem.solve(solver)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(expected, rel=1e-6)


def test_slope_needs_a_weight_for_each_entry():
    with pytest.raises(ValueError, match="6 entries but there are 18"):
        hd.slope(X, Y, LAM, np.ones(6))
    expected = hd.lasso(X, Y, LAM).solve().objective
    assert hd.slope(X, Y, LAM, np.ones(18)).solve().objective == pytest.approx(expected)


@each_loss
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_adaptive_lasso_matches_a_literal_model(loss, solver):
    problem = hd.adaptive_lasso(X, RESPONSES[loss], LAM, loss=loss)
    pilot = problem.penalty.by_column.pilot
    assert 3 <= np.count_nonzero(pilot) < pilot.size
    weights = 1 / np.abs(np.where(pilot == 0, 1.0, pilot))
    expected = solve_literal(loss, lambda B: cp.sum(cp.multiply(weights, cp.abs(B))), pilot == 0)
    fit = problem.solve(solver)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(expected, rel=1e-6)


def test_each_fold_fits_its_own_pilot():
    train, test = np.arange(80), np.arange(80, 120)
    result = hd.adaptive_lasso(X, Y).cross_validate([(train, test), (test, train)], [LAM])
    squared_error = sum(
        ((hd.adaptive_lasso(X[a], Y[a], LAM).solve().predict(X[b]) - Y[b]) ** 2).sum()
        for a, b in [(train, test), (test, train)]
    )
    assert result.scores[0] == pytest.approx(squared_error / 120, rel=1e-5)


@each_loss
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("factory", [hd.mcp, hd.scad])
def test_concave_fits_meet_the_first_order_conditions(loss, convert, factory):
    problem = factory(convert(X), RESPONSES[loss], LAM, 8, loss=loss, weights=WEIGHTS)
    fit = problem.solve()
    assert fit.status == "stationary" and not fit.certified
    eta = X @ fit.coef + fit.intercept
    residuals = TARGETS[loss] - (eta if loss == "squared" else softmax(eta, axis=1))
    gradient = X.T @ residuals / 120
    levels = LAM * WEIGHTS[:, None]
    remaining = np.maximum(8 * levels - np.abs(fit.coef), 0)
    slopes = remaining / 8 if factory is hd.mcp else np.minimum(levels, remaining / 7)
    violations = np.where(
        fit.coef == 0, np.abs(gradient) - levels, np.abs(gradient - np.sign(fit.coef) * slopes)
    )
    assert max(violations.max(), np.abs(residuals.mean(axis=0)).max()) <= 1e-6 * LAM
    np.testing.assert_allclose(problem.path([2 * LAM, LAM])[1].coef, fit.coef, atol=1e-6)


def test_mcp_on_several_responses_is_separable():
    expected = np.column_stack([hd.mcp(X, y, 0.1, standardize=True).solve().coef for y in Y.T])
    fit = hd.mcp(X, Y, 0.1, standardize=True).solve()
    np.testing.assert_allclose(fit.coef, expected, atol=1e-5)


def test_separated_classes_end_a_concave_path():
    problem = hd.mcp(X, X[:, [0, 2, 3]].argmax(axis=1), loss="multinomial")
    assert problem.path().lams[-1] > 1e-2 * problem.lam_max
    with pytest.warns(hd.ConvergenceWarning, match="separate two classes"):
        problem.with_lam(0.01).solve()


@each_loss
def test_relaxed_fit_is_unpenalized_on_the_support(loss):
    problem = hd.lasso(X, RESPONSES[loss], LAM, loss=loss)
    fit = problem.cross_validate(3, [LAM], relax=True).best
    expected = solve_literal(loss, lambda B: 0, problem.solve().coef == 0)
    assert fit.objective == pytest.approx(expected, rel=1e-6)


@each_loss
@pytest.mark.parametrize("factory", [hd.slope, hd.adaptive_lasso, hd.mcp, hd.scad])
def test_tuning_verification_refits_and_pickles(loss, factory):
    problem = pickle.loads(pickle.dumps(factory(X, RESPONSES[loss], loss=loss)))
    lams = problem.lam_max * np.array([1, 0.5, 0.2])
    assert not problem.with_lam(lams[0]).solve().coef.any()
    fit = problem.cross_validate(2, lams).best
    assert fit.converged and problem.select("bic", lams=lams).best.coef.any()
    assert hd.verify(problem.with_lam(fit.lam), fit.coef).ok
    assert not hd.verify(problem.with_lam(fit.lam), 0.8 * fit.coef).ok
    assert fit.refit().objective == pytest.approx(
        solve_literal(loss, lambda B: 0, fit.coef == 0), rel=1e-6
    )


@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_multitask_kernel_matches_scikit_learn_for_any_output_count(convert, count):
    rng = np.random.default_rng(count)
    design = rng.normal(size=(30, 80)) * (rng.random((30, 80)) < 0.3)
    responses = design[:, :4] @ rng.normal(size=(4, count)) + rng.normal(size=(30, count))
    fit = hd.group_lasso(convert(design), responses, 0.02).solve()
    expected = MultiTaskLasso(0.02, tol=1e-12, max_iter=100_000).fit(design, responses)
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, expected.coef_.T, atol=1e-5)
