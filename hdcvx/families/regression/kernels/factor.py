"""The two operations of `active_set` on its Cholesky factor."""

import math

import numpy as np

from hdcvx._utils.jit import kernel
from hdcvx.families.regression.kernels.coordinate import (
    L1,
    LOWER,
    RIDGE,
    UPPER,
)
from hdcvx.linalg.cholesky import (
    append_column,
    back_solve,
    delete_column,
    forward_solve,
    subtract_rows,
)


@kernel
def take_newton_step(
    gram: np.ndarray,
    terms: np.ndarray,
    lam: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    factor: np.ndarray,
    order: np.ndarray,
    size: int,
    budget: float,
) -> int:
    """Step to the minimum on the active set, dropping each coordinate that meets a kink."""
    solved = np.empty(size)
    step = np.empty(size)
    new_coef = np.empty(coef.size)
    for j in range(coef.size):
        new_coef[j] = coef[j]
    for i in range(size):
        j = order[i]
        subgradient = math.copysign(terms[L1, j], coef[j]) + terms[RIDGE, j] * coef[j]
        solved[i] = negative_gradient[j] - lam * subgradient
    forward_solve(factor, solved)
    while size > 0 and budget > 0.0:
        back_solve(factor, solved[:size], step)
        length = 1.0
        blocking_index = int(np.int64(-1))  # A literal compiles callees twice.
        stop = 0.0
        for i in range(size):
            j = order[i]
            bound = terms[UPPER, j] if step[i] > 0.0 else terms[LOWER, j]
            crosses_zero = step[i] * coef[j] < 0.0 and bound * coef[j] < 0.0
            if crosses_zero and lam * terms[L1, j] > 0.0:
                bound = 0.0
            if abs(bound - new_coef[j]) < length * abs(step[i]):
                length = abs((bound - new_coef[j]) / step[i])
                blocking_index = i
                stop = bound
        for i in range(size):
            new_coef[order[i]] += length * step[i]
            solved[i] *= 1.0 - length
        if blocking_index < 0:
            break
        new_coef[order[blocking_index]] = stop
        delete_column(factor, order, blocking_index, solved[:size])
        size -= 1
        budget -= 2.0 * size * size
    for j in range(coef.size):
        coef[j], new_coef[j] = new_coef[j], new_coef[j] - coef[j]
    subtract_rows(negative_gradient, gram, new_coef)
    return size


@kernel
def update_factor(
    gram: np.ndarray,
    terms: np.ndarray,
    lam: float,
    active: np.ndarray,
    factor: np.ndarray,
    order: np.ndarray,
    size: int,
) -> int:
    """Make the factor that of the coordinates marked in `active`, which is overwritten."""
    products = np.empty(active.size)
    for i in range(size):
        products[i] = 0.0
    for i in range(size - 1, -1, -1):
        if active[order[i]] != 0.0:
            active[order[i]] = 0.0
        else:
            delete_column(factor, order, i, products[:size])
            size -= 1
    for j in range(active.size):
        if active[j] != 0.0:
            for i in range(size):
                products[i] = gram[j, order[i]]
            append_column(factor, products[:size], gram[j, j] + lam * terms[RIDGE, j])
            order[size] = j
            size += 1
    return size
