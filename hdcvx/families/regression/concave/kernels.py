"""Descent on a quadratic plus a concave spline. Each step ends at the nearest local minimiser.

`terms` has one column for each coordinate. Its rows are the fields of `Spline`, and the unit in
which a violation of the first-order conditions is measured.
"""

import math

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel, vector_kernel
from hdcvx.families.regression.kernels.storage import Hessian

SLOPE, START, END, UNIT = range(4)


@inline_kernel
def _get_derivative(size: float, slope: float, start: float, end: float) -> float:
    if size <= start:
        return slope
    return slope * (end - size) / (end - start) if size < end else 0.0


@kernel
def _descend_magnitude(
    size: float, linear_term: float, curvature: float, slope: float, start: float, end: float
) -> float:
    """From `size`, the nearest local minimiser of curvature·u²/2 − linear_term·u + P(u), u ≥ 0."""
    derivative = curvature * size - linear_term + _get_derivative(size, slope, start, end)
    if derivative == 0.0:
        return size
    is_growing = derivative < 0.0
    for knot in (0.0, start, end) if is_growing else (end, start, 0.0):
        if knot > size if is_growing else knot < size:
            at_knot = curvature * knot - linear_term + _get_derivative(knot, slope, start, end)
            if at_knot >= 0.0 if is_growing else at_knot <= 0.0:
                return size + (knot - size) * (derivative / (derivative - at_knot))
            size = knot
            derivative = at_knot
    return linear_term / curvature if is_growing else 0.0


@vector_kernel
def run_coordinate_sweeps(
    hessian: Hessian,
    diagonal: np.ndarray,
    negative_gradient: np.ndarray,
    terms: np.ndarray,
    coef: np.ndarray,
    shift: np.ndarray,
    rtol: float,
    count: int,
) -> bool:
    """Update `coef` and `shift`, and return whether a whole sweep met `rtol`."""
    dot_row = hessian.dot_row
    add_change = hessian.add_change
    visits_zeros = True
    for sweep in range(count):
        has_changed = False
        for j in range(coef.size):
            old = coef[j]
            if diagonal[j] <= 0.0 or (old == 0.0 and not visits_zeros):
                continue
            descent = negative_gradient[j] - dot_row(j, shift)
            slope, start, end = terms[SLOPE, j], terms[START, j], terms[END, j]
            sign = math.copysign(1.0, descent if old == 0.0 else old)
            residual = sign * descent - _get_derivative(abs(old), slope, start, end)
            if (residual if old == 0.0 else abs(residual)) <= rtol * terms[UNIT, j]:
                continue
            linear_term = sign * descent + diagonal[j] * abs(old)
            coef[j] = sign * _descend_magnitude(
                abs(old), linear_term, diagonal[j], slope, start, end
            )
            if coef[j] != old:
                add_change(j, coef[j] - old, shift)
                has_changed = True
        if visits_zeros and not has_changed:
            return True
        visits_zeros = not has_changed or sweep % 4 == 3
    return False


@kernel
def descend_along_line(
    terms: np.ndarray, coef: np.ndarray, direction: np.ndarray, decrease: float, curvature: float
) -> bool:
    """Move the non-zero `coef` to the first minimiser along `direction`, or until one is zero.

    The quadratic changes by curvature·t²/2 − decrease·t. It returns whether a coefficient became 0.
    """
    sizes = np.abs(coef)
    rates = np.sign(coef) * direction
    max_length = math.inf
    blocking = -1
    for j in range(coef.size):
        if terms[SLOPE, j] > 0.0 and rates[j] < 0.0 and -sizes[j] / rates[j] < max_length:
            max_length = -sizes[j] / rates[j]
            blocking = j
    # The derivative along the line is linear between the lengths at which a knot is crossed.
    length = trial = derivative = 0.0
    while True:
        at_trial = curvature * trial - decrease
        following = min(max_length, max(2 * trial, 1.0))
        for j in range(coef.size):
            size = sizes[j] + trial * rates[j]
            at_trial += rates[j] * _get_derivative(
                size, terms[SLOPE, j], terms[START, j], terms[END, j]
            )
            for knot in (terms[START, j], terms[END, j]):
                crossing = (knot - sizes[j]) / rates[j]
                if knot > 0.0 and trial < crossing < following:
                    following = crossing
        if not at_trial < 0.0:
            if at_trial >= 0.0 and trial > 0.0:
                length += (trial - length) * (derivative / (derivative - at_trial))
            break
        length = trial
        derivative = at_trial
        if length == max_length or length > 1e12:
            break
        trial = following
    for j in range(coef.size):
        coef[j] += length * direction[j]
    if length == max_length:
        coef[blocking] = 0.0
    return length == max_length
