"""Sixteen composed estimators, each written once as a plain cvxpy model.

`MODELS` maps a name to a function of a seed that returns a new `cvxpy.Problem`.
"""

import cvxpy as cp
import numpy as np

import hdcvx as hd
from problems.bench.conic_peers import create_conic_peers, evaluate_model
from problems.bench.data import (
    draw_blocks,
    draw_design,
    draw_low_rank,
    draw_response,
    draw_scale,
    draw_size,
    draw_steps,
)
from problems.bench.harness import Benchmark, Case, time_call


def build_logistic_fused_lasso(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 150, 1_200)
    n, p = X.shape
    signal = X @ np.trunc(draw_steps(rng, p, 12).ravel() + np.arange(p) // (0.9 * p))
    y = 1.0 * (3 * signal / signal.std() + rng.logistic(size=n) > 0)
    b = cp.Variable(p)
    z = X @ b + cp.Variable()
    loss = cp.sum(cp.logistic(z) - cp.multiply(y, z)) / n
    penalty = draw_scale(rng, 0.01) * cp.norm1(b) + draw_scale(rng, 0.1) * cp.norm1(cp.diff(b))
    return cp.Problem(cp.Minimize(loss + penalty))


def draw_trend(rng, nominal_length):
    x = np.linspace(0, 1, draw_size(rng, nominal_length))
    return np.sin(draw_scale(rng, 12) * x) + 3 * np.abs(x - rng.uniform(0.2, 0.5))


def build_poisson_trend_filter(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.exp(1 + draw_trend(rng, 5_000)))
    trend = cp.Variable(len(y))
    loss = cp.sum(cp.exp(trend) - cp.multiply(y, trend))
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 500) * cp.norm1(cp.diff(trend, 2))))


def build_quantile_trend_filter(seed):
    rng = np.random.default_rng(seed)
    y = draw_trend(rng, 8_000)
    y += 0.3 * rng.standard_t(3, len(y))
    trend = cp.Variable(len(y))
    loss = cp.sum(cp.maximum(0.9 * (y - trend), -0.1 * (y - trend)))
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 100) * cp.norm1(cp.diff(trend, 2))))


def build_huber_total_variation(seed):
    rng = np.random.default_rng(seed)
    shape = draw_size(rng, 80), draw_size(rng, 80)
    Y = draw_blocks(rng, shape) + 0.3 * rng.standard_t(2, shape)
    U = cp.Variable(shape)
    variation = cp.sum(cp.abs(cp.diff(U, axis=0))) + cp.sum(cp.abs(cp.diff(U, axis=1)))
    loss = cp.sum(cp.huber(Y - U, 0.5))
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 0.8) * variation))


def build_isotropic_total_variation(seed):
    rng = np.random.default_rng(seed)
    shape = draw_size(rng, 100), draw_size(rng, 100)
    Y = draw_blocks(rng, shape) + 0.3 * rng.normal(size=shape)
    U = cp.Variable(shape)
    return cp.Problem(cp.Minimize(cp.sum_squares(Y - U) / 2 + draw_scale(rng, 0.3) * cp.tv(U)))


def build_group_fused_lasso(seed):
    rng = np.random.default_rng(seed)
    Y = draw_steps(rng, draw_size(rng, 1_500), 8, 10)
    Y += rng.normal(size=Y.shape)
    U = cp.Variable(Y.shape)
    penalty = cp.sum(cp.norm(cp.diff(U, axis=0), 2, axis=1))
    return cp.Problem(cp.Minimize(cp.sum_squares(Y - U) / 2 + draw_scale(rng, 40) * penalty))


def build_overlapping_groups(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 150, 1_500, multiple=10)
    n, p = X.shape
    y = X[:, :40] @ rng.normal(size=40) + rng.normal(size=n)
    b = cp.Variable(p)
    penalty = sum(cp.norm2(b[start : start + 15]) for start in range(0, p - 5, 10))
    loss = cp.sum_squares(y - X @ b) / (2 * n)
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 0.5) * penalty))


def draw_row_sparse_signal(rng, X, width):
    active = rng.choice(X.shape[1], draw_size(rng, 10), replace=False)
    return X[:, active] @ rng.normal(size=(len(active), width))


def build_multitask_regression(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 100, 500)
    Y = draw_row_sparse_signal(rng, X, 5) + rng.normal(size=(len(X), 5))
    B = cp.Variable((X.shape[1], 5))
    loss = cp.sum_squares(Y - X @ B) / (2 * len(X))
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 0.4) * cp.sum(cp.norm(B, 2, axis=1))))


def build_multinomial_regression(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 120, 350)
    scores = draw_row_sparse_signal(rng, X, 4) + rng.gumbel(size=(len(X), 4))
    Y = np.eye(4)[scores.argmax(axis=1)]
    B = cp.Variable((X.shape[1], 4))
    Z = X @ B
    loss = (cp.sum(cp.log_sum_exp(Z, axis=1)) - cp.sum(cp.multiply(Y, Z))) / len(X)
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 0.04) * cp.sum(cp.abs(B))))


def build_sparse_svm(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 130, 1_300)
    y = 2 * draw_response(rng, X, 10, "logistic") - 1
    b = cp.Variable(X.shape[1])
    loss = cp.sum(cp.pos(1 - cp.multiply(y, X @ b + cp.Variable()))) / len(y)
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 0.08) * cp.norm1(b)))


def build_reduced_rank_regression(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 120, 50)
    shape = X.shape[1], draw_size(rng, 30)
    Y = X @ draw_low_rank(rng, shape, 3) / 3 + rng.normal(size=(len(X), shape[1]))
    B = cp.Variable(shape)
    loss = cp.sum_squares(Y - X @ B) / (2 * len(X))
    return cp.Problem(cp.Minimize(loss + draw_scale(rng, 1.2) * cp.normNuc(B)))


