"""A convex function of a flat vector, and a term that applies one to an affine map."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.affine import AffineMap

DOMAIN_RTOL = 1e-12
"""The relative rounding error that a test of a conjugate's domain allows."""


class Groups:
    """A partition of the rows into consecutive runs of the given positive `sizes`."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.labels = np.repeat(np.arange(len(sizes)), sizes)

    def sum(self, values: Array) -> Array:
        """The sum over each group."""
        return np.bincount(self.labels, values, len(self.sizes))

    def expand(self, values: Array) -> Array:
        """Each group's value, on each of its rows."""
        return values.take(self.labels)


class Curvature(NamedTuple):
    """The matrix diag(diagonal) + sign·Σ_g vector_g vector_gᵀ, over `groups` of rows."""

    diagonal: Array
    groups: Groups | None = None
    vector: Array | None = None
    sign: float = 1.0

    def apply_low_rank(self, direction: Array) -> Array | float:
        """The product of the part that is not diagonal."""
        if self.groups is None or self.vector is None:
            return 0.0
        sums = self.groups.sum(self.vector * direction)
        return self.vector * self.groups.expand(self.sign * sums)

    def apply(self, direction: Array) -> Array:
        """The product with a vector."""
        return self.diagonal * direction + self.apply_low_rank(direction)


class Structure(NamedTuple):
    """The exact `values` that a minimiser takes on the rows in `mask`."""

    mask: Array
    values: Array


class Function:
    """A closed convex function φ of a vector of length `size`.

    A constraint is a function with `value` 0 whose `get_violation` measures the distance from its
    set. A subclass holds its positive multiplier in `weight`, or overrides `scale`.
    """

    size: int
    weight: Array | float = 1.0
    groups: Groups | None = None
    """The runs of rows that the function couples, if it is a sum over such runs."""

    is_smooth = False
    """Whether it has `gradient` and `curvature`, and is finite on an open set."""
    is_finite = True
    """Whether it is finite everywhere."""
    is_separable = False
    """Whether it is a sum over rows. `prox` then takes one step for each row."""
    is_sparsifying = False
    """Whether `prox` sets rows to exactly 0, so that a working set can leave them out."""
    has_prox = True
    has_conjugate = True

    @property
    def natural_scale(self) -> float:
        """What a gap is relative to, where a change of units shifts the value; otherwise 0."""
        return 0.0

    def value(self, z: Array) -> float:
        """φ(z), leaving out any constraint that `get_violation` measures."""
        raise NotImplementedError

    def get_violation(self, z: Array) -> float:
        """About the distance from z to the function's closed domain."""
        return 0.0

    def prox(self, v: Array, step: Array | float) -> Array:
        """The z that minimises φ(z) + ‖z − v‖² / (2 step)."""
        raise NotImplementedError

    def gradient(self, z: Array) -> Array:
        """The gradient of a smooth function; not finite outside its domain."""
        raise NotImplementedError

    def curvature(self, z: Array) -> Curvature:
        """The Hessian of a smooth function, or a diagonal that stands in for it."""
        raise NotImplementedError

    def conjugate(self, dual: Array) -> float:
        """The largest value of ⟨dual, z⟩ − φ(z), which may be inf."""
        raise NotImplementedError

    def get_gap(self, z: Array, dual: Array) -> float:
        """φ(z) + φ*(dual) − ⟨dual, z⟩, for a dual whose excess is at most 0.

        It is non-negative. A constraint that z misses by rounding adds its part in absolute value.
        """
        return abs(self.value(z) + self.conjugate(dual) - float(dual @ z))

    def get_dual_excess(self, dual: Array) -> Array:
        """Convex functions of `dual` that are all at most 0 on the conjugate's domain.

        A separable function has one for each row.
        """
        return np.full(self.size if self.is_separable else 1, -1.0)

    def get_dual_margin(self, dual: Array) -> Array | float:
        """How far each entry of `dual` can move within the conjugate's domain."""
        return 0.0

    def project_dual(self, dual: Array) -> Array:
        """A nearby point of the conjugate's domain, where scaling cannot reach it."""
        return dual

    def get_structure(self, z: Array, dual: Array, step: Array | float) -> Structure | None:
        """The rows that are at a kink, given a nearly optimal pair; None if there is no kink."""
        if not self.is_sparsifying:
            return None
        return Structure(self.prox(z + step * dual, step) == 0, np.zeros(self.size))

    def scale(self, factor: float) -> Self:
        """factor·φ, for a positive factor."""
        scaled = copy.copy(self)
        scaled.weight = self.weight * factor
        return scaled

    def take_rows(self, mask: Array) -> Function | None:
        """The function of the rows in `mask` when the others are 0; None if it has no such form.

        A separable function gives the sum over those rows, whatever the others are.
        """
        return None

    def rescale_rows(self, scales: Array) -> tuple[Function, float] | None:
        """ψ and c with φ(z) = ψ(scales·z) + c, for positive scales; None if there are none."""
        return None

    def get_dual_interior(self) -> Array | None:
        """For a cone that is not separable, a point strictly inside the conjugate's domain."""
        return None

    def lift(self) -> Lifting | None:
        """An equal form in the functions that the interior-point method takes, if there is one."""
        return None

    def lift_epigraph(self) -> Lifting | None:
        """As `lift`, with only constraints as terms, so that its `cost` bounds φ from above."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{self.size}]"


class Norm(Function):
    """A norm or seminorm, whose conjugate is the indicator of the dual norm's unit ball."""

    is_sparsifying = True

    def get_dual_norm(self, dual: Array) -> float:
        """The largest value of ⟨dual, z⟩ over φ(z) ≤ 1."""
        raise NotImplementedError

    def get_dual_excess(self, dual: Array) -> Array:
        return np.array([self.get_dual_norm(dual) - 1 - DOMAIN_RTOL / 2])

    def conjugate(self, dual: Array) -> float:
        return 0.0 if self.get_dual_norm(dual) <= 1 + DOMAIN_RTOL else math.inf

    def get_gap(self, z: Array, dual: Array) -> float:
        value = self.value(z)
        return abs(value - float(dual @ z)) + DOMAIN_RTOL * value


@dataclass(frozen=True, eq=False)
class Term:
    """function(z) + ⟨tilt, z⟩ at z = argument(x).

    A likelihood's linear part belongs in `tilt`: the certificate shrinks duals towards −tilt.
    """

    function: Function
    argument: AffineMap
    tilt: Array | None = None

    def scale(self, factor: float) -> Term:
        """factor times the term, for a positive factor."""
        tilt = None if self.tilt is None else factor * self.tilt
        return Term(self.function.scale(factor), self.argument, tilt)


class Lifting(NamedTuple):
    """φ(z) as the minimum over a of ⟨cost, a⟩ plus `terms` of the vector (z, a)."""

    terms: Sequence[Term]
    cost: Array

    def bind(self, argument: AffineMap, first_auxiliary: int, size: int) -> list[Term]:
        """The terms for z = argument(x), with a stored in x from index `first_auxiliary` on."""
        auxiliary = AffineMap.select(first_auxiliary + np.arange(len(self.cost)), size)
        stacked = AffineMap.stack([argument.resize(size), auxiliary])
        return [
            Term(
                term.function,
                stacked.multiply_sparse(term.argument.matrix).shift(term.argument.offset),
            )
            for term in self.terms
        ]


def broadcast_rows(values: Array | float, size: int) -> Array:
    """A float array with one of `values` for each row."""
    return np.array(np.broadcast_to(values, size), dtype=float)
