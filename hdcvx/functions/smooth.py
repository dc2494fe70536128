"""Smooth separable functions: the logistic and exponential losses, logarithms and powers."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, broadcast_rows
from hdcvx.functions.separable import Separable

MAX_PROX_STEPS = 200


def _x_log_x(x: Array) -> Array:
    return x * np.log(np.maximum(x, 1e-300))


class Smooth(Separable):
    """Σ weight_i·f(z_i) for a scalar f, whose slopes lie in `slope_range`. Weights are positive.

    An f that is not finite everywhere has the positive numbers as its domain.
    """

    is_smooth = True
    slope_range = (-math.inf, math.inf)
    weight: Array

    def __init__(self, size: int, weight: Array | float = 1.0) -> None:
        self.size = size
        self.weight = broadcast_rows(weight, size)
        self.lower = self.weight * self.slope_range[0]
        self.upper = self.weight * self.slope_range[1]

    def _values(self, z: Array) -> Array:
        raise NotImplementedError

    def _first_derivatives(self, z: Array) -> Array:
        raise NotImplementedError

    def _second_derivatives(self, z: Array) -> Array:
        raise NotImplementedError

    def _conjugates(self, slopes: Array) -> Array:
        raise NotImplementedError

    def value(self, z: Array) -> float:
        if not self.is_finite and z.min() < 0:
            return math.inf
        with np.errstate(over="ignore", divide="ignore"):
            return float(self.weight @ self._values(z))

    def gradient(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            slopes = self.weight * self._first_derivatives(z)
        return slopes if self.is_finite else np.where(z > 0, slopes, np.nan)

    def curvature(self, z: Array) -> Curvature:
        with np.errstate(all="ignore"):
            return Curvature(self.weight * self._second_derivatives(z))

    def _sum_conjugates(self, dual: Array) -> float:
        with np.errstate(over="ignore", divide="ignore"):
            return float(self.weight @ self._conjugates(dual / self.weight))

    def _bracket_prox(self, v: Array, step: Array) -> tuple[Array, Array]:
        """Bounds on the prox of step·f."""
        if self.is_finite:
            other = v - step * self._first_derivatives(v)
            return np.minimum(v, other), np.maximum(v, other)
        high = np.abs(v) + np.sqrt(step)
        return np.zeros(self.size), high - step * np.minimum(self._first_derivatives(high), 0.0)

    def prox(self, v: Array, step: Array | float) -> Array:
        # Newton's method on z − v + step·f'(z) = 0, with bisection where it leaves the bracket.
        steps = step * self.weight
        with np.errstate(all="ignore"):
            low, high = self._bracket_prox(v, steps)
            z = (low + high) / 2
            previous = high - low
            for _ in range(MAX_PROX_STEPS):
                residual = z - v + steps * self._first_derivatives(z)
                low = np.where(residual <= 0, z, low)
                high = np.where(residual >= 0, z, high)
                move = residual / (1 + steps * self._second_derivatives(z))
                converged = np.abs(move) <= 4e-16 * (np.abs(z) + self.is_finite * np.abs(v))
                converged |= high - low <= 4e-16 * np.abs(z)
                if converged.all():
                    break
                accepted = (low < z - move) & (z - move < high) & (np.abs(move) < 0.9 * previous)
                trial = np.where(converged, z, np.where(accepted, z - move, (low + high) / 2))
                previous = np.where(accepted, np.abs(move), high - low)
                z = trial
        return z


class Softplus(Smooth):
    """Σ weight_i·log(1 + exp(z_i))."""

    slope_range = (0.0, 1.0)

    def _values(self, z: Array) -> Array:
        return np.maximum(z, 0.0) + np.log1p(np.exp(-np.abs(z)))

    def _first_derivatives(self, z: Array) -> Array:
        return 1 / (1 + np.exp(-z))

    def _second_derivatives(self, z: Array) -> Array:
        odds = np.exp(-np.abs(z))
        return odds / (1 + odds) ** 2

    def _conjugates(self, slopes: Array) -> Array:
        return _x_log_x(slopes) + (1 - slopes) * np.log1p(-np.minimum(slopes, 1 - 1e-16))


class Exponential(Smooth):
    """Σ weight_i·exp(z_i)."""

    slope_range = (0.0, math.inf)

    def _values(self, z: Array) -> Array:
        return np.exp(z)

    _first_derivatives = _second_derivatives = _values

    def _conjugates(self, slopes: Array) -> Array:
        return _x_log_x(slopes) - slopes

    def prox(self, v: Array, step: Array | float) -> Array:
        from scipy.special import wrightomega

        return v - wrightomega(v + np.log(step * self.weight))


class NegativeLog(Smooth):
    """−Σ weight_i·log z_i."""

    is_finite = False
    slope_range = (-math.inf, 0.0)

    def _values(self, z: Array) -> Array:
        return -np.log(z)

    def _first_derivatives(self, z: Array) -> Array:
        return -1 / z

    def _second_derivatives(self, z: Array) -> Array:
        return 1 / z**2

    def _conjugates(self, slopes: Array) -> Array:
        return -1 - np.log(np.abs(slopes))

    def prox(self, v: Array, step: Array | float) -> Array:
        return solve_log_prox(v, step * self.weight)


def solve_log_prox(v: Array, step: Array | float) -> Array:
    """The positive root of z² − v·z − step, without cancellation."""
    larger = (np.abs(v) + np.sqrt(v**2 + 4 * step)) / 2
    return np.where(v > 0, larger, step / larger)


class NegativeEntropy(Smooth):
    """Σ weight_i·z_i·log z_i."""

    is_finite = False

    def _values(self, z: Array) -> Array:
        return _x_log_x(z)

    def _first_derivatives(self, z: Array) -> Array:
        return np.log(z) + 1

    def _second_derivatives(self, z: Array) -> Array:
        return 1 / z

    def _conjugates(self, slopes: Array) -> Array:
        return np.exp(slopes - 1)

    def prox(self, v: Array, step: Array | float) -> Array:
        from scipy.special import wrightomega

        steps = step * self.weight
        return np.maximum(steps * wrightomega(v / steps - 1 - np.log(steps)), 1e-300)


class Power(Smooth):
    """Σ weight_i·|z_i|^p for p > 1; on z > 0, −z^p for 0 < p < 1 and z^p for p < 0."""

    def __init__(self, size: int, exponent: float, weight: Array | float = 1.0) -> None:
        self.exponent = exponent
        self.is_finite = exponent > 1
        self.slope_range = (-math.inf, math.inf if self.is_finite else 0.0)
        self._sign = -1.0 if 0 < exponent < 1 else 1.0
        super().__init__(size, weight)

    def _values(self, z: Array) -> Array:
        return self._sign * np.abs(z) ** self.exponent

    def _first_derivatives(self, z: Array) -> Array:
        return self._sign * self.exponent * np.sign(z) * np.abs(z) ** (self.exponent - 1)

    def _second_derivatives(self, z: Array) -> Array:
        p = self.exponent
        sizes = np.maximum(np.abs(z), 1e-12 * np.abs(z).max() or 1e-50) if p > 1 else z
        return self._sign * p * (p - 1) * sizes ** (p - 2)

    def _conjugates(self, slopes: Array) -> Array:
        p = self.exponent
        return self._sign * (p - 1) * np.abs(slopes / p) ** (p / (p - 1))
