"""Lasso paths with a log link and an offset."""

import numpy as np

import hdcvx as hd
from problems.bench.data import draw_design, draw_response, format_shape
from problems.bench.harness import Benchmark, Case
from problems.bench.regression import evaluate_path
from problems.bench.regression_peers import GLMNET_TOLERANCES
from problems.bench.workers import create_r_peer

DISPERSION = 0.5
R_FAMILIES = {
    "poisson": '"poisson"',
    "gamma": 'Gamma("log")',
    "negative_binomial": f"MASS::negative.binomial({1 / DISPERSION})",
}


def create_benchmark(name, loss_name, shape):
    """Return the default path, for a response whose mean varies by exposure."""

    def build(rng):
        X = draw_design(rng, *shape, 0.5, 1)
        signal = draw_response(rng, X)
        offset = np.log(rng.uniform(0.2, 2.0, len(X)))
        y = np.exp(offset + (signal - signal.mean()) / signal.std())
        if loss_name != "poisson":
            y = rng.gamma(1 / DISPERSION, DISPERSION * y)
        if loss_name != "gamma":
            y = 1.0 * rng.poisson(y)
        is_negative_binomial = loss_name == "negative_binomial"
        loss = hd.losses.NegativeBinomial(DISPERSION) if is_negative_binomial else loss_name
        problem = hd.lasso(X, y, loss=loss, offset=offset)
        lams = np.array(problem.path().lams)
        call = (
            f"glmnet(X, y, {R_FAMILIES[loss_name]}, offset = offset, lambda = lams, "
            "standardize = FALSE, maxit = 1e7, thresh = tol)"
        )
        arrays = {"X": np.asfortranarray(X), "y": y, "offset": offset, "lams": lams}
        extract = "as.matrix(fit$beta)"
        return Case(
            f"{format_shape(X)}, {len(lams)} λ",
            lambda: hd.lasso(X, y, loss=loss, offset=offset).path(),
            [create_r_peer("glmnet", "glmnet", call, extract, arrays, GLMNET_TOLERANCES)],
            lambda coefs: evaluate_path(problem, lams, coefs),
        )

    return Benchmark(f"{name} lasso path with an offset, {shape[0]:,} × {shape[1]:,}", build, 1)


BENCHMARKS = [
    create_benchmark("Poisson", "poisson", (300, 2_000)),
    create_benchmark("Gamma", "gamma", (5_000, 100)),
    create_benchmark("Negative binomial", "negative_binomial", (300, 2_000)),
]
