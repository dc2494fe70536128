"""The graphical lasso, with both sides given the covariance, and node-wise regressions."""

import numpy as np

import hdcvx as hd
from problems._graphs import sample_ising_spins
from problems.bench.data import draw_design, draw_low_rank, draw_scale, draw_size, format_shape
from problems.bench.harness import Benchmark, Case, Peer, list_tolerances
from problems.bench.workers import create_r_peer


def draw_banded_samples(rng, n, p):
    """Draw from a Gaussian whose precision matrix is tridiagonal."""
    precision = np.eye(p) + 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1))
    return np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=(p, n))).T


def draw_factor_samples(rng, n, p):
    return draw_low_rank(rng, (n, p), 5) + rng.normal(size=(n, p))


def build_graphical_lasso(rng, draw_samples, shape, nominal_lam):
    X = draw_samples(rng, *(draw_size(rng, size) for size in shape))
    S = np.corrcoef(X, rowvar=False)
    lam = draw_scale(rng, nominal_lam)
    problem = hd.graphical_lasso(cov=S, lam=lam)

    def solve_with_sklearn(tolerance):
        from sklearn.covariance import graphical_lasso

        # It leaves the diagonal unpenalised, and a penalty there equals a shift of S.
        return graphical_lasso(S + lam * np.eye(len(S)), lam, tol=tolerance, enet_tol=tolerance)[1]

    call = f"glassoFast(S, {lam}, thr = tol)"
    peers = [
        create_r_peer("glassoFast", "glassoFast", call, "fit$wi", {"S": S}, list_tolerances(0, 8)),
        Peer("scikit-learn", solve_with_sklearn, list_tolerances(2, 8)),
    ]
    return Case(
        f"{format_shape(X)}, λ = {lam:.3g}",
        lambda: hd.graphical_lasso(cov=S, lam=lam).solve(),
        peers,
        lambda precision: problem.objective(precision.reshape(S.shape)),
    )


def build_nodewise(factory, family, X, lam, coef_scale):
    """Compare with a loop over glmnet, whose coefficients are `coef_scale` times hdcvx's."""
    p = X.shape[1]
    problem = factory(X, lam)
    call = (
        f'sapply(1:{p}, function(j) as.double(glmnet(X, X[, j], "{family}", lambda = {lam}, '
        "exclude = j, standardize = FALSE, thresh = tol)$beta))"
    )
    return Case(
        f"{format_shape(X)}, λ = {lam:.3g}",
        lambda: factory(X, lam).solve(),
        [create_r_peer("glmnet", "glmnet", call, "fit", {"X": X}, list_tolerances(4, 10))],
        lambda coefs: problem.objective(coefs.reshape(p, p) / coef_scale),
    )


def build_neighborhood_selection(rng):
    X = draw_design(rng, 200, 400, 0.6)
    return build_nodewise(hd.neighborhood_selection, "gaussian", X, draw_scale(rng, 0.1), 1)


def build_ising(rng):
    ring = 0.4 * np.roll(np.eye(draw_size(rng, 80)), 1, axis=0)
    spins = sample_ising_spins(rng, ring + ring.T, draw_size(rng, 1_000), 30)
    return build_nodewise(hd.ising, "binomial", spins, draw_scale(rng, 0.03), 2)


BENCHMARKS = [
    Benchmark(
        "Graphical lasso, banded, p = 1,100",
        lambda rng: build_graphical_lasso(rng, draw_banded_samples, (550, 1_100), 0.15),
        3,
    ),
    Benchmark(
        "Graphical lasso, factor model, p = 400",
        lambda rng: build_graphical_lasso(rng, draw_factor_samples, (200, 400), 0.1),
        20,
    ),
    Benchmark("Neighbourhood selection, 200 × 400", build_neighborhood_selection, 1),
    Benchmark("Ising model, 1,000 × 80", build_ising, 1),
]
