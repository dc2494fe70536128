"""Sums of Euclidean norms, and the second-order cones that bound them."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import (
    DOMAIN_RTOL,
    Function,
    Groups,
    Lifting,
    Norm,
    Term,
    broadcast_rows,
)
from hdcvx.operators.affine import AffineMap


class GroupNorm(Norm):
    """Σ_g weight_g·‖z_g‖₂, over consecutive groups of the given sizes. Weights are positive."""

    groups: Groups
    weight: Array

    def __init__(self, sizes: Array, weight: Array | float = 1.0) -> None:
        self.groups = Groups(sizes)
        self.size = len(self.groups.labels)
        self.weight = broadcast_rows(weight, len(sizes))

    def get_norms(self, z: Array) -> Array:
        """The norm of each group."""
        return np.sqrt(self.groups.sum(z * z))

    def value(self, z: Array) -> float:
        return float(self.weight @ self.get_norms(z))

    def prox(self, v: Array, step: Array | float) -> Array:
        thresholds = step * self.weight
        return v * self.groups.expand(1 - thresholds / np.maximum(self.get_norms(v), thresholds))

    def get_dual_norm(self, dual: Array) -> float:
        return float((self.get_norms(dual) / self.weight).max())

    def get_dual_margin(self, dual: Array) -> Array:
        return self.groups.expand(np.maximum(self.weight - self.get_norms(dual), 0.0))

    def take_rows(self, mask: Array) -> GroupNorm:
        sizes = np.bincount(self.groups.labels[mask], minlength=len(self.weight))
        return GroupNorm(sizes[sizes > 0], self.weight[sizes > 0])

    def rescale_rows(self, scales: Array) -> tuple[GroupNorm, float] | None:
        group_scales = scales[self.groups.starts]
        if not np.array_equal(self.groups.expand(group_scales), scales):
            return None
        return GroupNorm(self.groups.sizes, self.weight / group_scales), 0.0

    def lift(self) -> Lifting:
        count = len(self.weight)
        order = np.insert(np.arange(self.size), self.groups.starts, self.size + np.arange(count))
        cones = SecondOrderCone(self.groups.sizes + 1)
        return Lifting([Term(cones, AffineMap.select(order, len(order)))], self.weight)

    lift_epigraph = lift


class SecondOrderCone(Function):
    """The constraints ‖z_g[1:]‖₂ ≤ z_g[0], over consecutive groups of the given sizes."""

    is_finite = False
    groups: Groups

    def __init__(self, sizes: Array) -> None:
        self.groups = Groups(sizes)
        self.size = len(self.groups.labels)

    def split(self, z: Array) -> tuple[Array, Array]:
        """Each group's first entry, and the norm of its other entries."""
        squares = z * z
        squares[self.groups.starts] = 0.0
        return z[self.groups.starts], np.sqrt(self.groups.sum(squares))

    def value(self, z: Array) -> float:
        return 0.0

    def get_violation(self, z: Array) -> float:
        heads, norms = self.split(z)
        return float((norms - heads).max(initial=0.0))

    def prox(self, v: Array, step: Array | float) -> Array:
        heads, norms = self.split(v)
        radii = np.clip((heads + norms) / 2, 0.0, norms)
        projected = v * self.groups.expand(radii / np.where(norms > 0, norms, 1.0))
        projected[self.groups.starts] = np.maximum(heads, radii)
        return projected

    def get_dual_excess(self, dual: Array) -> Array:
        heads, norms = self.split(dual)
        return norms * (1 - DOMAIN_RTOL) + heads

    def get_dual_margin(self, dual: Array) -> Array:
        heads, norms = self.split(dual)
        return self.groups.expand(np.maximum(-heads - norms, 0.0))

    def get_dual_interior(self) -> Array:
        interior = np.zeros(self.size)
        interior[self.groups.starts] = -1.0
        return interior

    def project_dual(self, dual: Array) -> Array:
        return -self.prox(-dual, 1.0)

    def conjugate(self, dual: Array) -> float:
        return 0.0 if self.get_dual_excess(dual).max() <= 0 else math.inf
