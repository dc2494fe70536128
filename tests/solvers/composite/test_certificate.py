"""Problems whose duals are hard to make feasible, or whose gap has no obvious scale."""

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 6))
COEF = RNG.normal(size=6)
Y = X @ COEF + RNG.normal(size=30)
S = np.cov(X.T)
WIDE = RNG.normal(size=(12, 40))

b, v, b0 = cp.Variable(6), cp.Variable(40), cp.Variable()
w = cp.Variable(6, nonneg=True)
L = cp.Variable((6, 6), PSD=True)
T = cp.Variable((6, 6), symmetric=True)
sparse_pca = -cp.trace(S @ L) + 0.1 * cp.sum(cp.abs(L))

MODELS = {
    "sparse PCA": (sparse_pca, [cp.trace(L) == 1]),
    "Fantope": (sparse_pca, [cp.trace(L) == 2, np.eye(6) >> L]),
    "unit diagonal": (-cp.trace(S @ L), [cp.diag(L) == 1]),
    "linear programme": (COEF @ b, [X @ b <= 1]),
    "linear over a ball": (0.1 * cp.norm1(b) - COEF @ b, [cp.norm(b) <= 1]),
    "singular risk": (cp.quad_form(w, np.cov(X[:3].T)) - COEF @ w, [cp.sum(w) == 1]),
    "folded likelihood": (cp.sum(cp.logistic(X @ b)) - ((Y > 0) @ X) @ b + cp.norm(b), []),
    "equations": (cp.norm_inf(v), [WIDE @ v == Y[:12]]),
}


def solve_natively(objective, constraints=()):
    fit = hd.from_cvxpy(cp.Problem(cp.Minimize(objective), list(constraints))).solve("native")
    assert (fit.status, fit.certified) == ("optimal", True)
    return fit


@pytest.mark.parametrize("name", MODELS)
def test_a_model_with_a_linear_cost_or_cones_is_certified(name):
    objective, constraints = MODELS[name]
    expected = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert solve_natively(objective, constraints).objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1, cp.norm2])
def test_a_perfect_fit_is_certified(loss):
    fit = solve_natively(loss(X @ COEF - X @ b), [cp.norm(b) <= 100])
    assert fit.value_of(b) == pytest.approx(COEF, abs=1e-6)


def test_a_problem_with_no_objective_is_solved_by_any_feasible_point():
    coef = solve_natively(cp.Constant(0), [X @ b <= 1, cp.sum(b) == 0.01]).value_of(b)
    assert (X @ coef).max() <= 1 + 1e-8 and coef.sum() == pytest.approx(0.01)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
def test_offsets_in_the_data_leave_the_objective_unchanged(loss):
    expected = solve_natively(loss(Y - X @ b - b0) + cp.norm_inf(b))
    shifted = solve_natively(loss(Y + 1e7 - (X + 1e4) @ b - b0) + cp.norm_inf(b))
    assert shifted.objective == pytest.approx(expected.objective, rel=2e-6)


def test_a_log_determinant_is_solved_in_any_units():
    def solve(scales):
        outer = np.outer(scales, scales)
        penalty = cp.sum(cp.multiply(0.1 * outer, cp.abs(T - L))) + cp.trace(np.diag(scales**2) @ L)
        return solve_natively(cp.trace((S * outer) @ T) - cp.log_det(T) + penalty).objective

    scales = np.geomspace(1e-3, 1e3, 6)
    assert solve(scales) == pytest.approx(solve(np.ones(6)), abs=2e-5)