def build_robust_pca(seed):
    rng = np.random.default_rng(seed)
    shape = draw_size(rng, 70), draw_size(rng, 60)
    outliers = 5 * rng.normal(size=shape) * (rng.random(shape) < draw_scale(rng, 0.05))
    Y = draw_low_rank(rng, shape, 3) + outliers + 0.1 * rng.normal(size=shape)
    L = cp.Variable(shape)
    S = cp.Variable(shape)
    penalty = cp.normNuc(L) + cp.sum(cp.abs(S)) / np.sqrt(max(shape))
    return cp.Problem(cp.Minimize(cp.sum_squares(Y - L - S) / 2 + draw_scale(rng, 2) * penalty))


def build_latent_graphical_lasso(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 300, 50)
    C = np.corrcoef(X + 0.5 * draw_low_rank(rng, X.shape, 2), rowvar=False)
    S = cp.Variable(C.shape, symmetric=True)
    L = cp.Variable(C.shape, PSD=True)
    loss = -cp.log_det(S - L) + cp.trace(C @ (S - L))
    penalty = draw_scale(rng, 0.08) * cp.sum(cp.abs(S)) + draw_scale(rng, 0.3) * cp.trace(L)
    return cp.Problem(cp.Minimize(loss + penalty))


def build_joint_graphical_lasso(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 300, 35)
    covariances = [np.corrcoef(rows, rowvar=False) for rows in np.array_split(X, 3)]
    precisions = [cp.Variable(C.shape, symmetric=True) for C in covariances]
    lam = draw_scale(rng, 0.08)
    objective = sum(
        -cp.log_det(T) + cp.trace(C @ T) + lam * cp.sum(cp.abs(T))
        for C, T in zip(covariances, precisions, strict=True)
    )
    off_diagonal = 1 - np.eye(X.shape[1])
    stacked = cp.vstack([cp.vec(cp.multiply(off_diagonal, T), order="F") for T in precisions])
    coupling = cp.sum(cp.norm(stacked, 2, axis=0))
    return cp.Problem(cp.Minimize(objective + draw_scale(rng, 0.1) * coupling))


def build_index_tracking(seed):
    rng = np.random.default_rng(seed)
    returns = draw_design(rng, 180, 1_200, 0.3)
    n, p = returns.shape
    returns += np.outer(rng.normal(size=n), rng.uniform(0.5, 1.5, p))
    returns += 0.3 * draw_low_rank(rng, (n, p), 4)
    index = returns @ rng.dirichlet(np.ones(p)) + 0.1 * rng.normal(size=n)
    previous = np.zeros(p)
    previous[rng.choice(p, 40, replace=False)] = 1 / 40
    w = cp.Variable(p)
    constraints = [cp.sum(w) == 1, w >= 0, cp.norm1(w - previous) <= draw_scale(rng, 0.3)]
    return cp.Problem(cp.Minimize(cp.sum_squares(returns @ w - index)), constraints)


def build_top_k_lasso(seed):
    rng = np.random.default_rng(seed)
    X = draw_design(rng, 150, 1_500)
    y = draw_response(rng, X)
    y /= y.std()
    lam = draw_scale(rng, 0.1) * np.abs(X.T @ y).max() / len(y)
    b = cp.Variable(X.shape[1])
    penalty = cp.norm1(b) + cp.sum_largest(cp.abs(b), 10) + 2 * cp.norm_inf(b)
    loss = cp.sum_squares(y - X @ b) / (2 * len(y))
    return cp.Problem(cp.Minimize(loss + lam * penalty), [cp.norm2(b) <= draw_scale(rng, 0.3)])


MODELS = {
    "Logistic fused lasso": build_logistic_fused_lasso,
    "Poisson trend filter": build_poisson_trend_filter,
    "Quantile trend filter": build_quantile_trend_filter,
    "Huber total variation": build_huber_total_variation,
    "Isotropic total variation": build_isotropic_total_variation,
    "Group fused lasso": build_group_fused_lasso,
    "Overlapping groups": build_overlapping_groups,
    "Multi-task regression": build_multitask_regression,
    "Multinomial regression": build_multinomial_regression,
    "Sparse SVM": build_sparse_svm,
    "Reduced-rank regression": build_reduced_rank_regression,
    "Robust PCA": build_robust_pca,
    "Latent graphical lasso": build_latent_graphical_lasso,
    "Joint graphical lasso": build_joint_graphical_lasso,
    "Index tracking with a turnover limit": build_index_tracking,
    "Lasso with top-k, ℓ∞ and ball terms": build_top_k_lasso,
}
# The likely faster solver runs first, which sets the other's cut-off.
CLARABEL_FIRST = {
    build_poisson_trend_filter,
    build_quantile_trend_filter,
    build_huber_total_variation,
    build_isotropic_total_variation,
    build_group_fused_lasso,
    build_sparse_svm,
}


def create_benchmark(name, build_model):
    def build(rng):
        seed = int(rng.integers(2**31))

        def solve():
            return time_call(lambda model: hd.from_cvxpy(model).solve(), build_model(seed))

        solvers = ["Clarabel", "SCS"] if build_model in CLARABEL_FIRST else ["SCS", "Clarabel"]
        unknown_count = sum(variable.size for variable in build_model(seed).variables())
        peers = create_conic_peers(lambda: build_model(seed), solvers)
        return Case(f"{unknown_count:,} unknowns, model seed {seed}", solve, peers, evaluate_model)

    return Benchmark(name, build, 3, group="composed estimators")


BENCHMARKS = [create_benchmark(name, build_model) for name, build_model in MODELS.items()]
