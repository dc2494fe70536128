"""Single passes over the large arrays of a gradient step, which NumPy would copy several times."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import kernel, vector_kernel


@kernel
def write_shift(upper: Array, S: Array, weight: float, shift: Array) -> None:
    """Write weight·(W − S) to `shift`, for the symmetric W with the upper triangle of `upper`."""
    for i in range(len(S)):
        for j in range(i, len(S)):
            shift[i, j] = shift[j, i] = weight * (upper[i, j] - S[i, j])


@kernel
def take_step(point: Array, direction: Array, step: float) -> Array:
    """point + step·direction, for flat arrays."""
    result = np.empty(point.size)
    for i in range(point.size):
        result[i] = point[i] + step * direction[i]
    return result


@vector_kernel
def compute_secant_products(
    point: Array, next_point: Array, shift: Array, next_shift: Array
) -> tuple[float, float, float]:
    """sᵀs, sᵀy and yᵀy, for the change s in a flat point and y in its gradient, −`shift`."""
    point_squares = curvature = gradient_squares = 0.0
    for i in range(point.size):
        change = next_point[i] - point[i]
        gradient_change = shift[i] - next_shift[i]
        point_squares += change * change
        curvature += change * gradient_change
        gradient_squares += gradient_change * gradient_change
    return point_squares, curvature, gradient_squares
