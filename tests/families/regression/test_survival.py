import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import logsumexp

import hdcvx as hd
from hdcvx.losses import Cox


def draw_data(seed=0, n=40, p=4, has_starts=True):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    stop = np.ceil(8 * rng.exponential(size=n) * np.exp(0.5 * X[:, 1] - X[:, 0]))
    start = np.floor(stop * rng.random(n)) * (rng.random(n) < 0.6) * has_starts
    y = np.column_stack([start, stop, rng.random(n) < 0.7])
    return X, y, rng.integers(2, size=n), rng.integers(4, size=n), 0.5 * rng.normal(size=n)


def compute_literal_loss(eta, y, strata, weights, ties, log_sum_exp=logsumexp):
    start, stop, event = y.T
    is_event = (event == 1) & (weights > 0)
    total = -(weights * is_event) @ eta
    for stratum, time in sorted(set(zip(strata[is_event], stop[is_event], strict=True))):
        rows = np.flatnonzero((strata == stratum) & (start < time) & (time <= stop) & (weights > 0))
        is_tied = is_event[rows] & (stop[rows] == time)
        for rank in range(is_tied.sum()):
            factors = weights[rows] * (1 - (ties == "efron") * is_tied * rank / is_tied.sum())
            total += weights[rows][is_tied].mean() * log_sum_exp(eta[rows] + np.log(factors))
    return total / weights.sum()


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("scale", [1, 500])
def test_value_matches_the_definition(ties, scale):
    for seed in range(6):
        X, y, strata, weights, offset = draw_data(seed, 90, has_starts=seed > 0)
        data = hd.losses.Regression(X, y, Cox(ties, strata), sample_weight=weights, offset=offset)
        expected = compute_literal_loss(scale * X.sum(axis=1) + offset, y, strata, weights, ties)
        assert data.value(np.full(4, float(scale))) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("form", ["lasso", "unpenalized", "sum", "ball", "fused"])
def test_solvers_match_a_literal_model(ties, form):
    X, y, strata, weights, offset = draw_data()
    data = hd.losses.Regression(X, y, Cox(ties, strata), sample_weight=weights, offset=offset)
    factors = np.array([form != "unpenalized", 1.0, 1.0, 1.0])
    D = np.diff(np.eye(4), axis=0) if form == "fused" else np.diag(factors)
    penalty = hd.penalties.L1().compose(D) if form == "fused" else hd.penalties.L1(factors)
    problem = hd.Problem(data, penalty, 0.03)

    def list_constraints(b):
        return {"sum": [cp.sum(b) == 0], "ball": [cp.norm(b) <= 0.3]}.get(form, [])

    b = cp.Variable(4)
    loss = compute_literal_loss(X @ b + offset, y, strata, weights, ties, cp.log_sum_exp)
    literal = cp.Problem(cp.Minimize(loss + 0.03 * cp.norm1(D @ b)), list_constraints(b))
    expected = literal.solve("CLARABEL")
    for constraint in list_constraints(problem.variable):
        problem = problem.subject_to(constraint)
    for solver in ["native", "clarabel", "scs"]:
        fit = problem.solve(solver)
        assert fit.status == "optimal"
        assert fit.certified
        assert fit.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_unpenalized_fit_matches_statsmodels(ties):
    regression = pytest.importorskip("statsmodels.duration.hazard_regression")
    X, y, strata, _, offset = draw_data(n=150)
    # statsmodels includes the entry time in the interval at risk.
    options = {"entry": y[:, 0] + 0.5, "strata": strata, "ties": ties, "offset": offset}
    expected = regression.PHReg(y[:, 1], X, y[:, 2], **options).fit().params
    for design in [X, sp.csc_array(X), X + 1e6]:
        fit = hd.lasso(design, y, 0, loss=Cox(ties, strata), offset=offset).solve()
        assert fit.status == "optimal"
        np.testing.assert_allclose(fit.coef, expected, atol=1e-5)


@pytest.mark.parametrize(("ties", "has_starts"), [("breslow", False), ("efron", True)])
def test_gap_bounds_the_numerical_conjugate(ties, has_starts):
    X, y, strata, _, eta = draw_data(n=25, has_starts=has_starts)
    data = hd.losses.Regression(X, y, Cox(ties, strata))
    cox, arguments = data.cox, (data.y, data.weights)
    rng = np.random.default_rng(1)
    for distance, factor in itertools.product([0.0, 0.01, 1.5], [1.0, 0.9]):
        dual = factor * cox.gradient(eta + distance * rng.normal(size=25), data.y)

        def evaluate(point, dual=dual):
            value, gradient = cox.total_and_gradient(point, *arguments)
            return value - dual * data.weights @ point, (gradient - dual) * data.weights

        expected = evaluate(eta)[0] - minimize(evaluate, eta, jac=True, tol=1e-10).fun
        assert expected - 1e-12 <= cox.fenchel_gap(eta[None], dual[None], *arguments)[0] < np.inf
    assert cox.fenchel_gap(eta[None], dual[None] + 0.01, *arguments)[0] == np.inf


def test_derivatives_match_finite_differences():
    X, y, strata, weights, eta = draw_data()
    data = hd.losses.Regression(X, y, Cox("efron", strata), sample_weight=weights)
    cox = data.cox
    changes = cox.gradient(eta + 1e-5 * X.T, data.y) - cox.gradient(eta - 1e-5 * X.T, data.y)
    product = cox.apply_hessian(eta, X)
    np.testing.assert_allclose(product, (changes * data.weights).T / 2e-5, atol=1e-8)
    factor = cox.compute_hessian_factor(eta, X)
    np.testing.assert_allclose(factor.T @ factor, X.T @ product, atol=1e-12)
    gradient = cox.gradient(eta, data.y) * data.weights @ X
    np.testing.assert_allclose(data.weights @ cox.compute_score_residuals(eta, X), -gradient)


