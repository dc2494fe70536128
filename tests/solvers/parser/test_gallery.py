"""The statistical models of cvxpy's example gallery, written afresh, run natively and certified."""

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd


def draw_regression(rng, n=40, p=8):
    X = rng.normal(size=(n, p))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=n), cp.Variable(p)


def build_least_squares(rng):
    X, y, b = draw_regression(rng)
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ b - y)))


def build_ridge(rng):
    X, y, b = draw_regression(rng)
    lam = cp.Parameter(nonneg=True, value=2.0)
    return cp.Problem(cp.Minimize(cp.pnorm(X @ b - y, 2) ** 2 + lam * cp.pnorm(b, 2) ** 2))


def build_lasso(rng):
    X, y, b = draw_regression(rng)
    lam = cp.Parameter(nonneg=True, value=9.0)
    return cp.Problem(cp.Minimize(cp.norm2(X @ b - y) ** 2 + lam * cp.norm1(b)))


def build_logistic_regression(rng):
    X, y, b = draw_regression(rng)
    likelihood = cp.sum(cp.multiply(1.0 * (y > 0), X @ b) - cp.logistic(X @ b))
    return cp.Problem(cp.Maximize(likelihood / len(y) - 0.05 * cp.norm(b, 1)))


def build_support_vector_machine(rng):
    X, y, _ = draw_regression(rng)
    b, threshold = cp.Variable((X.shape[1], 1)), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(np.sign(y)[:, None], X @ b - threshold)))
    return cp.Problem(cp.Minimize(loss / len(y) + 0.05 * cp.norm(b, 1)))


def build_huber_regression(rng):
    X, y, b = draw_regression(rng)
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(X @ b - y, 1))))


def build_quantile_regression(rng):
    X, y, b = draw_regression(rng)
    tau, error = cp.Parameter(value=0.8), y - X @ b - cp.Variable()
    return cp.Problem(cp.Minimize(cp.sum(0.5 * cp.abs(error) + (tau - 0.5) * error)))


def build_censored_regression(rng):
    X, y, b = draw_regression(rng)
    is_observed = y < 1.5
    loss = cp.sum_squares(X[is_observed] @ b - y[is_observed])
    return cp.Problem(cp.Minimize(loss), [X[~is_observed] @ b >= 0.5])


def build_trend_filter(rng):
    y, trend = rng.normal(size=80).cumsum(), cp.Variable(80)
    penalty = cp.norm(np.diff(np.eye(80), 2, axis=0) @ trend, 1)
    return cp.Problem(cp.Minimize(0.5 * cp.sum_squares(y - trend) + 5 * penalty))


def build_inpainting(rng):
    image, is_known = rng.normal(size=(8, 8)).cumsum(axis=0), 1.0 * (rng.random((8, 8)) < 0.6)
    U = cp.Variable((8, 8))
    return cp.Problem(cp.Minimize(cp.tv(U)), [cp.multiply(is_known, U) == is_known * image])


def build_sparse_inverse_covariance(rng):
    covariance = np.cov(rng.normal(size=(5, 60)))
    S = cp.Variable((5, 5), PSD=True)
    likelihood = cp.log_det(S) - sum((S @ covariance)[i, i] for i in range(5))
    return cp.Problem(cp.Maximize(likelihood), [cp.sum(cp.abs(S)) <= 4])


def build_maximum_entropy(rng):
    A, F, inside = rng.normal(size=(3, 12)), rng.normal(size=(4, 12)), rng.dirichlet(np.ones(12))
    x = cp.Variable(12)
    constraints = [A @ x == A @ inside, F @ x <= F @ inside + 0.05]
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), constraints)


def build_robust_kalman_filter(rng):
    count, transition, gain = 20, np.array([[1, 0.1], [0, 0.95]]), np.array([[0.005], [0.1]])
    y = rng.standard_t(2, (1, count))
    state, force, noise = (cp.Variable(shape) for shape in [(2, count + 1), (1, count), (1, count)])
    constraints = []
    for k in range(count):
        constraints += [state[:, k + 1] == transition @ state[:, k] + gain @ force[:, k]]
        constraints += [y[:, k] == state[0, k] + noise[:, k]]
    outliers = sum(cp.huber(cp.norm(noise[:, k]), 1.0) for k in range(count))
    return cp.Problem(cp.Minimize(cp.sum_squares(force) + 2 * outliers), constraints)


def build_nonnegative_factor(rng):
    left, right = rng.random((10, 3)), cp.Variable((3, 6))
    target = rng.random((10, 6))
    return cp.Problem(cp.Minimize(cp.norm(target - left @ right, "fro")), [right >= 0])


def build_fault_detection(rng):
    A, faults = rng.normal(size=(15, 30)), 1.0 * (rng.random(30) < 0.1)
    x, y = cp.Variable(30), A @ faults + 0.3 * rng.normal(size=15)
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - y) + cp.sum(x)), [x >= 0, x <= 1])


def build_sparse_feasible_point(rng):
    A, x = rng.normal(size=(20, 10)), cp.Variable(10)
    return cp.Problem(cp.Minimize(cp.norm(x, 1)), [A @ x <= A @ rng.normal(size=10) + 0.5])


def build_portfolio(rng):
    factor, w = rng.normal(size=(10, 10)), cp.Variable(10)
    utility = rng.random(10) @ w - 0.5 * cp.quad_form(w, factor.T @ factor)
    return cp.Problem(cp.Maximize(utility), [cp.sum(w) == 1, cp.norm(w, 1) <= 1.5])


def build_channel_capacity(rng):
    channel, x = rng.dirichlet(np.ones(4), 3).T, cp.Variable(3)
    information = (channel * np.log(channel)).sum(axis=0) @ x + cp.sum(cp.entr(channel @ x))
    return cp.Problem(cp.Maximize(information), [cp.sum(x) == 1, x >= 0])


BUILDERS = [value for name, value in list(globals().items()) if name.startswith("build_")]


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
def test_gallery_model_is_native_and_certified(build):
    fit = hd.from_cvxpy(build(np.random.default_rng(0))).solve()
    expected = build(np.random.default_rng(0)).solve("CLARABEL")
    assert (fit.status, fit.solver, fit.certified) == ("optimal", "native", True)
    assert fit.objective == pytest.approx(expected, rel=3e-6)
