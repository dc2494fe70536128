"""The smallest λ at which every difference is zero."""

import math
from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.families.fused.types import FusedModel
from hdcvx.losses.summed_squares import as_squares

MARGIN = 1e-11
"""The result is raised by this fraction, so that rounding cannot leave a step there."""


def compute_lam_max(model: FusedModel, solve: Callable[[float], Point]) -> float:
    """The largest dual of the null fit, or, where duals are not unique, the least such value.

    Along any direction from the null fit, the descent rate over the growth rate of the penalty is a
    lower bound. The fit at the last bound gives the next direction, which is exact once λ is
    on the last linear piece of the path.
    """
    differences = model.penalty.differences
    weight = np.broadcast_to(differences.weight, differences.rows)
    null_fit = solve(math.inf)
    assert null_fit.penalty_dual is not None
    flows = np.abs(null_fit.penalty_dual)[weight > 0] / weight[weight > 0]
    upper = float(flows.max(initial=0.0)) * (1 + MARGIN)
    if upper == 0 or (differences.independent_rows and not model.penalty.sparsity):
        return upper
    lam = upper / 2
    is_lower_bound = False
    for _ in range(60):
        theta = solve(lam).coef.ravel()
        if (differences.find_jumps(theta) & (weight > 0)).any():
            rate = _compute_descent_rate(model, null_fit.coef.ravel(), theta) / model.penalty.value(
                theta
            )
            lam = max(rate, lam) * (1 + 100 * MARGIN)
            is_lower_bound = True
            if lam >= upper:
                break
        elif is_lower_bound:
            return lam
        elif lam < 1e-12 * upper:
            return 0.0
        else:
            lam /= 4
    return upper


def _compute_descent_rate(model: FusedModel, null_fit: Array, theta: Array) -> float:
    """The rate at which the data fit and the ℓ1 term fall, from the null fit towards θ."""
    squares = as_squares(model.data)
    direction = theta - null_fit
    growth = np.where(null_fit == 0, np.abs(direction), np.sign(null_fit) * direction).sum()
    loss_decrease = squares.residual(null_fit) @ squares.apply(direction)
    return float(loss_decrease - model.penalty.sparsity * growth)
