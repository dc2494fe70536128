"""How far the values of a constraint's arguments are from satisfying it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint
from hdcvx.symbolic.expressions import to_dense


def get_constraint_residual(constraint: Constraint, arguments: Sequence[Array]) -> float:
    """The largest distance of the values `arguments` from the constraint's set; inf for NaN."""
    kind = type(constraint).__name__
    if kind in _EXCESSES:
        return _get_maximum(_EXCESSES[kind](*arguments))
    # For these cones cvxpy solves for the projection, with an error of about 1e-8.
    bound = np.inf
    if kind in _DISTANCE_BOUNDS:
        bound = _get_maximum(_DISTANCE_BOUNDS[kind](constraint, *arguments))
    if bound <= 1e-12 or not all(np.isfinite(each).all() for each in arguments):
        return bound
    import cvxpy as cp

    fixed = constraint.copy([cp.Constant(each) for each in arguments])
    # cvxpy's residuals are signed.
    return min(bound, _get_maximum(np.abs(fixed.residual)))


def _get_maximum(values: Array) -> float:
    largest = float(np.max(values, initial=0.0))
    return math.inf if math.isnan(largest) else largest


def _bound_exponential_distance(_: Constraint, x: Array, y: Array, z: Array) -> Array:
    """Raise z, lower x, or move to the face y = 0."""
    along_axis = np.where(y > 0, np.fmin(y * np.exp(x / y) - z, x - y * np.log(z / y)), np.inf)
    return np.fmin(along_axis, np.maximum(x, 0) + np.abs(y) + np.maximum(-z, 0))


def _bound_power_distance(bases: Array, powers: Array, z: Array) -> Array:
    """Raise the bases to zero, and then shrink z."""
    radius = np.prod(np.maximum(bases, 0) ** powers, axis=0)
    return np.maximum(-bases, 0).sum(axis=0) + np.maximum(np.abs(z) - radius, 0)


def _bound_power_3d_distance(cone: Constraint, x: Array, y: Array, z: Array) -> Array:
    alpha = np.broadcast_to(np.ravel(cone.alpha.value), x.size)
    return _bound_power_distance(
        np.stack([x.ravel(), y.ravel()]), np.stack([alpha, 1 - alpha]), z.ravel()
    )


def _bound_power_nd_distance(cone: Constraint, bases: Array, z: Array) -> Array:
    powers = to_dense(cone.alpha.value)
    return (
        _bound_power_distance(bases.T, powers.T, z)
        if cone.axis
        else _bound_power_distance(bases, powers, z)
    )


_EXCESSES: dict[str, Callable[..., Array]] = {
    "Inequality": np.subtract,
    "Equality": lambda left, right: np.abs(left - right),
    "Zero": np.abs,
    "NonPos": np.positive,
    "NonNeg": np.negative,
}
_DISTANCE_BOUNDS: dict[str, Callable[..., Array]] = {
    "ExpCone": _bound_exponential_distance,
    "PowCone3D": _bound_power_3d_distance,
    "PowConeND": _bound_power_nd_distance,
}
