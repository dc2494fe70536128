"""Matrix completion beside R's softImpute, which is given the solution's rank."""

import inspect

import numpy as np

import hdcvx as hd
from problems.bench.data import draw_low_rank, draw_scale, draw_size, format_shape
from problems.bench.harness import BLAS_THREAD_COUNT, Benchmark, Case, list_tolerances
from problems.bench.workers import create_r_peer


def build_completion(rng):
    shape = draw_size(rng, 1_300), draw_size(rng, 900)
    Y = draw_low_rank(rng, shape, draw_size(rng, 10)) + rng.normal(size=shape)
    Y[rng.random(shape) > draw_scale(rng, 0.15)] = np.nan
    # softImpute fits no intercept, and release 0.2.0 has no such parameter.
    has_intercept = "intercept" in inspect.signature(hd.matrix_completion).parameters
    options = {"intercept": False} if has_intercept else {}
    lam = hd.matrix_completion(Y, **options).lam_max * draw_scale(rng, 0.2)
    problem = hd.matrix_completion(Y, lam, **options)
    max_rank = problem.solve().rank + 2
    peers = [
        create_r_peer(
            f"softImpute ({method})",
            "softImpute",
            f'softImpute(S, {max_rank}, {lam}, "{method}", thresh = tol, maxit = 5000)',
            "fit$u %*% (fit$d * t(fit$v))",
            {"Y": Y},
            list_tolerances(5, 12),
            'S <- as(Y, "Incomplete")',
            BLAS_THREAD_COUNT,
        )
        for method in ("als", "svd")
    ]
    return Case(
        f"{format_shape(Y)}, λ = {lam:.3g}",
        lambda: hd.matrix_completion(Y, lam, **options).solve(),
        peers,
        lambda completed: problem.objective(completed.reshape(shape, order="F")),
    )


BENCHMARKS = [Benchmark("Matrix completion, 1,300 × 900, 15% observed", build_completion, 15)]
