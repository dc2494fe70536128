"""Accelerated proximal gradient on a quadratic plus a sorted ℓ1 norm.

The first `free_count` coordinates are unpenalised. The steps are taken in `factors`∘b.
"""

import math

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel
from hdcvx.families.regression.kernels.storage import Hessian


@kernel
def _sort_order(order: np.ndarray, sizes: np.ndarray) -> None:
    """Shell sort by decreasing size, which is fast on the last iteration's nearly sorted order."""
    stride = 1
    while 9 * stride < order.size:
        stride = 5 * stride + 1
    while stride:
        for i in range(stride, order.size):
            moving = order[i]
            k = i
            while k >= stride and sizes[order[k - stride]] < sizes[moving]:
                order[k] = order[k - stride]
                k -= stride
            order[k] = moving
        stride //= 5


@kernel
def _apply_prox(values: np.ndarray, thresholds: np.ndarray, step: float, order: np.ndarray) -> None:
    """Overwrite `values` with the prox, by pooling adjacent violators (Bogdan et al., 2015)."""
    sizes = np.abs(values)
    _sort_order(order, sizes)
    sums = np.empty(values.size)
    counts = np.empty(values.size, dtype=np.int64)
    top = -1
    for rank in range(values.size):
        top += 1
        sums[top] = sizes[order[rank]] - step * thresholds[rank]
        counts[top] = 1
        while top and sums[top - 1] * counts[top] <= sums[top] * counts[top - 1]:
            top -= 1
            sums[top] += sums[top + 1]
            counts[top] += counts[top + 1]
    rank = 0
    for block in range(top + 1):
        size = sums[block] / counts[block]
        for _ in range(counts[block]):
            j = order[rank]
            values[j] = math.copysign(size, values[j]) if size > 0.0 else 0.0
            rank += 1


@vector_kernel
def run_gradient_steps(
    hessian: Hessian,
    negative_gradient: np.ndarray,
    start: np.ndarray,
    factors: np.ndarray,
    thresholds: np.ndarray,
    coef: np.ndarray,
    shift: np.ndarray,
    lipschitz: float,
    atol: float,
    count: int,
) -> tuple[bool, float]:
    """Update `coef` and `shift`; return whether a step met `atol`, and the Lipschitz estimate."""
    dot_row = hessian.dot_row
    add_change = hessian.add_change
    size = coef.size
    free_count = size - thresholds.size
    order = np.arange(thresholds.size)
    point = coef.copy()
    point_shift = shift.copy()
    descent = np.empty(size)
    trial = np.empty(size)
    trial_shift = np.empty(shift.size)
    age = 0
    for _ in range(count):
        for j in range(size):
            descent[j] = negative_gradient[j] - dot_row(j, point_shift)
        lipschitz *= 0.93
        while True:
            for j in range(size):
                trial[j] = point[j] * factors[j] + descent[j] / (factors[j] * lipschitz)
            _apply_prox(trial[free_count:], thresholds, 1 / lipschitz, order)
            trial_shift[:] = 0.0
            for j in range(size):
                trial[j] /= factors[j]
                if trial[j] != start[j]:
                    add_change(j, trial[j] - start[j], trial_shift)
            curvature = squared_length = largest = alignment = 0.0
            for j in range(size):
                change = trial[j] - point[j]
                if change != 0.0:
                    trial_descent = negative_gradient[j] - dot_row(j, trial_shift)
                    curvature += change * (descent[j] - trial_descent)
                    squared_length += (factors[j] * change) ** 2
                    largest = max(largest, abs(factors[j] * change))
                    alignment += factors[j] ** 2 * change * (trial[j] - coef[j])
            if not curvature > lipschitz * squared_length:
                break
            lipschitz = max(1.5 * lipschitz, curvature / squared_length)
        age = age + 1 if alignment >= 0.0 else 0
        momentum = age / (age + 3)
        for j in range(size):
            point[j] = trial[j] + momentum * (trial[j] - coef[j])
            coef[j] = trial[j]
        for i in range(shift.size):
            point_shift[i] = trial_shift[i] + momentum * (trial_shift[i] - shift[i])
            shift[i] = trial_shift[i]
        if lipschitz * largest <= atol:
            return True, lipschitz
    return False, lipschitz
