"""Changes in the distribution of a series, and changes in a sparse regression."""

import functools
import time

import numpy as np

import hdcvx as hd
from problems.bench.data import draw_scale, draw_size, draw_steps, format_shape
from problems.bench.harness import Benchmark, Case, Peer, Timed
from problems.bench.workers import create_r_peer
from problems.regression_changes import simulate_changes

SAMPLED_INTERVAL_COUNT = 300
MIN_SIZE = 5
SKCHANGE_COSTS = {
    "mean": "L2Cost",
    "meanvar": "GaussianCost",
    "linear": "LinearTrendCost",
    "poisson": "PoissonCost",
    "robust": "L1Cost",
}
R_CALLS = {
    "mean": "cpt.mean(y",
    "variance": "cpt.var(y",
    "meanvar": "cpt.meanvar(y",
    "poisson": 'cpt.meanvar(y, test.stat = "Poisson"',
}


def build_potts(rng, nominal_length, change_count, width):
    """The peers' penalty is 2λ. Both sides are exact, so no tolerance is searched."""
    n = draw_size(rng, nominal_length)
    y = 2 * draw_steps(rng, n, change_count, width) + rng.normal(size=(n, width))
    lam = draw_scale(rng, (width + 1) / 2 * np.log(n))

    def detect_changes(series):
        from skchange.detectors import FPOP, PELT

        return (FPOP if width == 1 else PELT)(penalty=2 * lam).fit(series).predict(series)

    peers = [
        Peer(
            "skchange FPOP" if width == 1 else "skchange PELT",
            lambda _: detect_changes(y),
            thread_count=1,
            prepare=lambda: detect_changes(y[:200]),
        )
    ]
    if width == 1:
        call = f'cpt.mean(y, "Manual", {2 * lam}, "PELT", class = FALSE, param.estimates = FALSE)'
        peers.append(create_r_peer("changepoint", "changepoint", call, "fit", {"y": y[:, 0]}))
    return Case(f"{format_shape(y)}, λ = {lam:.3g}", lambda: hd.potts(y, lam).solve(), peers)


def build_cost(rng, cost, nominal_length, change_count, with_peers=True):
    """Both sides are exact. Peers use twice the cost, except for skchange's L1Cost."""
    n = draw_size(rng, nominal_length)
    levels = draw_steps(rng, n, change_count, 1)[:, 0]
    levels = (levels - levels.mean()) / levels.std()
    noise = rng.normal(size=n)
    y = {
        "variance": lambda: noise * np.exp(levels / 2),
        "meanvar": lambda: levels + noise * np.exp(levels / 2),
        "linear": lambda: levels * (1 + np.arange(n) / n) + noise,
        "poisson": lambda: rng.poisson(4 * np.exp(levels / 2)).astype(float),
        "bernoulli": lambda: (noise < levels).astype(float),
    }.get(cost, lambda: levels + noise)()
    lam = draw_scale(rng, 1.5 * np.log(n))

    def solve():
        return hd.change_points(y, lam, cost, min_size=MIN_SIZE).solve()

    peers = list_cost_peers(y, lam, cost, solve().scales[0]) if with_peers else []
    return Case(f"{format_shape(y)}, {change_count} changes, λ = {lam:.3g}", solve, peers)


def list_cost_peers(y, lam, cost, scale):
    peers = []
    if cost in SKCHANGE_COSTS:

        def detect_changes(series):
            from skchange import interval_scorers
            from skchange.detectors import PELT

            scorer = getattr(interval_scorers, SKCHANGE_COSTS[cost])()
            penalty = lam if cost == "robust" else 2 * lam
            detector = PELT(cost=scorer, penalty=penalty, min_segment_length=MIN_SIZE)
            return detector.fit(series).predict(series)

        series = (y / scale)[:, None]
        peers.append(
            Peer(
                "skchange PELT",
                lambda _: detect_changes(series),
                thread_count=1,
                prepare=lambda: detect_changes(series[:200]),
            )
        )
    if cost in R_CALLS:
        call = (
            f'{R_CALLS[cost]}, penalty = "Manual", pen.value = {2 * lam}, method = "PELT", '
            f"minseglen = {MIN_SIZE}, class = FALSE, param.estimates = FALSE)"
        )
        peers.append(create_r_peer("changepoint", "changepoint", call, "fit", {"y": y / scale}))
    return peers


def make_cost_benchmark(cost, nominal_length, goal_ratio, with_peers=True):
    build = functools.partial(
        build_cost, cost=cost, nominal_length=nominal_length, change_count=20, with_peers=with_peers
    )
    return Benchmark(f"Change points, {cost}, {nominal_length:,} points", build, goal_ratio)


def build_regression_changes(rng):
    """The peer fits a cold lasso for each interval; its time is extrapolated from a sample."""
    from sklearn.linear_model import Lasso

    n = draw_size(rng, 600)
    p = draw_size(rng, 200)
    X, y, _ = simulate_changes(rng, n, p, 2)
    lam = draw_scale(rng, 4)

    def fit_sampled_intervals(_):
        start_time = time.perf_counter()
        for _ in range(SAMPLED_INTERVAL_COUNT):
            start, stop = np.sort(rng.choice(n + 1, 2, replace=False))
            alpha = lam * np.sqrt(max(stop - start, np.log(max(n, p)))) / (2 * (stop - start))
            Lasso(alpha).fit(X[start:stop], y[start:stop])
        mean_seconds = (time.perf_counter() - start_time) / SAMPLED_INTERVAL_COUNT
        return Timed(None, mean_seconds * n * (n + 1) / 2)

    return Case(
        f"{format_shape(X)}, λ = {lam:.3g}",
        lambda: hd.regression_change_points(X, y, lam, 60).solve(),
        [Peer("scikit-learn (extrapolated)", fit_sampled_intervals)],
    )


BENCHMARKS = [
    Benchmark(
        "Potts, 1.2 million points",
        lambda rng: build_potts(rng, 1_200_000, 10 ** rng.uniform(1, 4), 1),
        4,
    ),
    Benchmark("Potts, 10,000 × 3", lambda rng: build_potts(rng, 10_000, 4, 3), 10),
    make_cost_benchmark("meanvar", 100_000, 10),
    make_cost_benchmark("mean", 100_000, 1),
    make_cost_benchmark("variance", 100_000, 1),
    make_cost_benchmark("poisson", 100_000, 1),
    make_cost_benchmark("linear", 5_000, 1),
    make_cost_benchmark("robust", 3_000, 1),
    make_cost_benchmark("bernoulli", 100_000, None, with_peers=False),
    make_cost_benchmark("meanvar", 10_000_000, None, with_peers=False),
    Benchmark("Regression change points, 600 × 200", build_regression_changes, 100),
]
