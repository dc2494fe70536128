"""Matrix completion by conjugate gradients on factors, with a rank that adapts.

‖M‖_* is the least ½(‖A‖² + ‖B‖²) over M = ABᵀ, so at a fixed rank the problem is smooth. Each round
finds the directions in which the residual is largest, takes a proximal step that may add them and
remove inactive ones, and then descends on the factors. An intercept is minimised out, by keeping
the residual centred.
"""

from dataclasses import replace

import numpy as np

from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.completion.certificate import TimedPoint, certify_with_norm
from hdcvx.families.completion.solvers.leading_directions import DirectionSearch
from hdcvx.losses.observed import Observed
from hdcvx.operators.entry_kernels import expand_step, take_best_step
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.penalties.nuclear import NuclearNorm

CONTINUATION = 0.3
"""The penalty falls to λ by this factor in each stage, which keeps the rank from overshooting."""
MAX_STALLED_ROUNDS = 8
MAX_STEPS = 2000
MAX_FACTOR_ENTRIES = 100_000_000


class FactoredDescent(UnconstrainedSolver[Observed, NuclearNorm]):
    method = "conjugate gradients on low-rank factors"

    def solve(self, model: Model[Observed, NuclearNorm], request: Request) -> Point:
        data = model.data
        lam = model.lam
        null_fit = data.get_null_fit(model.penalty.intercept)
        if lam == 0:
            return Point(data.entries.to_dense(null_fit.intercept))
        start = request.start
        fit = null_fit.coef if start is None else model.penalty.factorize(start.coef)
        pattern = data.entries.with_values(np.ones(data.entries.values.size))
        search = DirectionSearch(data.shape[1])
        schedule = _StepSchedule()
        stage_lam = np.inf
        while True:
            fit, residual = update_intercept(model, fit)
            directions = search.find_directions(residual, fit)
            norm = _estimate_norm(residual, fit, directions)
            estimate = certify_with_norm(model, residual, fit, norm)
            point = TimedPoint(fit, deadline=request.deadline)
            if estimate.meets(request.tol):
                # Near lam_max the gap cannot tell a small fit from none, so test λ directly.
                nearly_null = null_fit.objective - estimate.objective <= 1e-9 * null_fit.objective
                if nearly_null and lam >= (1 - 1e-9) * null_fit.lam_max:
                    return Point(null_fit.coef)
                if fit.rank and request.certify(model, point).meets(request.tol):
                    return point
                search.increase_degree()
            if norm < 1.1 * stage_lam or schedule.stall_count:
                stage_lam = max(lam, CONTINUATION * min(stage_lam, norm))
            schedule.record(estimate)
            if (stage_lam == lam and schedule.stall_count > MAX_STALLED_ROUNDS) or request.expired:
                return point

            rank = fit.rank
            search.prepare_restart(directions, stage_lam, rank)
            fit = _take_subspace_step(residual, pattern, fit, directions, stage_lam)
            _check_factor_size(fit)
            is_rank_stable = fit.rank <= 1.05 * rank
            reduction = 0.1
            if is_rank_stable and stage_lam == lam:
                reduction = np.clip(0.2 * request.tol / (estimate.relative_gap + 1e-300), 1e-3, 0.1)
            fit = descend_factors(
                model, fit, stage_lam, schedule.get_step_count(is_rank_stable), reduction, request
            )


def update_intercept(model: Model[Observed, NuclearNorm], fit: LowRank) -> tuple[LowRank, Entries]:
    """`fit` with the best intercept for its product, if the model has one, and the residual."""
    null_fit = model.data.get_null_fit(model.penalty.intercept)
    residual = null_fit.residual.subtract_fit(replace(fit, intercept=0.0))
    residual, mean = residual.center() if model.penalty.intercept else (residual, 0.0)
    return replace(fit, intercept=null_fit.intercept + mean), residual


