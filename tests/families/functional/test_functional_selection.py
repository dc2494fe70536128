"""Selecting scalar covariates in functional regression: their units, and refits."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import hdcvx as hd
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify

UNITS = np.array([1e-4, 1, 30, 1, 1, 1, 1, 1e6])


def simulate_curves(seed=0):
    """Y, X and Z, of which the first three columns are active."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 5))
    Z = rng.normal(size=(60, 8))
    signal = Z[:, :3] @ [2, -1, 1] + X.mean(axis=1)
    return np.outer(signal, np.linspace(0, 1, 6)) + rng.normal(size=(60, 6)), X, Z


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
@pytest.mark.parametrize("intercept", [False, True])
def test_standardize_equals_a_fit_to_scaled_columns(solver, intercept):
    Y, X, Z = simulate_curves()
    settings = {"lam": 150, "intercept": intercept, "curve_ridge": 0.1}
    expected = hd.functional_regression(Y, X, Z / Z.std(axis=0), **settings).solve(tol=1e-12)
    problem = hd.functional_regression(Y, X, Z * UNITS, **settings, standardize=True)
    fit = problem.solve(solver, tol=1e-9)
    stds = (Z * UNITS).std(axis=0)[:, None]
    assert fit.certified and fit.selected == expected.selected == [0, 1, 2]
    assert problem.objective(fit.coef) == pytest.approx(expected.objective, rel=1e-8)
    np.testing.assert_allclose(fit.coef * stds, expected.coef, atol=1e-4)
    np.testing.assert_allclose(fit.curves([0.3]) * stds, expected.curves([0.3]), atol=1e-4)
    np.testing.assert_allclose(fit.predict(X, Z * UNITS), expected.predict(), atol=1e-3)
    np.testing.assert_allclose(fit.refit().predict(), expected.refit().predict(), atol=1e-3)


def test_standardized_constraints_are_in_the_units_of_the_input():
    Y, X, Z = simulate_curves()
    scaled = hd.functional_regression(Y, X, Z / Z.std(axis=0), 150)
    expected = scaled.subject_to(scaled.variable[2] <= 0.3).to_cvxpy().solve("CLARABEL")
    Z[:, 2] *= 30
    problem = hd.functional_regression(Y, X, Z, 150, standardize=True)
    problem = problem.subject_to(problem.variable[2] <= 0.3 / Z[:, 2].std())
    assert problem.solve().objective == pytest.approx(expected, rel=1e-6)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6)


def test_standardized_tuning_does_not_depend_on_units():
    Y, X, Z = simulate_curves()
    Z[:, 2] = 1.0
    problems = [hd.functional_regression(Y, X, each, standardize=True) for each in (Z, Z * UNITS)]
    for tune in (lambda each: each.select("bic"), lambda each: each.cross_validate(3, [200, 20])):
        expected, actual = map(tune, problems)
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-5)


def test_column_constant_up_to_rounding_is_not_selected():
    Y, X, Z = simulate_curves()
    Z[:, -1] = np.random.default_rng(0).dirichlet(np.ones(7), len(Z)).sum(axis=1)
    fit = hd.functional_regression(Y, X, Z, 0.1, intercept=True, standardize=True).solve()
    assert fit.selected == list(range(7))


@pytest.mark.parametrize("method", ["cross_validate", "select"])
def test_tuning_refuses_incomparable_units_unless_standardize_is_stated(method):
    Y, X, Z = simulate_curves()
    table = pd.DataFrame(Z, columns=[*"abcdefg", "income"])
    table["income"] *= 1e4
    problem = hd.functional_regression(Y, X, table)
    with pytest.raises(ValueError, match=r"'income'.*standardize=True.*standardize=False"):
        getattr(problem, method)()
    stated = hd.functional_regression(Y, X, table, 150, standardize=False)
    assert problem.with_lam(150).solve().objective == stated.solve().objective


@pytest.mark.parametrize("scale", [1e4, 1e13])
def test_default_grid_reaches_ordinary_covariates(scale):
    Y, X, Z = simulate_curves()
    Z[:, -1] *= scale
    problem = hd.functional_regression(Y, X, Z, standardize=False)
    results = [problem.select("ebic"), problem.cross_validate(3, operator_ridge=1, curve_ridge=0.1)]
    for fit in [problem.path()[-1], *(result.best for result in results)]:
        assert {0, 1, 2} <= set(fit.selected)


@pytest.mark.parametrize("row_count", [6, 60])
def test_gap_is_tight_and_valid_beside_a_very_large_covariate(row_count):
    Y, X, Z = (table[:row_count] for table in simulate_curves())
    moderate = hd.functional_regression(Y, X, Z * np.r_[1e6, np.ones(7)], 5).solve(tol=1e-9)
    problem = hd.functional_regression(Y, X, Z * np.r_[1e13, np.ones(7)], 5)
    fit = problem.solve("native", tol=1e-9)
    # At either scale the first curve's penalties are negligible.
    assert fit.objective == pytest.approx(moderate.objective, rel=1e-5)
    for rows in (slice(1), slice(None)):
        coef = fit.coef.copy()
        coef[rows] *= 1.01
        certificate = certify(problem, Point(coef))
        assert certificate.gap >= (1 - 1e-6) * (certificate.objective - fit.objective) > 0


@pytest.mark.parametrize(
    "customise",
    [
        lambda curves: (0, [cp.sum(curves, axis=0) == 0]),
        lambda curves: (10 * cp.sum_squares(cp.sum(curves, axis=0)), []),
    ],
)
def test_customised_refit_equals_a_fit_to_the_selected_covariates(customise):
    def solve_customised(problem):
        term, constraints = customise(problem.variable)
        return problem.plus(term).subject_to(constraints).solve()

    Y, X, Z = simulate_curves()
    fit = solve_customised(hd.functional_regression(Y, X, Z, 250))
    assert 0 < len(fit.selected) < Z.shape[1]
    refit = fit.refit()
    expected = solve_customised(hd.functional_regression(Y, X, Z[:, fit.selected], 0))
    assert refit.selected == fit.selected
    np.testing.assert_allclose(refit.coef[fit.selected], expected.coef, atol=1e-3)
