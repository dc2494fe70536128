"""The penalty on a stack of symmetric matrices: an ℓ1 norm, plus a coupling across the stack."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import inline_kernel, kernel, vector_kernel


@inline_kernel
def _fuse_all_pairs(values: Array, weight: float, order: Array, sums: Array, sizes: Array) -> None:
    """The prox of weight·Σ_k<l |v_k − v_l|, in place. The other arrays are scratch space.

    It preserves the order, on which the penalty is linear, so it is an isotonic regression.
    """
    count = len(values)
    for k in range(count):
        index = k
        while index and values[order[index - 1]] > values[k]:
            order[index] = order[index - 1]
            index -= 1
        order[index] = k
    top = -1
    for rank in range(count):
        top += 1
        sums[top] = values[order[rank]] - weight * (2 * rank - count + 1)
        sizes[top] = 1
        while top and sums[top - 1] * sizes[top] >= sums[top] * sizes[top - 1]:
            sums[top - 1] += sums[top]
            sizes[top - 1] += sizes[top]
            top -= 1
    rank = 0
    for block in range(top + 1):
        for _ in range(sizes[block]):
            values[order[rank]] = sums[block] / sizes[block]
            rank += 1


@kernel
def _fuse_stack(stack: Array, l1: Array, coupling: Array, step: float) -> None:
    """Fuse, in place, each entry of a symmetric stack that the ℓ1 norm will not set to zero."""
    count, p, _ = stack.shape
    values = np.empty(count)
    sums = np.empty(count)
    order = np.empty(count, np.int64)
    sizes = np.empty(count, np.int64)
    for i in range(p):
        for j in range(i, p):
            largest = 0.0
            for k in range(count):
                values[k] = stack[k, i, j]
                largest = max(largest, abs(values[k]))
            if largest > step * l1[i, j] and coupling[i, j] > 0:
                _fuse_all_pairs(values, step * coupling[i, j], order, sums, sizes)
                for k in range(count):
                    stack[k, i, j] = stack[k, j, i] = values[k]


@kernel
def shrink_stack(stack: Array, l1: Array, coupling: Array, is_fused: bool, step: float) -> Array:
    """Overwrite a symmetric `stack` with its prox, and return it. The weights are p × p."""
    count, p, _ = stack.shape
    if is_fused:
        _fuse_stack(stack, l1, coupling, step)
    factors = np.empty(p)
    for i in range(p):
        factors[:] = 0.0
        thresholds = l1[i]
        weights = coupling[i]
        for k in range(count):
            row = stack[k, i]
            for j in range(p):
                threshold = step * thresholds[j]
                row[j] -= min(max(row[j], -threshold), threshold)
                factors[j] += row[j] * row[j]
        if is_fused:
            continue
        for j in range(p):
            weight = step * weights[j]
            factors[j] = 1 - weight / max(math.sqrt(factors[j]), weight, 1e-300)
        for k in range(count):
            row = stack[k, i]
            for j in range(p):
                row[j] = row[j] * factors[j] + 0.0
    return stack


@vector_kernel
def compute_coupled_penalty(stack: Array, l1: Array, coupling: Array, is_fused: bool) -> float:
    """The penalty over both triangles of `stack`."""
    count, p, _ = stack.shape
    total = 0.0
    squares = np.empty(p)
    for i in range(p):
        squares[:] = 0.0
        for k in range(count):
            for j in range(p):
                total += l1[i, j] * abs(stack[k, i, j])
                squares[j] += stack[k, i, j] * stack[k, i, j]
            for other in range(k if is_fused else 0):
                for j in range(p):
                    total += coupling[i, j] * abs(stack[k, i, j] - stack[other, i, j])
        for j in range(0 if is_fused else p):
            total += coupling[i, j] * math.sqrt(squares[j])
    return total
