"""The log-sum-exp of groups of rows, as in the multinomial likelihood."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import DOMAIN_RTOL, Curvature, Function, Groups, broadcast_rows

MAX_PROX_STEPS = 100


class LogSumExp(Function):
    """Σ_g weight_g·log Σ_{i∈g} exp(z_i), over consecutive groups of the given sizes."""

    is_smooth = True
    groups: Groups
    weight: Array

    def __init__(self, sizes: Array, weight: Array | float = 1.0) -> None:
        self.groups = Groups(sizes)
        self.size = len(self.groups.labels)
        self.weight = broadcast_rows(weight, len(sizes))

    def _get_softmax(self, z: Array) -> tuple[Array, Array]:
        """The probabilities, and each group's log-sum-exp."""
        largest = np.maximum.reduceat(z, self.groups.starts)
        powers = np.exp(z - self.groups.expand(largest))
        sums = self.groups.sum(powers)
        return powers / self.groups.expand(sums), largest + np.log(sums)

    def value(self, z: Array) -> float:
        return float(self.weight @ self._get_softmax(z)[1])

    def gradient(self, z: Array) -> Array:
        return self.groups.expand(self.weight) * self._get_softmax(z)[0]

    def curvature(self, z: Array) -> Curvature:
        slopes = self.gradient(z)
        return Curvature(slopes, self.groups, slopes / self.groups.expand(self.weight**0.5), -1.0)

    def prox(self, v: Array, step: Array | float) -> Array:
        from scipy.special import wrightomega

        # v − z = ω(v + c) for one c in each group, at which these shifts sum to step·weight.
        totals = step * self.weight
        constants = np.log(totals) + totals - np.maximum.reduceat(v, self.groups.starts)
        for _ in range(MAX_PROX_STEPS):  # Newton's method from above, on a convex function of c.
            shifts = wrightomega(v + self.groups.expand(constants))
            residuals = self.groups.sum(shifts) - totals
            if (residuals <= 1e-14 * totals).all():
                break
            constants -= residuals / self.groups.sum(shifts / (1 + shifts))
        return v - shifts

    def conjugate(self, dual: Array) -> float:
        probabilities = dual / self.groups.expand(self.weight)
        errors = np.abs(self.groups.sum(probabilities) - 1)
        if not (probabilities.min() >= -DOMAIN_RTOL and errors.max() <= DOMAIN_RTOL):
            return math.inf
        return float(np.maximum(dual, 0.0) @ np.log(np.maximum(probabilities, 1e-300)))

    def project_dual(self, dual: Array) -> Array:
        positive = np.maximum(dual, 1e-300)
        return positive * self.groups.expand(self.weight / self.groups.sum(positive))
