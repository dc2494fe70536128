"""The constraint that a norm is at most a radius."""

import math

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Function, Lifting, Norm, Structure, Term
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.functions.piecewise import make_inequalities
from hdcvx.operators.affine import AffineMap

MAX_SECANT_STEPS = 100


class Ball(Function):
    """The constraint norm(z) ≤ radius."""

    is_finite = False

    def __init__(self, norm: Norm, radius: float) -> None:
        self.norm = norm
        self.radius = radius
        self.size = norm.size
        self.groups = norm.groups
        self.is_euclidean = isinstance(norm, GroupNorm) and len(norm.groups.sizes) == 1
        self.is_sparsifying = norm.is_sparsifying and not self.is_euclidean

    def value(self, z: Array) -> float:
        return 0.0

    def get_violation(self, z: Array) -> float:
        length = self.norm.value(z)
        return 0.0 if length <= self.radius else (1 - self.radius / length) * float(abs(z).max())

    def prox(self, v: Array, step: Array | float) -> Array:
        length = self.norm.value(v)
        if length <= self.radius:
            return v.copy()
        if self.is_euclidean or self.radius == 0:
            return v * (self.radius / length)
        # The norm of the prox falls to 0 as its step rises: regula falsi (Illinois) finds the step.
        steps = [0.0, self.norm.get_dual_norm(v)]
        excesses = [length - self.radius, -self.radius]
        last_side = -1
        for _ in range(MAX_SECANT_STEPS):
            trial = steps[0] + (steps[1] - steps[0]) * excesses[0] / (excesses[0] - excesses[1])
            z = self.norm.prox(v, trial)
            excess = self.norm.value(z) - self.radius
            if abs(excess) <= 1e-14 * length:
                break
            side = int(excess < 0)
            if side == last_side:
                excesses[1 - side] /= 2
            steps[side] = trial
            excesses[side] = excess
            last_side = side
        return z * (self.radius / (self.radius + max(excess, 0.0)))

    def conjugate(self, dual: Array) -> float:
        return self.radius * self.norm.get_dual_norm(dual) if self.radius else 0.0

    def get_dual_margin(self, dual: Array) -> float:
        return math.inf

    def get_structure(self, z: Array, dual: Array, step: Array | float) -> Structure | None:
        if self.get_violation(z):
            return Structure(np.ones(self.size, dtype=bool), self.prox(z, step))
        return super().get_structure(z, dual, step)

    def take_rows(self, mask: Array) -> Ball | None:
        norm = self.norm.take_rows(mask)
        return Ball(norm, self.radius) if isinstance(norm, Norm) else None

    def lift(self) -> Lifting | None:
        if self.is_euclidean:
            offset = np.zeros(self.size + 1)
            offset[0] = self.radius / np.ravel(self.norm.weight)[0]
            rows = sparse.eye_array(self.size + 1, self.size, k=-1, format="csr")
            cone = SecondOrderCone(np.array([self.size + 1]))
            return Lifting([Term(cone, AffineMap(rows, offset))], np.zeros(0))
        if (epigraph := self.norm.lift_epigraph()) is None:
            return None
        budget = np.concatenate([np.zeros(self.size), epigraph.cost])[None]
        terms = [*epigraph.terms, make_inequalities(sparse.csr_array(budget), -self.radius)]
        return Lifting(terms, np.zeros(len(epigraph.cost)))
