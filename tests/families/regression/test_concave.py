"""MCP and SCAD, against their closed forms and literal first-order conditions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.integrate import quad
from scipy.special import expit

import hdcvx as hd

every_factory = pytest.mark.parametrize("factory", [hd.mcp, hd.scad])


def draw_data(n=60, p=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    return X, X[:, :4] @ [2.0, -1.5, 1.0, 0.4] + rng.normal(size=n) + 3


def compute_derivative(factory, sizes, lam):
    if factory is hd.mcp:
        return np.maximum(lam - sizes / 3, 0)
    return np.minimum(lam, np.maximum(3.7 * lam - sizes, 0) / 2.7)


def compute_violation(factory, coef, negative_gradient, lam):
    derivatives = compute_derivative(factory, np.abs(coef), lam)
    at_zero = np.maximum(np.abs(negative_gradient) - lam, 0)
    return np.where(coef, np.abs(negative_gradient - np.sign(coef) * derivatives), at_zero).max()


def test_orthogonal_design_gives_the_thresholding_rules():
    z = np.array([0.5, -1.5, 2.5, -3.5, 5.0])
    X, y = np.sqrt(5) * np.eye(5), np.sqrt(5) * z
    mcp = hd.mcp(X, y, 1.0, intercept=False).solve()
    scad = hd.scad(X, y, 1.0, intercept=False).solve()
    assert mcp.coef == pytest.approx([0, -0.75, 2.25, -3.5, 5], abs=1e-6)
    expected = [0, -0.5, (2.7 * 2.5 - 3.7) / 1.7, -(2.7 * 3.5 - 3.7) / 1.7, 5]
    assert scad.coef == pytest.approx(expected, abs=1e-6)


@every_factory
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
def test_fit_meets_the_literal_conditions(factory, loss, convert):
    X, y = draw_data(150, 40)
    rng = np.random.default_rng(1)
    X *= rng.random(X.shape) < 0.6
    y = {"logistic": 1.0 * (y > 3), "poisson": rng.poisson(np.exp(y / 4))}.get(loss, y)
    weights, offset = rng.uniform(0.5, 2, 150), rng.normal(size=150) / 5
    given_loss = hd.losses.Huber(1.0) if loss == "huber" else loss
    problem = factory(convert(X), y, loss=given_loss, sample_weight=weights, offset=offset)
    fit = problem.with_lam(0.15 * problem.lam_max).solve()
    eta = X @ fit.coef + fit.intercept + offset
    residuals = y - {"logistic": expit, "poisson": np.exp}.get(loss, np.asarray)(eta)
    residuals = (np.clip(residuals, -1, 1) if loss == "huber" else residuals) * weights
    residuals /= weights.sum()
    assert (fit.status, fit.certified, fit.gap) == ("stationary", False, np.inf)
    assert fit.converged and fit.support.size > 2 and abs(residuals.sum()) < 1e-9
    assert compute_violation(factory, fit.coef, residuals @ X, fit.lam) <= 1e-6 * fit.lam


@every_factory
def test_objective_integrates_the_derivative(factory):
    X, y = draw_data()
    fit = factory(X, y, 0.2).solve()
    penalty = sum(
        quad(lambda t: compute_derivative(factory, t, 0.2), 0, size, points=[0.2, 0.6, 0.74])[0]
        for size in np.minimum(np.abs(fit.coef[fit.support]), 1)
    )
    assert fit.objective == pytest.approx(np.mean((y - fit.predict(X)) ** 2) / 2 + penalty)


@every_factory
def test_fit_depends_on_lam_alone(factory):
    X, y = draw_data()
    problem = factory(X, y)
    lam = 0.03 * problem.lam_max
    coef = problem.with_lam(lam).solve().coef
    start = np.random.default_rng(2).normal(size=90)
    order = np.random.default_rng(3).permutation(90)
    assert problem.with_lam(lam).solve(warm_start=start).coef == pytest.approx(coef, abs=1e-5)
    assert problem.path([7 * lam, 1.3 * lam, lam])[2].coef == pytest.approx(coef, abs=1e-5)
    assert factory(X[:, order], y, lam).solve().coef == pytest.approx(coef[order], abs=1e-5)


@every_factory
def test_standardized_fit_is_equivariant_and_respects_weights(factory):
    X, y = draw_data()
    units = np.logspace(-4, 4, 90)
    options = {"weights": {0: np.inf, 50: 0, 2: 2}, "standardize": True}
    fit = factory(X, y, 0.3, **options).solve()
    rescaled = factory(X * units + 5, 1e3 * y, 300, **options).solve()
    assert rescaled.coef * units / 1e3 == pytest.approx(fit.coef, abs=1e-5)
    assert fit.coef[0] == 0 and fit.coef[50] != 0
    lams = 0.3 * np.array([options["weights"].get(j, 1) for j in range(1, 90)])
    gradient = (y - fit.predict()) @ X / 60 / X.std(axis=0)
    assert compute_violation(factory, (fit.coef * X.std(axis=0))[1:], gradient[1:], lams) < 3e-7


@every_factory
def test_workflows_treat_stationary_as_converged(factory):
    X, y = draw_data()
    problem = factory(pd.DataFrame(X).add_prefix("x"), y)
    path = problem.path()
    assert path.status == "stationary" and not path.certified
    assert not path[0].coef.any() and path[1].coef.any()
    assert "not certified" in repr(path) and "not certified" in repr(path[5])
    assert problem.select().best.support.tolist() == [0, 1, 2]
    result = problem.cross_validate(3, grid={"gamma": [2.5, 8]})
    fit = pickle.loads(pickle.dumps(result.best))
    assert fit.status == "stationary" and {0, 1, 2} <= set(fit.support)
    expected = np.linalg.lstsq(np.c_[X[:, fit.support], np.ones(60)], y)[0][:-1]
    assert fit.refit().coef[fit.support] == pytest.approx(expected)


def test_zero_lam_is_least_squares():
    X, y = draw_data(60, 8)
    fit = hd.mcp(X, y, 0).solve()
    assert fit.coef == pytest.approx(np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0][:-1])


def test_collinear_path_converges(reference):
    case = reference("lasso__tecator_collinear")
    assert hd.mcp(case["X"], case["y"], standardize=True).path().status == "stationary"


def test_verify_checks_first_order_conditions():
    X, y = draw_data()
    X[:, 5] = X[:, 0]
    problem = hd.mcp(X, y, 0.2)
    coef = problem.solve().coef
    swapped = coef[[5, 1, 2, 3, 4, 0, *range(6, 90)]]
    candidates = {
        "native": "native",
        "other point": swapped,
        "lasso": hd.lasso(X, y, 0.2).solve(),
        "other lam": problem.with_lam(0.4).solve(),
        "standardized": hd.mcp(X, y, 0.2, standardize=True).solve(),
    }
    report = hd.verify(problem, candidates)
    assert [verdict.ok for verdict in report.values()] == [True, True, False, False, False]
    assert report["native"].diagnosis == "stationary" and "first-order" in repr(report)
    assert "factor of 2" in report["other lam"].diagnosis
    assert "standardised" in report["standardized"].diagnosis
    assert hd.verify(problem, lams=[0.5, 0.2]).ok


def test_separation_ends_the_default_path_and_warns_otherwise():
    X, y = draw_data()
    problem = hd.mcp(X, y > 3, loss="logistic")
    path = problem.path()
    assert 1 < len(path) < 100 and path.status == "stationary"
    with pytest.warns(hd.ConvergenceWarning, match="separate the classes"):
        problem.with_lam(path.lams[-1] / 2).solve()


def test_timeout_is_reported():
    with pytest.warns(hd.ConvergenceWarning, match="first-order residual.*time_limit"):
        assert hd.scad(*draw_data(), 0.05).solve(time_limit=0).status == "inaccurate"


@every_factory
def test_cox_fit_meets_the_literal_conditions(factory):
    X, y = draw_data(120, 30)
    rng = np.random.default_rng(4)
    times, events = rng.exponential(np.exp(-y / 2)), rng.random(120) < 0.8
    problem = factory(X, np.c_[times, events], loss="cox")
    fit = problem.cross_validate(3).best
    risks = (times >= times[events, None]) * np.exp(X @ fit.coef)
    gradient = (X[events] - risks @ X / risks.sum(axis=1, keepdims=True)).sum(axis=0) / 120
    assert fit.status == "stationary" and {0, 1} <= set(fit.support)
    assert compute_violation(factory, fit.coef, gradient, fit.lam) <= 1e-6 * fit.lam


def test_bad_input_is_refused():
    X, y = draw_data()
    with pytest.raises(ValueError, match="gamma is 2; SCAD needs a value above 2"):
        hd.scad(X, y, gamma=2)
    with pytest.raises(hd.SolverError, match="not smooth"):
        hd.mcp(X, y, 0.1, loss="quantile").solve()
    with pytest.raises(hd.SolverError, match="not convex"):
        hd.mcp(X, y, 0.1).solve("clarabel")
