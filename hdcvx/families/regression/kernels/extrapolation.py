"""Anderson extrapolation of coordinate descent (Bertrand and Massias, 2021), after every sweep.

A point is the coefficients followed by anything linear in them, such as residuals. A sweep's move
is what it adds to the coefficients. The last few changes in the move and in the point are kept.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel
from hdcvx.linalg.cholesky import append_column, back_solve, forward_solve, subtract_rows

DEPTH = 6


class AndersonMemory(NamedTuple):
    """Ring buffers of differences between sweeps. Row `DEPTH` holds the last sweep's values."""

    points: np.ndarray
    moves: np.ndarray
    move_gram: np.ndarray


@kernel
def make_anderson_memory(count: int, size: int) -> AndersonMemory:
    """Memory for `count` coefficients in points of length `size`."""
    return AndersonMemory(
        np.empty((DEPTH + 1, size)), np.empty((DEPTH + 1, count)), np.empty((DEPTH, DEPTH))
    )


@vector_kernel
def extrapolate_sweeps(
    memory: AndersonMemory, sweep_index: int, move: np.ndarray, point: np.ndarray, out: np.ndarray
) -> None:
    """Record a sweep, and write to `out` the combination of points with the least move."""
    points, moves, products = memory
    row = (sweep_index - 1) % DEPTH
    depth = min(sweep_index, DEPTH)
    for i in range(point.size):
        points[row, i] = point[i] - points[DEPTH, i]
        points[DEPTH, i] = out[i] = point[i]
    for j in range(move.size):
        moves[row, j] = move[j] - moves[DEPTH, j]
        moves[DEPTH, j] = move[j]
    factor = np.empty((depth, depth))
    rhs = np.empty(depth)
    weights = np.empty(depth)
    for a in range(depth):
        product = move_product = 0.0
        for j in range(move.size):
            product += moves[a, j] * moves[row, j]
            move_product += moves[a, j] * move[j]
        products[a, row] = product
        products[row, a] = product
        rhs[a] = move_product
    for a in range(depth):
        for b in range(a):
            weights[b] = products[a, b]
        append_column(factor, weights[:a], products[a, a])
    forward_solve(factor, rhs)
    back_solve(factor, rhs, weights)
    subtract_rows(out, points, weights)
