"""Proximal gradient steps while they converge quickly, and then ADMM.

A gradient step needs a Cholesky factor, at a fraction of the cost of ADMM's eigendecomposition,
but the number of steps grows with the square of Θ's condition number.
"""

import contextlib
import math
from collections import deque

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import limit_blas_threads
from hdcvx.core.solver import Request
from hdcvx.families.graphical.kernels.gradient_steps import compute_secant_products, take_step
from hdcvx.families.graphical.stacked.scaled import Evaluation, ScaledProblem, make_unbounded_error
from hdcvx.solvers.composite.admm import RELAXATION, RHO_FACTOR, UPDATE_INTERVAL, Anderson

CHECK_INTERVAL = 5
PROGRESS_CHECKS = 5
MIN_PROGRESS = 10.0
"""Gradient steps continue while `PROGRESS_CHECKS` checks reduce the gap by this factor."""
LINE_SEARCH_MEMORY = 8
MAX_ADMM_ITERATIONS = 5_000
STALLED_CHECKS = 100
MIN_THREADED_NODES = 600


class Incumbent:
    """The best primal and dual points so far."""

    def __init__(self, problem: ScaledProblem, Z: Array, target_gap: float, request: Request):
        self.problem = problem
        self.target_gap = target_gap
        self.request = request
        self.Z = Z
        self.dual = np.zeros(Z.shape)
        self.shift = self.dual
        self.objective = math.inf
        self.bound = -math.inf

    @property
    def gap(self) -> float:
        """The best objective less the best bound."""
        return self.objective - self.bound

    @property
    def is_finished(self) -> bool:
        """Whether the gap meets its target, or the deadline has passed."""
        return self.gap <= self.target_gap or self.request.expired

    def submit(self, Z: Array, evaluation: Evaluation | None, shift: Array) -> None:
        """Keep Z, and the dual near `shift`, if they improve the objective and the bound."""
        if evaluation is not None:
            objective = evaluation.value + self.problem.compute_norm(Z)
            # Apart from log det the objective is homogeneous, so Z would be a descent ray.
            if objective + evaluation.log_det <= 0:
                raise make_unbounded_error()
            if objective <= self.objective + 1e-14 * abs(objective):
                self.Z = Z
                self.shift = evaluation.shift
                self.objective = objective
        dual = self.problem.project_dual(Z, shift)
        if (bound := self.problem.compute_bound(dual)) > self.bound:
            self.dual = dual
            self.bound = bound


def minimize(
    problem: ScaledProblem, start: Array | None, target_gap: float, request: Request
) -> Incumbent:
    """Iterate from `start`, if it is in the domain, until the gap is at most `target_gap`."""
    is_small = problem.S.shape[1] < MIN_THREADED_NODES
    with limit_blas_threads() if is_small else contextlib.nullcontext():
        if start is None or (evaluation := problem.evaluate(start)) is None:
            start = problem.make_diagonal_start()
            evaluation = problem.evaluate(start)
            assert evaluation is not None
        best = Incumbent(problem, start, target_gap, request)
        _run_gradient_steps(best, evaluation)
        if not best.is_finished:
            request.log(f"gap {best.gap:.1e} after gradient steps; continuing with ADMM")
            _run_admm(best)
    return best


def _run_gradient_steps(best: Incumbent, current: Evaluation) -> None:
    """Barzilai–Borwein steps with a non-monotone line search (Wright et al., 2009)."""
    problem = best.problem
    Z = best.Z
    best.submit(Z, current, current.shift)
    objectives = deque([best.objective], LINE_SEARCH_MEMORY)
    gaps = deque([math.inf], PROGRESS_CHECKS + 1)
    step = 0.5
    while not best.is_finished:
        for _ in range(CHECK_INTERVAL):
            while True:
                v = take_step(Z.ravel(), current.shift.ravel(), step)
                trial = problem.prox(v.reshape(Z.shape), step)
                if (evaluation := problem.evaluate(trial)) is not None:
                    squares, curvature, gradient_squares = compute_secant_products(
                        Z.ravel(), trial.ravel(), current.shift.ravel(), evaluation.shift.ravel()
                    )
                    objective = evaluation.value + problem.compute_norm(trial)
                    allowance = 1e-14 * abs(objective) - 1e-4 * squares / step
                    if objective <= max(objectives) + allowance:
                        break
                step *= 0.4
                if step < 1e-10 or best.request.expired:
                    best.submit(Z, current, current.shift)
                    return
            if curvature > 0:
                long_step = squares / curvature
                short_step = curvature / gradient_squares
                step = short_step if short_step < 0.5 * long_step else long_step
            Z = trial
            current = evaluation
            objectives.append(objective)
            if best.request.expired:
                break
        best.submit(Z, current, current.shift)
        gaps.append(best.gap)
        if len(gaps) == gaps.maxlen and not MIN_PROGRESS * gaps[-1] < gaps[0]:
            return


def _run_admm(best: Incumbent) -> None:
    """Douglas–Rachford iterations on v = z + dual/ρ, with Anderson acceleration."""
    problem = best.problem
    count = len(problem.S)
    last_z, last_dual = problem.make_split_start(best.Z, problem.project_dual(best.Z, best.shift))
    rho = 1 / float(np.mean(best.Z.diagonal(0, 1, 2) ** 2))
    v = fallback = last_z + last_dual / rho
    anderson = Anderson(v.size)
    last_norm = math.inf
    next_update = 2 * UPDATE_INTERVAL
    gaps = deque([math.inf], STALLED_CHECKS)
    for iteration in range(1, MAX_ADMM_ITERATIONS):
        z = problem.apply_first_prox(v, 1 / rho)
        dual = rho * (v - z)
        if iteration % CHECK_INTERVAL == 0 or best.request.expired:
            best.submit(z[:count], problem.evaluate(z[:count]), dual[:count])
            gaps.append(best.gap)
            if best.is_finished or (len(gaps) == gaps.maxlen and gaps[-1] > 0.9 * gaps[0]):
                return
        difference = problem.apply_second_prox(2 * z - v, 1 / rho) - z
        difference = (difference + difference.mT) / 2
        norm = float(np.linalg.norm(difference))
        if not norm <= 2 * last_norm:  # The extrapolation increased the residual.
            v = fallback
            last_norm = math.inf
            anderson.reset()
            continue
        if iteration >= next_update:
            ratio = np.linalg.norm(dual - last_dual) / (rho * np.linalg.norm(z - last_z) + 1e-300)
            last_z, last_dual = z, dual
            next_update = iteration + max(UPDATE_INTERVAL, iteration // 3)
            if not RHO_FACTOR**-2 < ratio < RHO_FACTOR**2:
                rho *= math.sqrt(min(max(ratio, 1e-2), 1e2))
                v = z + difference + dual / rho
                last_norm = math.inf
                anderson.reset()
                continue
        fallback = v + RELAXATION * difference
        last_norm = norm
        v = anderson.extrapolate(fallback.ravel(), difference.ravel()).reshape(v.shape)
        v = (v + v.mT) / 2
