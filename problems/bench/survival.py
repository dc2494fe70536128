"""The Cox lasso: 100-point paths, dense and sparse."""

import numpy as np
import scipy.sparse as sp

import hdcvx as hd
from problems.bench.data import draw_design, draw_sparse_design, format_shape
from problems.bench.harness import Benchmark, Case
from problems.bench.regression import evaluate_path
from problems.bench.regression_peers import GLMNET_TOLERANCES
from problems.bench.workers import create_r_peer

GLMNET_CALL = (
    'glmnet(X, survival::Surv(time, event), "cox", lambda = lams, standardize = FALSE, '
    "maxit = 1e7, thresh = tol)"
)


def create_benchmark(shape, density=None):
    """Return a path on exponential times, with 20 active columns and about 30% censored."""

    def build(rng):
        X = draw_sparse_design(rng, *shape, density) if density else draw_design(rng, *shape, 0.5)
        eta = X[:, rng.choice(X.shape[1], 20, replace=False)] @ rng.normal(size=20)
        times = rng.exponential(size=len(eta)) * np.exp(-eta / eta.std())
        censoring_times = rng.exponential(3.0, size=len(eta))
        y = np.column_stack([np.minimum(times, censoring_times), times <= censoring_times])
        problem = hd.lasso(X, y, loss="cox")
        lams = np.array(problem.path().lams)
        peer_X = X if sp.issparse(X) else np.asfortranarray(X)
        arrays = {"X": peer_X, "time": y[:, 0].copy(), "event": y[:, 1].copy(), "lams": lams}
        extract = "as.matrix(fit$beta)"
        return Case(
            f"{format_shape(X)}, {len(lams)} λ to λmax/{lams[0] / lams[-1]:.0f}",
            lambda: hd.lasso(X, y, loss="cox").path(),
            [create_r_peer("glmnet", "glmnet", GLMNET_CALL, extract, arrays, GLMNET_TOLERANCES)],
            lambda coefs: evaluate_path(problem, lams, coefs),
        )

    size = f"{'sparse ' if density else ''}{shape[0]:,} × {shape[1]:,}"
    return Benchmark(f"Cox lasso path, {size}", build, 5)


BENCHMARKS = [create_benchmark((400, 4_000)), create_benchmark((400, 4_000), density=0.05)]
