import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hdcvx as hd
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify

SOLVERS = ["native", "clarabel", "scs"]
FACTORIES = {
    "ball": lambda X, y, a=1, b=1, **kw: hd.least_squares(X, y, 3 * a / b, **kw),
    "dantzig": lambda X, y, a=1, b=1, **kw: hd.dantzig_selector(X, y, 0.2 * a * b, **kw),
    "pursuit": lambda X, y, a=1, b=1, **kw: hd.basis_pursuit(X, y, **kw),
}


def simulate_regression(n=15, p=30, seed=0, binary=False):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (n, p)).astype(float) if binary else rng.normal(size=(n, p)) + 0.5
    return X, 1 + X[:, :3] @ [2, -2, 1][:p] + 0.3 * X @ rng.normal(size=p) / np.sqrt(p)


def solve_literal_model(kind, X, y, intercept=True, customize=lambda b: (0, [])):
    b = cp.Variable(X.shape[1])
    if intercept:
        X = X - X.mean(axis=0)
        y = y - y.mean()
    residual = y - X @ b
    n = len(y)
    objective, constraint = {
        "ball": (cp.sum_squares(residual) / (2 * n), cp.norm1(b) <= 3),
        "dantzig": (cp.norm1(b), cp.norm_inf(X.T @ residual) / n <= 0.2),
        "pursuit": (cp.norm1(b), residual == 0),
    }[kind]
    term, constraints = customize(b)
    return cp.Problem(cp.Minimize(objective + term), [constraint, *constraints]).solve("CLARABEL")


@pytest.mark.parametrize("kind", FACTORIES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("a", "b"), [(1, 1), (1e-8, 1), (1e8, 1e-8)])
def test_agrees_with_the_literal_model_in_any_units(kind, solver, a, b):
    X, y = simulate_regression()
    fit = FACTORIES[kind](b * X, a * y, a, b).solve(solver)
    scale = a**2 if kind == "ball" else a / b
    assert fit.certified and np.count_nonzero(fit.coef) < len(y)
    assert fit.objective / scale == pytest.approx(solve_literal_model(kind, X, y), rel=1e-6)
    assert np.mean(fit.predict(b * X)) == pytest.approx(a * y.mean())


@pytest.mark.parametrize("kind", FACTORIES)
@given(st.integers(1, 25), st.integers(1, 40), st.integers(0, 999), *[st.booleans()] * 3)
def test_random_problems(kind, n, p, seed, binary, intercept, sparse):
    X, y = simulate_regression(n, p, seed, binary)
    y = y - (not intercept)
    problem = FACTORIES[kind](sp.csr_array(X) if sparse else X, y, intercept=intercept)
    fit = problem.solve("native", tol=1e-9)
    assert fit.objective == pytest.approx(
        solve_literal_model(kind, X, y, intercept), rel=1e-6, abs=1e-7
    )
    perturbed = certify(problem, Point(fit.coef * 0.9 + 0.01, fit.point.dual))
    assert not perturbed.feasible or perturbed.gap >= perturbed.objective - fit.objective - 1e-12


@pytest.mark.parametrize("kind", FACTORIES)
@pytest.mark.parametrize("solver", ["auto", "clarabel", "scs"])
def test_customized_and_exported(kind, solver):
    def customize(b):
        return 0.1 * cp.norm(b), [cp.sum(b) == 0]

    X, y = simulate_regression()
    problem = FACTORIES[kind](X, y)
    term, constraints = customize(problem.variable)
    custom = pickle.loads(pickle.dumps(problem.plus(term).subject_to(constraints)))
    expected = solve_literal_model(kind, X, y, customize=customize)
    fit = custom.solve(solver)
    assert fit.objective == pytest.approx(expected, rel=2e-6) and not fit.coef.all()
    assert custom.to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6)
    assert problem.objective(np.ones(30)) == np.inf


@pytest.mark.parametrize("solver", SOLVERS)
def test_basis_pursuit_recovers_a_sparse_signal_and_refuses_noise(solver):
    X, _ = simulate_regression(40, 100)
    truth = np.r_[3, -1, 0.01, np.zeros(97)]
    fit = hd.basis_pursuit(X, 5 + X @ truth).solve(solver)
    assert fit.support.tolist() == [0, 1, 2] and fit.intercept == pytest.approx(5)
    np.testing.assert_allclose(fit.coef, truth, atol=1e-10)
    with pytest.raises(hd.InfeasibleError):
        hd.basis_pursuit(X[:, :10], X[:, 11]).solve(solver)


