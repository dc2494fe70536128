"""The lasso, elastic net and group lasso: single solves and 100-point paths."""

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
from problems.bench.harness import Benchmark, Case
from problems.bench.regression_peers import RegressionTask, create_regression_peers

GROUP_SIZE = 5


def evaluate_path(problem, lams, coefs):
    """Return the objective at each λ of `coefs`, which holds the coefficients λ by λ."""
    rows = np.reshape(coefs, (len(lams), -1))
    return [problem.with_lam(lam).objective(row) for lam, row in zip(lams, rows, strict=True)]


def create_benchmark(
    name,
    goal_ratio,
    shape,
    *,
    lam_fraction=None,
    correlation=0.5,
    density=None,
    active_count=20,
    loss="squared",
    l1_ratio=1.0,
    group_size=1,
):
    """Return a solve at about `lam_fraction` of `lam_max` or, without one, the default path."""

    def build(rng):
        if density:
            X = draw_sparse_design(rng, *shape, density)
        else:
            X = draw_design(rng, *shape, correlation, group_size)
        y = draw_response(rng, X, active_count, loss)

        def create_problem(lam=None):
            if group_size > 1:
                return hd.group_lasso(X, y, lam, np.arange(X.shape[1]) // group_size)
            if l1_ratio < 1:
                return hd.elastic_net(X, y, lam, l1_ratio=l1_ratio)
            return hd.lasso(X, y, lam, loss=loss)

        problem = create_problem()
        if lam_fraction:
            lams = np.array([draw_scale(rng, lam_fraction) * problem.lam_max])
        else:
            lams = np.array(problem.path().lams)
        peer_X = X if sp.issparse(X) else np.asfortranarray(X)
        return Case(
            f"{format_shape(X)}, {len(lams)} λ to λmax/{problem.lam_max / lams[-1]:.0f}",
            lambda: create_problem(lams[0]).solve() if lam_fraction else create_problem().path(),
            create_regression_peers(RegressionTask(peer_X, y, lams, loss, l1_ratio, group_size)),
            lambda coefs: evaluate_path(problem, lams, coefs),
        )

    size = f"{'sparse ' if density else ''}{shape[0]:,} × {shape[1]:,}"
    suffix = f", λmax/{1 / lam_fraction:.0f}" if lam_fraction else ""
    return Benchmark(f"{name}, {size}{suffix}", build, goal_ratio)


BENCHMARKS = [
    create_benchmark("Lasso", 4, (600, 24_000), lam_fraction=0.05, correlation=0, active_count=40),
    create_benchmark(
        "Lasso, AR(0.95)", 4, (450, 4_200), lam_fraction=0.01, correlation=0.95, active_count=40
    ),
    create_benchmark(
        "Lasso", 3, (9_000, 90_000), lam_fraction=0.05, density=1e-3, active_count=200
    ),
    create_benchmark("Lasso", 2, (24_000, 450), lam_fraction=0.002, active_count=350),
    create_benchmark("Lasso path", 8, (420, 5_500)),
    create_benchmark("Lasso path", 15, (90, 180)),
    create_benchmark("Lasso path", 2, (70_000, 1_800), density=0.005, active_count=100),
    create_benchmark("Logistic lasso path", 4, (420, 5_500), loss="logistic"),
    create_benchmark(
        "Logistic lasso path", 2, (25_000, 1_200), density=0.01, active_count=100, loss="logistic"
    ),
    create_benchmark("Poisson lasso path", 1, (300, 2_000), loss="poisson"),
    create_benchmark("Elastic net path", 1, (420, 5_500), l1_ratio=0.5),
    create_benchmark("Group lasso path", 3, (380, 6_000), group_size=GROUP_SIZE),
]
