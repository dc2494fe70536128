"""Block descent for a group lasso in which every block has a diagonal Hessian."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import vector_kernel


@vector_kernel
def shrink_block(linear_term: Array, curvature: Array, threshold: float, out: Array) -> None:
    """Minimise ½ Σ curvature·c² − linear_term·c + threshold·‖c‖ over c, into `out`.

    With g = linear_term, the minimiser is g·η/(curvature·η + threshold), where η is its own norm.
    The reciprocal of ‖g/(curvature·η + threshold)‖ is concave in η, so Newton's method increases
    monotonically from zero to η.
    """
    length = 0.0 if threshold > 0.0 else 1.0
    for _ in range(100 if threshold > 0.0 else 0):
        total = derivative = 0.0
        for i in range(linear_term.size):
            inverse = 1.0 / (curvature[i] * length + threshold)
            square = (linear_term[i] * inverse) ** 2
            total += square
            derivative += square * curvature[i] * inverse
        if total <= 1.0 + 2e-15:
            break
        length += total * (np.sqrt(total) - 1.0) / derivative
    for i in range(linear_term.size):
        out[i] = linear_term[i] * length / (curvature[i] * length + threshold)


@vector_kernel
def shrink_rows(linear_terms: Array, curvature: Array, threshold: float) -> Array:
    """Apply `shrink_block` to each row."""
    out = np.empty_like(linear_terms)
    for row in range(linear_terms.shape[0]):
        shrink_block(linear_terms[row], curvature, threshold, out[row])
    return out


@vector_kernel
def sweep_blocks(
    covariates: Array,
    weights: Array,
    curvatures: Array,
    ridge: Array,
    threshold: float,
    blocks: Array,
    coords: Array,
    weighted_residual: Array,
) -> None:
    """Minimise over each of `blocks` in turn, updating the last two arguments."""
    row_count, size = weights.shape
    linear_term = np.empty(size)
    curvature = np.empty(size)
    change = np.empty(size)
    for block in blocks:
        for i in range(size):
            linear_term[i] = curvatures[block, i] * coords[block, i]
            curvature[i] = curvatures[block, i] + ridge[i]
        for row in range(row_count):
            value = covariates[block, row]
            for i in range(size):
                linear_term[i] += value * weighted_residual[row, i]
        shrink_block(linear_term, curvature, threshold, change)
        moved = False
        for i in range(size):
            change[i], coords[block, i] = change[i] - coords[block, i], change[i]
            moved |= change[i] != 0.0
        for row in range(row_count if moved else 0):
            value = covariates[block, row]
            for i in range(size):
                weighted_residual[row, i] -= value * weights[row, i] * change[i]
