"""Exact O(n) solvers for a signal on a chain."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import get_thread_count, map_threads, split_range
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.families.fused.solvers.level_sets import LevelSetSolver
from hdcvx.families.fused.stacked_operator import find_sign_constraints
from hdcvx.families.fused.types import SignalModel
from hdcvx.linalg.taut_string import taut_string
from hdcvx.losses.summed_squares import SignalSquares
from hdcvx.operators.differences import Chain

MIN_THREADED_SAMPLES = 200_000


class TautString(LevelSetSolver):
    """O(n) on a chain with any weights."""

    method = "the taut string on a chain"
    structure = Chain

    def denoise(self, model: SignalModel, request: Request) -> Point:
        signal = SignalSquares(model.data)
        theta = np.empty(signal.y.size)
        flows = np.empty(signal.y.size)
        radii = np.minimum(model.penalty.differences.get_radii(model.lam), 1e200)
        if model.lam == 0 and signal.observed is None:
            return Point(signal.y.copy(), penalty_dual=np.zeros(signal.y.size - 1))
        y = signal.y
        center = signal.center
        threaded = y.size >= MIN_THREADED_SAMPLES and signal.observed is None
        blocks = split_range(y.size, get_thread_count() if threaded else 1)

        def solve_block(block: slice) -> None:
            taut_string(y[block], _slice_radii(radii, block), center, theta[block], flows[block])

        map_threads(solve_block, blocks)
        for block in blocks[1:]:
            _merge_blocks(y[: block.stop], radii, center, block.start, theta, flows)
        return Point(theta, penalty_dual=flows[:-1])


def _slice_radii(radii: Array, block: slice) -> Array:
    return radii if radii.size == 1 else radii[block.start : block.stop]


def _merge_blocks(
    y: Array, radii: Array, center: float, boundary: int, theta: Array, flows: Array
) -> None:
    """Correct the fit at the `boundary` of two blocks that were solved separately.

    A window between two steps is solved with the flows at its ends fixed. If both steps keep their
    sign the whole fit is optimal, and otherwise the window grows.
    """
    radius = 64
    while True:
        start = max(boundary - radius, 0)
        stop = min(boundary + radius, y.size)
        before = np.flatnonzero(np.diff(theta[start:boundary]))
        after = np.flatnonzero(np.diff(theta[boundary:stop]))
        radius *= 8
        if (start and not before.size) or (stop < y.size and not after.size):
            continue
        start = start + before[0] + 1 if start else 0
        stop = boundary + after[-1] + 1 if stop < y.size else stop
        start_flow = flows[start - 1] if start else 0.0
        end_flow = flows[stop - 1]
        window = y[start:stop] - center
        window[0] -= start_flow
        window[-1] += end_flow
        values = np.empty(window.size)
        window_flows = np.empty(window.size)
        taut_string(window, _slice_radii(radii, slice(start, stop)), 0.0, values, window_flows)
        values += center
        next_value = theta[min(stop, y.size - 1)]
        if (
            start_flow * (values[0] - theta[start - 1]) >= 0
            and end_flow * (next_value - values[-1]) >= 0
        ):
            theta[start:stop] = values
            flows[start : stop - 1] = window_flows[:-1]
            return


class Isotonic(LevelSetSolver):
    """On a monotone fit the penalty is linear, which leaves an isotonic regression."""

    method = "pooling adjacent violators on a monotone chain"
    structure = Chain

    def declines_constraints(self, model: SignalModel) -> str | None:
        constraints = find_sign_constraints(model)
        if constraints is None or np.ptp(np.sign(constraints.coefficients)):
            return "it needs the constraint that the whole fit rises, or falls"
        if model.data.observed is not None and np.ptp(model.penalty.differences.weight):
            return "it takes unequal weights or missing values, but not both"
        return None

    def denoise(self, model: SignalModel, request: Request) -> Point:
        from scipy.optimize import isotonic_regression

        signal = SignalSquares(model.data)
        chain = model.penalty.differences
        constraints = find_sign_constraints(model)
        assert constraints is not None
        edges, coefficients = constraints
        y = signal.apply(signal.y - signal.center)
        observed_indices = (
            np.arange(y.size) if signal.observed is None else np.flatnonzero(signal.observed)
        )
        is_increasing = bool(coefficients[0] < 0)
        spanned = slice(observed_indices[0], observed_indices[-1])
        radii = np.minimum(chain.get_radii(model.lam), 2 * np.abs(y).sum())
        flows = np.zeros(chain.rows)
        flows[spanned] = np.broadcast_to(radii if is_increasing else -radii, chain.rows)[spanned]
        values = isotonic_regression(
            (y - chain.apply_adjoint(flows))[observed_indices], increasing=is_increasing
        ).x
        theta = np.repeat(values, np.diff(observed_indices[1:], prepend=0, append=y.size))
        constraint_dual = np.cumsum(signal.apply(theta - y))[:-1] - flows
        return Point(
            theta + signal.center,
            multipliers=constraint_dual[edges] / coefficients,
            penalty_dual=flows,
        )
