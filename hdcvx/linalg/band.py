"""LDLᵀ factors of a symmetric band matrix, without pivoting.

Entry i ≥ j is at j·stride + i of a flat array, and column j is zero from row `ends[j]` on. `ends`
never falls, and `stride` is at least the bandwidth plus `PADDING`.
"""

import numpy as np

from hdcvx._utils.jit import vector_kernel

PADDING = 4
"""Columns are eliminated four at a time, which reads zeros below the shorter ones."""
PIVOT_RTOL = 4e-16


@vector_kernel
def factor_band(band: np.ndarray, stride: int, ends: np.ndarray, pivots: np.ndarray) -> None:
    """Overwrite `band` with L·D, and fill `pivots` with the inverse of D's diagonal."""
    step = np.uint64(stride)
    one = np.uint64(1)
    first = np.uint64(0)
    for j in range(np.uint64(ends.size)):
        while ends[first] <= j:
            first += one
        base = j * step
        floor = PIVOT_RTOL * abs(band[base + j])
        k = first
        while k + np.uint64(3) < j:
            base0 = k * step
            base1 = base0 + step
            base2 = base1 + step
            base3 = base2 + step
            factor0 = band[base0 + j] * pivots[k]
            factor1 = band[base1 + j] * pivots[k + one]
            factor2 = band[base2 + j] * pivots[k + np.uint64(2)]
            factor3 = band[base3 + j] * pivots[k + np.uint64(3)]
            for i in range(j, ends[k + np.uint64(3)]):
                band[base + i] -= (
                    factor0 * band[base0 + i]
                    + factor1 * band[base1 + i]
                    + factor2 * band[base2 + i]
                    + factor3 * band[base3 + i]
                )
            k += np.uint64(4)
        while k < j:
            factor = band[k * step + j] * pivots[k]
            for i in range(j, ends[k]):
                band[base + i] -= factor * band[k * step + i]
            k += one
        pivot = band[base + j]
        pivots[j] = 1.0 / (pivot if abs(pivot) > floor else floor)


@vector_kernel
def _substitute_forward(
    band: np.ndarray, stride: int, ends: np.ndarray, pivots: np.ndarray, x: np.ndarray
) -> None:
    step = np.uint64(stride)
    one = np.uint64(1)
    blocked = ends.size - ends.size % PADDING
    for start in range(0, blocked, PADDING):
        j0 = np.uint64(start)
        j1 = j0 + one
        j2 = j1 + one
        j3 = j2 + one
        value0 = x[j0] * pivots[j0]
        x[j1] -= value0 * band[j0 * step + j1]
        value1 = x[j1] * pivots[j1]
        x[j2] -= value0 * band[j0 * step + j2] + value1 * band[j1 * step + j2]
        value2 = x[j2] * pivots[j2]
        x[j3] -= value0 * band[j0 * step + j3] + value1 * band[j1 * step + j3]
        x[j3] -= value2 * band[j2 * step + j3]
        value3 = x[j3] * pivots[j3]
        for i in range(j3 + one, ends[j3]):
            x[i] -= (
                value0 * band[j0 * step + i]
                + value1 * band[j1 * step + i]
                + value2 * band[j2 * step + i]
                + value3 * band[j3 * step + i]
            )
    for j in range(blocked, ends.size):
        for row in range(j + 1, ends.size):
            x[row] -= x[j] * pivots[j] * band[j * stride + row]


@vector_kernel
def _substitute_backward(
    band: np.ndarray, stride: int, ends: np.ndarray, pivots: np.ndarray, x: np.ndarray
) -> None:
    step = np.uint64(stride)
    one = np.uint64(1)
    blocked = ends.size - ends.size % PADDING
    for j in range(ends.size - 1, blocked - 1, -1):
        for row in range(j + 1, ends.size):
            x[j] -= band[j * stride + row] * x[row]
        x[j] *= pivots[j]
    for start in range(blocked - PADDING, -1, -PADDING):
        j0 = np.uint64(start)
        j1 = j0 + one
        j2 = j1 + one
        j3 = j2 + one
        total0, total1, total2, total3 = x[j0], x[j1], x[j2], x[j3]
        for i in range(j3 + one, ends[j3]):
            total0 -= band[j0 * step + i] * x[i]
            total1 -= band[j1 * step + i] * x[i]
            total2 -= band[j2 * step + i] * x[i]
            total3 -= band[j3 * step + i] * x[i]
        x[j3] = total3 * pivots[j3]
        x[j2] = (total2 - band[j2 * step + j3] * x[j3]) * pivots[j2]
        x[j1] = (total1 - band[j1 * step + j3] * x[j3] - band[j1 * step + j2] * x[j2]) * pivots[j1]
        total0 -= band[j0 * step + j3] * x[j3] + band[j0 * step + j2] * x[j2]
        x[j0] = (total0 - band[j0 * step + j1] * x[j1]) * pivots[j0]


@vector_kernel
def solve_band(
    band: np.ndarray, stride: int, ends: np.ndarray, pivots: np.ndarray, vectors: np.ndarray
) -> None:
    """Overwrite each row of `vectors` with the solution for that right-hand side."""
    for index in range(vectors.shape[0]):
        _substitute_forward(band, stride, ends, pivots, vectors[index])
        _substitute_backward(band, stride, ends, pivots, vectors[index])