class _StepSchedule:
    """Lengthens the descents while the gap falls slowly, and counts rounds with no progress."""

    def __init__(self) -> None:
        self.stall_count = 0
        self._objective = self._best_gap = self._gap = np.inf
        self._steps = 8
        self._is_slow = False

    def record(self, estimate: Certificate) -> None:
        objective = estimate.objective
        gap = estimate.gap
        improved = objective < self._objective * (1 - 1e-13) or gap < 0.9 * self._best_gap
        self.stall_count = 0 if improved else self.stall_count + 1
        self._is_slow = gap > 0.5 * self._gap
        self._gap = gap
        self._objective = min(self._objective, objective)
        self._best_gap = min(self._best_gap, gap)

    def get_step_count(self, is_rank_stable: bool) -> int:
        """While the rank is still growing, a short descent is enough."""
        if is_rank_stable and self._is_slow:
            self._steps = min(self._steps * 3 // 2, MAX_STEPS)
        return self._steps if is_rank_stable else max(4, self._steps // 3)


def _check_factor_size(fit: LowRank) -> None:
    if sum(fit.shape) * fit.rank > MAX_FACTOR_ENTRIES:
        raise MemoryError(
            f"the fit has reached rank {fit.rank}, so its factors pass the limit of "
            f"{MAX_FACTOR_ENTRIES:,} entries; raise lam"
        )


def _estimate_norm(residual: Entries, fit: LowRank, directions: LowRank) -> float:
    image = residual.apply(fit.right)
    subspace_norm = np.sqrt(np.linalg.eigvalsh(image.T @ image).max(initial=0.0))
    return float(directions.singular_values.max(initial=subspace_norm))


def _take_subspace_step(
    residual: Entries, pattern: Entries, fit: LowRank, directions: LowRank, lam: float
) -> LowRank:
    """A proximal gradient step within the spans of the fit and of the directions found.

    A matrix in so small a span has only a fraction of its norm on the observed entries, so the
    step can be much longer than the unit step that is safe in general.
    """
    left = np.hstack([fit.left, directions.left])
    right = np.hstack([fit.right, directions.right])
    if not left.size:
        return fit
    core = np.diag(np.concatenate([fit.singular_values, np.zeros(directions.rank)]))
    negative_gradient = left.T @ residual.apply(right)
    curvature = max(np.vdot(left**2, pattern.apply(right**2)) / len(core), 1e-12)
    while True:
        trial = LowRank.from_matrix(core + negative_gradient / curvature).shrink(lam / curvature)
        change = np.asarray(trial) - core
        sampled_change = pattern.sample_product(LowRank(left @ change, np.ones(len(core)), right))
        if (
            sampled_change @ sampled_change <= 1.5 * curvature * np.vdot(change, change)
            or not curvature < 1
        ):
            return LowRank(left @ trial.left, trial.singular_values, right @ trial.right)
        curvature = sampled_change @ sampled_change / np.vdot(change, change)


def descend_factors(
    model: Model[Observed, NuclearNorm],
    fit: LowRank,
    lam: float,
    max_steps: int,
    reduction: float,
    request: Request,
) -> LowRank:
    """Polak–Ribière steps with exact line searches, until the gradient shrinks by `reduction`.

    The result needs `update_intercept`.
    """
    if fit.rank == 0:
        return fit
    m = fit.shape[0]
    factors = np.ascontiguousarray(np.vstack([fit.left, fit.right]) * np.sqrt(fit.singular_values))
    left = factors[:m]
    right = factors[m:]
    observed = model.data.entries
    intercept = model.penalty.intercept
    _, residual = update_intercept(model, fit)
    pattern = observed.with_values(np.ones(observed.values.size))
    hessian_diagonal = lam + np.vstack([pattern.apply(right**2), pattern.apply_adjoint(left**2)])
    change = np.empty((2, residual.values.size))
    direction = np.zeros_like(factors)
    scaled = np.zeros_like(factors)
    negative_gradient = np.empty_like(factors)
    size = target = 0.0
    for step in range(max_steps):
        np.multiply(factors, -lam, out=negative_gradient)
        negative_gradient[:m] += residual.apply(right)
        negative_gradient[m:] += residual.apply_adjoint(left)
        overlap = np.vdot(negative_gradient, scaled)
        last_size = size
        np.divide(negative_gradient, hessian_diagonal, out=scaled)
        size = float(np.vdot(negative_gradient, scaled))
        target = target or reduction**2 * size
        if size <= target or request.expired:
            break
        direction *= max(size - overlap, 0.0) / last_size if step else 0.0
        direction += scaled
        expand_step(
            observed.starts, observed.columns, left, right, direction[:m], direction[m:], change
        )
        derivative = -float(np.vdot(negative_gradient, direction))
        ridge = lam * np.vdot(direction, direction)
        length = take_best_step(residual.values, change, derivative, ridge, intercept)
        factors += np.multiply(direction, length, out=negative_gradient)
    return LowRank.from_product(left, right)
