"""Robust losses, least squares, the linear programmes, best subset and de-biased intervals."""

import functools
import importlib

import numpy as np
import scipy.linalg
from scipy.optimize import linprog

import hdcvx as hd
from problems.bench.data import draw_design, draw_response, draw_scale, format_shape
from problems.bench.harness import BLAS_THREAD_COUNT, Benchmark, Case, Peer
from problems.bench.regression_peers import TOLERANCES
from problems.bench.workers import create_r_peer


def draw_heavy_tailed_data(rng, n, p):
    X = draw_design(rng, n, p)
    return X, draw_response(rng, X, 10) + rng.standard_t(3, len(X))


def center_data(X, y):
    return X - X.mean(axis=0), y - y.mean()


def create_median_peers(X, y, lam):
    from sklearn.linear_model import QuantileRegressor

    # quantreg's penalty is extra rows under the check loss, which halves them.
    call = f"rq.fit.lasso(cbind(1, X), y, lambda = c(0, rep({2 * len(y) * lam}, ncol(X))))"
    arrays = {"X": X, "y": y}
    extract = "fit$coefficients[-1]"
    return [
        create_r_peer("quantreg", "quantreg", call, extract, arrays, threads=BLAS_THREAD_COUNT),
        Peer("scikit-learn", lambda _: QuantileRegressor(alpha=lam).fit(X, y).coef_),
    ]


def create_square_root_peers(X, y, lam):
    def solve(tolerance):
        from skglm.experimental import SqrtLasso

        estimator = SqrtLasso(lam * len(y) ** 0.5, tol=tolerance, fit_intercept=False)
        return estimator.fit(*center_data(X, y)).coef_

    return [Peer("skglm", solve, TOLERANCES, prepare=lambda: solve(1e-3))]


def create_huber_peers(X, y, lam):
    def solve(tolerance):
        from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

        solver = solvers.AndersonCD(tol=tolerance, max_iter=200)
        estimator = GeneralizedLinearEstimator(datafits.Huber(1.0), penalties.L1(lam), solver)
        return estimator.fit(X, y).coef_

    return [Peer("skglm", solve, TOLERANCES, prepare=lambda: solve(1e-3))]


def build_robust_lasso(rng, shape, loss, create_peers):
    X, y = draw_heavy_tailed_data(rng, *shape)
    lam = hd.lasso(X, y, loss=loss).lam_max * draw_scale(rng, 1 / 8)
    return Case(
        f"{format_shape(X)}, λ = {lam:.3g}",
        lambda: hd.lasso(X, y, lam, loss=loss).solve(),
        create_peers(np.asfortranarray(X), y, lam),
        hd.lasso(X, y, lam, loss=loss).objective,
    )


def solve_with_highs(X, y, lam):
    """Solve for the split coefficients of the Dantzig selector or, with no λ, basis pursuit."""
    A, b = center_data(X, y)
    if lam is None:
        constraints = {"A_eq": np.hstack([A, -A]), "b_eq": b}
    else:
        gram = A.T @ A / len(y)
        products = A.T @ b / len(y)
        constraints = {
            "A_ub": np.block([[gram, -gram], [-gram, gram]]),
            "b_ub": np.append(lam + products, lam - products),
        }
    return np.subtract(*linprog(np.ones(2 * X.shape[1]), **constraints).x.reshape(2, -1))


def build_linear_program(rng, lam_fraction):
    X, y = draw_heavy_tailed_data(rng, 150, 600)
    lam = None
    create_problem = functools.partial(hd.basis_pursuit, X, y)
    if lam_fraction:
        lam = hd.dantzig_selector(X, y).lam_max * draw_scale(rng, lam_fraction)
        create_problem = functools.partial(hd.dantzig_selector, X, y, lam)
    peer = Peer("HiGHS", lambda _: solve_with_highs(X, y, lam), thread_count=1)
    objective = create_problem().objective
    return Case(format_shape(X), lambda: create_problem().solve(), [peer], objective)


def build_least_squares(rng):
    X, y = draw_heavy_tailed_data(rng, 4_000, 100)
    peer_X = np.asfortranarray(X)

    def solve(_):
        return scipy.linalg.lstsq(*center_data(peer_X, y), lapack_driver="gelsy")[0]

    return Case(
        format_shape(X),
        lambda: hd.least_squares(X, y).solve(),
        [Peer("SciPy", solve)],
        hd.least_squares(X, y).objective,
    )


def draw_equal_effects(rng, X, active_count):
    active = rng.choice(X.shape[1], active_count, replace=False)
    return X[:, active].sum(axis=1) + rng.normal(size=len(X))


def build_best_subset(rng):
    """No peer in the benchmark proves an optimum."""
    X = draw_design(rng, 100, 40, 0.9)
    y = draw_equal_effects(rng, X, 10)
    lam = draw_scale(rng, 0.023)
    return Case(f"{format_shape(X)}, λ = {lam:.3g}", lambda: hd.best_subset(X, y, lam).solve())


def build_debiased_lasso(rng):
    """Each side uses its own defaults, so there is no common objective."""
    X = draw_design(rng, 100, 300, 0.8)
    y = draw_equal_effects(rng, X, 5)
    peer_X = np.asfortranarray(X)

    def solve(_):
        from hidimstat import DesparsifiedLasso

        return DesparsifiedLasso().fit(peer_X, y).importance()

    peer = Peer("hidimstat", solve, prepare=lambda: importlib.import_module("hidimstat"))
    return Case(format_shape(X), lambda: hd.debiased_lasso(X, y).conf_int(), [peer])


BENCHMARKS = [
    Benchmark(
        "Median lasso, 150 × 600",
        lambda rng: build_robust_lasso(rng, (150, 600), "quantile", create_median_peers),
        1,
    ),
    Benchmark(
        "Square-root lasso, 4,000 × 100",
        lambda rng: build_robust_lasso(rng, (4_000, 100), "sqrt", create_square_root_peers),
        1,
    ),
    Benchmark(
        "Huber lasso, 150 × 600",
        lambda rng: build_robust_lasso(rng, (150, 600), hd.losses.Huber(1.0), create_huber_peers),
        1,
    ),
    Benchmark("Dantzig selector, 150 × 600", lambda rng: build_linear_program(rng, 0.1), 1),
    Benchmark("Basis pursuit, 150 × 600", lambda rng: build_linear_program(rng, None), 1),
    Benchmark("Least squares, 4,000 × 100", build_least_squares, 1),
    Benchmark("Best subset, AR(0.9), 100 × 40", build_best_subset),
    Benchmark("De-biased lasso, all intervals, 100 × 300", build_debiased_lasso, 10),
]
