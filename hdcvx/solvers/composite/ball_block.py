"""The interior-point method's block for an ℓ1 ball, which needs no auxiliary variables."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Groups

_SIGNS = np.array([[1.0], [-1.0]])


class L1BallBlock:
    """Σ c·(z⁺ + z⁻) + r = radius, with z = z⁺ − z⁻ and the dual within ±ν·c.

    The primal vector is (z⁺, z⁻, r), and its complement is (ν·c − u, ν·c + u, ν).
    """

    def __init__(self, weights: Array, radius: float, z: Array, scales: Array, mu: float) -> None:
        self._weights = weights
        self._radius = radius
        self._groups = Groups(np.array([len(z)]))
        self.degree = 2 * len(z) + 1
        self.dual = np.zeros(len(z))
        self._complement = np.mean(scales / weights) * np.concatenate([weights, weights, [1.0]])
        unused = radius - weights @ np.abs(z)
        self._primal = np.maximum(np.concatenate([z, -z, [unused]]), 0.0) + mu / self._complement
        self._primal_step, self._complement_step = np.zeros((2, self.degree))

    def linearize(self) -> Curvature:
        self._ratios = self._primal / self._complement
        positive, negative = self._ratios[:-1].reshape(2, -1)
        diagonal = 1 / (positive + negative)
        # du = diagonal·(dz + shift) + coupling·dν, and the budget's equation gives dν.
        self._response = self._weights * (positive - negative)
        coupling = self._response * diagonal
        compliance = self._ratios[-1] + 4 * self._weights**2 @ (positive * negative * diagonal)
        self._total_compliance = compliance + coupling @ self._response
        return Curvature(diagonal, self._groups, coupling / math.sqrt(compliance))

    def get_shift(self, z: Array, target: float | None) -> Array:
        self._target = np.zeros(self.degree)
        if target is not None:
            self._target = (target - self._primal_step * self._complement_step) / self._complement
        positive, negative = self._target[:-1].reshape(2, -1)
        excess = self._weights @ (positive + negative) + self._target[-1] - self._radius
        self._excess_change = excess / self._total_compliance
        return z - positive + negative + self._excess_change * self._response

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        self._du = du
        # From du rather than dz, whose rounding error an active budget would magnify.
        change = self._response @ du / self._total_compliance + self._excess_change
        self._complement_step[:-1] = (change * self._weights - _SIGNS * du).ravel()
        self._complement_step[-1] = change
        self._primal_step = self._target - self._primal - self._ratios * self._complement_step
        return (
            1 / max(-(self._primal_step / self._primal).min(), 1e-300),
            1 / max(-(self._complement_step / self._complement).min(), 1e-300),
        )

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        primal = self._primal + primal_length * self._primal_step
        return float(primal @ (self._complement + dual_length * self._complement_step))

    def advance(self, primal_length: float, dual_length: float) -> None:
        self._primal += primal_length * self._primal_step
        self._complement += dual_length * self._complement_step
        self.dual = self.dual + dual_length * self._du
