"""Paths with several responses or classes."""

import numpy as np
import scipy.sparse as sp

import hdcvx as hd
from problems.bench.data import draw_design, draw_size, draw_sparse_design, format_shape
from problems.bench.harness import Benchmark, Case
from problems.bench.regression_peers import GLMNET_TOLERANCES
from problems.bench.workers import create_r_peer

SHAPE = (400, 3_000)
OUTPUT_COUNT = 5


def draw_outputs(rng, X, loss):
    """Return responses, or class indicators, that share about 20 columns."""
    coef = np.zeros((X.shape[1], OUTPUT_COUNT))
    rows = rng.choice(len(coef), draw_size(rng, 20), replace=False)
    coef[rows] = rng.standard_normal((len(rows), OUTPUT_COUNT))
    signal = X @ coef
    signal *= 3 / signal.std()
    if loss == "squared":
        return signal + rng.standard_normal(signal.shape)
    return np.eye(OUTPUT_COUNT)[(signal + rng.gumbel(size=signal.shape)).argmax(axis=1)]


def create_benchmark(name, factory, loss, density=None):
    """Return the default path against glmnet."""

    def build(rng):
        X = draw_sparse_design(rng, *SHAPE, density) if density else draw_design(rng, *SHAPE, 0.5)
        y = draw_outputs(rng, X, loss)
        problem = factory(X, y, loss=loss)
        lams = problem.path().lams
        family = "mgaussian" if loss == "squared" else "multinomial"
        kind = "grouped" if factory is hd.group_lasso else "ungrouped"
        call = (
            f'glmnet(X, y, "{family}", type.multinomial = "{kind}", lambda = lams, '
            "standardize = FALSE, maxit = 1e7, thresh = tol)"
        )
        # R writes by column, so this is λ by λ, with each B in C order.
        extract = "aperm(simplify2array(lapply(fit$beta, as.matrix)), c(3, 1, 2))"
        arrays = {"X": X if sp.issparse(X) else np.asfortranarray(X), "y": y, "lams": lams}

        def evaluate(coefs):
            pairs = zip(lams, np.reshape(coefs, (len(lams), *problem.data.shape)), strict=True)
            return [problem.with_lam(lam).objective(coef) for lam, coef in pairs]

        return Case(
            f"{format_shape(X)} × {OUTPUT_COUNT}, {len(lams)} λ",
            lambda: factory(X, y, loss=loss).path(),
            [create_r_peer("glmnet", "glmnet", call, extract, arrays, GLMNET_TOLERANCES)],
            evaluate,
        )

    size = f"{'sparse ' if density else ''}{SHAPE[0]} × {SHAPE[1]:,} × {OUTPUT_COUNT}"
    return Benchmark(f"{name}, {size}", build, 3)


BENCHMARKS = [
    create_benchmark("Multi-task path", hd.group_lasso, "squared"),
    create_benchmark("Multi-task path", hd.group_lasso, "squared", 0.05),
    create_benchmark("Multinomial path", hd.lasso, "multinomial"),
    create_benchmark("Multinomial path", hd.lasso, "multinomial", 0.05),
    create_benchmark("Grouped multinomial path", hd.group_lasso, "multinomial"),
]
