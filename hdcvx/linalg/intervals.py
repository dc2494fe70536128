"""An interior-point step for duals in intervals, with separate primal and dual step lengths.

The arrays are those of `hdcvx.linalg.barrier`. Each kernel is one vectorised pass for each bound.
"""

import numpy as np

from hdcvx._utils.jit import vector_kernel


@vector_kernel
def complete_direction(
    slack: np.ndarray, multiplier: np.ndarray, target: np.ndarray, dual_step: np.ndarray,
    multiplier_step: np.ndarray,
) -> tuple[float, float, float, float, float]:  # fmt: skip
    """Fill `multiplier_step`.

    Returns the longest primal and dual steps p and d, and the coefficients of p, d and p·d in the
    sum of slack × multiplier after such steps.
    """
    # Non-negative floats are ordered as their bits are, and a maximum of integers vectorises.
    primal_rate = np.int64(0)
    dual_rate = np.int64(0)
    primal_slope = 0.0
    dual_slope = 0.0
    cross = 0.0
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            step = sign * dual_step[j]
            distance = slack[bound, j]
            value = multiplier[bound, j]
            inverse = 1.0 / distance
            change = (target[bound, j] + value * step) * inverse - value
            multiplier_step[bound, j] = change
            primal_rate = max(primal_rate, np.float64(-change / (value + 1e-300)).view(np.int64))
            dual_rate = max(dual_rate, np.float64(step * inverse).view(np.int64))
            primal_slope += change * (distance if distance < np.inf else 0.0)
            dual_slope -= step * value
            cross -= step * change
    primal_length = 1.0 / np.int64(primal_rate).view(np.float64)
    dual_length = 1.0 / np.int64(dual_rate).view(np.float64)
    return primal_length, dual_length, primal_slope, dual_slope, cross


@vector_kernel
def take_step(
    slack: np.ndarray, multiplier: np.ndarray, dual_step: np.ndarray, multiplier_step: np.ndarray,
    primal_length: float, dual_length: float, compliance: np.ndarray, weights: np.ndarray,
) -> float:  # fmt: skip
    """Move the pairs, fill the next Newton system's `weights`, and sum slack × multiplier."""
    total = 0.0
    for bound in range(2):
        length = (1.0 - 2.0 * bound) * dual_length
        for j in range(dual_step.size):
            distance = slack[bound, j] - length * dual_step[j]
            value = multiplier[bound, j] + primal_length * multiplier_step[bound, j]
            slack[bound, j] = distance
            multiplier[bound, j] = value
            total += value * (distance if distance < np.inf else 0.0)
            if bound:
                weights[j] = 1.0 / (weights[j] + value / distance)
            else:
                weights[j] = compliance[j] + value / distance
    return total
