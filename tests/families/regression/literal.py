"""Regression objectives written out in plain cvxpy, sharing nothing with the package."""

import cvxpy as cp
import numpy as np

HUBER_DELTA, QUANTILE = 0.8, 0.3


def make_data(seed, n=30, p=8, loss="squared"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    eta = X[:, :3] @ np.array([1.0, -1.0, 0.5])[: min(p, 3)]
    if loss == "logistic":
        return X, np.append([0.0, 1.0], eta[2:] + rng.logistic(size=n - 2) > 0)
    if loss == "poisson":
        return X, 1.0 * rng.poisson(np.exp(np.clip(eta, -2, 2)))
    return X, 2 + eta + rng.normal(size=n)


def literal_loss(loss, eta, y, sample_weight=None):
    w = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    w, r = w / w.sum(), y - eta
    if loss == "sqrt":
        return cp.norm2(cp.multiply(np.sqrt(w), r))
    each = {
        "squared": lambda: cp.square(r) / 2,
        "logistic": lambda: cp.logistic(eta) - cp.multiply(y, eta),
        "poisson": lambda: cp.exp(eta) - cp.multiply(y, eta),
        "huber": lambda: cp.huber(r, HUBER_DELTA) / 2,
        "quantile": lambda: QUANTILE * cp.pos(r) + (1 - QUANTILE) * cp.neg(r),
    }
    return w @ each[loss]()


def literal_optimum(X, y, penalty, loss="squared", constraints=None, intercept=True, weights=None):
    """The optimal value and coefficients; `penalty` and `constraints` are functions of b."""
    b = cp.Variable(X.shape[1])
    eta = X @ b + (cp.Variable() if intercept else 0)
    objective = cp.Minimize(literal_loss(loss, eta, y, weights) + penalty(b))
    problem = cp.Problem(objective, constraints(b) if constraints else [])
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value, b.value
