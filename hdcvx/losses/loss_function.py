"""A loss as a function for the composite solver, from its numerical methods alone."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.smooth import Smooth
from hdcvx.losses.loss import Loss

MAX_EXPANSIONS = 12
BISECTION_STEPS = 70


class LossFunction(Smooth):
    """Σ weight_i·loss(z_i, y_i), for a loss with `gradient` or `prox`. Weights are positive."""

    def __init__(self, loss: Loss, y: Array, weights: Array) -> None:
        super().__init__(len(y), weights)
        self.loss = loss
        self.y = y
        self.is_smooth = loss.provides("gradient")
        self.has_conjugate = loss.provides("conjugate")
        self._has_loss_prox = loss.provides("prox")
        self._accepts_row_steps = self._has_loss_prox and self._test_row_steps()
        if self.has_conjugate:
            with np.errstate(all="ignore"):
                self._lowest_slopes, self._highest_slopes = map(self._find_slope_bound, (-1, 1))
            self.lower = self.weight * self._lowest_slopes
            self.upper = self.weight * self._highest_slopes

    def _test_row_steps(self) -> bool:
        """Whether the loss's prox broadcasts over an array of steps, which it need not do."""
        v = self.y + np.random.default_rng(0).normal(size=self.size)
        steps = np.resize([0.1, 1.0], self.size)
        try:
            result = self.loss.prox(v.copy(), self.y, steps)  # type: ignore[arg-type]
        except TypeError, ValueError:
            return False
        return np.array_equal(result, self._apply_prox_by_step(v, steps))

    def _find_slope_bound(self, sign: int) -> Array:
        """One end of each conjugate's domain, by bisection from a point inside it."""

        def get_domain_mask(slopes: Array) -> Array:
            return np.isfinite(self.loss.conjugate(slopes, self.y))

        zeros = np.zeros(self.size)
        slopes = self._first_derivatives(zeros) if self.is_smooth else -self.prox(zeros, 1.0)
        inside = np.where(
            get_domain_mask(zeros), 0.0, slopes / (1.0 if self.is_smooth else self.weight)
        )
        distance = np.full(self.size, 1e-12)
        for _ in range(MAX_EXPANSIONS):
            is_unbounded = get_domain_mask(inside + sign * distance)
            distance[is_unbounded] *= 1e3
        outside = inside + sign * distance
        for _ in range(BISECTION_STEPS):
            middle = (inside + outside) / 2
            mask = get_domain_mask(middle)
            inside = np.where(mask, middle, inside)
            outside = np.where(mask, outside, middle)
        return np.where(is_unbounded, sign * math.inf, inside)

    def _values(self, z: Array) -> Array:
        return self.loss.value(z, self.y)

    def _first_derivatives(self, z: Array) -> Array:
        return self.loss.gradient(z, self.y)

    def _second_derivatives(self, z: Array) -> Array:
        return np.maximum(self.loss.curvature(z, self.y), 0.0)

    def _conjugates(self, slopes: Array) -> Array:
        inside = np.clip(slopes, self._lowest_slopes, self._highest_slopes)
        return self.loss.conjugate(inside, self.y)

    def _apply_prox_by_step(self, v: Array, steps: Array) -> Array:
        z = np.empty(self.size)
        for step in np.unique(steps):
            mask = steps == step
            z[mask] = self.loss.prox(v[mask], self.y[mask], float(step))
        return z

    def prox(self, v: Array, step: Array | float) -> Array:
        if not self._has_loss_prox:
            return super().prox(v, step)
        if self._accepts_row_steps:
            return self.loss.prox(v.copy(), self.y, step * self.weight)  # type: ignore[arg-type]
        return self._apply_prox_by_step(v, step * self.weight)
