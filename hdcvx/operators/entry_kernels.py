"""Loops over the observed entries of a matrix, for a fit held as left @ right.T.

Entries are stored by rows: row i owns indices starts[i] to starts[i + 1] of `columns` and of any
array of values. Both index arrays are unsigned, so numba omits its checks for negative indices.
"""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import vector_kernel


@vector_kernel
def sample_product(starts: Array, columns: Array, left: Array, right: Array) -> Array:
    """The entries of left @ right.T at the observed positions."""
    sampled = np.empty(columns.size)
    for i in range(left.shape[0]):
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            sampled[entry] = total
    return sampled


@vector_kernel
def multiply(starts: Array, columns: Array, values: Array, block: Array) -> Array:
    """The sparse matrix times a dense block."""
    product = np.zeros((starts.size - 1, block.shape[1]))
    four = np.uint64(4)
    for i in range(product.shape[0]):
        entry = starts[i]
        stop = starts[i + 1]
        # Four entries at a time: the row of the product is loaded and stored a quarter as often.
        while entry + four <= stop:
            index = np.int64(entry)
            j0 = columns[index]
            j1 = columns[index + 1]
            j2 = columns[index + 2]
            j3 = columns[index + 3]
            v0 = values[index]
            v1 = values[index + 1]
            v2 = values[index + 2]
            v3 = values[index + 3]
            for k in range(block.shape[1]):
                product[i, k] += (
                    v0 * block[j0, k] + v1 * block[j1, k] + v2 * block[j2, k] + v3 * block[j3, k]
                )
            entry += four
        for tail_entry in range(entry, stop):
            j = columns[tail_entry]
            value = values[tail_entry]
            for k in range(block.shape[1]):
                product[i, k] += value * block[j, k]
    return product


@vector_kernel
def multiply_transposed(
    starts: Array, columns: Array, values: Array, block: Array, column_count: int
) -> Array:
    """The transpose of the sparse matrix times a dense block."""
    product = np.zeros((column_count, block.shape[1]))
    for i in range(block.shape[0]):
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            value = values[entry]
            for k in range(block.shape[1]):
                product[j, k] += value * block[i, k]
    return product


@vector_kernel
def expand_step(
    starts: Array,
    columns: Array,
    left: Array,
    right: Array,
    left_step: Array,
    right_step: Array,
    change: Array,
) -> None:
    """Fill `change` so that a step t of both factors adds t·change[0] + t²·change[1] to the fit."""
    for i in range(left.shape[0]):
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            linear = quadratic = 0.0
            for k in range(left.shape[1]):
                linear += left_step[i, k] * right[j, k] + left[i, k] * right_step[j, k]
                quadratic += left_step[i, k] * right_step[j, k]
            change[0, entry] = linear
            change[1, entry] = quadratic


@vector_kernel
def take_best_step(
    residual: Array, change: Array, derivative: float, ridge: float, intercept: bool
) -> float:
    """Minimise the quartic objective along a descent direction; update `residual`; return the step.

    `derivative` is taken at step 0, and `ridge` is the penalty's curvature along the direction.
    With `intercept`, `residual` has mean zero and keeps it: the intercept absorbs mean changes.
    """
    first = ridge
    second = 0.0
    third = 0.0
    linear_sum = 0.0
    quadratic_sum = 0.0
    for entry in range(residual.size):
        linear = change[0, entry]
        quadratic = change[1, entry]
        first += linear * linear - 2.0 * residual[entry] * quadratic
        second += 3.0 * linear * quadratic
        third += 2.0 * quadratic * quadratic
        linear_sum += linear
        quadratic_sum += quadratic
    weight = 1.0 / residual.size if intercept and residual.size else 0.0
    first -= weight * linear_sum * linear_sum
    second -= 3.0 * weight * linear_sum * quadratic_sum
    third -= 2.0 * weight * quadratic_sum * quadratic_sum
    # Bracket a sign change of the cubic derivative from below, then bisect.
    low = 0.0
    high = 1e-3
    while high < 1e12 and derivative + high * (first + high * (second + high * third)) < 0.0:
        low = high
        high = 1.5 * high
    for _ in range(50):
        step = 0.5 * (low + high)
        if derivative + step * (first + step * (second + step * third)) < 0.0:
            low = step
        else:
            high = step
    mean_change = weight * low * (linear_sum + low * quadratic_sum)
    for entry in range(residual.size):
        residual[entry] -= low * (change[0, entry] + low * change[1, entry]) - mean_change
    return low
