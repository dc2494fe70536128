"""Block coordinate descent for the multi-task lasso: the squared loss, and one group for each row.

A row's K entries share a column and have a closed-form update. The conventions are `kernels`'.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import inline_vector_kernel, vector_kernel
from hdcvx.families.regression.kernels.extrapolation import extrapolate_sweeps, make_anderson_memory
from hdcvx.families.regression.multi.kernels import MultiColumns


class RowProblem(NamedTuple):
    """⟨gradient, Δ⟩ + ‖XΔ‖²/2 + Σ_j thresholds_j·‖B_j‖, for unit columns and Δ = B − origin."""

    slots: Array
    thresholds: Array
    inverse_thresholds: Array
    gradient: Array
    origin: Array
    unit: float


@inline_vector_kernel
def _correlate_column(columns: MultiColumns, slot: int, state: Array, out: Array) -> None:
    """The column times each row of `state`. Three rows share each pass over the column."""
    values, pointers, indices = columns
    start, stop = pointers[slot], pointers[slot + 1]
    for a in range(0, len(state), 3):
        b = min(a + 1, len(state) - 1)
        c = min(a + 2, len(state) - 1)
        first = second = third = np.float32(0)
        if indices.size:
            position = start
            while position < stop:  # A `for` loop would be vectorised with slow gathers.
                value = values[position]
                j = indices[position]
                first += value * state[a, j]
                second += value * state[b, j]
                third += value * state[c, j]
                position += np.uint64(1)
        else:
            for i in range(stop - start):
                value = values[start + i]
                first += value * state[a, i]
                second += value * state[b, i]
                third += value * state[c, i]
        out[a] = first
        out[b] = second
        out[c] = third


@inline_vector_kernel
def _add_column(columns: MultiColumns, slot: int, changes: Array, state: Array) -> None:
    values, pointers, indices = columns
    start, stop = pointers[slot], pointers[slot + 1]
    for k in range(len(state)):
        change = changes[k]
        if indices.size:
            for position in range(start, stop):
                state[k, indices[position]] += change * values[position]
        else:
            for i in range(stop - start):
                state[k, i] += change * values[start + i]


@vector_kernel
def _sweep_rows(
    columns: MultiColumns,
    problem: RowProblem,
    coefs: Array,
    state: Array,
    move: Array,
    is_full: bool,
) -> float:
    """Update each row, or each non-zero row, and return the largest relative violation."""
    slots, thresholds, inverse_thresholds, gradient, _, unit = problem
    count = len(state)
    products = np.empty(count, dtype=np.float32)
    values = np.empty(count)
    inverse_unit = 1 / unit
    violation = 0.0
    for row in range(len(slots)):
        first = np.uint64(row * count)
        is_active = is_full
        for k in range(np.uint64(count)):
            is_active |= coefs[first + k] != 0
            move[first + k] = 0.0
        if not is_active:
            continue
        _correlate_column(columns, slots[row], state, products)
        square = 0.0
        for k in range(np.uint64(count)):
            values[k] = coefs[first + k] - gradient[first + k] - unit * products[k]
            square += values[k] ** 2
        factor = 1 - thresholds[row] / np.sqrt(square) if square > thresholds[row] ** 2 else 0.0
        largest = 0.0
        for k in range(np.uint64(count)):
            step = factor * values[k] - coefs[first + k]
            coefs[first + k] = factor * values[k]
            move[first + k] = step
            products[k] = step * inverse_unit
            largest = max(largest, abs(step))
        if largest > 0:
            violation = max(violation, largest * inverse_thresholds[row])
            _add_column(columns, slots[row], products, state)
    return violation


@vector_kernel
def _compute_decrease(problem: RowProblem, point: Array, trial: Array) -> float:
    """The objective at `point` less that at `trial`, summed from differences to limit rounding."""
    size = len(problem.gradient)
    count = size // len(problem.slots)
    total = 0.0
    for i in range(size, len(point)):
        total += (point[i] - trial[i]) * (point[i] + trial[i])
    total *= problem.unit**2 / 2
    for row in range(len(problem.slots)):
        old = new = 0.0
        for entry in range(row * count, (row + 1) * count):
            total += problem.gradient[entry] * (point[entry] - trial[entry])
            old += point[entry] ** 2
            new += trial[entry] ** 2
        total += problem.thresholds[row] * (np.sqrt(old) - np.sqrt(new))
    return total


@vector_kernel
def minimize_rows(
    columns: MultiColumns,
    problem: RowProblem,
    state: Array,
    target: float,
    forcing: float,
    sweep_count: int,
) -> tuple[Array, bool]:
    """The coefficients after at most `sweep_count` sweeps, and whether they meet `target`.

    It stops early at `forcing` times the first violation, where float32 rounding would begin.
    """
    size = len(problem.origin)
    coefs = problem.origin.copy()
    flat_state = state.reshape(-1)
    point = np.empty(size + state.size)
    trial = np.empty(len(point))
    move = np.empty(size)
    memory = make_anderson_memory(size, len(point))
    model_target = target
    is_full = True
    for sweep in range(sweep_count):
        violation = _sweep_rows(columns, problem, coefs, state, move, is_full)
        if sweep == 0:
            model_target = max(target, violation * forcing)
        if is_full and violation <= model_target:
            return coefs, violation <= target and model_target == target
        is_full = violation <= 3 * model_target or sweep % 4 == 1
        for i in range(size):
            point[i] = coefs[i]
        for i in range(state.size):
            point[size + i] = flat_state[i]
        extrapolate_sweeps(memory, sweep, move, point, trial)
        if 0 < sweep < sweep_count - 1 and _compute_decrease(problem, point, trial) > 0:
            for i in range(size):
                coefs[i] = trial[i]
            for i in range(state.size):
                flat_state[i] = trial[size + i]
    return coefs, False
