"""Checking that a user's `prox`, `gradient` and `conjugate` belong to the function's `value`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.callbacks import Callbacks

SLOPE_RTOL = 1e-3
VALUE_RTOL = 1e-7
DUAL_SHRINKAGE = 1e-6
"""The fraction by which a subgradient may lie outside the conjugate's domain."""


class _Tangent(NamedTuple):
    """A point, its value, and the subgradient that `method` claims there."""

    method: str
    point: Array
    value: float
    slope: Array


def check_callbacks(callbacks: Callbacks, probes: Sequence[Array], name: str) -> None:
    """Raise `TypeError` if the subgradient or Fenchel–Young inequality fails near `probes`."""
    with np.errstate(all="ignore"):
        tangents = list(_iter_tangents(callbacks, probes, name))
        failed = [each.method for each in tangents if not _is_subgradient(callbacks, each, probes)]
        if not (failed or _is_conjugate(callbacks, tangents, probes)):
            failed = ["conjugate"]
    if failed:
        raise TypeError(
            f"{name}.{failed[0]} disagrees with the value or cvxpy form of {name} at a test "
            f"point; correct {failed[0]}, or remove it"
        )


def _iter_tangents(callbacks: Callbacks, probes: Sequence[Array], name: str) -> Iterator[_Tangent]:
    def read_result(result: Array, method: str) -> Array:
        if np.shape(result) != callbacks.shape:
            raise TypeError(
                f"{name}.{method} returned shape {np.shape(result)}; "
                f"return an array of shape {callbacks.shape}"
            )
        return np.asarray(result, dtype=float)

    for probe, step in zip(probes, (0.3, 2.0), strict=True):
        candidates = []
        if callbacks.gradient is not None and math.isfinite(callbacks.value(probe.copy())):
            slope = read_result(callbacks.gradient(probe.copy()), "gradient")
            candidates.append(("gradient", probe, slope))
        if callbacks.prox is not None:
            point = read_result(callbacks.prox(probe.copy(), step), "prox")
            candidates.append(("prox", point, (probe - point) / step))
        for method, point, slope in candidates:
            # A projection can miss its set by rounding, which leaves nothing to compare.
            if math.isfinite(value := float(callbacks.value(point.copy()))):
                yield _Tangent(method, point, value, slope)


def _is_subgradient(callbacks: Callbacks, tangent: _Tangent, probes: Sequence[Array]) -> bool:
    _, point, value, slope = tangent
    length = np.abs(point).max() or 1.0
    for direction in (slope, point, probes[0] - probes[1]):
        for factor in (0.1, -0.1, 1e-3, -1e-3) if direction.any() else ():
            move = direction * (factor * length / np.abs(direction).max())
            tolerance = SLOPE_RTOL * np.vdot(np.abs(slope), np.abs(move)) + VALUE_RTOL * abs(value)
            if callbacks.value(point + move) < value + np.vdot(slope, move) - tolerance - 1e-9:
                return False
    return bool(np.isfinite(slope).all())


def _is_conjugate(
    callbacks: Callbacks, tangents: Sequence[_Tangent], probes: Sequence[Array]
) -> bool:
    if (conjugate := callbacks.conjugate) is None:
        return True
    for _, point, value, slope in tangents:
        centers = slope, 0.0, np.mean([each.slope for each in tangents], axis=0)
        nearby = [conjugate(slope + DUAL_SHRINKAGE * (center - slope)) for center in centers]
        errors = np.abs(value + np.array(nearby) - np.vdot(slope, point))
        size = abs(value) + np.vdot(np.abs(slope), np.abs(point) + 1e-2)
        if not (errors <= 1e-4 * size + 1e-9).any():
            return False
    # Too large a domain would give false certificates, and shows only at distant points.
    pairs = [(each.point, each.slope) for each in tangents] or [(each, each) for each in probes]
    for point, slope in pairs:
        for factor in (1.0, 100.0):
            value = callbacks.value(factor * point)
            product = 1.2 * factor * np.vdot(slope, point)
            if conjugate(1.2 * slope) < product - value - 1e-4 * (abs(product) + abs(value)) - 1e-9:
                return False
    return True
