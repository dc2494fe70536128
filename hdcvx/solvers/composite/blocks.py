"""The state of each kind of term in the interior-point method.

Each block linearises its optimality conditions as du = W·(dz + shift), where z is its argument.
"""

import math
from typing import Protocol

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.ball import Ball
from hdcvx.functions.base import Curvature, Function, Groups
from hdcvx.functions.epigraph import Epigraph
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear, PiecewiseQuadratic
from hdcvx.linalg import barrier, intervals
from hdcvx.solvers.composite.ball_block import L1BallBlock
from hdcvx.solvers.composite.cone_blocks import ConeBlock, NormBlock
from hdcvx.solvers.composite.epigraph_block import EpigraphBlock
from hdcvx.solvers.composite.problem import get_interior_point

EQUALITY_STIFFNESS = 1e12
"""An equation's weight, in units of the objective per row over its squared dual scale."""


class Block(Protocol):
    """One term's dual, and whatever keeps it strictly feasible."""

    degree: int
    """The number of complementary pairs."""

    @property
    def dual(self) -> Array:
        """The dual of the term's function."""

    def linearize(self) -> Curvature:
        """W at the present point."""

    def get_shift(self, z: Array, target: float | None) -> Array:
        """The predictor's shift or, given each pair's `target` product, the corrector's."""

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        """Complete the direction, and return the longest feasible primal and dual steps."""

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        """The sum of the pairs' products after a step."""

    def advance(self, primal_length: float, dual_length: float) -> None:
        """Take the step."""


class IntervalBlock:
    """Rows whose dual lies in an interval: z = compliance·u + the bounds' signed multipliers."""

    def __init__(
        self, function: PiecewiseLinear | PiecewiseQuadratic, z: Array, scales: Array, mu: float
    ) -> None:
        lower, upper = function.lower, function.upper
        # The dual starts in the middle of its interval, or one scale from its only bound.
        low = np.where(np.isfinite(lower), lower, np.minimum(upper, scales) - 2 * scales)
        high = np.where(np.isfinite(upper), upper, np.maximum(lower, -scales) + 2 * scales)
        self.dual = (low + high) / 2
        self._slack = np.array([upper - self.dual, self.dual - lower])
        self._compliance = None
        if function.is_smooth:
            self._compliance = 1 / np.asarray(function.weight)
            self._least_compliance = self._compliance.copy()
            z = z - self._compliance * self.dual
        else:
            is_equation = np.isinf(lower) & np.isinf(upper)
            self._least_compliance = mu / scales**2 / EQUALITY_STIFFNESS * is_equation
        if (is_fixed := lower == upper).any():
            self._slack[:, is_fixed] = np.inf
            self._least_compliance[is_fixed] = np.inf
        has_bound = np.isfinite(self._slack)
        self.degree = int(np.count_nonzero(has_bound))
        self._multipliers = mu / self._slack + has_bound * np.maximum([z, -z], 0.0)
        self._target, self._change = np.zeros((2, *self._slack.shape))
        self._du, self._weights = np.zeros((2, len(z)))
        self._slopes = [0.0, 0.0, 0.0]
        self._move_pairs(0.0, 0.0)

    def _move_pairs(self, primal_length: float, dual_length: float) -> None:
        self._total = intervals.take_step(
            self._slack, self._multipliers, self._du, self._change, primal_length, dual_length,
            self._least_compliance, self._weights,
        )  # fmt: skip

    def linearize(self) -> Curvature:
        return Curvature(self._weights)

    def get_shift(self, z: Array, target: float | None) -> Array:
        shift = z if self._compliance is None else z - self._compliance * self.dual
        if not self.degree:
            return shift
        if target is None:
            self._target.fill(0.0)
            return shift
        negated = -shift
        barrier.set_targets(self._slack, self._du, self._change, target, self._target, negated)
        return np.negative(negated, out=negated)

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        self._du = du
        if not self.degree:
            return math.inf, math.inf
        primal_length, dual_length, *self._slopes = intervals.complete_direction(
            self._slack, self._multipliers, self._target, du, self._change
        )
        return primal_length, dual_length

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        primal, dual, cross = self._slopes
        return self._total + primal_length * (primal + dual_length * cross) + dual_length * dual

    def advance(self, primal_length: float, dual_length: float) -> None:
        if self.degree:
            self._move_pairs(primal_length, dual_length)
        self.dual = self.dual + dual_length * self._du


class SmoothBlock:
    """A smooth function, at its own copy of the argument, which stays inside its domain."""

    degree = 0

    def __init__(self, function: Function, z: Array) -> None:
        self.function = function
        self._point = get_interior_point(function, z)
        self.dual = function.gradient(self._point)
        self.allowed_error = 0.0
        """How far the function may exceed its quadratic model, besides half that model's rise."""
        self.decrement = 0.0

    def linearize(self) -> Curvature:
        return self.function.curvature(self._point)

    def get_shift(self, z: Array, target: float | None) -> Array:
        self._residual = z - self._point
        return self._residual

    def set_direction(self, dz: Array, du: Array) -> tuple[float, float]:
        self._step = dz + self._residual
        self.decrement = float(self._step @ du)
        length = 1.0
        while length > 1e-30:
            change = self.function.gradient(self._point + length * self._step) - self.dual
            if (
                length * float(change @ self._step)
                <= 2 * length**2 * self.decrement + self.allowed_error
            ):
                break
            length /= 2
        return (length, length) if length < 1 else (math.inf, math.inf)

    def get_complementarity(self, primal_length: float, dual_length: float) -> float:
        return 0.0

    def advance(self, primal_length: float, dual_length: float) -> None:
        self._point = self._point + primal_length * self._step
        self.dual = self.function.gradient(self._point)


def _get_l1_ball(function: Function) -> tuple[Array, float] | None:
    """The weights and the radius of an ℓ1 ball that has an interior and is bounded."""
    if not (isinstance(function, Ball) and isinstance(function.norm, L1Norm)):
        return None
    weights = function.norm.upper
    return (weights, function.radius) if function.radius > 0 and weights.min() > 0 else None


def get_block_groups(function: Function) -> Groups | None:
    """The groups of the `Curvature` of the function's block."""
    return Groups(np.array([function.size])) if _get_l1_ball(function) else function.groups


def has_block(function: Function) -> bool:
    """Whether the interior-point method takes a function as it is."""
    if function.is_smooth:
        return function.is_separable or function.groups is not None
    if _get_l1_ball(function):
        return True
    return isinstance(function, PiecewiseLinear | SecondOrderCone | GroupNorm | Epigraph)


def make_block(function: Function, z: Array, scales: Array, mu: float) -> Block:
    """The starting state, with duals of about `scales` and complementary products of about `mu`."""
    if isinstance(function, PiecewiseLinear | PiecewiseQuadratic):
        return IntervalBlock(function, z, scales, mu)
    if isinstance(function, SecondOrderCone):
        return ConeBlock(function, z, scales, mu)
    if isinstance(function, Epigraph):
        return EpigraphBlock(function, z, scales, mu)
    if isinstance(function, GroupNorm):
        return NormBlock(function, z, mu)
    if ball := _get_l1_ball(function):
        return L1BallBlock(*ball, z, scales, mu)
    return SmoothBlock(function, z)
