"""Functional regression by block descent over the curves, with Newton steps where that is slow."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.functional.certificate import (
    certify_curves,
    compute_negative_gradients,
    get_threshold,
)
from hdcvx.families.functional.kernels import sweep_blocks
from hdcvx.linalg.working_set import select_top_violators
from hdcvx.losses.curves import Curves, Reduction
from hdcvx.penalties.rows import RowNorms

SWEEP_BUDGET = 200_000_000
"""Multiplications between deadline checks."""
NEWTON_BUDGET = 5_000_000_000
NEWTON_ENTRIES = 20_000_000
MAX_STALLED_ITERATIONS = 12


class CurveDescent(UnconstrainedSolver[Curves, RowNorms]):
    method = "block descent and Newton steps in the kernel's eigenbasis"

    def solve(self, model: Model[Curves, RowNorms], request: Request) -> Point:
        start = np.zeros(model.data.shape) if request.start is None else request.start.coef
        return Point(solve_curves(model.data, model.lam, start, request))


def compute_lam_max(data: Curves) -> float:
    """The smallest λ at which every curve is zero."""
    negative_gradients = compute_negative_gradients(
        data, data.get_coordinates(np.zeros(data.shape))
    )
    return float(np.linalg.norm(negative_gradients, axis=1).max() / get_threshold(data, 1.0))


def solve_curves(data: Curves, lam: float, start: Array, request: Request) -> Array:
    """The curves, from `start`, once their gap is well within the tolerance."""
    if lam >= (1 - 1e-14) * compute_lam_max(data):
        return np.zeros(data.shape)
    reduced = data.reduction
    threshold = get_threshold(data, lam)
    coords = np.ascontiguousarray(data.get_coordinates(start))
    curvatures = reduced.get_curvatures()
    size = reduced.ridge.size
    rng = np.random.default_rng(0)
    sweep_count = 4
    stall_count = 0
    best_objective = np.inf
    best_gap = np.inf
    last_gap = np.inf
    while True:
        negative_gradients = compute_negative_gradients(data, coords)
        certificate = certify_curves(data, coords, lam, negative_gradients)
        objective = certificate.objective
        gap = certificate.gap
        # Most of the objective is noise that no curve can fit, so aim well inside `tol`.
        converged = certificate.meets(request.tol / 10) and last_gap < np.inf
        stall_count = (
            0
            if objective < best_objective * (1 - 1e-14) or gap < 0.9 * best_gap
            else stall_count + 1
        )
        if converged or stall_count > MAX_STALLED_ITERATIONS or request.expired:
            return data.get_curves(coords)
        is_slow = gap > 0.1 * last_gap
        best_objective = min(objective, best_objective)
        best_gap = min(gap, best_gap)
        last_gap = gap

        blocks = _select_working_set(coords, negative_gradients, threshold)
        sweep_cost = max(blocks.size, 1) * reduced.response.size
        newton_cost = size * blocks.size**2 * (blocks.size + reduced.absorbed_row_count)
        is_within_budget = newton_cost < NEWTON_BUDGET and size * blocks.size**2 < NEWTON_ENTRIES
        if is_slow and is_within_budget and newton_cost < 20 * sweep_count * sweep_cost:
            coords = _take_newton_step(reduced, coords, threshold)
            blocks = _select_working_set(
                coords, compute_negative_gradients(data, coords), threshold
            )
        elif is_slow:
            sweep_count = max(1, min(2 * sweep_count, SWEEP_BUDGET // sweep_cost))
        residual = reduced.weights * reduced.residual(coords)
        sweep_blocks(
            reduced.covariates,
            reduced.weights,
            curvatures,
            reduced.ridge,
            threshold,
            # A fixed order can be hundreds of times slower when the covariates share a factor.
            rng.permuted(np.tile(blocks, (sweep_count, 1)), axis=1).ravel(),
            coords,
            residual,
        )


def _select_working_set(coords: Array, negative_gradients: Array, threshold: float) -> Array:
    """The non-zero curves, then the zero ones that violate optimality most."""
    active = coords.any(axis=1)
    violations = np.where(active, 0.0, np.linalg.norm(negative_gradients, axis=1) - threshold)
    max_additions = max(20, int(active.sum()))
    return np.concatenate(
        [np.flatnonzero(active), select_top_violators(violations, 0.0, max_additions)]
    )


def _take_newton_step(reduced: Reduction, coords: Array, threshold: float) -> Array:
    """A projected Newton step on the lengths of the non-zero curves; `coords` if it does not help.

    ‖c‖ is the least ½(‖c‖²/η + η). For fixed η what remains is one ridge regression for each
    eigenfunction, and their total is smooth and convex in η ≥ 0, even where a curve vanishes.
    """
    active = np.flatnonzero(coords.any(axis=1))
    if not active.size:
        return coords
    covariates = reduced.covariates[active]
    split = reduced.absorbed_row_count
    weighted = covariates[:, :split]
    unweighted = covariates[:, split:]
    hessians = np.stack(
        [(weighted * weights) @ weighted.T for weights in reduced.weights[:split].T]
    )
    hessians += unweighted @ unweighted.T
    diagonal = np.arange(active.size)
    hessians[:, diagonal, diagonal] *= 1 + 1e-14
    hessians[:, diagonal, diagonal] += reduced.ridge[:, None]

    def get_objective(trial: Array) -> float:
        return reduced.value(trial) + 2 * threshold * np.linalg.norm(trial, axis=1).sum()

    def fit_ridge(lengths: Array) -> tuple[Array, Array]:
        # Solving for a correction to the current curves preserves precision.
        active_mask = lengths > 0
        trial = coords.copy()
        trial[active[~active_mask]] = 0.0
        rows = active[active_mask]
        extra = threshold / lengths[active_mask]
        inverses = np.linalg.inv(hessians[:, active_mask][:, :, active_mask] + np.diag(extra))
        negative_gradient = covariates[active_mask] @ (reduced.weights * reduced.residual(trial))
        negative_gradient -= (reduced.ridge + extra[:, None]) * trial[rows]
        trial[rows] += (inverses @ negative_gradient.T[:, :, None])[:, :, 0].T
        return trial, inverses

    lengths = np.linalg.norm(coords[active], axis=1)
    best, inverses = fit_ridge(lengths)
    if threshold > 0:
        ratios = best[active] / lengths[:, None]
        squares = (ratios**2).sum(axis=1)
        scaled_ratios = ratios / lengths[:, None]
        coupling = np.einsum("li,ilm,mi->lm", scaled_ratios, inverses, scaled_ratios)
        hessian = np.diag(squares / lengths * (1 + 1e-12)) - threshold * coupling
        step = _solve_bounded_newton(hessian, (squares - 1) / 2, lengths)
        for fraction in (1.0, 0.5, 0.1):
            trial, _ = fit_ridge(lengths + fraction * step)
            if get_objective(trial) <= get_objective(best) * (1 + 1e-15):
                best = trial
                break
    return best if get_objective(best) <= get_objective(coords) * (1 + 1e-14) else coords


def _solve_bounded_newton(hessian: Array, negative_gradient: Array, lengths: Array) -> Array:
    """Descend on the quadratic model, fixing each length that reaches zero on the way."""
    step = np.zeros_like(lengths)
    free_mask = hessian.diagonal() > 0
    while free_mask.any():
        direction = np.zeros_like(step)
        direction[free_mask] = np.linalg.solve(
            hessian[free_mask][:, free_mask], (negative_gradient - hessian @ step)[free_mask]
        )
        max_steps = np.divide(
            lengths + step, -direction, out=np.full_like(step, np.inf), where=direction < 0
        )
        first = max_steps.argmin()
        step += min(max_steps[first], 1.0) * direction
        if max_steps[first] >= 1:
            break
        step[first] = -lengths[first]
        free_mask[first] = False
    return step
