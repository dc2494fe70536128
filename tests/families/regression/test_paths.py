"""Whole paths, whose fits start from each other and are checked together."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.families.regression.solvers import quadratic
from tests.families.regression.literal import HUBER_DELTA, literal_optimum, make_data

SMOOTH = {"squared": "squared", "logistic": "logistic", "poisson": "poisson"}
SMOOTH["huber"] = hd.losses.Huber(HUBER_DELTA)


def sum_group_norms(b):
    return 2 * cp.sum(cp.norm(cp.reshape(b, (-1, 4), order="C"), axis=1))


def make_bounded_problem(X, y, **options):
    problem = hd.lasso(X, y, **options)
    return problem.subject_to(problem.variable >= -0.2, problem.variable <= 0.5)


KINDS = {
    "lasso": (hd.lasso, cp.norm1, None),
    "net": (hd.elastic_net, lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4, None),
    "group": (
        lambda X, y, **options: hd.group_lasso(X, y, None, np.arange(X.shape[1]) // 4, **options),
        sum_group_norms,
        None,
    ),
    "box": (make_bounded_problem, cp.norm1, lambda b: [b >= -0.2, b <= 0.5]),
}


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", SMOOTH)
def test_a_default_path_matches_the_literal_model(loss, kind, form):
    X, y = make_data(2, 50, 160, loss)
    X, weights = np.where(abs(X) > 0.8, X, 0), np.arange(50) % 4
    factory, penalty, constraints = KINDS[kind]
    path = factory(form(X), y, loss=SMOOTH[loss], sample_weight=weights).path(solver="native")
    for fit in path[20], path[70]:
        best, _ = literal_optimum(
            X, y, lambda b, lam=fit.lam: lam * penalty(b), loss, constraints, weights=weights
        )
        assert fit.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("density", [None, 0.1, 0.6])
def test_a_tall_path_is_that_of_all_the_rows(density, intercept):
    X, y = make_data(3, 600, 12)
    rng = np.random.default_rng(0)
    if density:
        X *= rng.random(X.shape) < density
    X[:, 5], weights = 100 + rng.normal(size=600), rng.integers(0, 4, 600)
    given = sp.csr_array(X) if density else X
    path = hd.lasso(given, y, intercept=intercept, sample_weight=weights).path()
    assert not path.coefs[0].any()
    for fit in path[9::30]:
        best, coef = literal_optimum(
            X, y, lambda b, lam=fit.lam: lam * cp.norm1(b), intercept=intercept, weights=weights
        )
        loss = np.average((y - fit.intercept - X @ fit.coef) ** 2, weights=weights) / 2
        assert fit.objective == pytest.approx(loss + fit.lam * abs(fit.coef).sum(), rel=1e-10)
        assert fit.objective == pytest.approx(best, rel=1e-8)
        np.testing.assert_allclose(fit.coef, coef, atol=1e-5)


def test_descent_on_a_large_sparse_support_follows_the_exact_path():
    rng = np.random.default_rng(0)
    X = sp.random_array((1500, 1600), density=0.004, rng=rng, data_sampler=rng.standard_normal)
    y = X @ rng.normal(size=1600) + rng.normal(size=1500)
    swept, exact = (hd.lasso(form, y).path(solver="native") for form in (X, X.toarray()))
    assert np.count_nonzero(swept[-1].coef) > 800
    np.testing.assert_allclose(swept.objectives, exact.objectives, rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_a_row_whose_gradient_underflows_leaves_the_gap_finite(form):
    X, y = make_data(4, 200, 6, "logistic")
    X[0], y[0] = [3e3, -3e3, 0, 0, 0, 0], 1
    path = hd.lasso(form(X), y, loss="logistic").path(np.geomspace(0.1, 1e-3, 30), solver="native")
    assert path.status == "optimal" and path[-1].linear_predictor()[0] > 1000


@pytest.mark.parametrize("loss", SMOOTH)
def test_a_distant_warm_start_changes_nothing(loss):
    X, y = make_data(5, 60, 10, loss)
    problem = hd.lasso(X, y, 0.02, loss=SMOOTH[loss])
    with warnings.catch_warnings(action="error"):
        wild = problem.solve("native", warm_start=1e3 * np.cos(np.arange(10)))
    assert wild.objective == pytest.approx(problem.solve().objective, rel=1e-6)


def test_the_fits_of_a_path_are_independent():
    X, y = make_data(6)
    path = hd.lasso(X, y).path()
    fit = pickle.loads(pickle.dumps(path[40]))
    assert fit.problem.lam == fit.lam == path.lams[40] and fit.certificate.gap == path.gaps[40]
    assert fit.problem.objective(fit.coef) == pytest.approx(path.objectives[40], rel=1e-12)
    np.testing.assert_allclose(fit.predict(), X @ path.coefs[40] + path.intercepts[40])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(path))[10:20].coefs, path.coefs[10:20])


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("loss", ["squared", "logistic", "sqrt"])
def test_a_gram_matrix_is_formed_in_blocks_or_times_out(loss, form, monkeypatch):
    X, y = make_data(7, 90, 40, loss)
    problem = hd.lasso(form(X), y, loss=loss)
    lams = problem.lam_max * np.geomspace(1, 0.01, 10)
    whole = problem.path(lams)
    monkeypatch.setattr(quadratic, "GRAM_BUDGET", 1.0)
    monkeypatch.setattr(quadratic, "SMALL_GRAM_SIDE", 7)
    np.testing.assert_allclose(
        problem.path(lams, solver="native").objectives, whole.objectives, 1e-6
    )

    def raise_timeout(*_):
        raise TimeoutError

    monkeypatch.setattr(quadratic.Quadratic, "get_gram", raise_timeout)
    with warnings.catch_warnings(action="ignore"):
        cut = problem.path(lams, solver="native")
    assert (cut.objectives - cut.gaps <= whole.objectives * (1 + 1e-12)).all()
