"""The interior-point method's blocks for second-order cones and sums of Euclidean norms."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.linalg import cones


class _Cones:
    """A slack s and a multiplier y = −u in each cone, in the layout of `hdcvx.linalg.cones`."""

    def __init__(self, tail_sizes: Array, z: Array, dual_sizes: Array, mu: float) -> None:
        self.degree = count = len(tail_sizes)
        self._bounds = np.concatenate([[count], tail_sizes]).cumsum().astype(np.uint64)
        self._etas, self._determinants, squares = np.empty((3, count))
        self._y, self._ds, self._dy, self._w, self._scaled, self._shift = np.zeros((6, len(z)))
        self._y[:count] = dual_sizes
        cones.multiply_tails(self._bounds, z, z, squares)
        self._s = z.copy()
        self._s[:count] = np.maximum(z[:count], 2 * np.sqrt(squares)) + mu / dual_sizes

    def _update_scaling(self) -> None:
        scaling = self._w, self._scaled, self._etas, self._determinants
        cones.compute_scaling(self._bounds, self._s, self._y, *scaling)

    def _compute_correction(self, target: float | None) -> Array:
        """What the shift is less than the argument."""
        if target is None:
            self._shift.fill(0.0)
        else:
            scaling = self._w, self._scaled, self._etas, self._determinants
            cones.compute_correction(
                self._bounds, *scaling, self._ds, self._dy, target, self._shift
            )
        return self._shift

    def _get_longest_steps(self) -> tuple[float, float]:
        return (
            cones.get_longest_step(self._bounds, self._s, self._ds),
            cones.get_longest_step(self._bounds, self._y, self._dy),
        )

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        if not (primal_length or dual_length):
            return float(self._s @ self._y)
        return float((self._s + primal_length * self._ds) @ (self._y + dual_length * self._dy))

    def advance(self, primal_length: float, dual_length: float) -> None:
        self._s += primal_length * self._ds
        self._y += dual_length * self._dy


class ConeBlock(_Cones):
    """Second-order cone constraints."""

    def __init__(self, cone: SecondOrderCone, z: Array, scales: Array, mu: float) -> None:
        groups = self._groups = cone.groups
        self._signs = np.ones(cone.size)
        self._signs[groups.starts] = -1.0
        self._order = np.argsort(self._signs, kind="stable")
        self._ranks = np.argsort(self._order)
        super().__init__(groups.sizes - 1, z[self._order], np.sqrt(groups.sum(scales**2)), mu)

    @property
    def dual(self) -> Array:
        return -self._y[self._ranks]

    def linearize(self) -> Curvature:
        self._update_scaling()
        factors = self._signs / self._groups.expand(self._etas)
        vector = math.sqrt(2) * factors * self._w[self._ranks]
        return Curvature(factors * np.abs(factors), self._groups, vector)

    def get_shift(self, z: Array, target: float | None) -> Array:
        self._residual = z[self._order] - self._s
        return z - self._compute_correction(target)[self._ranks]

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        np.add(dz[self._order], self._residual, out=self._ds)
        np.negative(du[self._order], out=self._dy)
        return self._get_longest_steps()


class NormBlock(_Cones):
    """Σ weight·t over ‖z_g‖ ≤ t_g. The head of y stays at the weight, which eliminates t."""

    def __init__(self, norm: GroupNorm, z: Array, mu: float) -> None:
        self._groups = norm.groups
        super().__init__(norm.groups.sizes, np.pad(z, (len(norm.weight), 0)), norm.weight, mu)
        self._heads = slice(self.degree)
        self._tails = slice(self.degree, None)
        self._vector, self._shifted_step = np.zeros((2, len(self._s)))

    @property
    def dual(self) -> Array:
        return -self._y[self._tails]

    def linearize(self) -> Curvature:
        self._update_scaling()
        self._head_curvatures = self._w[self._heads] ** 2 - 0.5
        factors = 1 / (self._etas * np.sqrt(self._head_curvatures))
        cones.scale_tails(self._bounds, factors, self._w, self._vector)
        diagonal = self._groups.expand(1 / self._etas**2)
        return Curvature(diagonal, self._groups, self._vector[self._tails], -1.0)

    def get_shift(self, z: Array, target: float | None) -> Array:
        self._z = z
        self._tail_shift = z - self._compute_correction(target)[self._tails]
        return self._tail_shift

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        heads, tails = self._heads, self._tails
        np.add(dz, self._tail_shift, out=self._shifted_step[tails])
        cones.multiply_tails(self._bounds, self._w, self._shifted_step, self._ds[heads])
        self._ds[heads] *= self._w[heads] / self._head_curvatures
        self._ds[heads] += self._shift[heads] - self._s[heads]
        np.add(dz, self._z - self._s[tails], out=self._ds[tails])
        np.negative(du, out=self._dy[tails])
        return self._get_longest_steps()
