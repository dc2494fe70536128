"""Times hdcvx and its peers on the same data, warm, at equal accuracy."""

import contextlib
import math
import os
import signal
import time
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

ACCURACY = 1e-6
TIMEOUT_SECONDS = 20
REPEAT_SECONDS = 0.3
MAX_SLOWDOWN = 3
CORE_COUNT = os.process_cpu_count()
BLAS_THREAD_COUNT = max((pool["num_threads"] for pool in threadpool_info()), default=CORE_COUNT)


class Timed(NamedTuple):
    """A result with its own timing, which excludes set-up or comes from another process."""

    result: object
    seconds: float


@dataclass(frozen=True)
class Peer:
    """Another package's solver.

    Attributes:
        solve: Maps a tolerance to a result or a `Timed`.
        tolerances: The candidates, loosest first.
        thread_count: The number of threads that the peer may use.
        prepare: Untimed work that precedes the timeout: imports, compilation, loading data.
        check: Maps a tolerance to the result to score, when `solve` does not return one.
        initial_tolerance: Where the first seed's search starts; by default, the loosest.
    """

    name: str
    solve: Callable
    tolerances: Sequence = (None,)
    thread_count: int = BLAS_THREAD_COUNT
    prepare: Callable | None = None
    check: Callable | None = None
    initial_tolerance: float | None = None


@dataclass(frozen=True)
class Case:
    """One seed's instance of a benchmark.

    Attributes:
        description: The shapes and parameters that were drawn.
        solve: Runs hdcvx from the factory call, and returns its result or a `Timed`.
        objective: Scores a peer's result, with one value for each λ; infinite if infeasible.
            Without it, each peer runs at its first tolerance.
        reference: hdcvx's objective values, when they are not those of `solve`'s result.
        warm_up: Whether an untimed call of `solve` comes first.
    """

    description: str
    solve: Callable
    peers: Sequence[Peer] = ()
    objective: Callable | None = None
    reference: np.ndarray | None = None
    warm_up: bool = True


@dataclass(frozen=True)
class Benchmark:
    """A row of the table. `build` maps a random generator to a `Case`."""

    name: str
    build: Callable[[np.random.Generator], Case]
    goal_ratio: float | None = None
    goal_seconds: float | None = None
    group: str | None = None
    max_seeds: int | None = None


class PeerTiming(NamedTuple):
    """A peer's time at its loosest accurate tolerance, or the `failure` that prevented one."""

    name: str
    thread_count: int
    seconds: float | None = None
    tolerance: float | None = None
    suboptimality: float | None = None
    failure: str | None = None


class Measurement(NamedTuple):
    """The outcome of one benchmark for one seed."""

    name: str
    seed: int
    with_peers: bool
    description: str = ""
    seconds: float | None = None
    thread_count: int = CORE_COUNT
    relative_gap: float | None = None
    certified: bool = True
    peers: Sequence[PeerTiming] = ()
    error: str | None = None

    @property
    def fastest_peer(self):
        timed_peers = (peer for peer in self.peers if peer.seconds is not None)
        return min(timed_peers, key=lambda peer: peer.seconds, default=None)


def list_tolerances(first_exponent, last_exponent):
    """Return the powers of ten from 10^-first_exponent to 10^-last_exponent."""
    return tuple(float(f"1e-{k}") for k in range(first_exponent, last_exponent + 1))


def time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result if isinstance(result, Timed) else Timed(result, time.perf_counter() - start)


def repeat_call(first_seconds, function, *arguments):
    """Return the least of `first_seconds` and the times of further calls, fewer if slow."""
    min_repeats = 2 if first_seconds < 0.3 else 1 if first_seconds < 2 else 0
    deadline = time.perf_counter() + REPEAT_SECONDS - first_seconds
    times = []
    while len(times) < min_repeats or time.perf_counter() < deadline:
        times.append(time_call(function, *arguments).seconds)
    return min([first_seconds, *times])


