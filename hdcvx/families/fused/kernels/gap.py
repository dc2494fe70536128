"""The sums in the fused lasso's certificate, each in one pass."""

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel


@vector_kernel
def compute_penalty_sums(
    steps: np.ndarray, dual: np.ndarray, radii: np.ndarray
) -> tuple[float, float]:
    """Clip `dual` to ±radii; return Σ radius·|step| and its excess over Σ dual·step.

    `steps` is overwritten with the clipped dual. A single radius applies to every row.
    """
    penalty = gap = 0.0
    uniform = radii.size == 1
    for j in range(steps.size):
        radius = radii[0] if uniform else radii[j]
        step = steps[j]
        clipped = min(max(dual[j], -radius), radius)
        penalty += radius * abs(step)
        gap += (radius - (clipped if step > 0.0 else -clipped)) * abs(step)
        steps[j] = clipped
    return penalty, gap


# Strict arithmetic: reordering y − θ − adjoint_dual would lose the dual beside a large offset.
@kernel
def compute_signal_sums(
    y: np.ndarray, theta: np.ndarray, adjoint_dual: np.ndarray, center: float
) -> tuple[float, float, float]:
    """Half the squared norms of y − θ, y − θ − adjoint_dual and y − center, where observed."""
    loss = mismatch = null_sum = 0.0
    for i in range(y.size):
        if y[i] == y[i]:
            residual = y[i] - theta[i]
            loss += residual * residual
            mismatch += (residual - adjoint_dual[i]) ** 2
            null_sum += (y[i] - center) ** 2
    return loss / 2, mismatch / 2, null_sum / 2


@kernel
def compute_chain_sums(
    y: np.ndarray, theta: np.ndarray, dual: np.ndarray, radii: np.ndarray, center: float
) -> tuple[float, float, float]:
    """The objective, gap and null objective of a complete chain, with no temporary arrays.

    On a chain, storing Dθ and Dᵀu would cost half as much as the solve.
    """
    objective = gap = null_sum = previous_dual = 0.0
    for i in range(y.size):
        radius = step = next_dual = 0.0
        if i < dual.size:
            radius = radii[min(i, radii.size - 1)]
            step = theta[i + 1] - theta[i]
            next_dual = min(max(dual[i], -radius), radius)
        residual = y[i] - theta[i]
        cost = radius * abs(step)
        objective += residual**2 / 2 + cost
        gap += (residual - (previous_dual - next_dual)) ** 2 / 2 + (cost - next_dual * step)
        null_sum += (y[i] - center) ** 2
        previous_dual = next_dual
    return objective, gap, null_sum / 2
