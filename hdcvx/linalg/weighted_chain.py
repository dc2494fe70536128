"""The prox of total variation on a chain plus an ℓ1 norm with any non-negative weights.

At positive levels the ℓ1 norm is linear, and likewise at negative ones, so two taut strings give
the positive and the negative part of the answer.
"""

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.linalg.taut_string import taut_string


@inline_kernel
def _get_subdifferential(value: float, weight: float) -> tuple[float, float]:
    return (weight if value > 0 else -weight), (-weight if value < 0 else weight)


@kernel
def solve_weighted_chain(
    y: np.ndarray, radii: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimise ‖x − y‖²/2 + Σ radii_i·|x_{i+1} − x_i| + Σ weights_i·|x_i|; radii[-1] is 0.

    Returns x, the dual of each difference and the dual of each entry.
    """
    n = y.size
    x, lower, upper = np.empty(n), np.empty(n), np.empty(n)
    flows, slopes = np.empty(n), np.empty(n)
    for i in range(n):
        lower[i] = y[i] - weights[i]
        upper[i] = y[i] + weights[i]
    taut_string(lower, radii, 0.0, x, flows)
    taut_string(upper, radii, 0.0, slopes, flows)
    for i in range(n):
        x[i] = max(x[i], 0.0) + min(slopes[i], 0.0)
    # The flows that each prefix of the chain admits form an interval.
    low = 0.0
    high = 0.0
    for i in range(n):
        least, most = _get_subdifferential(x[i], weights[i])
        floor, ceiling = _get_subdifferential(x[min(i + 1, n - 1)] - x[i], radii[i])
        low = min(max(low + x[i] - y[i] + least, floor), ceiling)
        high = min(max(high + x[i] - y[i] + most, floor), ceiling)
        lower[i] = low
        upper[i] = high
    flow = 0.0
    for i in range(n - 1, -1, -1):
        flows[i] = flow
        least, most = _get_subdifferential(x[i], weights[i])
        total = flow - (x[i] - y[i])
        flow = min(max(total - (least + most) / 2, lower[i - 1]), upper[i - 1]) if i else 0.0
        slopes[i] = min(max(total - flow, least), most)
    return x, flows, slopes
