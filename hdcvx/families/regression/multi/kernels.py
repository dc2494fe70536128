"""Block coordinate descent on a quadratic model of a loss with several outputs.

An entry is one coefficient: a stored column and an output. The model's gradient is the float64
gradient at its origin plus a float32 product with the step, so rounding is relative to the step.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import inline_kernel, vector_kernel


class MultiColumns(NamedTuple):
    """Columns in compressed form. Dense columns have no `indices`."""

    values: Array
    pointers: Array
    indices: Array


class MultiEntries(NamedTuple):
    """The penalty Σ l1·|b| + ridge·b²/2 + Σ_blocks size·‖factors∘b‖ on a working set."""

    slots: Array
    outputs: Array
    block_starts: Array
    sizes: Array
    l1: Array
    ridge: Array
    factors: Array
    inverse_thresholds: Array
    """What converts an entry's error in the optimality conditions to a relative one."""


class MultiQuadratic(NamedTuple):
    """The gradient at the origin, and the Hessian: XᵀX, or that of the multinomial loss."""

    gradient: Array
    metric: Array
    """A diagonal that is at least half the Hessian within each block."""
    probabilities: Array
    """(K, n), or empty for the squared loss."""
    unit: float
    """The state is the change in the predictors over this, to stay within float32's range."""


@vector_kernel
def add_products(
    columns: MultiColumns, slots: Array, outputs: Array, coefs: Array, predictors: Array
) -> None:
    """Add each entry's column, times its coefficient, to its row of `predictors`."""
    values, pointers, indices = columns
    for entry in range(len(slots)):
        coef = coefs[entry]
        if coef == 0:
            continue
        start, stop = pointers[slots[entry]], pointers[slots[entry] + 1]
        row = outputs[entry]
        if indices.size:
            for position in range(start, stop):
                predictors[row, indices[position]] += coef * values[position]
        else:
            for i in range(stop - start):
                predictors[row, i] += coef * values[start + i]


@vector_kernel
def correlate_columns(
    columns: MultiColumns, slots: Array, outputs: Array, residuals: Array, out: Array
) -> None:
    """The product of each entry's column with its row of `residuals`."""
    values, pointers, indices = columns
    for entry in range(len(slots)):
        start, stop = pointers[slots[entry]], pointers[slots[entry] + 1]
        row = outputs[entry]
        total = values.dtype.type(0)
        if indices.size:
            for position in range(start, stop):
                total += values[position] * residuals[row, indices[position]]
        else:
            for i in range(stop - start):
                total += values[start + i] * residuals[row, i]
        out[entry] = total


@inline_kernel
def _find_block_norm(
    numerators: Array, curvatures: Array, shifts: Array, count: int, norm: float
) -> float:
    """The r with Σ (numerators / (curvatures·r + shifts))² = 1, by Newton's method from `norm`."""
    for _ in range(50):
        total = 0.0
        slope = 0.0
        for i in range(count):
            inverse = 1 / (curvatures[i] * norm + shifts[i])
            square = (numerators[i] * inverse) ** 2
            total += square
            slope += square * curvatures[i] * inverse
        step = total * (np.sqrt(total) - 1) / slope
        norm = max(norm + step, 0.0)
        if abs(step) <= 1e-5 * norm:  # Convergence is
            break
    return norm


@vector_kernel
def run_sweeps(
    columns: MultiColumns,
    entries: MultiEntries,
    quadratic: MultiQuadratic,
    coefs: Array,
    state: Array,
    history: Array,
    target: float,
    forcing: float,
) -> tuple[float, bool]:
    """One sweep for each row of `history` but the first, which records the start.

    Returns the first sweep's largest relative violation v, and whether a sweep over every block
    had none above max(`target`, v·min(v, `forcing`)). Other sweeps skip the blocks at zero.
    """
    # The loops are written out, since a call would count references to its arrays for each entry.
    values, pointers, indices = columns
    slots, outputs, starts, sizes, l1, ridge, factors, inverse_thresholds = entries
    origin_gradient, metric, p, unit = quadratic
    last = len(p)  # This row of `state` is the mean of the others under the probabilities.
    inverse_unit = 1 / unit
    width = 1
    for block in range(len(starts) - 1):
        width = max(width, starts[block + 1] - starts[block])
    numerators = np.empty(width)
    curvatures = np.empty(width)
    shifts = np.empty(width)
    first_violation = 0.0
    is_full = True
    for sweep in range(len(history)):
        for entry in range(len(coefs)):
            history[sweep, entry] = coefs[entry]
        if sweep == len(history) - 1:
            break
        violation = 0.0
        for block in range(len(starts) - 1):
            first = starts[block]
            count = starts[block + 1] - first
            norm = 0.0
            for entry in range(first, first + count):
                norm += (factors[entry] * coefs[entry]) ** 2
            if norm == 0 and not is_full:
                continue
            size = sizes[block]
            dual_norm = 0.0
            is_isotropic = True
            for i in range(count):
                entry = first + i
                start, stop = pointers[slots[entry]], pointers[slots[entry] + 1]
                row = outputs[entry]
                product = np.float32(0)
                if indices.size and last:
                    for position in range(start, stop):
                        j = indices[position]
                        product += values[position] * p[row, j] * (state[row, j] - state[last, j])
                elif indices.size:
                    for position in range(start, stop):
                        product += values[position] * state[row, indices[position]]
                elif last:
                    for k in range(stop - start):
                        product += values[start + k] * p[row, k] * (state[row, k] - state[last, k])
                else:
                    for k in range(stop - start):
                        product += values[start + k] * state[row, k]
                gradient = origin_gradient[entry] + unit * product
                value = metric[entry] * coefs[entry] - gradient
                value -= min(max(value, -l1[entry]), l1[entry])
                factor = factors[entry]
                numerators[i] = value * factor
                curvatures[i] = metric[entry] + ridge[entry]
                shifts[i] = size * factor * factor
                dual_norm += (value / factor) ** 2
                is_isotropic &= (curvatures[i] == curvatures[0]) & (shifts[i] == shifts[0])
            if dual_norm <= size * size:
                norm = 0.0
            elif size > 0 and is_isotropic:
                norm = (np.sqrt(dual_norm) - size) * factors[first] ** 2 / curvatures[0]
            elif size > 0:
                norm = _find_block_norm(numerators, curvatures, shifts, count, np.sqrt(norm))
            else:
                norm = 1.0
            for i in range(count):
                entry = first + i
                value = 0.0
                if norm > 0:
                    denominator = (curvatures[i] * norm + shifts[i]) * factors[entry]
                    value = numerators[i] * norm / denominator
                step = value - coefs[entry]
                if step == 0:
                    continue
                coefs[entry] = value
                error = abs(step) * curvatures[i] * inverse_thresholds[entry]
                violation = max(violation, error)
                change = np.float32(step * inverse_unit)
                start, stop = pointers[slots[entry]], pointers[slots[entry] + 1]
                row = outputs[entry]
                if indices.size:
                    for position in range(start, stop):
                        j = indices[position]
                        state[row, j] += change * values[position]
                        if last:
                            state[last, j] += change * values[position] * p[row, j]
                    continue
                for k in range(stop - start):
                    state[row, k] += change * values[start + k]
                if last:
                    for k in range(stop - start):
                        state[last, k] += change * values[start + k] * p[row, k]
        if sweep == 0:
            first_violation = violation
            target = max(target, violation * min(violation, forcing))
        if violation <= target and is_full:
            return first_violation, True
        is_full = violation <= target
    return first_violation, False
