"""Full proximal Newton steps along a path, for a compiled loss on dense columns.

Each λ starts from the line through the last two solutions. The Hessian is kept until the extra
steps that it has caused cost as much as a new one. A line search, LAPACK and large Gram matrices
are left to the caller, `solvers.newton`.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel
from hdcvx.families.regression.kernels.active_set import ActiveSetWorkspace
from hdcvx.families.regression.kernels.descent import DescentWorkspace
from hdcvx.families.regression.kernels.group import GroupLayout, evaluate_penalty, mark_violations
from hdcvx.families.regression.kernels.methods import register_methods
from hdcvx.families.regression.kernels.path_history import (
    PathHistory,
    copy_into,
    extrapolate_solution,
    record_solution,
)
from hdcvx.linalg.cholesky import subtract_rows
from hdcvx.losses.kernels import HUBER, LossData, compute_weighted_sum, evaluate_loss_derivatives

PAUSED, NEEDS_HESSIAN, NEEDS_LINE_SEARCH = range(3)
"""Why `solve_newton_path` returned. A line search is for one λ, from the point reached."""
NEWTON_PROGRESS = np.dtype(
    [
        ("started_lam", np.float64),
        ("stale_hessian_cost", np.float64),
        ("is_fresh", np.int64),
        ("step_count", np.int64),
    ]
)
"""With each new Hessian, the caller zeroes `stale_hessian_cost` and sets `is_fresh`."""
SLOW_RATIO = 0.4
"""A step that leaves more than this fraction of the violation calls for a fresh Hessian."""
MAX_STEPS = 40
SMALL_GRAM_COST = 2e6
"""With fewer multiplications than this, a Gram matrix is not worth a return to BLAS."""

type Workspace = ActiveSetWorkspace | DescentWorkspace
register_methods(ActiveSetWorkspace)


class QuadraticModel(NamedTuple):
    """The Hessian of the loss, the penalty of `group`, and the inner solver's workspace."""

    gram: np.ndarray
    curvature: np.ndarray
    weighted_curvature: np.ndarray
    norms: np.ndarray
    terms: np.ndarray
    groups: GroupLayout
    workspace: Workspace


@kernel
def get_inner_rtol(rtol: float, violation: float, stops_on_gap: bool) -> float:
    """The tolerance for the quadratic model, which is looser far from the solution."""
    return rtol / 4 if stops_on_gap else min(1e-2, rtol * max(0.5, violation * 0.03))


@vector_kernel
def clip_model_duals(
    duals: np.ndarray, loss_gradient: np.ndarray, curvature: np.ndarray, weights: np.ndarray
) -> tuple[float, int]:
    """Clip the quadratic model's `duals`; return about twice their gap, and the number clipped.

    They satisfy the penalty's conditions, so their gap is of second order in the error, where that
    of `loss_gradient` is of first order. That saves most steps along a path. A likelihood's dual
    can move by its `curvature` and stay in the conjugate's domain.
    """
    gap = 0.0
    clipped_count = 0
    for i in range(duals.size):
        error = duals[i] - loss_gradient[i]
        ratio = error / (curvature[i] + 1e-300)
        clipped_count += abs(ratio) > 0.9
        ratio = 0.9 if ratio > 0.9 else -0.9 if ratio < -0.9 else ratio
        duals[i] = loss_gradient[i] + ratio * curvature[i]
        gap += error * ratio * weights[i]
    return gap, clipped_count


