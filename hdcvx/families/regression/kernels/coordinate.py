"""One coordinate of λ(l1·|b| + ridge·b²/2) on lower ≤ b ≤ upper.

`terms` has those four as its rows, with one column for each coordinate. One array, unlike a tuple
of four, needs a single pointer and reference count in the innermost loops.
"""

import math

import numpy as np

from hdcvx._utils.jit import inline_vector_kernel, kernel

L1, RIDGE, LOWER, UPPER = range(4)
ROUNDING = 4e-16
type ArrayIndex = int | np.uint64
"""An unsigned index avoids numba's test for a negative one."""


@inline_vector_kernel
def minimize_coordinate(
    terms: np.ndarray,
    j: ArrayIndex,
    lam: float,
    coef: float,
    negative_gradient: float,
    curvature: float,
) -> float:
    """The minimiser in coordinate j, given the smooth part's derivatives at `coef`."""
    linear_term = negative_gradient + curvature * coef
    magnitude = abs(linear_term) - lam * terms[L1, j]
    curvature += lam * terms[RIDGE, j]
    best = (
        math.copysign(magnitude / curvature, linear_term)
        if magnitude > 0.0 and curvature > 0.0
        else 0.0
    )
    if best < terms[LOWER, j]:
        return terms[LOWER, j]
    return terms[UPPER, j] if best > terms[UPPER, j] else best


@inline_vector_kernel
def get_coordinate_violation(
    terms: np.ndarray,
    j: ArrayIndex,
    lam: float,
    coef: float,
    negative_gradient: float,
    atol: float,
    rtol: float,
) -> float:
    """The KKT violation of coordinate j, divided by `atol` plus `rtol` times its penalty."""
    threshold = lam * terms[L1, j]
    shrinkage = lam * terms[RIDGE, j] * coef
    upward_violation = negative_gradient - shrinkage - (threshold if coef >= 0.0 else -threshold)
    downward_violation = shrinkage - negative_gradient - (threshold if coef <= 0.0 else -threshold)
    worst = upward_violation if coef < terms[UPPER, j] and upward_violation > 0.0 else 0.0
    if coef > terms[LOWER, j] and downward_violation > worst:
        worst = downward_violation
    if worst == 0.0:
        return 0.0
    return worst / (rtol * (threshold + abs(shrinkage)) + atol + 1e-300)


@inline_vector_kernel
def get_gradient_rounding(coef: np.ndarray, norms: np.ndarray, rounding_scale: float) -> float:
    """The rounding error in a gradient entry, divided by its column's norm.

    It scales with the summands: the response, of size `rounding_scale`, and each column's term.
    """
    for j in range(coef.size):
        rounding_scale += abs(coef[j]) * norms[j]
    return ROUNDING * rounding_scale


@kernel
def get_worst_violation(
    terms: np.ndarray,
    lam: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    norms: np.ndarray,
    rtol: float,
    rounding_scale: float,
) -> float:
    """The largest violation, which is at most 1 at a solution."""
    rounding = get_gradient_rounding(coef, norms, rounding_scale)
    worst = 0.0
    for j in range(coef.size):
        atol = rounding * norms[j]
        violation = get_coordinate_violation(
            terms, j, lam, coef[j], negative_gradient[j], atol, rtol
        )
        if violation > worst:
            worst = violation
    return worst
