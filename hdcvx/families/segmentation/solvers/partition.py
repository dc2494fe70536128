"""The recursion F(t) = min_s F(s) + cost(s, t) + penalty, over the partitions of n rows."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.operators.piecewise import Piecewise

TIE_BREAK = 1 + 1e-12
"""The penalty is raised by this factor, so that an exact tie goes to the fewer segments."""


def solve_partition(
    n: int,
    compute_costs: Callable[[int, Array], Array],
    penalty: float,
    min_size: int,
    request: Request,
    previous: Array | None = None,
) -> tuple[Array, Array]:
    """F and the start of the last segment, for each end up to n or until the deadline.

    `compute_costs(t, F)` is called for t = 1, 2, … and gives the cost of rows s to t, for s < t.
    It may give inf for a start that it has shown cannot win. `previous` replaces F on the
    right-hand side, so that each partition has one segment more than those of `previous`.
    """
    value = np.full(n + 1, np.inf)
    start = np.zeros(n + 1, np.int64)
    if previous is None:
        value[0] = 0.0
        previous = value
    for t in range(1, n + 1):
        costs = compute_costs(t, value)
        if t >= min_size:
            totals = previous[: t - min_size + 1] + costs[: t - min_size + 1]
            start[t] = totals.argmin()
            value[t] = totals[start[t]] + penalty * TIE_BREAK
        if request.expired:
            return value[: t + 1], start[: t + 1]
    return value, start


def trace_back(start: Array) -> Array:
    """The change points of the best partition of the rows that the recursion reached."""
    starts = [start.item(-1)]
    while starts[-1]:
        starts.append(start.item(starts[-1]))
    return np.array(starts[-2::-1], dtype=np.int64)


def get_piecewise(point: Point) -> Piecewise:
    """The coefficients of a point from a partition solver, in their compact form."""
    assert isinstance(point.coef, Piecewise)
    return point.coef
