"""Proximal Newton along a path: the compiled steps, and the multiplier updates at each λ."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.kernels import newton
from hdcvx.families.regression.kernels.active_set import BUDGET
from hdcvx.families.regression.kernels.path_history import (
    extrapolate_solution,
    record_solution,
)
from hdcvx.families.regression.solvers.multipliers import Envelope
from hdcvx.families.regression.solvers.newton import NewtonIteration
from hdcvx.families.regression.solvers.smooth import NO_ROWS, SmoothState
from hdcvx.families.regression.solvers.subproblem import SolutionBlock
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.offset import split_offset

MAX_MULTIPLIER_UPDATES = 80
FEASIBILITY_TOLERANCE = 1e-13


class NewtonSubproblem(NewtonIteration):
    """A regression on a working set, for any loss and for affine constraints."""

    def _solve(self, lams: Array, rtol: float, negative_gradients: Array | None) -> SolutionBlock:
        count = len(lams)
        completed_count = 0
        duals = np.empty((count, len(self.data.y)))
        block = SolutionBlock(np.empty((count, len(self.coef))), duals)
        if self.lagrangian is not None:
            block.multipliers = np.empty((count, len(self.lagrangian.rhs)))
        loss, _ = split_offset(self.data.loss)
        can_compile = self.lagrangian is None and not self.data.design.sparse
        while completed_count < count:
            use_kernel = can_compile and self.quadratic.prefers_gram() and not self.request.expired
            if use_kernel and isinstance(loss, CompiledLoss):
                rest = slice(completed_count, None)
                completed_count += self._solve_compiled(
                    loss, lams[rest], rtol, block.coefs[rest], duals[rest]
                )
                if completed_count == count:
                    break
            elif self.lagrangian is None and not isinstance(self.loss, Envelope):
                extrapolate_solution(
                    self.history, self.quadratic.terms, lams[completed_count], self.coef, True
                )
            state, is_feasible = self._solve_one(float(lams[completed_count]), rtol)
            block.feasible &= is_feasible
            block.coefs[completed_count] = self.coef
            duals[completed_count] = state.duals
            if block.multipliers is not None:
                block.multipliers[completed_count] = state.multipliers
            record_solution(self.history, lams[completed_count], self.coef)
            completed_count += 1
        return block

    def _solve_compiled(
        self, loss: CompiledLoss, lams: Array, rtol: float, coefs: Array, duals: Array
    ) -> int:
        """Solve for as many of `lams` as need only full steps, in compiled code."""
        data = self.data
        quadratic = self.quadratic
        columns = self.columns.matrix
        _, offset = split_offset(data.loss)
        etas = np.vstack([self.history.coefs, self.coef]) @ columns + offset
        record = np.array([(-1.0, self._stale_hessian_cost, 0, 0)], newton.NEWTON_PROGRESS)
        progress = record[0]
        completed_count = 0
        reason = newton.PAUSED
        while (
            completed_count < len(lams)
            and reason != newton.NEEDS_LINE_SEARCH
            and not self.request.expired
        ):
            if self._is_stale or reason == newton.NEEDS_HESSIAN:
                self._update_hessian(self.smooth_part.evaluate(etas[2] - offset, NO_ROWS))
                progress["stale_hessian_cost"] = 0.0
                progress["is_fresh"] = 1
            model = newton.QuadraticModel(
                quadratic.get_gram(), self._curvature, quadratic.weights, quadratic.get_norms(),
                quadratic.terms, quadratic.groups, quadratic.get_workspace(),
            )  # fmt: skip
            rounding_scale = quadratic.add_tolerance(self._rounding_scale, lams[-1], rtol)
            solved_count, reason = newton.solve_newton_path(
                loss.make_loss_data(data.y, data.weights), columns, model, rtol, rounding_scale,
                self._stops_on_gap, self.history, etas, record, lams[completed_count:], self.coef,
                coefs[completed_count:], duals[completed_count:], BUDGET,
            )  # fmt: skip
            completed_count += solved_count
        self._stale_hessian_cost = progress["stale_hessian_cost"]
        return completed_count

    def _solve_one(self, lam: float, rtol: float) -> tuple[SmoothState, bool]:
        lagrangian = self.lagrangian
        is_smooth = not isinstance(self.loss, Envelope)
        if lagrangian is None and is_smooth:
            return self._minimize(lam, rtol), True
        if not is_smooth:
            self.loss.restart()
            self._is_stale = True
        if lagrangian is not None:
            lagrangian.residual = np.inf
        stall_count = 0
        infeasibility = np.inf
        for _ in range(MAX_MULTIPLIER_UPDATES):
            state = self._minimize(lam, rtol)
            loss_residual, step_changed = self.loss.update_multipliers(state.eta, state.duals)
            previous = infeasibility
            infeasibility = 0.0
            rho_changed = False
            if lagrangian is not None:
                infeasibility, rho_changed = lagrangian.update_multipliers(
                    self.coef[1:], state.multipliers
                )
                is_stalled = infeasibility > max(0.9 * previous, FEASIBILITY_TOLERANCE)
                stall_count = (
                    stall_count + 1
                    if is_stalled and (lagrangian.is_saturated or previous < 1e-11)
                    else 0
                )
            self._is_stale |= step_changed or rho_changed
            feasible = infeasibility <= (FEASIBILITY_TOLERANCE if rtol < 1e-4 else rtol)
            if (
                self.request.expired
                or stall_count > 1
                or (feasible and loss_residual <= rtol * 0.1)
            ):
                break
        if lagrangian is not None and infeasibility > max(1e-9, rtol * (rtol >= 1e-4)):
            # These columns cannot meet the constraints. The large multipliers show which can.
            lagrangian.restart()
            lagrangian.center = np.zeros_like(lagrangian.center)
            self._is_stale = True
            return state, False
        if lagrangian is not None and lagrangian.is_zero_to_rounding(self.coef[1:]):
            self.coef[1:] = 0.0
        return state, True
