"""MCP paths and SLOPE, dense and sparse."""

import functools

import numpy as np
import scipy.sparse as sp

import hdcvx as hd
from problems.bench.data import (
    draw_design,
    draw_response,
    draw_scale,
    draw_sparse_design,
    format_shape,
)
from problems.bench.harness import Benchmark, Case, Peer
from problems.bench.regression import evaluate_path
from problems.bench.regression_peers import TOLERANCES


def draw_regression(rng, shape, density):
    """Return X, X in the order that the peers ask for, and y."""
    if density:
        X = draw_sparse_design(rng, *shape, density)
        X = sp.csc_matrix(X.multiply(density**-0.5))  # γ assumes columns of about unit variance.
    else:
        X = draw_design(rng, *shape, 0.5, 1)
    return X, X if density else np.asfortranarray(X), draw_response(rng, X, 20, "squared")


def build_mcp_path(shape, density, rng):
    """Local minimisers differ, so skglm's accuracy is measured from its own converged path."""
    X, peer_X, y = draw_regression(rng, shape, density)
    problem = hd.mcp(X, y)
    path = problem.path()
    lams = path.lams

    def solve_with_skglm(tolerance, lams=lams):
        from skglm import MCPRegression

        estimator = MCPRegression(gamma=3, max_iter=200, warm_start=True)
        return [
            estimator.set_params(alpha=lam, tol=tolerance * lam).fit(peer_X, y).coef_.copy()
            for lam in lams
        ]

    @functools.cache
    def compute_converged_objectives():
        return np.array(evaluate_path(problem, lams, solve_with_skglm(1e-8)))

    def score_path(coefs):
        errors = evaluate_path(problem, lams, coefs) - compute_converged_objectives()
        # A loose tolerance can switch some fits to another local minimiser, which is no error.
        return path.objectives * (1 + np.quantile(np.abs(errors) / path.objectives, 0.9))

    prepare = functools.partial(solve_with_skglm, 1e-3, lams[:20:10])
    return Case(
        f"{format_shape(X)}, {len(lams)} λ to λmax/{lams[0] / lams[-1]:.0f}",
        lambda: hd.mcp(X, y).path(),
        [Peer("skglm", solve_with_skglm, TOLERANCES, prepare=prepare)],
        score_path,
    )


def build_slope(shape, density, lam_fraction, rng):
    X, peer_X, y = draw_regression(rng, shape, density)
    problem = hd.slope(X, y)
    lam = draw_scale(rng, lam_fraction) * problem.lam_max

    def solve_with_sortedl1(tolerance):
        from sortedl1 import Slope

        sequence = problem.penalty.norm.sequence
        return Slope(lam=sequence, alpha=lam, tol=tolerance).fit(peer_X, y).coef_.ravel()

    return Case(
        f"{format_shape(X)}, λmax/{problem.lam_max / lam:.0f}",
        lambda: hd.slope(X, y, lam).solve(),
        [Peer("sortedl1", solve_with_sortedl1, TOLERANCES)],
        lambda coef: [problem.with_lam(lam).objective(coef)],
    )


BENCHMARKS = [
    Benchmark("MCP path, 400 × 5,000", functools.partial(build_mcp_path, (400, 5_000), None), 3),
    Benchmark(
        "MCP path, sparse 2,000 × 20,000",
        functools.partial(build_mcp_path, (2_000, 20_000), 0.01),
        3,
    ),
    Benchmark(
        "SLOPE, 300 × 8,000, λmax/10", functools.partial(build_slope, (300, 8_000), None, 0.1), 2
    ),
    Benchmark(
        "SLOPE, 300 × 8,000, λmax/50", functools.partial(build_slope, (300, 8_000), None, 0.02), 2
    ),
    Benchmark(
        "SLOPE, sparse 2,000 × 20,000, λmax/10",
        functools.partial(build_slope, (2_000, 20_000), 0.01, 0.1),
        2,
    ),
]