@vector_kernel
def _multiply_columns(columns: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """The leading rows of `columns` times `vector`, four at a time."""
    for j in range(0, out.size - 3, 4):
        a = b = c = d = 0.0
        for i in range(vector.size):
            a += columns[j, i] * vector[i]
            b += columns[j + 1, i] * vector[i]
            c += columns[j + 2, i] * vector[i]
            d += columns[j + 3, i] * vector[i]
        out[j] = a
        out[j + 1] = b
        out[j + 2] = c
        out[j + 3] = d
    for j in range(out.size // 4 * 4, out.size):
        out[j] = compute_weighted_sum(columns[j], vector)


@kernel
def _compute_negative_gradient(
    columns: np.ndarray, duals: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    weighted_duals = np.empty(duals.size)
    for i in range(duals.size):
        weighted_duals[i] = -weights[i] * duals[i]
    _multiply_columns(columns, weighted_duals, out)


@kernel
def _center_duals(duals: np.ndarray, curvature: np.ndarray, weights: np.ndarray) -> None:
    """Make `duals` orthogonal to the intercept, which saves the certificate a pass over X."""
    mean = compute_weighted_sum(duals, weights) / (
        compute_weighted_sum(curvature, weights) + 1e-300
    )
    for i in range(duals.size):
        duals[i] -= mean * curvature[i]


@kernel
def _rebuild_hessian(
    columns: np.ndarray, weights: np.ndarray, curvature: np.ndarray, model: QuadraticModel
) -> bool:
    """Rebuild the Hessian, unless the loss is flat."""
    gram, damped_curvature, weighted, _, _, _, workspace = model
    damping = 1e-9 * compute_weighted_sum(curvature, weights)
    scaled = np.empty(weights.size)
    if not damping > 0.0:
        return False
    for i in range(damped_curvature.size):
        damped_curvature[i] = curvature[i] + damping
        weighted[i] = weights[i] * damped_curvature[i]
    for j in range(len(columns)):
        for i in range(scaled.size):
            scaled[i] = columns[j, i] * weighted[i]
        _multiply_columns(columns, scaled, gram[j, : j + 1])
        for k in range(j):
            gram[k, j] = gram[j, k]
    workspace.discard_hessian()
    return True


@kernel
def _extrapolate_start(
    history: PathHistory,
    terms: np.ndarray,
    lam: float,
    coef: np.ndarray,
    columns: np.ndarray,
    etas: np.ndarray,
) -> None:
    """`extrapolate_solution`, and the predictor too, which saves a pass over the columns."""
    step_ratio = extrapolate_solution(history, terms, lam, coef, np.bool_(True))
    coefs = history.coefs
    clipped_amounts = np.empty(coef.size)
    if step_ratio > 0.0:
        for i in range(etas.shape[1]):
            etas[2, i] = etas[1, i] + step_ratio * (etas[1, i] - etas[0, i])
        for j in range(coef.size):
            clipped_amounts[j] = coefs[1, j] + step_ratio * (coefs[1, j] - coefs[0, j]) - coef[j]
        subtract_rows(etas[2], columns, clipped_amounts)


@kernel
def solve_newton_path(
    loss_data: LossData,
    columns: np.ndarray,
    model: QuadraticModel,
    rtol: float,
    rounding_scale: float,
    stops_on_gap: bool,
    history: PathHistory,
    etas: np.ndarray,
    progress_record: np.ndarray,
    lams: np.ndarray,
    coef: np.ndarray,
    out_coefs: np.ndarray,
    out_duals: np.ndarray,
    budget: float,
) -> tuple[int, int]:
    """Solve for `lams` in turn; return the number completed and the reason for stopping.

    `etas` holds the predictors of the two solutions in `history`, then that of `coef`.
    `progress_record` holds one `NEWTON_PROGRESS`.
    """
    kind, delta, y, weights = loss_data
    gram, damped_curvature, _, norms, terms, groups, workspace = model
    progress = progress_record[0]
    count = coef.size
    n = y.size
    eta = etas[2]
    evaluation = np.empty((3, n))
    losses = evaluation[0]
    loss_gradient = evaluation[1]
    curvature = evaluation[2]
    next_eta = np.empty(n)
    shift = np.empty(n)
    negative_gradient = np.empty(count)
    step = np.empty(count)
    trial = np.empty(count)
    active_mask = np.empty(count, dtype=np.bool_)
    step_cost = 2.0 * count * (n + count) + 60.0 * n
    gram_cost = n * count * (count / 2.0)
    is_small = gram_cost < SMALL_GRAM_COST
    hessian_cost = count**3 / 10.0 + (0.7 * gram_cost if is_small else 0.2 * gram_cost + 3e5)
    for index in range(lams.size):
        lam = lams[index]
        duals = out_duals[index]
        previous = np.inf
        if lam != progress["started_lam"]:
            progress["started_lam"] = lam
            progress["step_count"] = 0
            _extrapolate_start(history, terms, lam, coef, columns, etas)
        evaluate_loss_derivatives(kind, delta, y, eta, evaluation)
        total = compute_weighted_sum(losses, weights) + lam * evaluate_penalty(terms, groups, coef)
        while True:
            if budget <= 0.0:
                return index, PAUSED
            if progress["stale_hessian_cost"] > hessian_cost:
                if not is_small:
                    return index, NEEDS_HESSIAN
                if not _rebuild_hessian(columns, weights, curvature, model):
                    return index, NEEDS_LINE_SEARCH
                progress["stale_hessian_cost"] = 0.0
                progress["is_fresh"] = 1
                budget -= hessian_cost
            _compute_negative_gradient(columns, loss_gradient, weights, negative_gradient)
            violation = mark_violations(
                terms,
                groups,
                lam,
                coef,
                negative_gradient,
                norms,
                rtol,
                rounding_scale,
                active_mask,
            )
            if violation <= 1.0:
                copy_into(loss_gradient, duals)
                break
            if violation > SLOW_RATIO * previous and not progress["is_fresh"]:
                progress["stale_hessian_cost"] = np.inf
                continue
            previous = violation
            budget -= step_cost

            copy_into(coef, trial)
            inner_rtol = get_inner_rtol(rtol, violation, stops_on_gap)
            if progress["step_count"] > MAX_STEPS or not workspace.minimize_model(
                gram,
                terms,
                groups,
                norms,
                lams[index:][:1],
                trial,
                negative_gradient,
                inner_rtol,
                rounding_scale,
            ):
                return index, NEEDS_LINE_SEARCH
            for j in range(count):
                step[j] = coef[j] - trial[j]
            shift.fill(0.0)
            subtract_rows(shift, columns, step)
            for i in range(n):
                next_eta[i] = eta[i] + shift[i]
                duals[i] = loss_gradient[i] + damped_curvature[i] * shift[i]
            evaluate_loss_derivatives(kind, delta, y, next_eta, evaluation)
            value = compute_weighted_sum(losses, weights)
            penalty = evaluate_penalty(terms, groups, trial)
            if not value + lam * penalty <= total + 1e-14 * (abs(value) + lam * penalty):
                if progress["is_fresh"]:
                    return index, NEEDS_LINE_SEARCH
                evaluate_loss_derivatives(kind, delta, y, eta, evaluation)
                progress["stale_hessian_cost"] = np.inf
                continue
            progress["stale_hessian_cost"] += step_cost if progress["step_count"] else 0.0
            progress["is_fresh"] = 0
            progress["step_count"] += 1
            total = value + lam * penalty
            copy_into(trial, coef)
            copy_into(next_eta, eta)
            if stops_on_gap:
                gap, clipped_count = clip_model_duals(duals, loss_gradient, curvature, weights)
                if gap > rtol * abs(total):
                    continue
                if clipped_count:
                    _compute_negative_gradient(columns, duals, weights, negative_gradient)
                if (
                    mark_violations(
                        terms,
                        groups,
                        lam,
                        coef,
                        negative_gradient,
                        norms,
                        rtol,
                        rounding_scale,
                        active_mask,
                    )
                    <= 1
                ):
                    break
        if kind != HUBER and columns[0, 0] != 0.0:
            _center_duals(duals, curvature, weights)
        copy_into(coef, out_coefs[index])
        copy_into(etas[1], etas[0])
        copy_into(eta, etas[1])
        record_solution(history, lam, coef)
    return lams.size, PAUSED