@pytest.mark.parametrize("has_ties", [False, True])
def test_wide_path_is_certified(has_ties):
    X, y, *_ = draw_data(n=50, p=400)
    y = np.column_stack([y[:, 1] + (not has_ties) * np.linspace(0, 0.5, 50), y[:, 2]])
    dense, sparse = (hd.lasso(design, y, loss="cox").path() for design in (X, sp.csc_array(X)))
    assert {fit.status for fit in [*dense, *sparse]} == {"optimal"}
    assert not dense[0].coef.any()
    assert dense[1].coef.any()
    assert dense[-1].objective == pytest.approx(sparse[-1].objective, rel=2e-6)
    assert hd.elastic_net(X, y, 0.05, l1_ratio=0, loss="cox").solve().status == "optimal"


def test_cross_validation_scores_the_partial_likelihood():
    X, y, strata, _, offset = draw_data()
    folds = [(np.flatnonzero(np.arange(40) % 2 != k), np.arange(k, 40, 2)) for k in range(2)]
    problem = hd.lasso(X, y, loss=Cox(strata=strata), offset=offset)
    expected = 0.0
    for train, _ in folds:
        options = {"loss": Cox(strata=strata[train]), "offset": offset[train]}
        eta = X @ hd.lasso(X[train], y[train], 0.05, **options).solve().coef + offset
        expected += compute_literal_loss(eta, y, strata, np.ones(40), "efron")
        expected -= (
            compute_literal_loss(eta[train], y[train], strata[train], np.ones(20), "efron") / 2
        )
    assert problem.cross_validate(folds, [0.05]).scores[0] == pytest.approx(expected, rel=1e-3)


def test_survival_matches_breslows_estimator():
    X, y, strata, weights, _ = draw_data()
    labels = np.array(["a", "b"])[strata]
    fit = hd.lasso(X + 3, y, 0.02, loss=Cox("breslow", labels), sample_weight=weights).solve()
    hazards = weights * np.exp((X + 3) @ fit.coef) * (strata == 1)
    events = np.flatnonzero(y[:, 2] * weights * strata * (y[:, 1] <= 5))
    baseline = sum(
        weights[i] / hazards[(y[:, 0] < y[i, 1]) & (y[:, 1] >= y[i, 1])].sum() for i in events
    )
    curves = pickle.loads(pickle.dumps(fit)).predict_survival(X + 3, [0, 5], strata="b")
    np.testing.assert_allclose(curves[:, 1], np.exp(-baseline * fit.predict()))
    np.testing.assert_array_equal(curves[:, 0], 1.0)
    with pytest.raises(ValueError, match="'c'"):
        fit.predict_survival(X, strata="c")


def test_verify_names_the_method_for_ties():
    X, y, *_ = draw_data()
    other = hd.lasso(X, y, 0.02, loss=Cox("breslow")).solve().coef
    assert "Breslow" in str(hd.verify(hd.lasso(X, y, 0.02, loss="cox"), other))


@pytest.mark.parametrize("solver", ["native", "clarabel"])
def test_monotone_likelihood_has_no_minimizer(solver):
    X, y, *_ = draw_data()
    problem = hd.lasso(
        np.column_stack([X, 1 - y[:, 2]]), y, 0.05, loss="cox", weights=[1] * 4 + [0]
    )
    with pytest.raises(hd.UnboundedError, match="monotone"):
        problem.solve(solver)
    assert problem.subject_to(problem.variable >= -2).solve(solver).coef[4] == pytest.approx(-2)


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        ("stop", ["r3"], -1, r"stop ≤ start in rows \['r3'\]"),
        ("event", ["r5"], 2, r"not 0 or 1 in rows \['r5'\]"),
        ("stop", ["r7"], np.nan, "row r7"),
        ("event", slice(None), 0, "no event"),
    ],
)
def test_invalid_response_names_the_rows(column, rows, value, message):
    X, y, *_ = draw_data()
    table = pd.DataFrame(y, [f"r{i}" for i in range(40)], ["start", "stop", "event"])
    table.loc[rows, column] = value
    with pytest.raises(ValueError, match=message):
        hd.lasso(X, table, loss="cox")


def test_concordance_matches_enumeration():
    X, y, strata, weights, _ = draw_data(n=80)
    risk = X[:, 0].round()
    start, stop, event = y.T
    outlives = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    pairs = outlives * (start < stop[:, None]) * (strata == strata[:, None])
    pairs = pairs * np.outer(event * weights, weights)
    expected = (pairs * (1 + np.sign(risk[:, None] - risk))).sum() / (2 * pairs.sum())
    actual = hd.metrics.compute_concordance(y, risk, sample_weight=weights, strata=strata)
    assert actual == pytest.approx(expected)


def test_estimators_match_the_factories():
    model_selection = pytest.importorskip("sklearn.model_selection")
    from hdcvx.estimators import CoxGroupLassoCV, CoxLasso

    X, y, *_ = draw_data(n=80, has_starts=False)
    records = np.rec.fromarrays([y[:, 2] == 1, y[:, 1]], names="event,time")
    estimator = CoxLasso(0.05).fit(X, records)
    fit = hd.lasso(X, y, 0.05, loss=Cox("breslow")).solve()
    np.testing.assert_allclose(estimator.predict_survival(X), fit.predict_survival())
    tuned = CoxGroupLassoCV(groups=[0, 0, 1, 1], lams=[0.1, 0.02], cv=3)
    assert model_selection.cross_val_score(tuned, X, y, cv=2).min() > 0.6
