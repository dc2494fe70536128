import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hdcvx as hd
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify
from hdcvx.rkhs import Gaussian, Matern, Sobolev

SOLVERS = ["native", "clarabel", "scs"]
RIDGES = {"operator_ridge": 0.02, "curve_ridge": 0.3}


def simulate_curves(T=20, n1=6, n2=7, p=4, seed=0, correlation=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(T, n1))
    r = np.linspace(0, 1, n2)
    Z = np.sqrt(1 - correlation) * rng.normal(size=(T, p))
    Z += np.sqrt(correlation) * rng.normal(size=(T, 1))
    Y = np.outer(X.mean(axis=1), 3 * r) + np.outer(Z[:, 0], 2 * np.cos(3 * r))
    return Y + np.outer(Z[:, -1], r - 1) + 0.3 * rng.normal(size=(T, n2)), X, Z


def exponential_kernel(a, b):
    return np.exp(-3 * np.abs(a[:, None] - b[None, :]))


def solve_literal_model(
    Y, X, Z, lam, kernel=exponential_kernel, r=None, s=None, intercept=False, customize=None
):
    """The model in the representer coefficients R and B: its value, R and B."""
    (T, n2) = Y.shape
    n1 = X.shape[1]
    r = np.linspace(0, 1, n2) if r is None else r
    s = np.linspace(0, 1, n1) if s is None else s
    K1 = kernel(r, r)
    K2 = kernel(s, s)
    root1, root2 = (V * np.sqrt(np.maximum(d, 0)) for d, V in map(np.linalg.eigh, (K1, K2)))
    R = cp.Variable((n2, n1))
    B = cp.Variable((n2, Z.shape[1]))
    level = cp.Variable((n2, 1)) @ np.ones((1, T)) if intercept else 0
    term, constraints = customize((K1 @ B).T) if customize else (0, [])
    objective = (
        cp.sum_squares(Y.T - level - K1 @ R @ K2 @ X.T / n1 - K1 @ B @ Z.T)
        + RIDGES["operator_ridge"] * cp.sum_squares(root1.T @ R @ root2)
        + RIDGES["curve_ridge"] * cp.sum_squares(root1.T @ B)
        + lam * cp.sum(cp.norm(K1 @ B, axis=0)) / np.sqrt(n2)
    )
    value = cp.Problem(cp.Minimize(objective + term), constraints).solve("CLARABEL")
    return value, R.value, B.value


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", [exponential_kernel, Sobolev(), Gaussian(), Matern(nu=2.5)])
def test_agrees_with_the_literal_model(solver, kernel):
    Y, X, Z = simulate_curves()
    fit = hd.functional_regression(Y, X, Z, 25, kernel=kernel, **RIDGES).solve(solver)
    assert fit.certified and fit.selected == [0, 3]
    assert fit.objective == pytest.approx(solve_literal_model(Y, X, Z, 25, kernel)[0], rel=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
def test_surface_curves_and_predictions_off_uneven_grids(intercept):
    Y, X, Z = simulate_curves()
    rng = np.random.default_rng(1)
    r, s, new_r, new_s = (rng.random(size) for size in (7, 6, 11, 5))
    settings = {"kernel": exponential_kernel, "r": r, "s": s, "intercept": intercept}
    value, R, B = solve_literal_model(Y, X, Z, 10, **settings)
    fit = hd.functional_regression(Y, X, Z, 10, **settings, **RIDGES).solve(tol=1e-12)
    assert fit.objective == pytest.approx(value, rel=1e-7)
    surface = exponential_kernel(new_r, r) @ R @ exponential_kernel(s, new_s)
    np.testing.assert_allclose(fit.surface(new_r, new_s), surface, atol=1e-3)
    np.testing.assert_allclose(fit.curves(new_r), B.T @ exponential_kernel(r, new_r), atol=1e-3)
    expected = fit.intercept + X[:3] @ fit.surface().T / 6 + Z[:3] @ fit.coef
    np.testing.assert_allclose(fit.predict(X[0], Z[0]), expected[0], atol=1e-9)
    for predicted in (fit.predict(X[:3], Z[:3]), fit.predict()[:3], fit.predict(r=r)[:3]):
        np.testing.assert_allclose(predicted, expected, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_either_covariate_may_be_absent(solver):
    Y, X, Z = simulate_curves()
    settings = {"kernel": exponential_kernel, **RIDGES}
    fit = hd.functional_regression(Y, None, Z, 25, **settings).solve(solver)
    assert fit.objective == pytest.approx(solve_literal_model(Y, 0 * X, Z, 25)[0], rel=1e-6)
    np.testing.assert_allclose(fit.predict(Z=Z), Z @ fit.coef, atol=1e-10)
    fit = hd.functional_regression(Y, X, None, **settings).solve(solver)
    assert fit.objective == pytest.approx(solve_literal_model(Y, X, 0 * Z, 25)[0], rel=1e-6)
    assert fit.selected == [] and fit.curves().shape == (0, 7)
    np.testing.assert_allclose(fit.predict(X), X @ fit.surface().T / 6, atol=1e-10)


@given(
    st.tuples(*[st.integers(1, size) for size in (15, 6, 6, 12)]),
    st.sampled_from([0.0, 0.999, 1.0]),
    st.sampled_from([0.0, 1e-3, 0.1, 0.9]),
    st.integers(0, 999),
)
def test_the_gap_bounds_the_error(shape, correlation, fraction, seed):
    Y, X, Z = simulate_curves(*shape, seed, correlation)
    problem = hd.functional_regression(Y, X, Z, kernel=exponential_kernel, **RIDGES)
    problem = problem.with_lam(fraction * problem.lam_max)
    fit = problem.solve("native", tol=1e-10)
    assert fit.objective == pytest.approx(
        solve_literal_model(Y, X, Z, fit.lam)[0], rel=1e-6, abs=1e-7
    )
    for size in (1e-3, 1.0):
        moved = fit.coef + size * np.random.default_rng(seed).normal(size=fit.coef.shape)
        certificate = certify(problem, Point(moved))
        assert certificate.gap >= (certificate.objective - fit.objective) * (1 - 1e-6) > 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("a", "b"), [(1e-8, 1), (1e8, 1e-8), (1, 1e8)])
def test_fit_is_equivariant_to_scale(solver, a, b):
    Y, X, Z = simulate_curves()
    plain = hd.functional_regression(Y, X, Z, 25, **RIDGES).solve(tol=1e-12)
    ridges = {name: value * b**2 for name, value in RIDGES.items()}
    fit = hd.functional_regression(a * Y, b * X, b * Z, 25 * a * b, **ridges).solve(solver)
    np.testing.assert_allclose(fit.coef * b / a, plain.coef, atol=1e-4)


def test_an_intercept_absorbs_offsets():
    tables = simulate_curves()
    plain = hd.functional_regression(*tables, 25, intercept=True).solve()
    fit = hd.functional_regression(*(table + 1e9 for table in tables), 25, intercept=True).solve()
    assert fit.objective == pytest.approx(plain.objective, rel=1e-6)
    np.testing.assert_allclose(fit.predict() - 1e9, plain.predict(), atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", ["gaussian", lambda a, b: 1 + np.outer(a, b)])
def test_singular_kernels(solver, kernel):
    Y, X, Z = simulate_curves(30, 25, 40)
    problem = hd.functional_regression(Y, X, Z, 200, kernel=kernel, **RIDGES)
    fit = problem.solve(solver)
    assert fit.status == "optimal" and fit.selected == [0, 3]
    np.testing.assert_allclose(fit.curves(np.linspace(0, 1, 40)), fit.coef, atol=1e-7)
    assert problem.objective(np.eye(4, 40)) == np.inf
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(fit.objective, rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_lam_max_is_where_the_first_curve_enters(solver):
    problem = hd.functional_regression(*simulate_curves())
    assert problem.with_lam(problem.lam_max).solve(solver).selected == []
    assert problem.with_lam(0.9999 * problem.lam_max).solve(solver).selected == [0]


def test_paths_on_wide_correlated_covariates_meet_the_tolerance():
    path = hd.functional_regression(*simulate_curves(30, 10, 15, 80, correlation=0.99)).path(
        tol=1e-9
    )
    path = pickle.loads(pickle.dumps(path))
    assert path.status == "optimal" and {fit.solver for fit in path} == {"native"}


@pytest.mark.parametrize("solver", ["auto", "clarabel", "scs"])
@pytest.mark.parametrize(
    "customize",
    [
        lambda curves: (0, [curves >= 0]),
        lambda curves: (0, [cp.sum(curves[0]) == 1]),
        lambda curves: (5 * cp.norm(curves, "fro"), []),
    ],
)
def test_customized_fit_matches_the_literal_model(solver, customize):
    Y, X, Z = simulate_curves()
    problem = hd.functional_regression(Y, X, Z, 40, kernel=exponential_kernel, **RIDGES)
    term, constraints = customize(problem.variable)
    fit = problem.plus(term).subject_to(constraints).solve(solver)
    value, _, B = solve_literal_model(Y, X, Z, 40, customize=customize)
    assert fit.objective == pytest.approx(value, rel=2e-6)
    assert fit.selected == np.flatnonzero(np.abs(B).max(axis=0) > 1e-4).tolist()


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
@pytest.mark.parametrize("kernel", ["sobolev", "gaussian"])
def test_constraints_on_a_fine_grid(solver, kernel):
    problem = hd.functional_regression(*simulate_curves(30, 25, 40), 100, kernel=kernel, **RIDGES)
    fit = problem.subject_to(problem.variable >= 0).solve(solver)
    assert fit.coef.min() > -1e-8 and fit.objective > problem.solve().objective


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_sobolev_kernel_reproduces_its_norm(order):
    grid = np.linspace(0, 1, 60)
    f = np.polynomial.Polynomial([1, -2, 0.5, 3])
    means = [f.deriv(j).integ()(1) for j in range(order)]
    norm = np.sum(np.square(means)) + (f.deriv(order) ** 2).integ()(1)
    interpolated = f(grid) @ np.linalg.solve(Sobolev(order)(grid, grid), f(grid))
    assert interpolated == pytest.approx(norm, rel=3e-2)


def test_cross_validation_scores_are_errors_on_held_out_curves():
    Y, X, Z = simulate_curves(30)
    train = np.arange(20)
    test = np.arange(20, 30)
    problem = hd.functional_regression(Y, X, Z, intercept=True)
    tuned = problem.cross_validate([(train, test)] * 2, lams=[9.0])
    fit = hd.functional_regression(Y[train], X[train], Z[train], 9, intercept=True).solve()
    errors = Y[test] - fit.predict(X[test], Z[test])
    assert tuned.scores[0] == pytest.approx(np.mean(errors**2), rel=1e-4)


def test_selection_refit_and_verify():
    Y, X, Z = simulate_curves(200)
    fit = hd.functional_regression(Y, X, Z).select("ebic").best
    assert fit.selected == [0, 3]
    alone = hd.functional_regression(Y, X, Z[:, [0, 3]], 0).solve()
    np.testing.assert_allclose(fit.refit().coef[[0, 3]], alone.coef, atol=1e-4)
    report = hd.verify(fit.problem.with_lam(1.7 * fit.lam), {"other": fit.coef})
    assert not report.ok and report["other"].implied_lam == pytest.approx(fit.lam, rel=1e-3)


def test_frames_are_matched_by_label():
    Y, X, Z = simulate_curves()
    plain = hd.functional_regression(Y, X, Z, 25).solve()
    Y, X, Z = (pd.DataFrame(table).reindex(range(21)) for table in (Y, X, Z))
    Z.columns = ["$a$", "b", "c", "d"]
    fit = hd.functional_regression(Y, X[::-1], Z, 25, r=np.arange(7), s=np.arange(6)).solve()
    assert fit.selected == ["$a$", "d"]
    np.testing.assert_allclose(fit.to_frame()["d"], plain.coef[3], atol=1e-8)
    np.testing.assert_allclose(fit.predict(X[:5], Z.iloc[:5, ::-1]), plain.predict()[:5], atol=1e-8)
    assert fit.plot().get_legend().get_texts()[0].get_text() == r"\$a\$"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": None, "Z": None}, "both None"),
        ({"Z": np.ones((3, 2))}, "Z has 3 rows"),
        ({"X": np.full((20, 2), np.nan)}, "X has a missing value"),
        ({"curve_ridge": 0}, "curve_ridge"),
        ({"operator_ridge": -1}, "operator_ridge"),
        ({"r": [0, 1]}, "r has 2 entries"),
        ({"kernel": "spline"}, "kernel is 'spline'"),
        ({"kernel": lambda a, b: a - b}, "must return"),
        ({"kernel": lambda a, b: np.abs(a[:, None] - b)}, "semidefinite"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        hd.functional_regression(**dict(zip("YXZ", simulate_curves(), strict=True)) | changes)
