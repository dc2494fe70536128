"""Tuning when columns have very different scales."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import hdcvx as hd

FACTORIES = {
    "lasso": hd.lasso,
    "elastic net": hd.elastic_net,
    "group lasso": lambda X, y, **options: hd.group_lasso(
        X, y, groups=np.arange(X.shape[1]) // 2, **options
    ),
}


def make_regression(n=60, p=12, loss="squared"):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(n, p))
    signal = X[:, 0] - X[:, 1]
    responses = {"logistic": signal + rng.logistic(size=n) / 3 > 0}
    responses["poisson"] = rng.poisson(np.exp(signal / 2))
    X[:, -1] *= 1e5
    return pd.DataFrame(X).add_prefix("x"), responses.get(loss, signal + rng.normal(size=n) / 2)


@pytest.mark.parametrize("method", ["cross_validate", "select", "stability_selection"])
@pytest.mark.parametrize("factory", FACTORIES)
def test_tuning_names_the_large_column_and_both_fixes(factory, method):
    with pytest.raises(ValueError, match=r"'x11'.*standardize=True.*standardize=False"):
        getattr(FACTORIES[factory](*make_regression()), method)()


def test_unstated_standardize_has_the_objective_of_false():
    X, y = make_regression()
    expected = hd.lasso(X, y, 0.1, standardize=False).solve()
    np.testing.assert_array_equal(hd.lasso(X, y, 0.1).solve().coef, expected.coef)


@pytest.mark.parametrize("weight", [0.0, np.inf, 1e5])
def test_weights_that_cancel_the_units_are_accepted(weight):
    problem = hd.lasso(*make_regression(), weights={"x11": weight})
    assert problem.select().best.coef[:2].all()


def test_only_dense_columns_of_a_sparse_matrix_are_checked():
    table, y = make_regression()
    X = table.to_numpy(copy=True)
    with pytest.raises(ValueError, match="standardize"):
        hd.lasso(sp.csr_array(X), y).select()
    X[10:, -1] = 0.0
    assert hd.lasso(sp.csr_array(X), y).select().best.coef[:2].all()


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber", "quantile", "sqrt"])
@pytest.mark.parametrize("factory", FACTORIES)
def test_default_path_reaches_ordinary_columns(factory, loss):
    path = FACTORIES[factory](*make_regression(loss=loss), loss=loss, standardize=False).path()
    assert path.status == "optimal" and path[-1].coef[:2].all()


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_wide_cross_validation_matches_that_without_the_large_column(l1_ratio):
    X, y = make_regression(50, 70)
    expected = hd.elastic_net(X.iloc[:, :-1], y, l1_ratio=l1_ratio).cross_validate()
    actual = hd.elastic_net(X, y, l1_ratio=l1_ratio, standardize=False).cross_validate()
    assert actual.scores.min() == pytest.approx(expected.scores.min(), rel=0.15)


def test_tall_path_reaches_a_small_column():
    X, y = make_regression()
    X = X.iloc[:, :-1].assign(x0=X["x0"] * 1e-5)
    assert hd.lasso(X, y).path()[-1].coef[0] == pytest.approx(1e5, rel=0.3)


@pytest.mark.parametrize(("shape", "ratio"), [((60, 12), 1e-4), ((30, 70), 1e-2)])
def test_comparable_columns_keep_the_documented_grid(shape, ratio):
    X, y = make_regression(*shape)
    problem = hd.lasso(X.iloc[:, :-1], y)
    np.testing.assert_allclose(problem.path().lams, problem.lam_max * np.geomspace(1, ratio, 100))


@pytest.mark.parametrize("labelled", [True, False])
def test_unnamed_columns_have_weight_one(labelled):
    X, y = make_regression()
    expected = hd.lasso(X, y, 0.3, weights=np.arange(12) != 3).solve()
    actual = hd.lasso(X if labelled else X.to_numpy(), y, 0.3, weights={"x3" if labelled else 3: 0})
    np.testing.assert_allclose(actual.solve().coef, expected.coef)
    with pytest.raises(ValueError, match="weights"):
        hd.lasso(X if labelled else X.to_numpy(), y, weights={"age": 0})


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_rare_indicator_columns_keep_the_documented_grid(storage):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((100, 150)) < np.geomspace(0.5, 0.001, 150))
    lams = hd.lasso(storage(X), X[:, 0] + rng.normal(size=100) / 4).path().lams
    assert lams[-1] / lams[0] == pytest.approx(1e-2)


def test_extension_ends_once_noiseless_data_are_fitted():
    X = np.random.default_rng(1).normal(size=(40, 5))
    result = hd.lasso(X, X[:, 0] - X[:, 1]).cross_validate()
    assert result.lams[-1] == pytest.approx(1e-6 * result.lams[0])


@pytest.mark.parametrize("large_coef", [1e4, 1e6, 1e7])
def test_extension_finds_a_column_behind_a_large_coefficient(large_coef):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 5))
    y = large_coef * X[:, 0] + X[:, 1] + rng.normal(size=60) / 10
    assert hd.lasso(X, y).cross_validate().best.coef[1] == pytest.approx(1.0, abs=0.1)
