"""What the functions that are sums over rows share."""

import copy
import math
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Function


class Separable(Function):
    """Σ φ_i(z_i), where the domain of each conjugate is the interval [lower_i, upper_i].

    Every array attribute has one entry for each row.
    """

    is_separable = True
    lower: Array
    upper: Array

    def get_dual_excess(self, dual: Array) -> Array:
        # The floor keeps an unbounded row finite, and a maximum with a constant stays convex.
        return np.maximum(np.maximum(dual - self.upper, self.lower - dual), -1e100)

    def get_dual_margin(self, dual: Array) -> Array:
        return np.maximum(-self.get_dual_excess(dual), 0.0)

    def project_dual(self, dual: Array) -> Array:
        return np.minimum(np.maximum(dual, self.lower), self.upper)

    def conjugate(self, dual: Array) -> float:
        inside = self.project_dual(dual)
        if not (np.abs(dual - inside) <= 1e-12 * np.abs(inside)).all():
            return math.inf
        return self._sum_conjugates(inside)

    def _sum_conjugates(self, dual: Array) -> float:
        raise NotImplementedError

    def scale(self, factor: float) -> Self:
        scaled = super().scale(factor)
        scaled.lower = factor * self.lower
        scaled.upper = factor * self.upper
        return scaled

    def take_rows(self, mask: Array) -> Self:
        subset = copy.copy(self)
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                setattr(subset, name, values[mask])
        subset.size = len(subset.lower)
        return subset
