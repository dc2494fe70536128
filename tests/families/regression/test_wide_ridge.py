import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import hdcvx as hd
from hdcvx.families.regression.solvers.ridge import WideRidge


def make_wide_data(row_count=25, column_count=60):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) * (rng.random((row_count, column_count)) < 0.6)
    return X, X[:, :10].sum(axis=1) + rng.normal(size=row_count) + 3


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_path_matches_scikit_learn_with_one_decomposition(convert, intercept, monkeypatch):
    X, y = make_wide_data(30, 2000)
    weights = np.arange(30) % 3
    shapes = []
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda a: shapes.append(a.shape) or eigh(a))
    path = hd.elastic_net(
        convert(X), y, l1_ratio=0, sample_weight=weights, intercept=intercept
    ).path()
    assert path.status == "optimal"
    assert shapes == [(30, 30)]
    for fit in (path[0], path[len(path) // 2], path[-1]):
        peer = Ridge(fit.lam * weights.sum(), fit_intercept=intercept).fit(X, y, weights)
        assert_allclose(fit.coef, peer.coef_, atol=1e-8 * np.abs(peer.coef_).max())


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber", "quantile", "sqrt"])
def test_every_loss_matches_cvxpy_with_free_and_fixed_columns(loss, convert):
    X, y = make_wide_data()
    X[:, 5] = 2.0
    response = {"logistic": y > 3, "poisson": np.round(np.abs(y))}.get(loss, y)
    options = {
        "weights": np.r_[0, np.inf, np.linspace(0.5, 2, 58)],
        "sample_weight": np.arange(25) % 5,
        "standardize": True,
    }
    problem = hd.elastic_net(convert(X), response, 0.3, l1_ratio=0, loss=loss, **options)
    fit = problem.solve(WideRidge())
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-5)
    assert fit.coef[1] == fit.coef[5] == 0


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_columns_in_very_different_units_are_certified(loss):
    X, y = make_wide_data()
    X[:, :2] *= [1e7, 1e-7]
    problem = hd.elastic_net(X, y > 3, l1_ratio=0, loss=loss)
    assert problem.path(np.logspace(2, -3, 6), solver=WideRidge()).status == "optimal"


def test_constraints_go_to_another_solver():
    problem = hd.elastic_net(*make_wide_data(), 0.1, l1_ratio=0)
    constrained = problem.subject_to(problem.variable >= 0)
    expected = constrained.to_cvxpy().solve("CLARABEL")
    assert constrained.solve().objective == pytest.approx(expected, rel=1e-5)
