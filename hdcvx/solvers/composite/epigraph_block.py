"""The interior-point method's state for the constraints f(z) ≤ t."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature
from hdcvx.functions.epigraph import Epigraph

MAX_SLOPE_CHANGE = 1.0
"""How far a step may move f′ from its linear model, relative to that model's own change."""


def _get_longest_step(values: Array, changes: Array) -> float:
    rate = float((-changes / values).max())
    return 1 / rate if rate > 0 else math.inf


class EpigraphBlock:
    """f(point) + slack = t with a multiplier, at a copy of z that stays inside f's domain."""

    def __init__(self, epigraph: Epigraph, z: Array, scales: Array, mu: float) -> None:
        self._epigraph = epigraph
        self._function = function = epigraph.function
        self.degree = function.size
        # The start is inside the domain, and away from steep slopes.
        self._point = z[1::2] if function.is_finite else np.maximum(z[1::2], 1.0)
        if function.is_finite and function.slope_range[1] == math.inf:
            self._point = np.minimum(self._point, 1.0)
        self._multipliers = scales[::2].copy()
        excess = epigraph.evaluate_rows(self._point) - z[::2]
        self._slack = np.abs(excess) + mu / self._multipliers
        self._step = self._slack_change = self._multiplier_change = np.zeros(self.degree)

    @property
    def dual(self) -> Array:
        slopes = self._function.gradient(self._point)
        return np.column_stack([-self._multipliers, self._multipliers * slopes]).ravel()

    def linearize(self) -> Curvature:
        self._slopes = self._function.gradient(self._point)
        self._curvatures = self._function.curvature(self._point).diagonal
        roots = np.sqrt(self._multipliers / self._slack)
        # The Newton system inverts the diagonal, which would otherwise be 0 for t.
        floor = 1e-10 * self._multipliers / (self._slack + np.abs(self._get_values()) + 1)
        diagonal = np.column_stack([floor, self._multipliers * self._curvatures + floor]).ravel()
        vector = np.column_stack([-roots, roots * self._slopes]).ravel()
        return Curvature(diagonal, self._epigraph.groups, vector)

    def _get_values(self) -> Array:
        return self._epigraph.evaluate_rows(self._point)

    def get_shift(self, z: Array, target: float | None) -> Array:
        self._residual = z[1::2] - self._point
        self._excess = self._get_values() - z[::2]
        products = 0.0 if target is None else target - self._slack_change * self._multiplier_change
        return np.column_stack(
            [-self._excess - products / self._multipliers, self._residual]
        ).ravel()

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        self._step = dz[1::2] + self._residual
        self._multiplier_change = -du[::2]
        self._slack_change = dz[::2] - self._slopes * self._step - self._excess - self._slack
        length = min(
            _get_longest_step(self._slack, self._slack_change),
            _get_longest_step(self._multipliers, self._multiplier_change),
            2.0,
        )
        while length > 1e-30 and not self._is_model_accurate(length):
            length *= 0.7
        return length, length

    def _is_model_accurate(self, length: float) -> bool:
        step = length * self._step
        changes = self._function.gradient(self._point + step) - self._slopes
        allowed = (1 + MAX_SLOPE_CHANGE) * self._curvatures * step**2 + self._slack
        return bool((changes * step <= allowed).all())

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        slack = self._slack + primal_length * self._slack_change
        return float(slack @ (self._multipliers + dual_length * self._multiplier_change))

    def advance(self, primal_length: float, dual_length: float) -> None:
        self._point = self._point + primal_length * self._step
        self._slack = self._slack + primal_length * self._slack_change
        self._multipliers = self._multipliers + dual_length * self._multiplier_change
