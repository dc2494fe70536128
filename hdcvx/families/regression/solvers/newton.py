"""Proximal Newton steps on a working set, for any loss and for affine constraints.

`kernels.newton` takes the full steps of a compiled loss, since on a path the interpreter would
cost more than the arithmetic. The loop here adds what numba cannot call or rarely needs: users'
losses, sparse columns, constraints and line searches. Both use the kernel's tolerances and duals.
"""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.families.regression.kernels import newton
from hdcvx.families.regression.kernels.path_history import (
    make_path_history,
)
from hdcvx.families.regression.models import SparsityModel
from hdcvx.families.regression.solvers.multipliers import AugmentedLagrangian, Envelope, SmoothLoss
from hdcvx.families.regression.solvers.quadratic import QuadraticTask
from hdcvx.families.regression.solvers.smooth import NO_ROWS, SmoothPart, SmoothState
from hdcvx.families.regression.solvers.subproblem import SolutionBlock, Subproblem
from hdcvx.losses.squared import Squared

MAX_STEPS = 200
MAX_STALE_STEPS = 3
"""A λ that took more steps than this calls for a fresh Hessian."""


class NewtonIteration(Subproblem):
    """The Hessian is kept, from step to step and from one λ to the next, while it converges."""

    def __init__(
        self, model: SparsityModel, request: Request, columns: Array, start: Array
    ) -> None:
        data = model.data
        affine = model.affine
        warm_start = request.start
        self.lagrangian: AugmentedLagrangian | None = None
        super().__init__(model, request, columns, start)
        self.loss = SmoothLoss(data)
        if not data.loss.provides("gradient"):
            self.loss = Envelope(data, None if warm_start is None else warm_start.dual)
        if data.intercept:
            eta = (self.coef @ self.columns.matrix)[None]
            self.coef[0] += data.loss.best_intercept(eta, data.y, data.weights)[0]
        as_rows = affine is not None and affine.has_bounds and not self.quadratic.takes_bounds
        if affine is not None and (affine.rhs.size or as_rows):
            eta = self.coef @ self.columns.matrix
            curvature = self._get_mean_curvature(self.loss.compute_curvature(eta)[0])
            self.lagrangian = AugmentedLagrangian(
                model,
                columns,
                as_rows,
                None if warm_start is None else warm_start.multipliers,
                curvature,
            )
        self.smooth_part = SmoothPart(self.loss, self.lagrangian)
        self._is_stale = True
        self._binding_mask = NO_ROWS
        self._damping = 1e-9
        self._rounding_scale = 0.0
        self._curvature = NO_ROWS
        self._stale_hessian_cost = 0.0

    def add(self, columns: Array) -> None:
        super().add(columns)
        if self.lagrangian is not None:
            self.lagrangian.restrict(self.columns.indices)

    def retain(self, indices: Array) -> None:
        super().retain(indices)
        if self.lagrangian is not None:
            self.lagrangian.restrict(self.columns.indices)

    def get_current_block(self) -> SolutionBlock:
        state = self._evaluate_at(self.coef)
        multipliers = None if self.lagrangian is None else state.multipliers[None]
        return SolutionBlock(self.coef[None].copy(), state.duals[None], multipliers)

    @property
    def _stops_on_gap(self) -> bool:
        """Whether a λ is finished once the quadratic model's duals show a small gap."""
        return (
            self.quadratic.is_on_path
            and self.lagrangian is None
            and self.data.loss.provides("get_recession_signs")
        )

    def _evaluate_at(self, coef: Array) -> SmoothState:
        residual = (
            NO_ROWS
            if self.lagrangian is None
            else self.lagrangian.matrix @ coef[1:] - self.lagrangian.rhs
        )
        return self.smooth_part.evaluate(coef @ self.columns.matrix, residual)

    def _get_mean_curvature(self, curvature: Array) -> float:
        return float(curvature @ self.data.weights) or 1 / getattr(self.loss, "step", 1.0)

    def _update_hessian(self, state: SmoothState) -> None:
        """Compute the Hessian at the current point, damped where the loss is flat."""
        weights = self.data.weights
        lagrangian = self.lagrangian
        curvature, coupling = self.loss.compute_curvature(state.eta)
        mean_curvature = self._get_mean_curvature(curvature)
        curvature = self._curvature = curvature + self._damping * mean_curvature
        binding_mask = self._binding_mask = (
            NO_ROWS if lagrangian is None else state.multipliers > lagrangian.floor
        )

        def hessian_term(first: int) -> Array:
            block: Array = (
                np.zeros(1)
                if lagrangian is None
                else lagrangian.compute_hessian(binding_mask, first)
            )
            if coupling is None:
                return block
            products = self.columns.matrix @ (weights * coupling)
            block = block - 0.999 * np.outer(products[first:], products)
            # The subtraction can leave little but rounding, which must not turn a pivot negative.
            np.einsum("ii->i", block[:, first:])[:] += 1e-10 * products[first:] ** 2
            return block

        is_gram_only = lagrangian is None and coupling is None
        self.quadratic.reweight(weights * curvature, None if is_gram_only else hessian_term)
        with np.errstate(over="ignore"):
            # Only a residual's response is in the units of eta.
            squares = state.eta**2 + (self.data.y**2 if self.data.loss.residual_based else 1.0)
            summed = state.duals**2 / mean_curvature + mean_curvature * squares
        self._rounding_scale = 8 * float(summed @ weights) ** 0.5
        self._is_stale = False

    def _find_model_duals(
        self, state: SmoothState, new_state: SmoothState, shift: Array, max_gap: float
    ) -> Array | None:
        """The quadratic model's duals after a step of `shift`, if their gap is below `max_gap`."""
        duals = state.duals + self._curvature * shift
        return self.smooth_part.accept_model_duals(new_state, duals, max_gap)

    def _minimize(self, lam: float, rtol: float) -> SmoothState:
        """Minimise the smooth part plus the penalty."""
        quadratic = self.quadratic
        lagrangian = self.lagrangian
        columns = self.columns.matrix
        is_exact = type(self.data.loss) is Squared
        state = self._evaluate_at(self.coef)
        penalty = quadratic.evaluate_penalty(self.coef)
        lams = np.array([lam])
        negative_weights = -self.data.weights
        previous = np.inf
        best = np.inf
        stall_count = 0
        stops_on_gap = self._stops_on_gap
        for count in range(MAX_STEPS):
            negative_gradient = columns @ (negative_weights * state.duals)
            if lagrangian is not None:
                negative_gradient[1:] -= state.multipliers @ lagrangian.matrix
                self._is_stale |= not np.array_equal(
                    state.multipliers > lagrangian.floor, self._binding_mask
                )
            is_fresh = self._is_stale or not (is_exact or quadratic.prefers_gram())
            if is_fresh:
                self._update_hessian(state)
            violation = quadratic.get_violation(
                lam, self.coef, negative_gradient, rtol, self._rounding_scale
            )
            # A large ρ hides a small residual within the tolerance, so constraints force one step.
            if (
                (violation <= 1 and (count or lagrangian is None))
                or stall_count > 3
                or self.request.expired
            ):
                break
            if violation > newton.SLOW_RATIO * previous and not (is_fresh or is_exact):
                self._update_hessian(state)
                is_fresh = True
            previous = violation

            trial = self.coef.copy()
            inner_rtol = rtol * 1e-4
            if lagrangian is None:
                inner_rtol = newton.get_inner_rtol(rtol, violation, stops_on_gap)
            rounding_scale = self._rounding_scale * (lagrangian is None)
            quadratic.minimize(
                lams,
                QuadraticTask(
                    trial,
                    negative_gradient,
                    inner_rtol,
                    rounding_scale,
                    make_path_history(len(trial)),
                ),
            )
            step = trial - self.coef
            shift = step @ columns if quadratic.shift is None else quadratic.shift
            residual_shift = NO_ROWS if lagrangian is None else lagrangian.matrix @ step[1:]
            new_state = self.smooth_part.evaluate(
                state.eta + shift, state.residual + residual_shift
            )
            new_penalty = quadratic.evaluate_penalty(trial)
            total = state.value + lam * penalty
            decrease = total - (new_state.value + lam * new_penalty)
            rounding = 1e-14 * (abs(state.value) + lam * penalty)
            if decrease >= -rounding:
                self._damping = max(self._damping / 10, 1e-9)
                duals = None
                if stops_on_gap:
                    duals = self._find_model_duals(state, new_state, shift, rtol * abs(total))
                if duals is not None:
                    negative_gradient = columns @ (negative_weights * duals)
                    if (
                        quadratic.get_violation(
                            lam, trial, negative_gradient, rtol, self._rounding_scale
                        )
                        <= 1
                    ):
                        self.coef = trial
                        self._is_stale = count >= MAX_STALE_STEPS
                        return new_state._replace(duals=duals)
            else:
                length = self.smooth_part.search_step_length(
                    state, shift, residual_shift, lam * (new_penalty - penalty)
                )
                trial = self.coef + length * step
                new_state = self.smooth_part.evaluate(
                    state.eta + length * shift, state.residual + length * residual_shift
                )
                new_penalty = quadratic.evaluate_penalty(trial)
                decrease = total - (new_state.value + lam * new_penalty)
                if not is_exact:
                    self._is_stale = True
                    if is_fresh and length < 0.3:
                        self._damping = min(max(self._damping * 30, 1e-6), 1.0)
            stall_count = stall_count + 1 if decrease <= rounding and violation > best / 2 else 0
            best = min(best, violation)
            self.coef = trial
            state = new_state
            penalty = new_penalty
        return state
