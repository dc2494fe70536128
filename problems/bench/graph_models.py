"""The joint and latent graphical lassos, with both sides given the correlation matrices."""

import contextlib
import io

import numpy as np

import hdcvx as hd
from problems.bench.data import draw_scale, draw_size
from problems.bench.graphical import draw_banded_samples
from problems.bench.harness import Benchmark, Case, Peer, list_tolerances


def draw_correlation(rng, n, p, factor_count=0):
    """The sample correlation of a banded Gaussian plus hidden factors."""
    factors = rng.normal(size=(n, factor_count)) @ rng.normal(size=(factor_count, p))
    return np.corrcoef(draw_banded_samples(rng, n, p) + 0.4 * factors, rowvar=False)


def create_gglasso_peer(solve):
    def solve_silently(tolerance):
        with contextlib.redirect_stdout(io.StringIO()):
            return solve(tolerance)

    return Peer("GGLasso", solve_silently, list_tolerances(2, 9))


def build_joint(rng, coupling, group_count):
    p = draw_size(rng, 250)
    S = np.array([draw_correlation(rng, p, p) for _ in range(group_count)])
    lam = draw_scale(rng, 0.08)
    options = {"coupling": coupling, "coupling_lam": lam / 2, "penalize_diagonal": False}

    def solve_with_gglasso(tolerance):
        from gglasso.solver.admm_solver import ADMM_MGL

        start = np.tile(np.eye(p), (group_count, 1, 1))
        penalty = "GGL" if coupling == "group" else "FGL"
        return ADMM_MGL(S, lam, lam / 2, penalty, start, tol=tolerance, rtol=tolerance)[0]["Theta"]

    return Case(
        f"{group_count} × {p}², λ = {lam:.3g}",
        lambda: hd.joint_graphical_lasso(cov=S, lam=lam, **options).solve(),
        [create_gglasso_peer(solve_with_gglasso)],
        hd.joint_graphical_lasso(cov=S, lam=lam, **options).objective,
    )


def build_latent(rng):
    p = draw_size(rng, 250)
    S = draw_correlation(rng, 2 * p, p, 5)
    lam = draw_scale(rng, 0.08)
    options = {"rank_lam": 15 * lam, "penalize_diagonal": False}

    def solve_with_gglasso(tolerance):
        from gglasso.solver.single_admm_solver import ADMM_SGL

        fit, _ = ADMM_SGL(
            S, lam, np.eye(p), tol=tolerance, rtol=tolerance, latent=True, mu1=options["rank_lam"]
        )
        return [fit["Theta"], fit["L"]]

    return Case(
        f"p = {p}, λ = {lam:.3g}",
        lambda: hd.latent_graphical_lasso(cov=S, lam=lam, **options).solve(),
        [create_gglasso_peer(solve_with_gglasso)],
        hd.latent_graphical_lasso(cov=S, lam=lam, **options).objective,
    )


BENCHMARKS = [
    Benchmark(
        "Joint graphical lasso, group, 3 × 250²", lambda rng: build_joint(rng, "group", 3), 5
    ),
    # GGLasso fuses consecutive groups only, which is the same problem for two groups.
    Benchmark(
        "Joint graphical lasso, fused, 2 × 250²", lambda rng: build_joint(rng, "fused", 2), 5
    ),
    Benchmark("Latent graphical lasso, p = 250", build_latent, 5),
]
