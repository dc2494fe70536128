"""An inexact lasso solve for one row of the graphical lasso.

The Gram matrix changes between calls, so no factorisation can be kept. Conjugate gradients
need none, and a few dominant eigenvalues, which stall coordinate descent, add one step each.

The penalty weight is `below` on a positive coefficient, and `above` on a negative one.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import vector_kernel

# The most operations in one solve, so that control returns to Python; the next call resumes.
WORK_LIMIT = 500_000_000


class RowScratch(NamedTuple):
    """Buffers for one row's lasso: `gram` has p² entries, and the others p."""

    gram: np.ndarray
    beta: np.ndarray
    below: np.ndarray
    above: np.ndarray
    residual: np.ndarray
    metric: np.ndarray
    reduced_gradient: np.ndarray
    direction: np.ndarray
    image: np.ndarray
    preconditioner: np.ndarray


@vector_kernel
def allocate_row_scratch(p: int) -> RowScratch:
    """Uninitialised buffers for p nodes."""
    return RowScratch(
        gram=np.empty(p * p),
        beta=np.empty(p),
        below=np.empty(p),
        above=np.empty(p),
        residual=np.empty(p),
        metric=np.empty(p),
        reduced_gradient=np.empty(p),
        direction=np.empty(p),
        image=np.empty(p),
        preconditioner=np.empty(p),
    )


@vector_kernel
def _run_coordinate_pass(
    gram: np.ndarray, below: np.ndarray, above: np.ndarray, beta: np.ndarray, residual: np.ndarray
) -> None:
    """Minimise over each coordinate in turn; `residual` stays the negative gradient."""
    size = beta.size
    for i in range(size):
        negative_gradient = residual[i] + gram[i, i] * beta[i]
        updated = (
            max(negative_gradient - below[i], 0.0) + min(negative_gradient + above[i], 0.0)
        ) / gram[i, i]
        step = updated - beta[i]
        if step != 0.0:
            beta[i] = updated
            for m in range(size):
                residual[m] -= step * gram[i, m]


@vector_kernel
def _get_max_violation(
    below: np.ndarray, above: np.ndarray, beta: np.ndarray, residual: np.ndarray, metric: np.ndarray
) -> float:
    max_violation = 0.0
    for i in range(beta.size):
        lower = below[i] if beta[i] > 0.0 else -above[i]
        upper = -above[i] if beta[i] < 0.0 else below[i]
        max_violation = max(
            max_violation, max(lower - residual[i], residual[i] - upper) * metric[i]
        )
    return max_violation


@vector_kernel
def _run_conjugate_gradients(
    gram: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
    beta: np.ndarray,
    residual: np.ndarray,
    metric: np.ndarray,
    tolerance: float,
    scratch: RowScratch,
) -> int:
    """Descend with fixed signs, dropping coordinates that reach zero. Returns the step count."""
    size = beta.size
    reduced_gradient = scratch.reduced_gradient
    direction = scratch.direction
    image = scratch.image
    preconditioner = scratch.preconditioner
    for i in range(size):
        preconditioner[i] = 0.0 if beta[i] == 0.0 else 1.0 / gram[i, i]
        direction[i] = 0.0
    previous_norm = np.inf
    max_steps = min(3 * size + 3, 1 + WORK_LIMIT // (size * size))
    for step_count in range(max_steps):
        norm = max_violation = 0.0
        for i in range(size):
            penalty_gradient = below[i] if beta[i] > 0.0 else -above[i]
            reduced_gradient[i] = (
                0.0 if preconditioner[i] == 0.0 else residual[i] - penalty_gradient
            )
            norm += reduced_gradient[i] * reduced_gradient[i] * preconditioner[i]
            max_violation = max(max_violation, abs(reduced_gradient[i]) * metric[i])
        if not max_violation > tolerance:
            return step_count
        for i in range(size):
            direction[i] = (
                reduced_gradient[i] * preconditioner[i] + norm / previous_norm * direction[i]
            )
        curvature = 0.0
        for i in range(size):
            total = 0.0
            for m in range(size):
                total += gram[i, m] * direction[m]
            image[i] = total
            curvature += total * direction[i]
        if not curvature > 0.0:
            return step_count
        step_size = norm / curvature
        blocking = -1
        for i in range(size):
            if below[i] + above[i] > 0.0 and beta[i] * (beta[i] + step_size * direction[i]) < 0.0:
                step_size = -beta[i] / direction[i]
                blocking = i
        for i in range(size):
            beta[i] += step_size * direction[i]
            residual[i] -= step_size * image[i]
        previous_norm = norm
        if blocking >= 0:
            beta[blocking] = preconditioner[blocking] = 0.0
            previous_norm = np.inf
    return max_steps


@vector_kernel
def solve_row(
    W: np.ndarray,
    target: np.ndarray,
    below_row: np.ndarray,
    above_row: np.ndarray,
    coef: np.ndarray,
    working_set: np.ndarray,
    root_precision: np.ndarray,
    tolerance: float,
    scratch: RowScratch,
) -> int:
    """Solve the row's lasso on `working_set` to `tolerance`. Returns the operation count."""
    size = working_set.size
    gram = scratch.gram[: size * size].reshape(size, size)
    beta = scratch.beta[:size]
    below = scratch.below[:size]
    above = scratch.above[:size]
    residual = scratch.residual[:size]
    metric = scratch.metric[:size]
    for i in range(size):
        k = working_set[i]
        beta[i] = coef[k]
        metric[i] = root_precision[k]
        below[i] = below_row[k]
        above[i] = above_row[k]
    for i in range(size):
        source = W[working_set[i]]
        for m in range(size):
            gram[i, m] = source[working_set[m]]
        total = 0.0
        for m in range(size):
            total += gram[i, m] * beta[m]
        residual[i] = target[working_set[i]] - total
    pass_count = 2
    while pass_count < 20 * size + 20 and pass_count * size * size < WORK_LIMIT:
        _run_coordinate_pass(gram, below, above, beta, residual)
        if not _get_max_violation(below, above, beta, residual, metric) > tolerance:
            break
        pass_count += 1 + _run_conjugate_gradients(
            gram, below, above, beta, residual, metric, tolerance, scratch
        )
        if not _get_max_violation(below, above, beta, residual, metric) > tolerance:
            break
    for i in range(size):
        coef[working_set[i]] = beta[i]
    return pass_count * size * size
