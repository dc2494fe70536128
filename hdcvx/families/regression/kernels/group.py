"""A penalty on groups of coordinates: its value, its optimality conditions and one group's step.

Coordinates `starts[g]` to `starts[g + 1]` form group g. Each coordinate has the terms of
`coordinate`, and a group of several adds λ·sizes[g]·‖factors∘b_g‖. With such groups, no coordinate
has a ridge or bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_vector_kernel, vector_kernel
from hdcvx.families.regression.kernels.coordinate import (
    L1,
    RIDGE,
    ArrayIndex,
    get_coordinate_violation,
    get_gradient_rounding,
)

STEPS_PER_BLOCK = 2


class GroupLayout(NamedTuple):
    """The boundaries of the groups, each coordinate's factor and each group's weight."""

    starts: np.ndarray
    factors: np.ndarray
    sizes: np.ndarray


class BlockScratch(NamedTuple):
    """The work arrays of `minimize_block`, with an entry for each coordinate."""

    coef: np.ndarray
    negative_gradient: np.ndarray
    buffer: np.ndarray
    inverse_factors: np.ndarray


@vector_kernel
def evaluate_penalty(terms: np.ndarray, groups: GroupLayout, coef: np.ndarray) -> float:
    """The penalty, without λ."""
    starts, factors, sizes = groups
    total = 0.0
    for j in range(coef.size):
        total += (terms[L1, j] + terms[RIDGE, j] * abs(coef[j]) / 2) * abs(coef[j])
    for g in range(sizes.size if sizes.size < coef.size else 0):
        square = 0.0
        for j in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            square += (factors[j] * coef[j]) ** 2
        total += sizes[g] * math.sqrt(square)
    return total


@vector_kernel
def mark_violations(
    terms: np.ndarray,
    groups: GroupLayout,
    lam: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    norms: np.ndarray,
    rtol: float,
    rounding_scale: float,
    active_mask: np.ndarray,
) -> float:
    """`get_worst_violation` for groups. `active_mask` marks the non-zero or violating ones."""
    starts, factors, sizes = groups
    rounding = get_gradient_rounding(coef, norms, rounding_scale)
    worst = 0.0
    for g in range(sizes.size):
        first = np.uint64(starts[g])
        stop = np.uint64(starts[g + 1])
        if stop - first == 1:
            square = abs(coef[first])
            atol = rounding * norms[first]
            error = get_coordinate_violation(
                terms, first, lam, coef[first], negative_gradient[first], atol, rtol
            )
        else:
            square = 0.0
            error = 0.0
            squared_norm = 0.0
            for j in range(first, stop):
                square += (factors[j] * coef[j]) ** 2
            shrinkage = lam * sizes[g] / math.sqrt(square) if square > 0.0 else 0.0
            for j in range(first, stop):
                residual = negative_gradient[j] - shrinkage * factors[j] ** 2 * coef[j]
                threshold = lam * terms[L1, j]
                if coef[j] != 0.0 or abs(residual) > threshold:
                    residual -= math.copysign(threshold, coef[j] if coef[j] != 0.0 else residual)
                    error += (residual / factors[j]) ** 2
                squared_norm += (norms[j] / factors[j]) ** 2
            error = math.sqrt(error) - (lam * sizes[g] if square == 0.0 else 0.0)
            weight = sizes[g] + terms[L1, first] / factors[first]
            error /= rtol * lam * weight + rounding * math.sqrt(squared_norm) + 1e-300
        active_mask[g] = square > 0.0 or error > 0.0
        worst = error if error > worst else worst
    return worst


@inline_vector_kernel
def minimize_block(
    terms: np.ndarray,
    factors: np.ndarray,
    first: ArrayIndex,
    stop: ArrayIndex,
    lam: float,
    size: float,
    blocks: np.ndarray,
    scratch: BlockScratch,
) -> None:
    """Take proximal-gradient steps on one group of `scratch.coef`."""
    coef, negative_gradient, buffer, inverse_factors = scratch
    curvature = blocks[first, -1]
    begin = np.uint64(first)
    end = np.uint64(stop)
    for remaining in range(STEPS_PER_BLOCK - 1, -1, -1):
        square = 0.0
        for j in range(begin, end):
            linear_term = curvature * factors[j] ** 2 * coef[j] + negative_gradient[j]
            magnitude = abs(linear_term) - lam * terms[L1, j]
            buffer[j] = (
                math.copysign(magnitude, linear_term) * inverse_factors[j]
                if magnitude > 0.0
                else 0.0
            )
            square += buffer[j] ** 2
        norm = math.sqrt(square)
        shrink = (
            (norm - lam * size) / (norm * curvature) if norm > lam * size and curvature else 0.0
        )
        for j in range(begin, end):
            value = shrink * buffer[j] * inverse_factors[j] + 0.0
            change = value - coef[j]
            coef[j] = value
            if remaining:
                for i in range(begin, end):
                    negative_gradient[i] -= change * blocks[j, i - begin]
