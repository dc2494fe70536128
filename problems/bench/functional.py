"""Functional regression beside the literal cvxpy model in the representer coefficients."""

import cvxpy as cp
import numpy as np

import hdcvx as hd
from hdcvx.rkhs import Sobolev
from problems._curves import simulate_curves
from problems.bench.conic_peers import create_conic_peers
from problems.bench.data import draw_scale, draw_size, format_shape
from problems.bench.harness import Benchmark, Case

RIDGE = 1e-3


def build_model(Y, X, Z, lam):
    """A variable for each matrix product keeps the constraint matrix sparse."""
    size = Y.shape[1]
    grid = np.linspace(0, 1, size)
    K = Sobolev()(grid, grid)
    root = np.linalg.cholesky(K)
    R, left_whitened, whitened, left_surface, surface = (
        cp.Variable((size, size)) for _ in range(5)
    )
    B = cp.Variable((size, Z.shape[1]))
    curves = cp.Variable(B.shape, name="curves")
    constraints = [
        left_whitened == root.T @ R,
        whitened == left_whitened @ root,
        left_surface == root @ whitened,
        surface == left_surface @ root.T,
        curves == K @ B,
    ]
    objective = (
        cp.sum_squares(Y.T - surface @ X.T / size - curves @ Z.T)
        + RIDGE * (cp.sum_squares(whitened) + cp.sum_squares(root.T @ B))
        + lam * cp.sum(cp.norm(curves, axis=0)) / np.sqrt(size)
    )
    return cp.Problem(cp.Minimize(objective), constraints)


def build_functional_regression(rng):
    Y, X, Z, _ = simulate_curves(rng, *(draw_size(rng, size) for size in (100, 20, 10)))
    ridges = {"operator_ridge": RIDGE, "curve_ridge": RIDGE}
    lam = hd.functional_regression(Y, X, Z, **ridges).lam_max * draw_scale(rng, 0.05)
    problem = hd.functional_regression(Y, X, Z, lam, **ridges)

    def solve():
        fit = hd.functional_regression(Y, X, Z, lam, **ridges).solve()
        fit.surface()
        return fit

    return Case(
        f"{format_shape(Y)}, λ = {lam:.3g}",
        solve,
        create_conic_peers(lambda: build_model(Y, X, Z, lam), ["SCS", "Clarabel"]),
        lambda model: problem.objective(model.var_dict["curves"].value.T),
    )


BENCHMARKS = [
    Benchmark("Functional regression, 100 curves of 20 points", build_functional_regression, 100)
]
