"""Ridge regression, SLOPE, and the adaptive and relaxed lasso."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import norm
from sklearn.model_selection import KFold

import hdcvx as hd


def draw_data(n=40, p=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    return X, X[:, :4] @ [2.0, -2.0, 1.0, 0.4] + rng.normal(size=n) + 3


def make_sorted_norm(vector, sequence):
    drops = -np.diff(sequence, append=0)
    return sum(drop * cp.sum_largest(cp.abs(vector), j + 1) for j, drop in enumerate(drops))


def test_ridge_matches_the_normal_equations():
    X, y = draw_data()
    centered = X - X.mean(axis=0)
    expected = np.linalg.solve(centered.T @ centered / 40 + 0.3 * np.eye(12), centered.T @ y / 40)
    assert hd.ridge(X, y, 0.3).solve().coef == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_slope_matches_a_literal_model(solver, loss, is_weighted):
    X, y = draw_data()
    y = 1.0 * (y > 3) if loss == "logistic" else y
    weights = np.r_[1, 2, 0.5, 0, np.inf, np.ones(7)]
    options = {"weights": weights, "standardize": True} if is_weighted else {}
    factors = np.nan_to_num(weights, posinf=0) * X.std(axis=0) if is_weighted else np.ones(12)
    b = cp.Variable(12)
    eta = X @ b + cp.Variable()
    losses = {
        "squared": cp.square(y - eta) / 2,
        "logistic": cp.logistic(eta) - cp.multiply(y, eta),
        "quantile": cp.abs(y - eta) / 2,
    }
    sequence = norm.ppf(1 - 0.1 * np.arange(1, 13) / 24)
    objective = cp.mean(losses[loss]) + 0.02 * make_sorted_norm(cp.multiply(factors, b), sequence)
    expected = cp.Problem(cp.Minimize(objective), [b[4] == 0] * is_weighted).solve("CLARABEL")
    fit = hd.slope(sp.csc_array(X) if is_weighted else X, y, 0.02, loss=loss, **options).solve(
        solver
    )
    assert fit.status == "optimal" and fit.certified
    assert fit.objective == pytest.approx(expected, rel=2e-6)


def test_slope_takes_constraints():
    X, y = draw_data()
    sequence = np.linspace(2, 0, 12)
    problem = hd.slope(X, y, 0.1, sequence)
    b = cp.Variable(12)
    objective = cp.sum_squares(y - X @ b - cp.Variable()) / 80 + 0.1 * make_sorted_norm(b, sequence)
    expected = cp.Problem(cp.Minimize(objective), [b <= 1, cp.sum(b) == 0]).solve("CLARABEL")
    fit = problem.subject_to(problem.variable <= 1, cp.sum(problem.variable) == 0).solve()
    assert fit.certified and fit.objective == pytest.approx(expected, rel=2e-6)


def test_wide_slope_path_matches_the_lasso_and_the_generic_solver():
    X, y = draw_data(50, 400)
    constant = hd.slope(X, y, sequence=np.ones(400)).path()
    assert constant.objectives == pytest.approx(hd.lasso(X, y).path().objectives, rel=2e-6)
    problem = hd.slope(X, y)
    path = problem.path()
    assert path.status == "optimal" and not path[0].coef.any() and path[1].coef.any()
    generic = hd.Problem(problem.data, problem.penalty.norm, path.lams[60]).solve()
    assert path[60].objective == pytest.approx(generic.objective, rel=2e-6)
    report = hd.verify(path[60].problem, {"same": generic, "other": path[50]})
    assert report["same"].ok and "another λ" in report["other"].diagnosis


def test_slope_counts_clusters():
    X, y = draw_data()
    X[:, 5] = X[:, 0]
    result = hd.slope(X, y).select("bic", [0.1])
    sizes = np.abs(result.best.coef[result.best.support])
    assert result.df[0] == len(np.unique(sizes.round(7))) + 1 <= len(sizes)


def test_slope_cox_matches_the_generic_solver():
    X, y = draw_data(80)
    response = np.c_[np.random.default_rng(1).exponential(np.exp(-y / 2)), np.arange(80) % 4 > 0]
    problem = hd.slope(X, response, loss="cox")
    fit = problem.cross_validate(3).best
    generic = hd.Problem(problem.data, problem.penalty.norm, fit.lam).solve()
    assert fit.certified and fit.objective == pytest.approx(generic.objective, rel=2e-6)


def test_slope_refuses_bad_sequences():
    X, y = draw_data()
    with pytest.raises(ValueError, match="non-increasing"):
        hd.slope(X, y, sequence=np.arange(12))
    with pytest.raises(ValueError, match="has 3 entries"):
        hd.slope(X, y, sequence=[3, 2, 1])
    with pytest.raises(ValueError, match="q is"):
        hd.slope(X, y, q=0)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
def test_adaptive_lasso_matches_a_literal_model(solver):
    X, y = draw_data()
    problem = hd.adaptive_lasso(X, y, 0.05)
    pilot = problem.penalty.pilot
    columns = np.flatnonzero(pilot)
    b = cp.Variable(len(columns))
    loss = cp.sum_squares(y - X[:, columns] @ b - cp.Variable()) / 80
    expected = cp.Problem(cp.Minimize(loss + 0.05 * cp.norm1(b / pilot[columns]))).solve("CLARABEL")
    assert problem.solve(solver).objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("power", [1, 2])
def test_wide_adaptive_lasso_is_equivariant_and_selects(power):
    X, y = draw_data(100, 300)
    units = np.logspace(-4, 4, 300)
    fit = hd.adaptive_lasso(X, y, power=power).select().best
    rescaled = hd.adaptive_lasso(X * units + 1, 1e3 * y, power=power).select().best
    assert {0, 1, 2} <= set(fit.support) <= {0, 1, 2, 3}
    assert rescaled.coef * units / 1e3 == pytest.approx(fit.coef, abs=1e-5)
    assert pickle.loads(pickle.dumps(fit)).problem.solve().coef == pytest.approx(fit.coef, abs=1e-5)


@pytest.mark.parametrize("shape", [(40, 60), (400, 10)])
def test_each_fold_has_its_own_pilot(shape):
    X, y = draw_data(*shape)
    folds = list(KFold(4).split(X))
    lams = np.geomspace(1, 1e-3, 12)
    result = hd.adaptive_lasso(X, y).cross_validate(folds, lams)
    for (train, test), scores in zip(folds, result.fold_scores, strict=True):
        path = hd.adaptive_lasso(X[train], y[train]).path(lams)
        expected = [np.mean((y[test] - fit.predict(X[test])) ** 2) for fit in path]
        assert scores == pytest.approx(expected, rel=1e-4)
        assert path[5].objective == pytest.approx(path[5].problem.solve().objective)


def test_riboflavin_error_is_not_optimistic(reference):
    case = reference("lasso__riboflavin_wide")
    X, y = case["X"], case["y"]
    problem = hd.adaptive_lasso(X, y)
    leaking = hd.lasso(X, y, weights=problem.penalty.weights, standardize=True)
    assert leaking.cross_validate().scores.min() < 0.11
    assert 0.15 < problem.cross_validate().scores.min() < 0.3
    assert 0.15 < hd.lasso(X, y).cross_validate(relax=True).scores.min() < 0.3


def test_resamples_do_not_inherit_the_pilot():
    rng = np.random.default_rng(5)
    problem = hd.adaptive_lasso(rng.normal(size=(40, 200)), rng.normal(size=40))
    result = problem.stability_selection(n_resamples=6)
    assert result.probabilities[problem.penalty.pilot == 0].any()


def test_relaxed_lasso_refits_within_each_fold():
    X, y = draw_data(40, 30)
    folds = list(KFold(4).split(X))
    lams = [5.0, 0.8, 0.4, 0.2, 0.1]
    rows = np.c_[X, np.ones(40)]

    def refit(train, lam):
        columns = np.r_[hd.lasso(X[train], y[train], lam).solve().support, 30]
        coef = np.zeros(31)
        coef[columns] = np.linalg.lstsq(rows[train][:, columns], y[train])[0]
        return coef

    result = hd.lasso(X, y).cross_validate(folds, lams, relax=True)
    for (train, test), scores in zip(folds, result.fold_scores, strict=True):
        expected = [np.mean((y[test] - rows[test] @ refit(train, lam)) ** 2) for lam in lams]
        assert scores == pytest.approx(expected, rel=1e-5)
    for fit, lam in ((result.best, result.lam), (result.best_1se, result.lam_1se)):
        assert fit.lam == lam and fit.coef == pytest.approx(refit(slice(None), lam)[:30], abs=1e-6)


def test_relaxed_grid_ends_where_a_refit_separates_the_classes():
    X, y = draw_data(60, 100)
    result = hd.lasso(X, y > 3, loss="logistic").cross_validate(3, relax=True)
    assert len(result.lams) < 100 and result.best.status == "optimal"


def test_adaptive_lasso_ignores_a_constant_column():
    X, y = draw_data()
    fit = hd.adaptive_lasso(np.c_[X, np.ones(40)], y, 0.05).solve()
    assert fit.coef == pytest.approx([*hd.adaptive_lasso(X, y, 0.05).solve().coef, 0], abs=1e-6)


def test_slope_converges_on_collinear_columns(reference):
    case = reference("lasso__tecator_collinear")
    problem = hd.slope(case["X"], case["y"])
    assert problem.with_lam(1e-4 * problem.lam_max).solve("native").status == "optimal"
