"""The default penalty of a segment cost, which allows for a likelihood that is wrong.

The gain of a false change is a χ² variable times the long-run variance of the scores. That
variance is the dispersion: 1 under the model, and more with overdispersion or autocorrelation.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.families.segmentation import noise
from hdcvx.families.segmentation.costs.location import MeanSeries
from hdcvx.families.segmentation.costs.series import SegmentedSeries
from hdcvx.families.segmentation.solvers.costs import PrunedCosts, make_edges
from hdcvx.operators.piecewise import Piecewise, get_segment_means


class PenalizedFit(NamedTuple):
    """A penalty, and the edges of its optimal segmentation."""

    lam: float
    edges: Array


def compute_base_lam(data: SegmentedSeries) -> float:
    """A little above BIC's penalty for a position and one segment's parameters."""
    return (data.parameter_count + 1) / 2 * noise.compute_log_factor(len(data.values))


def estimate_dispersion(data: SegmentedSeries, edges: Array) -> float:
    """The largest long-run variance of a score, pooled over columns; 1 for a cost without any."""
    return max(
        (
            noise.pool_variances(
                [noise.estimate_long_run_variance(each, edges) for each in scores.T]
            )
            for scores in data.compute_scores(edges)
        ),
        default=1.0,
    )


def find_edges(data: SegmentedSeries, lam: float, min_size: int, request: Request) -> Array:
    """The edges of the optimal segmentation at `lam`."""
    return make_edges(data, PrunedCosts().find_partition(data, lam, min_size, request)[0])


def fit_default_lam(data: SegmentedSeries, min_size: int, request: Request) -> PenalizedFit:
    """The default λ and its fit: Potts' for a mean, and otherwise BIC's times the dispersion."""
    if type(data) is MeanSeries:
        y = data.tables.y

        def solve_at(lam: float) -> Piecewise | None:
            edges = find_edges(data, lam, 1, request)
            return None if request.expired else get_segment_means(y, edges[1:-1])

        lam = noise.estimate_noise(y, len(y), solve_at).lam or compute_base_lam(data)
        return PenalizedFit(lam, find_edges(data, lam, min_size, request))
    base_lam = compute_base_lam(data)
    fit = PenalizedFit(base_lam, find_edges(data, base_lam, min_size, request))
    for _ in range(noise.MAX_SOLVE_COUNT):
        if request.expired or len(fit.edges) == 2:
            break
        lam = base_lam * estimate_dispersion(data, fit.edges)
        if not noise.CONVERGENCE_RATIO * fit.lam < lam < math.inf:
            break
        fit = PenalizedFit(lam, find_edges(data, lam, min_size, request))
    return fit


def find_location_intervals(
    data: SegmentedSeries, edges: Array, min_size: int, level: float
) -> Array:
    """For each change, the first and last observed row that a likelihood-ratio test accepts.

    With the neighbouring changes fixed, the profile cost at the true location exceeds its minimum
    by the larger of two standard exponential variables, in the limit of small changes.
    """
    threshold = -math.log(1 - math.sqrt(level)) * max(estimate_dispersion(data, edges), 1.0)
    intervals = np.zeros((len(edges) - 2, 2), np.int64)
    for k, (start, change, end) in enumerate(zip(edges, edges[1:], edges[2:], strict=False)):
        rows = np.arange(start + min_size, end - min_size + 1)
        profile = data.compute_prefix_costs(int(start), rows) + data.compute_costs(rows, int(end))
        intervals[k] = rows[profile <= profile[change - rows[0]] + threshold][[0, -1]]
    return intervals
