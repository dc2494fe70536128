"""The Dantzig selector on columns of very different scales."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd

rng = np.random.default_rng(0)
Z = rng.normal(size=(80, 8)) + 1
y = Z[:, 1:4] @ [2, -2, 1.5] + rng.normal(size=80)
SCALES = np.array([1e6, 1, 1, 1, 1, 1, 1, 0.1])
X = Z * SCALES


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
def test_standardize_solves_the_problem_on_unit_variance_columns(convert, intercept, solver):
    columns = (X - intercept * X.mean(axis=0)) / X.std(axis=0)
    coef = cp.Variable(8)
    correlations = columns.T @ (y - columns @ coef) / 80
    expected = cp.Problem(cp.Minimize(cp.norm1(coef)), [cp.abs(correlations) <= 0.2]).solve(
        "CLARABEL"
    )
    problem = hd.dantzig_selector(convert(X), y, 0.2, intercept=intercept, standardize=True)
    fit = problem.solve(solver)
    assert fit.certified and fit.objective == pytest.approx(expected, rel=1e-6)
    assert problem.objective(fit.coef) == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(fit.coef * X.std(axis=0), coef.value, atol=1e-6)


@pytest.mark.parametrize("method", ["cross_validate", "select"])
def test_tuning_refuses_unstated_units(method):
    with pytest.raises(ValueError, match=r"column 0 .*standardize=True.*standardize=False"):
        getattr(hd.dantzig_selector(X, y), method)()
    assert hd.dantzig_selector(X, y, 0.2).solve().status == "optimal"


@pytest.mark.parametrize("standardize", [True, False])
def test_tuning_finds_the_ordinary_columns(standardize):
    problem = hd.dantzig_selector(X, y, standardize=standardize)
    for result in (problem.cross_validate(), problem.select()):
        np.testing.assert_allclose(result.best.coef[1:4], [2, -2, 1.5], atol=0.4)


def test_standardized_cross_validation_does_not_depend_on_units():
    unscaled, scaled = (hd.dantzig_selector(each, y, standardize=True) for each in (Z, X))
    np.testing.assert_allclose(
        scaled.cross_validate().best.coef * SCALES, unscaled.cross_validate().best.coef, atol=1e-7
    )
