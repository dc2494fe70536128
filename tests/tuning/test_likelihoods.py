"""Deviances, dispersion and frequency weights in tuning, and where a default grid ends."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import hdcvx as hd
from hdcvx.solvers.conic.solver import ConicSolver


def make_counts(n=90, p=4, level=0.0):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(n, p))
    return X, rng.poisson(np.exp(level + X[:, 0]))


class CvxpyPoisson(hd.losses.Loss):
    def cvxpy(self, eta, y):
        return cp.exp(eta) - cp.multiply(y, eta)


@pytest.mark.parametrize("loss", ["poisson", CvxpyPoisson()])
def test_poisson_folds_are_scored_by_half_the_deviance(loss):
    X, y = make_counts(45)
    folds = list(KFold(3).split(X))
    expected = [
        mean_poisson_deviance(
            y[test], hd.lasso(X[train], y[train], 0.2, loss="poisson").solve().predict(X[test])
        )
        for train, test in folds
    ]
    result = hd.lasso(X, y, loss=loss).cross_validate(folds, [0.2])
    np.testing.assert_allclose(2 * result.fold_scores[:, 0], expected, rtol=2e-3)


def test_one_standard_error_rule_keeps_the_signal_in_large_counts():
    X, y = make_counts(level=5.0)
    fit = hd.lasso(X, y, loss="poisson").cross_validate().best_1se
    assert fit.coef[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_integer_weights_score_as_repeated_rows(loss):
    X, y = make_counts()
    y = y > 0 if loss == "logistic" else y
    counts = np.random.default_rng(0).integers(0, 9, len(y))
    options = {"lams": [0.2, 0.05, 0.01], "tol": 1e-10}
    expected = hd.lasso(X.repeat(counts, 0), y.repeat(counts), loss=loss).select(**options)
    actual = hd.lasso(X, y, loss=loss, sample_weight=counts).select(**options)
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-6)


def test_poisson_criterion_divides_by_the_pearson_dispersion():
    X, y = make_counts()
    y = 7 * y
    result = hd.lasso(X, y, loss="poisson").select("aic", [0.5])
    means = result.best.predict(X)
    dispersion = np.sum((y - means) ** 2 / means) / (90 - result.df[0])
    expected = 90 * mean_poisson_deviance(y, means) / dispersion + 2 * result.df[0]
    assert result.scores[0] == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_overdispersed_counts_select_no_noise(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 40))
    y = rng.poisson(np.exp(2 + X[:, 0] / 2) * rng.gamma(1.0, size=600))
    assert hd.lasso(X, unit * y, loss="poisson").select().best.support.tolist() == [0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["cross_validate", "select"])
def test_a_level_of_zero_counts_ends_the_grid_without_a_conic_solve(method, monkeypatch):
    monkeypatch.setattr(ConicSolver, "solve", lambda *_: pytest.fail("a conic solver was called"))
    levels = np.arange(120) % 3
    y = np.random.default_rng(0).poisson(np.array([0, 3, 6])[levels])
    problem = hd.group_lasso(np.eye(3)[levels], y, groups=[0, 0, 0], loss="poisson")
    result = getattr(problem, method)()
    assert result.lams[-1] > 1e-8 * result.lams[0]
    expected = [y[levels == level].mean() for level in range(3)]
    np.testing.assert_allclose(result.best.predict(np.eye(3)), expected, atol=0.02)


@pytest.mark.filterwarnings("error")
def test_only_a_classifier_is_called_separable():
    X, _ = make_counts()
    result = hd.lasso(X, 1e7 * X[:, 0] + X[:, 1]).cross_validate()
    assert result.best.coef[1] == pytest.approx(1, abs=0.05)
    with pytest.warns(UserWarning, match="may be separable") as caught:
        hd.lasso(np.sign(X), X[:, 0] > 0, loss="logistic").cross_validate()
    assert caught[0].filename == __file__


@pytest.mark.parametrize("method", ["path", "cross_validate", "select"])
def test_default_grid_ends_above_an_unbounded_objective(method):
    X, y = make_counts(30)
    X[:, -1] = 0.0
    problem = hd.lasso(X, y)
    problem = problem.plus(-0.05 * problem.variable[-1])  # Unbounded for λ < 0.05.
    options = {"cv": 2} if method == "cross_validate" else {}
    assert 0.05 < getattr(problem, method)(**options).lams.min() < 0.06
    with pytest.raises(hd.UnboundedError):
        getattr(problem, method)(lams=[0.1, 0.01], **options)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_splitter_receives_the_data(loss):
    X, y = make_counts()
    y = np.where(y > 0, "some", "none") if loss == "logistic" else y
    received = []

    class RecordingSplitter:
        def split(self, X, y, groups):
            received.extend([X, y])
            return KFold(2).split(X)

    hd.lasso(X, y, loss=loss).cross_validate(RecordingSplitter(), [0.1])
    np.testing.assert_allclose(received[0], X)
    assert received[1].tolist() == pytest.approx(y.tolist())
