"""The benchmark harness, with mock peers that report fixed times."""

import math

import cvxpy as cp
import numpy as np
import pytest

from problems.bench import harness
from problems.bench.composed import MODELS
from problems.bench.conic_peers import evaluate_model
from problems.bench.harness import Benchmark, Measurement, Peer, PeerTiming, Timed
from problems.bench.report import format_report


def create_measurement(seed, **peer_seconds):
    peers = [PeerTiming(name, 1, seconds, None, 0.0) for name, seconds in peer_seconds.items()]
    return Measurement("row", seed, True, seconds=1.0, thread_count=2, peers=peers)


@pytest.mark.parametrize("initial_tolerance", [None, 1e-4, 1e-7, 1e-10])
def test_search_finds_the_loosest_accurate_tolerance(initial_tolerance):
    peer = Peer(
        "mock", lambda tol: Timed(5 * tol, -math.log10(tol)), harness.list_tolerances(2, 10)
    )
    timing = harness.search_tolerance(peer, float, initial_tolerance, math.inf)
    assert (timing.tolerance, timing.seconds) == (1e-7, 7)


def test_inaccurate_peer_has_no_time():
    peer = Peer("mock", lambda _: Timed(1e-3, 1.0), harness.list_tolerances(2, 5))
    assert harness.search_tolerance(peer, float, None, math.inf).seconds is None


def test_peer_over_three_times_slower_is_dropped():
    peers = [Peer(name, float) for name in "abc"]
    selected = harness.select_peers(peers, [create_measurement(0, a=2.9, b=3.1, c=1.0)])
    assert [peer.name for peer in selected] == ["c", "a"]


def test_report_gives_median_and_worst_ratio_over_each_seeds_fastest_peer():
    measurements = [create_measurement(k, a=a, b=9.0) for k, a in enumerate([2.0, 4.0, 30.0])]
    report = format_report([(Benchmark("row", float, 5), measurements)])
    assert "| row | 1 s | a 4 s | 2 : 1 | **4.0×** | 2.0× | 5× |" in report


def test_infeasible_solution_scores_infinity():
    x = cp.Variable(2)
    model = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1])
    x.value = np.ones(2)
    assert evaluate_model(model) == 2
    x.value = np.array([1, 1 - 1e-5])
    assert evaluate_model(model) == math.inf


@pytest.mark.parametrize("name", MODELS)
def test_composed_model_is_convex_and_of_the_stated_size(name):
    model = MODELS[name](0)
    assert model.is_dcp()
    assert 1_000 <= sum(variable.size for variable in model.variables()) <= 25_000
