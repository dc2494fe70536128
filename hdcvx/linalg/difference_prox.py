"""The prox of group norms or piecewise linear functions of rows that have at most two entries.

Symmetric block Gauss–Seidel sweeps on the dual, with Nesterov's momentum and adaptive restarts.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_vector_kernel, vector_kernel


class DifferenceRows(NamedTuple):
    """Row i is head_scales[i]·x[heads[i]] + tail_scales[i]·x[tails[i]] + offsets[i].

    Block g has the rows from starts[g] to starts[g + 1]. The dual of a one-row block lies in
    [lower[g], upper[g]], and that of a longer one in the ball of radius upper[g].
    """

    heads: np.ndarray
    tails: np.ndarray
    head_scales: np.ndarray
    tail_scales: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    width: int
    """The size of every block, or 0 if the sizes differ."""


@inline_vector_kernel
def _evaluate_row(rows: DifferenceRows, i: int | np.uint64, x: np.ndarray) -> float:
    head, tail = rows.heads[i], rows.tails[i]
    return rows.head_scales[i] * x[head] + rows.tail_scales[i] * x[tail] + rows.offsets[i]


@inline_vector_kernel
def _subtract_row(
    rows: DifferenceRows, i: int | np.uint64, factor: float, steps: np.ndarray, x: np.ndarray
) -> None:
    head, tail = rows.heads[i], rows.tails[i]
    x[head] -= steps[head] * rows.head_scales[i] * factor
    x[tail] -= steps[tail] * rows.tail_scales[i] * factor


@inline_vector_kernel
def _sweep_blocks(
    rows: DifferenceRows, width: int, steps: np.ndarray, dual_steps: np.ndarray,
    dual: np.ndarray, x: np.ndarray, trial: np.ndarray,
) -> None:  # fmt: skip
    """Update every block forwards and then backwards. A constant `width` unrolls the loops."""
    count = dual_steps.size
    for visit in range(2 * count):
        g = np.uint64(min(visit, 2 * count - 1 - visit))
        start = g * np.uint64(width) if width else np.uint64(rows.starts[g])
        size = np.uint64(width) if width else np.uint64(rows.starts[g + np.uint64(1)] - start)
        dual_step = dual_steps[g]
        if size == 1:
            value = dual[start] + dual_step * _evaluate_row(rows, start, x)
            value = min(max(value, rows.lower[g]), rows.upper[g])
            _subtract_row(rows, start, value - dual[start], steps, x)
            dual[start] = value
            continue
        square = 0.0
        for k in range(size):
            value = dual[start + k] + dual_step * _evaluate_row(rows, start + k, x)
            trial[k] = value
            square += value * value
        factor = min(1.0, rows.upper[g] / np.sqrt(square))
        for k in range(size):
            value = factor * trial[k]
            _subtract_row(rows, start + k, value - dual[start + k], steps, x)
            dual[start + k] = value


@vector_kernel
def _sweep(
    rows: DifferenceRows, steps: np.ndarray, dual_steps: np.ndarray,
    dual: np.ndarray, x: np.ndarray, trial: np.ndarray,
) -> None:  # fmt: skip
    if rows.width == 1:
        _sweep_blocks(rows, 1, steps, dual_steps, dual, x, trial)
    elif rows.width == 2:
        _sweep_blocks(rows, 2, steps, dual_steps, dual, x, trial)
    else:
        _sweep_blocks(rows, 0, steps, dual_steps, dual, x, trial)


@vector_kernel
def get_dual_steps(rows: DifferenceRows, steps: np.ndarray) -> np.ndarray:
    """For each block, the inverse of Gershgorin's bound on its dual's Hessian."""
    sums = np.zeros(steps.size)
    dual_steps = np.empty(rows.upper.size)
    for g in range(dual_steps.size):
        start, stop = rows.starts[g], rows.starts[g + 1]
        for i in range(start, stop):
            sums[rows.heads[i]] += abs(rows.head_scales[i]) * steps[rows.heads[i]]
            sums[rows.tails[i]] += abs(rows.tail_scales[i]) * steps[rows.tails[i]]
        bound = 0.0
        for i in range(start, stop):
            head_part = abs(rows.head_scales[i]) * sums[rows.heads[i]]
            bound = max(bound, head_part + abs(rows.tail_scales[i]) * sums[rows.tails[i]])
        for i in range(start, stop):
            sums[rows.heads[i]] = 0.0
            sums[rows.tails[i]] = 0.0
        dual_steps[g] = 1 / bound if bound > 0 else 0.0
    return dual_steps


@vector_kernel
def get_primal(
    rows: DifferenceRows, v: np.ndarray, steps: np.ndarray, dual: np.ndarray
) -> np.ndarray:
    """v − steps·Bᵀdual."""
    x = v.copy()
    for i in range(dual.size):
        _subtract_row(rows, i, dual[i], steps, x)
    return x


@vector_kernel
def _get_gap(rows: DifferenceRows, dual: np.ndarray, x: np.ndarray) -> float:
    gap = 0.0
    for g in range(rows.upper.size):
        start, stop = np.uint64(rows.starts[g]), np.uint64(rows.starts[g + 1])
        if stop - start == 1:
            z = _evaluate_row(rows, start, x)
            gap += max(rows.lower[g] * z, rows.upper[g] * z) - dual[start] * z
            continue
        square = 0.0
        for i in range(start, stop):
            z = _evaluate_row(rows, i, x)
            square += z * z
            gap -= dual[i] * z
        gap += rows.upper[g] * np.sqrt(square)
    return gap


@vector_kernel
def _extrapolate(current: np.ndarray, previous: np.ndarray, factor: float) -> None:
    for i in range(current.size):
        value = current[i]
        current[i] = value + factor * (value - previous[i])
        previous[i] = value


@vector_kernel
def _is_uphill(dual: np.ndarray, previous: np.ndarray, extrapolated: np.ndarray) -> bool:
    product = 0.0
    for i in range(dual.size):
        product += (dual[i] - extrapolated[i]) * (dual[i] - previous[i])
    return product < 0


@vector_kernel
def ascend_dual(
    rows: DifferenceRows, v: np.ndarray, steps: np.ndarray, dual_steps: np.ndarray,
    dual: np.ndarray, previous: np.ndarray, age: int, gap_tol: float, max_iterations: int,
) -> tuple[np.ndarray, float, int, int]:  # fmt: skip
    """Update `dual` and its `previous` value until the gap is at most `gap_tol`.

    `age` counts the iterations since the last restart. Returns x, the gap, the new `age` and the
    number of iterations.
    """
    x = get_primal(rows, v, steps, dual)
    previous_x = get_primal(rows, v, steps, previous) if age else np.zeros(v.size)
    extrapolated = np.empty(dual.size)
    trial = np.empty(dual.size)
    gap = np.inf
    iteration = 0
    next_check = 2
    while iteration < max_iterations and not gap <= gap_tol:
        factor = age / (age + 4)
        _extrapolate(dual, previous, factor)
        _extrapolate(x, previous_x, factor)
        for i in range(dual.size):
            extrapolated[i] = dual[i]
        _sweep(rows, steps, dual_steps, dual, x, trial)
        age = 0 if _is_uphill(dual, previous, extrapolated) else age + 1
        iteration += 1
        if iteration >= min(next_check, max_iterations):
            gap = _get_gap(rows, dual, x)
            next_check = iteration + 2 + iteration // 2
    return x, gap, age, iteration


@vector_kernel
def set_kinks(rows: DifferenceRows, dual: np.ndarray, x: np.ndarray) -> None:
    """Make the one-entry rows of each block with a strictly interior dual exactly 0."""
    for g in range(rows.upper.size):
        start, stop = rows.starts[g], rows.starts[g + 1]
        square = 0.0
        for i in range(start, stop):
            square += dual[i] * dual[i]
        is_interior = square < (1 - 1e-12) * rows.upper[g] ** 2
        if stop - start == 1:
            is_interior = rows.lower[g] < dual[start] < rows.upper[g]
        if is_interior:
            for i in range(start, stop):
                if rows.tail_scales[i] == 0 and rows.head_scales[i] != 0:
                    x[rows.heads[i]] = -rows.offsets[i] / rows.head_scales[i] + 0.0
