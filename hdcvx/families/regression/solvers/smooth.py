"""The smooth part of a proximal Newton objective: the loss plus any augmented Lagrangian term."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.kernels.newton import clip_model_duals
from hdcvx.families.regression.solvers.multipliers import AugmentedLagrangian, SmoothLoss

NO_ROWS: Array = np.empty(0)


class SmoothState(NamedTuple):
    """Its value and duals, at a predictor and a constraint residual."""

    eta: Array
    residual: Array
    value: float
    duals: Array
    multipliers: Array


class SmoothPart(NamedTuple):
    """The loss, and the constraint rows if there are any."""

    loss: SmoothLoss
    lagrangian: AugmentedLagrangian | None

    def evaluate(self, eta: Array, residual: Array) -> SmoothState:
        """The state at the predictor `eta` and the constraint `residual`."""
        value, duals = self.loss.evaluate(eta)
        if self.lagrangian is None:
            return SmoothState(eta, residual, value, duals, NO_ROWS)
        penalty_term, multipliers = self.lagrangian.evaluate(residual)
        return SmoothState(eta, residual, value + penalty_term, duals, multipliers)

    def search_step_length(
        self, state: SmoothState, shift: Array, residual_shift: Array, penalty_change: float
    ) -> float:
        """The step length at which the derivative changes sign, with the penalty linearised."""
        weighted = self.loss.weights * shift

        def is_descending(length: float) -> bool:
            trial = self.evaluate(
                state.eta + length * shift, state.residual + length * residual_shift
            )
            return trial.duals @ weighted + trial.multipliers @ residual_shift + penalty_change <= 0

        high = 1.0
        while high > 1e-18 and not is_descending(high / 8):
            high /= 8
        low = high / 8
        # Ending just past the sign change puts any kink that caused it into the next Hessian.
        for _ in range(12):
            middle = (low + high) / 2
            if is_descending(middle):
                low = middle
            else:
                high = middle
        return high

    def accept_model_duals(self, state: SmoothState, duals: Array, max_gap: float) -> Array | None:
        """The quadratic model's `duals`, clipped in place, if their gap is below `max_gap`."""
        curvature = np.array(self.loss.compute_curvature(state.eta)[0])
        gap, _ = clip_model_duals(duals, state.duals, curvature, self.loss.weights)
        return duals if gap <= max_gap else None
