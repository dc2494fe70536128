"""The constraints f(z) ≤ t for a smooth scalar f, such as a nested exponential or logarithm."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import DOMAIN_RTOL, Function, Groups
from hdcvx.functions.smooth import Smooth


class _SquaredExcess(Smooth):
    """Σ max(f(z_i) − level_i, 0)²/2, whose prox is the z of the projection on the epigraph."""

    def __init__(self, function: Smooth, levels: Array) -> None:
        super().__init__(function.size)
        self.function = function
        self.levels = levels

    def _get_excess(self, z: Array) -> Array:
        return np.maximum(self.function._values(z) - self.levels, 0.0)

    def _first_derivatives(self, z: Array) -> Array:
        return self._get_excess(z) * self.function._first_derivatives(z)

    def _second_derivatives(self, z: Array) -> Array:
        excess, slopes = self._get_excess(z), self.function._first_derivatives(z)
        return (excess > 0) * slopes**2 + excess * self.function._second_derivatives(z)

    def _bracket_prox(self, v: Array, step: Array) -> tuple[Array, Array]:
        # The projection is no farther than the epigraph's nearest point with z = 1.
        radius = np.hypot(v - 1, self._get_excess(np.ones(self.size)))
        return v - radius if self.function.is_finite else np.maximum(v - radius, 0.0), v + radius


class Epigraph(Function):
    """The constraints f(z_i) ≤ t_i on the vector (t_0, z_0, t_1, …). `function` has weights of 1.

    A dual pair is (−λ, λ·slope), where λ ≥ 0 is the constraint's multiplier.
    """

    is_finite = False
    groups: Groups

    def __init__(self, function: Smooth) -> None:
        self.function = function
        self.size = 2 * function.size
        self.groups = Groups(np.full(function.size, 2))

    def evaluate_rows(self, z: Array) -> Array:
        """f at each entry of z, or at the nearest point of its closed domain."""
        with np.errstate(all="ignore"):
            return self.function._values(z if self.function.is_finite else np.maximum(z, 0.0))

    def value(self, z: Array) -> float:
        return 0.0

    def get_violation(self, z: Array) -> float:
        excess = float((self.evaluate_rows(z[1::2]) - z[::2]).max(initial=0.0))
        return excess if self.function.is_finite else max(excess, -float(z[1::2].min()))

    def prox(self, v: Array, step: Array | float) -> Array:
        levels, points = v[::2], v[1::2]
        is_inside = (self.evaluate_rows(points) <= levels) & (
            self.function.is_finite | (points >= 0)
        )
        z = np.where(is_inside, points, _SquaredExcess(self.function, levels).prox(points, 1.0))
        return np.column_stack([np.maximum(levels, self.evaluate_rows(z)), z]).ravel()

    def _get_slacks(self, dual: Array) -> Array:
        """How far each dual pair is inside each side of the conjugate's domain, a cone."""
        multipliers, products = -dual[::2], dual[1::2]
        lower, upper = self.function.slope_range
        slacks = [multipliers]
        slacks += [products - lower * multipliers] if lower > -math.inf else []
        slacks += [upper * multipliers - products] if upper < math.inf else []
        return np.min(slacks, axis=0)

    def get_dual_excess(self, dual: Array) -> Array:
        return -self._get_slacks(dual) - DOMAIN_RTOL * np.abs(dual[1::2])

    def get_dual_margin(self, dual: Array) -> Array:
        return self.groups.expand(np.maximum(self._get_slacks(dual), 0.0))

    def project_dual(self, dual: Array) -> Array:
        multipliers = np.maximum(-dual[::2], 1e-300)
        lower, upper = (end * multipliers for end in self.function.slope_range)
        return np.column_stack([-multipliers, np.clip(dual[1::2], lower, upper)]).ravel()

    def _get_conjugates(self, dual: Array) -> Array:
        """λ·f*(slope) for each pair."""
        multipliers = np.maximum(-dual[::2], 1e-300)
        with np.errstate(all="ignore"):
            slopes = np.clip(dual[1::2] / multipliers, *self.function.slope_range)
            values = multipliers * self.function._conjugates(slopes)
        is_inside = (self.get_dual_excess(dual) <= 0) & ~np.isnan(values)
        return np.where(
            self.groups.sum(np.abs(dual)) == 0, 0.0, np.where(is_inside, values, np.inf)
        )

    def conjugate(self, dual: Array) -> float:
        return float(self._get_conjugates(dual).sum())

    def get_gap(self, z: Array, dual: Array) -> float:
        return float(np.abs(self._get_conjugates(dual) - self.groups.sum(dual * z)).sum())
