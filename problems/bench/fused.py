"""The fused lasso on chains, images and graphs, and trend filtering."""

import functools
import importlib

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

import hdcvx as hd
from problems.bench.conic_peers import create_conic_peers, evaluate_model
from problems.bench.data import draw_blocks, draw_scale, draw_size, draw_steps, format_shape
from problems.bench.harness import CORE_COUNT, Benchmark, Case, Peer
from problems.bench.workers import create_python_peer


def create_cut_pursuit_peer(y, lam, D):
    tails, heads = D.indices.reshape(-1, 2).T
    order = np.argsort(tails, kind="stable")
    arrays = {
        "y": y.ravel(),
        "first_edges": np.searchsorted(tails[order], np.arange(y.size + 1)).astype(np.uint32),
        "heads": heads[order].astype(np.uint32),
        "weights": lam * abs(D.data[::2])[order],
    }
    setup = "from pycut_pursuit.cp_d1_ql1b import cp_d1_ql1b"
    call = (
        "cp_d1_ql1b(y, 1.0, first_edges, heads, edge_weights=weights, cp_dif_tol=tol, "
        "cp_it_max=50, verbose=0)"
    )
    tolerances = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6)
    extract = "fit[1][fit[0]]"
    return create_python_peer("cut-pursuit", setup, call, extract, arrays, tolerances, CORE_COUNT)


def create_prox_tv_peer(name, solve, tolerances=(None,), thread_count=1):
    """`solve` takes the prox_tv module and a tolerance."""
    import_module = functools.partial(importlib.import_module, "prox_tv")
    return Peer(
        name,
        lambda tolerance: solve(import_module(), tolerance),
        tolerances,
        thread_count,
        import_module,
    )


def build_fused_lasso(y, lam, peers, *operator):
    problem = hd.fused_lasso(y, lam, *operator)
    return Case(
        f"{format_shape(y)}, λ = {lam:.3g}",
        lambda: hd.fused_lasso(y, lam, *operator).solve(),
        peers,
        lambda signal: problem.objective(signal.reshape(y.shape)),
    )


def build_chain(rng):
    n = draw_size(rng, 2_000_000)
    y = draw_steps(rng, n, 200).ravel() + rng.normal(size=n)
    # The cost depends on the number of segments, so λ ranges over two orders of magnitude.
    lam = 10 ** rng.uniform(-0.5, 1.7)
    peers = [
        create_prox_tv_peer(
            f"prox_tv ({method})", lambda module, _, m=method: module.tv1_1d(y, lam, method=m)
        )
        for method in ("hybridtautstring", "condat", "dp")
    ]
    return build_fused_lasso(y, lam, peers)


def build_image(rng):
    shape = draw_size(rng, 400), draw_size(rng, 400)
    y = draw_blocks(rng, shape) + 0.5 * rng.normal(size=shape)
    lam = draw_scale(rng, 1)
    peer_y = np.asfortranarray(y)

    def solve(module, iteration_count):
        return module.tv1_2d(peer_y, lam, n_threads=CORE_COUNT, max_iters=iteration_count)

    peers = [
        create_cut_pursuit_peer(y, lam, hd.operators.grid(shape)),
        create_prox_tv_peer("prox_tv", solve, tuple(25 * 2**k for k in range(9)), CORE_COUNT),
    ]
    return build_fused_lasso(y, lam, peers)


def build_graph(rng):
    n = draw_size(rng, 90_000)
    positions = rng.random((n, 2))
    neighbors = KDTree(positions).query(positions, 5)[1][:, 1:].ravel()
    weights = rng.uniform(0.5, 1.5, neighbors.size)
    edges = np.repeat(np.arange(n), 4), neighbors
    D = hd.operators.incidence(sp.coo_array((weights, edges), shape=(n, n)))
    y = np.floor(3 * positions[:, 0]) + (positions[:, 1] > 0.5) + 0.5 * rng.normal(size=n)
    lam = 10 ** rng.uniform(-0.3, 0.5)
    return build_fused_lasso(y, lam, [create_cut_pursuit_peer(y, lam, D)], D)


def build_trend_filter(rng):
    x = np.linspace(0, 1, draw_size(rng, 30_000))
    y = np.sin(12 * x) + 3 * np.abs(x - 0.3) + 0.3 * rng.normal(size=len(x))
    lam = draw_scale(rng, 500)
    D = hd.operators.difference(len(y), 2)

    def build_model():
        trend = cp.Variable(len(y))
        return cp.Problem(cp.Minimize(cp.sum_squares(y - trend) / 2 + lam * cp.norm1(D @ trend)))

    return Case(
        f"{format_shape(y)}, λ = {lam:.3g}",
        lambda: hd.trend_filter(y, lam, order=1).solve(),
        create_conic_peers(build_model, ["Clarabel", "SCS"]),
        evaluate_model,
    )


def build_poisson_trend(rng):
    x = np.linspace(0, 1, draw_size(rng, 10_000))
    y = rng.poisson(np.exp(1 + np.sin(12 * x)))
    lam = draw_scale(rng, 2_000)
    D = hd.operators.difference(len(y), 2)

    def build_model():
        trend = cp.Variable(len(y))
        loss = cp.sum(cp.exp(trend)) - y @ trend
        return cp.Problem(cp.Minimize(loss + lam * cp.norm1(D @ trend)))

    return Case(
        f"{format_shape(y)}, λ = {lam:.3g}",
        lambda: hd.trend_filter(y, lam, loss="poisson").solve(),
        create_conic_peers(build_model, ["Clarabel", "SCS"]),
        evaluate_model,
    )


BENCHMARKS = [
    Benchmark("Fused lasso, chain of 2 million", build_chain, 1.5),
    Benchmark("Fused lasso, 400² image", build_image, 4),
    Benchmark("Fused lasso, graph of 90,000 nodes", build_graph, 4),
    Benchmark("Trend filter, linear, 30,000 points", build_trend_filter, 25),
    Benchmark("Trend filter, Poisson, 10,000 points", build_poisson_trend, 25),
]
