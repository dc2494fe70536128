"""The row-wise arithmetic of a predictor-corrector step for a dual point confined to a box.

Arrays of shape (2, rows) hold the upper bound in row 0 and the lower bound in row 1: `slack` is the
distance of the dual point from the bound, `multiplier` the bound's multiplier, and `target` the
product of the two that the step aims at. An absent bound has infinite slack and zero multiplier.
"""

import numpy as np

from hdcvx._utils.jit import vector_kernel


@vector_kernel
def compute_multiplier_step(
    slack: np.ndarray,
    multiplier: np.ndarray,
    target: np.ndarray,
    dual_step: np.ndarray,
    multiplier_step: np.ndarray,
) -> float:
    """Fill `multiplier_step` for the given `dual_step`; return the longest feasible step."""
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            numerator = target[bound, j] + sign * multiplier[bound, j] * dual_step[j]
            multiplier_step[bound, j] = numerator / slack[bound, j] - multiplier[bound, j]
    length = 2.0
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            if length * sign * dual_step[j] > slack[bound, j]:
                length = slack[bound, j] / (sign * dual_step[j])
            if -length * multiplier_step[bound, j] > multiplier[bound, j]:
                length = -multiplier[bound, j] / multiplier_step[bound, j]
    return length


@vector_kernel
def get_complementarity(
    slack: np.ndarray,
    multiplier: np.ndarray,
    dual_step: np.ndarray,
    multiplier_step: np.ndarray,
    length: float,
) -> float:
    """The sum of slack × multiplier after a step of this length."""
    total = 0.0
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            new_slack = slack[bound, j] - length * sign * dual_step[j]
            total += (
                new_slack * (multiplier[bound, j] + length * multiplier_step[bound, j])
                if new_slack < np.inf
                else 0.0
            )
    return total


@vector_kernel
def set_targets(
    slack: np.ndarray, dual_step: np.ndarray, multiplier_step: np.ndarray, center: float,
    target: np.ndarray, dual_rhs: np.ndarray,
) -> None:  # fmt: skip
    """Set `target` to `center` less the second-order error, and update `dual_rhs`."""
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            target[bound, j] = center + sign * dual_step[j] * multiplier_step[bound, j]
            dual_rhs[j] += sign * target[bound, j] / slack[bound, j]


@vector_kernel
def advance(
    slack: np.ndarray, multiplier: np.ndarray, dual_step: np.ndarray, multiplier_step: np.ndarray,
    length: float, dual_diagonal: np.ndarray,
) -> None:  # fmt: skip
    """Take the step, and fill the diagonal of the next Newton system."""
    dual_diagonal[:] = 0.0
    for bound in range(2):
        sign = 1.0 - 2.0 * bound
        for j in range(dual_step.size):
            slack[bound, j] -= length * sign * dual_step[j]
            multiplier[bound, j] += length * multiplier_step[bound, j]
            dual_diagonal[j] += multiplier[bound, j] / slack[bound, j]