@contextlib.contextmanager
def limit_time(seconds):
    """Raise `TimeoutError` in the block once `seconds` have passed and Python has control."""

    def raise_timeout(*_):
        raise TimeoutError(f"exceeded {seconds:.2g} s")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def search_tolerance(peer, get_suboptimality, initial_tolerance, fastest_seconds):
    """Time `peer` at its loosest accurate tolerance, searching from `initial_tolerance`."""
    cutoff_seconds = MAX_SLOWDOWN * fastest_seconds
    timeout = min(TIMEOUT_SECONDS, cutoff_seconds + 2)

    def try_tolerance(index):
        tolerance = peer.tolerances[index]
        with limit_time(timeout):
            result, seconds = time_call(peer.check or peer.solve, tolerance)
        suboptimality = get_suboptimality(result)
        return PeerTiming(peer.name, peer.thread_count, seconds, tolerance, suboptimality)

    index = peer.tolerances.index(initial_tolerance) if initial_tolerance in peer.tolerances else 0
    timing = try_tolerance(index)
    # A short first call may be mostly lazy initialisation, so it does not end the search.
    max_seconds = max(cutoff_seconds, 1)
    while timing.suboptimality <= ACCURACY and index > 0:
        index -= 1
        looser = try_tolerance(index)
        if looser.suboptimality > ACCURACY:
            break
        timing = looser
    while timing.suboptimality > ACCURACY:
        index += 1
        if index == len(peer.tolerances) or timing.seconds > max_seconds:
            failure = f"suboptimality {timing.suboptimality:.0e} after {timing.seconds:.2g} s"
            return PeerTiming(peer.name, peer.thread_count, failure=failure)
        timing = try_tolerance(index)
        max_seconds = cutoff_seconds
    seconds = time_call(peer.solve, timing.tolerance).seconds if peer.check else timing.seconds
    return timing._replace(seconds=repeat_call(seconds, peer.solve, timing.tolerance))


def select_peers(peers, history):
    """Drop the peers that were over `MAX_SLOWDOWN` times slower than the first seed's fastest."""
    if not history or (fastest := history[0].fastest_peer) is None:
        return peers
    seconds = {timing.name: timing.seconds or math.inf for timing in history[0].peers}
    retained = [p for p in peers if seconds.get(p.name, 0) <= MAX_SLOWDOWN * fastest.seconds]
    return sorted(retained, key=lambda peer: seconds.get(peer.name, math.inf))


def time_peers(case, reference, history):
    def get_suboptimality(result):
        if case.objective is None:
            return 0.0
        worst = np.max((np.asarray(case.objective(result)) - reference) / np.abs(reference))
        return math.inf if np.isnan(worst) else float(worst)

    last_tolerances = {t.name: t.tolerance for m in history for t in m.peers if t.seconds}
    timings = []
    for peer in select_peers(case.peers, history):
        fastest_seconds = min((t.seconds for t in timings if t.seconds), default=math.inf)
        try:
            with warnings.catch_warnings(action="ignore"):
                if peer.prepare:
                    peer.prepare()
                tolerance = last_tolerances.get(peer.name, peer.initial_tolerance)
                timing = search_tolerance(peer, get_suboptimality, tolerance, fastest_seconds)
        except Exception as error:  # One peer's failure is reported, and the run continues.
            timing = PeerTiming(peer.name, peer.thread_count, failure=describe_error(error))
        timings.append(timing)
    return timings


def describe_error(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"


def measure_benchmark(benchmark, seed, history, with_peers):
    """Measure one seed. `history` holds the measurements of the benchmark's earlier seeds."""

    def solve():
        result = case.solve()
        # Coefficients may be computed lazily, and belong in the timing.
        getattr(result, "coefs" if hasattr(result, "fits") else "coef", None)
        return result

    measurement = Measurement(benchmark.name, seed, with_peers)
    try:
        case = benchmark.build(np.random.default_rng([seed, zlib.crc32(benchmark.name.encode())]))
        if case.warm_up:
            solve()
        result, seconds = time_call(solve)
        seconds = repeat_call(seconds, solve)
    except Exception as error:  # An older release may lack the call.
        return measurement._replace(error=describe_error(error))
    fits = [fit for fit in getattr(result, "fits", [result]) if hasattr(fit, "certificate")]
    reference = [fit.objective for fit in fits] if case.reference is None else case.reference
    gaps = [fit.certificate.relative_gap for fit in fits if fit.certified]
    return measurement._replace(
        description=case.description,
        seconds=seconds,
        relative_gap=float(max(gaps)) if gaps else None,
        certified=len(gaps) == len(fits),
        peers=time_peers(case, np.array(reference), history) if with_peers else [],
    )
