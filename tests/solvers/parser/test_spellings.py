"""Each spelling of an estimator gives the same few terms, and cvxpy's optimum."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from tests.solvers.parser.harness import assert_matches_cvxpy, describe_terms

RNG = np.random.default_rng(0)
n, p, K = 24, 10, 3
X = RNG.normal(size=(n, p))
y = X[:, 0] + RNG.normal(size=n)
Y = X[:, :K] + RNG.normal(size=(n, K))
labels = Y.argmax(axis=1)
one_hot = np.eye(K)[labels]
binary = 1.0 * (y > 0)
signs = 2 * binary - 1
counts = RNG.poisson(3, n)
S = np.cov(X[:, :4].T)
D = np.diff(np.eye(p), axis=0)
groups = [slice(0, 3), slice(3, 6), slice(6, 10)]

b, t, z = cp.Variable(p), cp.Variable(p), cp.Variable(p - 1)
b0, level, bounds = cp.Variable(), cp.Variable(), cp.Variable(3)
theta, r = cp.Variable(n), cp.Variable(n)
u, v = cp.Variable(n, nonneg=True), cp.Variable(n, nonneg=True)
b_plus, b_minus = cp.Variable(p, nonneg=True), cp.Variable(p, nonneg=True)
B, M = cp.Variable((p, K)), cp.Variable((n, K))
T, T_psd = cp.Variable((4, 4), symmetric=True), cp.Variable((4, 4), PSD=True)
eta, Z = X @ b + b0, X @ B
residual = y - X @ b
squares, l1 = cp.sum_squares(residual), cp.norm1(b)
row_norms = cp.sum(cp.norm(B, 2, axis=1))
log_sums = cp.sum(cp.log_sum_exp(Z, axis=1))

# For each estimator: its terms, with a star for each dense product, and then its spellings.
ESTIMATORS = {
    "lasso": (
        ["L1Norm[10]", "PiecewiseQuadratic[24]*"],
        [squares + l1],
        [cp.norm(residual) ** 2 + cp.sum(cp.abs(b))],
        [cp.sum(cp.square(residual)) + 0.3 * l1 + cp.norm1(-0.7 * b)],
        [cp.quad_form(residual, np.eye(n)) + cp.sum(cp.pos(b) + cp.neg(b))],
        [squares / 2 + cp.sum_squares(X @ b - y) / 2 + cp.sum(cp.maximum(b, -b))],
        [sum((y[i] - X[i] @ b) ** 2 for i in range(n)) + sum(cp.abs(each) for each in b)],
        [cp.sum_squares(y - sum(X[:, j] * b[j] for j in range(p))) + l1],
        [cp.sum_squares(y - sum(X[:, g] @ b[g] for g in groups)) + l1],
        [cp.sum_squares(cp.hstack([y[i] - X[i] @ b for i in range(n)])) + l1],
        [squares + cp.sum(t), cp.abs(b) <= t],
        [squares + cp.sum(b_plus), -b_plus <= b, b <= b_plus],
        [squares + cp.sum(t), *(cp.abs(b[j]) <= t[j] for j in range(p))],
        [squares + cp.sum(b_plus + b_minus), b == b_plus - b_minus],
        [cp.sum_squares(r) + l1, r == residual],
        [cp.sum_squares(r) + l1, *(r[i] == y[i] - X[i] @ b for i in range(n))],
        [squares + level, l1 <= level],
    ),
    "logistic fused lasso": (
        ["L1Norm[10]", "L1Norm[9]", "Softplus[24]*"],
        [cp.sum(cp.logistic(eta) - cp.multiply(binary, eta)) + l1 + cp.tv(b)],
        [cp.sum(cp.logistic(-cp.multiply(signs, eta))) + l1 + cp.norm1(D @ b)],
        [binary @ cp.logistic(-eta) + (1 - binary) @ cp.logistic(eta) + l1 + cp.norm1(cp.diff(b))],
        [
            sum(cp.logistic(X[i] @ b + b0) - binary[i] * (X[i] @ b + b0) for i in range(n))
            + l1
            + sum(cp.abs(b[j + 1] - b[j]) for j in range(p - 1))
        ],
        [
            cp.sum(cp.log_sum_exp(cp.vstack([np.zeros(n), eta]), axis=0))
            - binary @ eta
            + l1
            + cp.norm1(sparse.csr_array(D) @ b)
        ],
        [cp.sum(cp.logistic(r)) - binary @ r + l1 + cp.norm1(z), r == eta, z == b[1:] - b[:-1]],
    ),
    "quantile regression": (
        ["L1Norm[10]", "PiecewiseLinear[24]*"],
        [cp.sum(cp.maximum(0.9 * residual, -0.1 * residual)) + l1],
        [cp.sum(0.5 * cp.abs(residual) + 0.4 * residual) + l1],
        [cp.sum(0.9 * cp.pos(y - X @ b) + 0.1 * cp.neg(y - X @ b)) + l1],
        [sum(0.9 * cp.pos(y[i] - X[i] @ b) + 0.1 * cp.pos(X[i] @ b - y[i]) for i in range(n)) + l1],
        [0.9 * cp.sum(u) + 0.1 * cp.sum(v) + l1, residual == u - v],
        [cp.sum(r) + l1, r >= 0.9 * residual, r >= -0.1 * residual],
    ),
    "quantile trend filter": (
        ["L1Norm[22]", "PiecewiseLinear[24]"],
        [cp.sum(cp.maximum(0.9 * (y - theta), -0.1 * (y - theta))) + cp.norm1(cp.diff(theta, 2))],
        [
            cp.sum(0.5 * cp.abs(y - theta) + 0.4 * (y - theta))
            + cp.norm1(np.diff(np.eye(n), 2, axis=0) @ theta)
        ],
        [
            cp.sum(0.9 * cp.pos(y - theta) + 0.1 * cp.neg(y - theta))
            + cp.norm1(theta[2:] - 2 * theta[1:-1] + theta[:-2])
        ],
    ),
    "Poisson fused lasso": (
        ["Exponential[24]", "L1Norm[23]"],
        [cp.sum(cp.exp(theta)) - counts @ theta + cp.tv(theta)],
        [cp.sum(cp.exp(cp.cumsum(r))) - counts @ cp.cumsum(r) + cp.norm1(r[1:])],
        [
            sum(cp.exp(theta[i]) - counts[i] * theta[i] for i in range(n))
            + cp.norm1(cp.convolve(np.array([1, -1]), theta)[1:-1])
        ],
    ),
    "sparse SVM": (
        ["L1Norm[10]", "PiecewiseLinear[24]*"],
        [cp.sum(cp.pos(1 - cp.multiply(signs, eta))) + l1],
        [cp.sum(cp.maximum(0, 1 - np.diag(signs) @ eta)) + l1],
        [cp.sum(u) + l1, cp.multiply(signs, eta) >= 1 - u],
        [cp.sum(r) + l1, r >= 0, *(signs[i] * (X[i] @ b + b0) >= 1 - r[i] for i in range(n))],
    ),
    "group lasso": (
        ["GroupNorm[10]", "PiecewiseQuadratic[24]*"],
        [squares + 9 * sum(cp.norm(b[g]) for g in groups)],
        [squares + 9 * cp.norm1(cp.hstack([cp.norm(b[g]) for g in groups]))],
        [squares + 9 * cp.sum(bounds), *(cp.norm(b[g]) <= bounds[k] for k, g in enumerate(groups))],
        [squares + 9 * cp.sum(bounds), *(cp.SOC(bounds[k], b[g]) for k, g in enumerate(groups))],
    ),
    "multi-task regression": (
        ["GroupNorm[30]", "PiecewiseQuadratic[72]*"],
        [cp.sum_squares(Y - Z) + 9 * row_norms],
        [cp.norm(Y - Z, "fro") ** 2 + 9 * cp.mixed_norm(B, 2, 1)],
        [
            sum(cp.sum_squares(Y[:, k] - X @ B[:, k]) for k in range(K))
            + 9 * sum(cp.norm(B[j]) for j in range(p))
        ],
        [sum(cp.sum_squares(Y[i] - X[i] @ B) for i in range(n)) + 9 * row_norms],
        [cp.sum_squares(M) + 9 * row_norms, M == Y - Z],
    ),
    "multinomial regression": (
        ["L1Norm[30]", "LogSumExp[72]*"],
        [log_sums - cp.sum(cp.multiply(one_hot, Z)) + cp.sum(cp.abs(B))],
        [log_sums - cp.sum(Z[np.arange(n), labels]) + cp.norm1(cp.vec(B, order="F"))],
        [log_sums - cp.trace(one_hot.T @ Z) + sum(cp.norm1(B[:, k]) for k in range(K))],
        [sum(cp.log_sum_exp(Z[i]) - Z[i, labels[i]] for i in range(n)) + cp.sum(cp.abs(B))],
        [
            sum(cp.log_sum_exp(X[i] @ B) - (X[i] @ B)[labels[i]] for i in range(n))
            + cp.sum(cp.abs(B))
        ],
    ),
    "group fused lasso": (
        ["GroupNorm[69]", "PiecewiseQuadratic[72]"],
        [cp.sum_squares(Y - M) + cp.sum(cp.norm(cp.diff(M, axis=0), 2, axis=1))],
        [cp.sum_squares(Y - M) + sum(cp.norm(M[i + 1] - M[i]) for i in range(n - 1))],
        [cp.sum_squares(Y - M) + cp.mixed_norm(np.diff(np.eye(n), axis=0) @ M, 2, 1)],
    ),
    "graphical lasso": (
        ["L1Norm[6]", "NegativeLogDet[16]"],
        [cp.trace(S @ T) - cp.log_det(T) + 0.1 * cp.sum(cp.abs(cp.multiply(1 - np.eye(4), T)))],
        [cp.sum(cp.multiply(S, T)) - cp.log_det(T) + 0.2 * cp.norm1(cp.upper_tri(T)), T >> 0],
        [cp.trace(T_psd @ S) - cp.log_det(T_psd) + 0.2 * cp.norm1(cp.upper_tri(T_psd))],
    ),
    "top-k lasso": (
        ["PiecewiseQuadratic[24]*", "SortedNorm[10]"],
        [squares + l1 + cp.sum_largest(cp.abs(b), 3) + 2 * cp.norm_inf(b)],
        [squares + cp.dotsort(cp.abs(b), [4, 2, 2, 1, 1, 1, 1, 1, 1, 1])],
        [squares + l1 + cp.sum_largest(cp.abs(b), 3) + 2 * cp.max(cp.abs(b))],
    ),
    "index tracking": (
        ["Ball[10]", "PiecewiseLinear[10]", "PiecewiseLinear[1]", "PiecewiseQuadratic[24]*"],
        [squares, cp.sum(b) == 1, b >= 0, cp.norm1(b - 0.1) <= 0.3],
        [squares, sum(b) == 1, *(each >= 0 for each in b), sum(map(cp.abs, b - 0.1)) <= 0.3],
        [squares, np.ones(p) @ b == 1, b >= 0, cp.abs(b - 0.1) <= t, cp.sum(t) <= 0.3],
    ),
    "ℓ∞ penalty": (
        ["PiecewiseQuadratic[24]*", "SortedNorm[10]"],
        [squares + 9 * cp.norm_inf(b)],
        [squares + 9 * level, cp.abs(b) <= level],
        [squares + 9 * level, b <= level, -level <= b, level >= 0],
    ),
}
CASES = [
    pytest.param(terms, model, id=f"{name}-{number}")
    for name, (terms, *models) in ESTIMATORS.items()
    for number, model in enumerate(models)
]


@pytest.mark.parametrize(("expected_terms", "model"), CASES)
def test_spelling_gives_canonical_terms(expected_terms, model):
    assert describe_terms(model[0], model[1:]) == expected_terms


@pytest.mark.parametrize(("expected_terms", "model"), CASES)
def test_spelling_has_cvxpy_optimum(expected_terms, model):
    assert_matches_cvxpy(model[0], model[1:])
