"""Column units in regression change points and best subset."""

import numpy as np
import pandas as pd
import pytest

import hdcvx as hd


def make_sign_change(seed, scale):
    """The coefficients change sign at row 70; the last column is irrelevant and scaled."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(140, 6))
    y = np.repeat([1.5, -1.5], 70) * (X[:, 0] - X[:, 1]) + rng.normal(size=140)
    return pd.DataFrame(X * [1, 1, 1, 1, 1, scale], columns=list("abcdef")), y


@pytest.mark.parametrize(("scale", "standardize"), [(50, None), (1e5, False), (1e5, True)])
@pytest.mark.parametrize("seed", range(3))
def test_large_column_does_not_hide_the_change(seed, scale, standardize):
    X, y = make_sign_change(seed, scale)
    fit = hd.regression_change_points(X, y, standardize=standardize).solve()
    assert fit.status == "optimal" and hd.metrics.hausdorff(fit, [70]) <= 4
    assert hd.metrics.hausdorff(fit.refine(), [70]) <= 4


def test_default_grid_reaches_ordinary_columns():
    problem = hd.regression_change_points(*make_sign_change(0, 1e4), gamma=40, standardize=False)
    assert hd.metrics.hausdorff(problem.select("bic").best, [70]) <= 4


@pytest.mark.parametrize("method", ["solve", "select", "cross_validate"])
def test_choosing_lam_refuses_a_dominant_column(method):
    problem = hd.regression_change_points(*make_sign_change(0, 1e3), gamma=40)
    with pytest.raises(ValueError, match=r"'f'.*standardize=True.*standardize=False"):
        getattr(problem, method)()
    assert problem.with_lam(3).solve().status == "optimal"


def test_standardize_solves_the_rescaled_problem():
    X, y = make_sign_change(0, 1e3)
    stds = X.std(ddof=0).to_numpy()
    actual = hd.regression_change_points(X, y, 1, 30, standardize=True).solve()
    expected = hd.regression_change_points(X / stds, y, 1, 30).solve()
    assert actual.objective == pytest.approx(expected.objective)
    assert actual.problem.lam_max == pytest.approx(expected.problem.lam_max)
    np.testing.assert_allclose(actual.coef * stds, expected.coef, atol=1e-9)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X / stds))


@pytest.mark.parametrize("method", ["select", "cross_validate"])
def test_best_subset_tuning_ignores_units(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 7))
    y = X[:, [0, 3, 6]].sum(axis=1) + rng.normal(size=80)
    scales = np.geomspace(1e-6, 1e6, 7)
    expected = getattr(hd.best_subset(X, y), method)()
    actual = getattr(hd.best_subset(X * scales, y), method)()
    assert actual.lam == pytest.approx(expected.lam)
    np.testing.assert_allclose(actual.best.coef * scales, expected.best.coef)