def test_the_dantzig_path_of_an_orthogonal_design_is_soft_thresholding():
    y = np.random.default_rng(0).normal(size=16)
    path = hd.dantzig_selector(4 * np.eye(16), y, intercept=False).path()
    expected = [hd.soft_threshold(y / 4, lam) for lam in path.lams]
    np.testing.assert_allclose(path.coefs, expected, atol=1e-12)
    assert not path.coefs[0].any()


@pytest.mark.parametrize("name", ["longley_offsets", "tecator_collinear", "riboflavin_wide"])
def test_real_data(reference, name):
    case = reference(f"lasso__{name}")
    X = case["X"]
    y = case["y"]
    norm = np.abs(case["coef"]).sum()
    loss = case["objective"] - case["lam"] * norm
    assert hd.least_squares(X, y, norm).solve("native").objective == pytest.approx(loss, rel=1e-5)
    # The lasso solution is feasible for the Dantzig selector.
    assert 0 < hd.dantzig_selector(X, y, case["lam"]).solve("native").objective <= norm * (1 + 1e-6)
    assert hd.least_squares(X, y).solve("native").objective < loss


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(30, 5), (8, 20), (1, 3)])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_least_squares_has_the_least_norm(solver, shape, convert):
    X, y = simulate_regression(*shape)
    X = np.column_stack([X, 100 * X[:, 0], np.full(len(y), 7.0)])
    fit = hd.least_squares(convert(X), y).solve(solver)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    np.testing.assert_allclose(fit.coef, expected, atol=1e-9)
    with pytest.raises(ValueError, match="rank"):
        _ = fit.std_error


@pytest.mark.parametrize("intercept", [True, False])
def test_standard_errors_follow_the_textbook_formula(intercept):
    X, y = simulate_regression(30, 4)
    y = y + np.random.default_rng(1).normal(size=30)
    full = np.column_stack([X, np.ones(30)]) if intercept else X
    coef, (rss,), *_ = np.linalg.lstsq(full, y)
    errors = np.sqrt(rss / (30 - full.shape[1]) * np.linalg.inv(full.T @ full).diagonal())
    units = np.array([1e-8, 1, 1e8, 1])
    table = pd.DataFrame(X * units, columns=list("abcd"))
    fit = hd.least_squares(table, y, intercept=intercept).solve()
    np.testing.assert_allclose(fit.to_frame().mul(units, axis=0).T, [coef[:4], errors[:4]])
    assert fit.intercept_std_error == pytest.approx(errors[-1] * intercept)


def test_least_squares_with_a_condition_number_of_1e10():
    rng = np.random.default_rng(0)
    left = np.linalg.qr(rng.normal(size=(50, 9)))[0]
    right = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    X = (left[:, :8] * np.geomspace(1, 1e-10, 8)) @ right
    fit = hd.least_squares(X, left.sum(axis=1), intercept=False).solve("native")
    assert fit.objective == pytest.approx(1 / 100, rel=1e-5) and fit.rank == 8


def test_non_negative_least_squares_is_certified():
    from scipy.optimize import nnls

    X, y = simulate_regression(30, 6)
    problem = hd.least_squares(X, y, intercept=False)
    fit = problem.subject_to(problem.variable >= 0).solve("native")
    np.testing.assert_allclose(fit.coef, nnls(X, y)[0], atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(30, 5), (10, 30)])
def test_the_smallest_and_largest_balls(solver, shape):
    X, y = simulate_regression(*shape)
    y = y + np.random.default_rng(1).normal(size=len(y))
    assert not hd.least_squares(X, y, 0).solve(solver).coef.any()
    unconstrained = hd.least_squares(X, y).solve()
    for radius in (1e9, 0.999 * np.abs(unconstrained.coef).sum()):
        fit = hd.least_squares(X, y, radius).solve(solver)
        assert fit.objective == pytest.approx(unconstrained.objective, rel=1e-3, abs=1e-20)
    with pytest.raises(ValueError, match="l1_radius"):
        hd.least_squares(X, y, -1)
