"""A Cholesky factor RᵀR of part of a Gram matrix, updated as columns enter and leave.

R is upper triangular and row-major, so every loop here runs along a row.
"""

import math

import numpy as np

from hdcvx._utils.jit import vector_kernel

JITTER = 2e-13
"""The diagonal is raised by this fraction. On a singular matrix a Newton step then runs far along
the null space, where the ratio test stops it: duplicate columns need no special case."""


@vector_kernel
def subtract_multiple(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """target -= factor * source, over the length of `target`."""
    for i in range(target.size):
        target[i] -= factor * source[i]


@vector_kernel
def subtract_rows(target: np.ndarray, matrix: np.ndarray, factors: np.ndarray) -> None:
    """target -= factors @ matrix, skipping zero factors and taking rows four at a time."""
    a = b = c = -1
    for d in range(factors.size):
        if factors[d] == 0.0:
            continue
        if a < 0:
            a = b
            b = c
            c = d
            continue
        fa = factors[a]
        fb = factors[b]
        fc = factors[c]
        fd = factors[d]
        for j in range(target.size):
            target[j] -= (
                fa * matrix[a, j] + fb * matrix[b, j] + fc * matrix[c, j] + fd * matrix[d, j]
            )
        a = b = c = -1
    while c >= 0:
        subtract_multiple(target, factors[c], matrix[c])
        a, b, c = -1, a, b


@vector_kernel
def forward_solve(factor: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with R⁻ᵀ vector."""
    size = vector.size
    for i in range(0, size, 4):
        stop = i + 4 if i + 4 < size else size
        for k in range(i, stop):
            vector[k] /= factor[k, k]
            for j in range(k + 1, stop):
                vector[j] -= vector[k] * factor[k, j]
        if stop < size:
            a = vector[i]
            b = vector[i + 1]
            c = vector[i + 2]
            d = vector[i + 3]
            # Unsigned indices need no test for negative ones, so the loop vectorises.
            for j in range(np.uint64(stop), np.uint64(size)):
                partial_sum = a * factor[i, j] + b * factor[i + 1, j]
                vector[j] -= partial_sum + c * factor[i + 2, j] + d * factor[i + 3, j]


@vector_kernel
def back_solve(factor: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Write R⁻¹ vector to `out`."""
    size = vector.size
    for i in range((size - 1) // 4 * 4, -1, -4):
        stop = i + 4 if i + 4 < size else size
        a = b = c = d = 0.0
        for j in range(np.uint64(stop), np.uint64(size)):
            a += factor[i, j] * out[j]
            b += factor[i + 1, j] * out[j]
            c += factor[i + 2, j] * out[j]
            d += factor[i + 3, j] * out[j]
        for k in range(stop - 1, i - 1, -1):
            total = a if k == i else b if k == i + 1 else c if k == i + 2 else d
            for j in range(k + 1, stop):
                total += factor[k, j] * out[j]
            out[k] = (vector[k] - total) / factor[k, k]


@vector_kernel
def append_column(factor: np.ndarray, products: np.ndarray, diagonal: float) -> None:
    """Grow the factor by a column with the given inner `products`, which are overwritten."""
    size = products.size
    forward_solve(factor, products)
    squared_norm = 0.0
    for i in range(size):
        factor[i, size] = products[i]
        squared_norm += products[i] * products[i]
    floor = JITTER * diagonal
    pivot = diagonal + floor - squared_norm
    factor[size, size] = math.sqrt(pivot if pivot > floor else floor)


@vector_kernel
def delete_column(factor: np.ndarray, order: np.ndarray, index: int, solved: np.ndarray) -> None:
    """Remove a column by Givens rotations, from `order` too, keeping `solved` = R⁻ᵀ(something)."""
    size = solved.size
    first_moved = np.uint64(index)
    last = np.uint64(size - 1)
    one = np.uint64(1)
    for i in range(index):
        for j in range(first_moved, last):
            factor[i, j] = factor[i, j + one]
    pivot_row = np.empty(size)
    for j in range(first_moved, last):
        pivot_row[j] = factor[index, j + one]
    for i in range(index, size - 1):
        length = math.sqrt(
            pivot_row[i] * pivot_row[i] + factor[i + 1, i + 1] * factor[i + 1, i + 1]
        )
        cosine = pivot_row[i] / length
        sine = factor[i + 1, i + 1] / length
        for j in range(np.uint64(i), last):
            below = factor[i + 1, j + one]
            factor[i, j] = cosine * pivot_row[j] + sine * below
            pivot_row[j] = cosine * below - sine * pivot_row[j]
        first = solved[i]
        second = solved[i + 1]
        solved[i] = cosine * first + sine * second
        solved[i + 1] = cosine * second - sine * first
        order[i] = order[i + 1]
