"""The exact solver for change points in a regression."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import limit_blas_threads
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.segmentation.kernels.interval_lasso import (
    IntervalLassos,
    add_row,
    fit_interval,
    make_lassos,
    sweep_starts,
)
from hdcvx.families.segmentation.solvers.partition import TIE_BREAK, solve_partition, trace_back
from hdcvx.losses.segmented import SegmentedRegression
from hdcvx.operators.piecewise import Piecewise
from hdcvx.penalties import LassoSegments

type SegmentsModel = Model[SegmentedRegression, LassoSegments]


def _make_model_lassos(model: SegmentsModel) -> IntervalLassos:
    data = model.data
    X = data.get_scaled_rows(data.observed)
    return make_lassos(X, data.y[data.observed], model.lam, data.intercept)


def fit_segment_lassos(model: SegmentsModel, change_points: Array) -> Piecewise:
    """The lasso on each segment. A change point moves on to the next observed row."""
    lassos = _make_model_lassos(model)
    n = len(lassos.y)
    observed_counts = np.cumsum(model.data.observed)[change_points - 1]
    edges = np.unique(np.concatenate([[0], observed_counts, [n]]))
    for s, t in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        fit_interval(lassos, s, t)
    indices = model.penalty.to_row_indices(edges[1:-1])
    return Piecewise(indices, lassos.coefs[edges[:-1]] / model.data.scales, model.data.shape[0])


class LassoPartition(Solver[SegmentedRegression, LassoSegments]):
    """The recursion over partitions, fitting only the lassos that a bound cannot rule out."""

    method = "the recursion over partitions, with warm-started lassos"

    def solve(self, model: SegmentsModel, request: Request) -> Point:
        gamma = model.penalty.gamma
        min_size = model.penalty.min_size
        if gamma is None:
            raise ValueError("gamma is not set; a path or cross_validate over lam needs it")
        lassos = _make_model_lassos(model)
        incumbent_start = 0
        n = len(lassos.y)

        def compute_costs(t: int, value: Array) -> Array:
            nonlocal incumbent_start
            add_row(lassos, t - 1)
            costs = np.full(t, np.inf)
            if t < min_size or n - min_size < t < n:
                return costs
            # The start that won the last end sets the value to beat.
            costs[incumbent_start] = fit_interval(lassos, incumbent_start, t)
            s = t - min_size
            best = value[incumbent_start] + costs[incumbent_start]
            while s >= 0:
                s, best = sweep_starts(lassos, value, t, s, best, costs)
                if request.expired:
                    break
            incumbent_start = int(np.argmin(value[:t] + costs))
            return costs

        with limit_blas_threads():
            value, start = solve_partition(n, compute_costs, gamma, min_size, request)
            # On timeout, the last segment found extends to the end.
            last_end = np.flatnonzero(np.isfinite(value))[-1]
            coef = fit_segment_lassos(
                model, model.penalty.to_row_indices(trace_back(start[: last_end + 1]))
            )
        is_exact = last_end == n and not request.expired and not lassos.failed_mask.any()
        return Point(coef, bound=value[n] / TIE_BREAK if is_exact else gamma, search_lam=model.lam)
