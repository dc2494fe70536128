"""The duality gap of the graphical lasso.

Any W ≻ 0 with |W − S| ≤ λw gives the lower bound log det W + p. The gap splits into the
penalty's slack and Σ(μ − 1 − log μ) over the eigenvalues μ of ΘW, both non-negative.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.families.graphical.kernels.covariance_sweep import is_symmetric
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.linalg.sparse_precision import compute_squared_mismatch, project_dual
from hdcvx.losses.gaussian import compute_log_det, get_symmetric_part

NEGLIGIBLE_NODE_GAP = 1e-7
"""A gap for each node so small that no other dual point is worth trying."""


def invert_definite(theta: Array) -> Array:
    """The inverse of a positive definite matrix, exactly symmetric."""
    roots = np.sqrt(theta.diagonal())
    scales = np.outer(roots, roots)
    return get_symmetric_part(np.linalg.inv(theta / scales) / scales)[0]


def get_entry_bounds(model: PrecisionModel) -> tuple[Array, Array]:
    """The user's lower and upper bounds on Θ; a bound on an entry holds for its transpose too."""
    assert model.affine is not None
    lower, upper = (x.reshape(model.data.shape) for x in (model.affine.lower, model.affine.upper))
    return np.maximum(lower, lower.T), np.minimum(upper, upper.T)


def make_symmetric_point(theta: Array, W: Array) -> Point:
    """A point whose Θ and W are symmetric by construction, so that the O(p²) check is skipped."""
    point = Point(theta, W)
    point.cached_products.append(W)  # `dataclasses.replace` does not copy this field.
    return point


def get_dual_covariance(point: Point) -> Array | None:
    """`point.dual` if it and Θ are symmetric and of one shape, as the lower bound requires."""
    W = point.dual
    if W is None or any(cached is W for cached in point.cached_products):
        return W
    theta = np.asarray(point.coef)
    return W if W.shape == theta.shape and is_symmetric(W) and is_symmetric(theta) else None


def _bound_divergence(theta: Array, W: Array) -> float:
    """A bound on Σ(μ − 1 − log μ), given Θ ≻ 0; inf unless W ≻ 0."""
    squares = abs(compute_squared_mismatch(theta, W))
    if squares < 0.01:
        # Every μ is within √squares of 1, which proves W ≻ 0 and bounds the curvature of log.
        return squares / (2 * (1 - math.sqrt(squares)))
    direct = float(np.vdot(theta, W)) - len(W) - compute_log_det(theta) - compute_log_det(W)
    # The direct sum cancels, so it is floored at the bound that `squares` implies.
    return max(direct, 0.004) if math.isfinite(direct) else math.inf


def _iter_unconstrained_duals(
    model: PrecisionModel, theta: Array, W: Array
) -> Iterator[tuple[Array, float]]:
    """Projections of W onto the box, each with the penalty's slack."""
    bounds = model.penalty.get_bounds(model.lam)
    diagonal = model.lam * model.penalty.diagonal
    feasible = np.empty(theta.shape)
    for snap in (True, False):
        yield feasible, project_dual(model.data.S, bounds, diagonal, theta, W, snap, feasible)


def _iter_constrained_duals(
    model: PrecisionModel, theta: Array, W: Array, multipliers: Array | None
) -> Iterator[tuple[Array, float]]:
    """Dual points and their slack; the multipliers shift S, and the bounds widen the box."""
    affine = model.affine
    S = model.data.S
    slack = 0.0
    assert affine is not None
    if multipliers is not None and affine.rhs.size:
        multipliers = affine.project_multipliers(multipliers)
        S = S + get_symmetric_part((multipliers @ affine.rows).reshape(S.shape))[0]
        slack = float(affine.get_multiplier_gap(multipliers, theta.ravel()))
    lower, upper = get_entry_bounds(model)
    fixed_mask = np.isinf(model.penalty.matrix)
    lower = np.where(fixed_mask, 0.0, lower)
    upper = np.where(fixed_mask, 0.0, upper)
    cost = model.lam * np.where(fixed_mask, 0.0, model.penalty.matrix)

    min_shift = np.where(theta <= lower, -np.inf, np.where(theta > 0, cost, -cost))
    max_shift = np.where(theta >= upper, np.inf, np.where(theta < 0, -cost, cost))
    yield S + np.clip(W - S, min_shift, max_shift), slack

    min_shift = np.where(np.isinf(lower), -cost, -np.inf)
    shift = np.clip(W - S, min_shift, np.where(np.isinf(upper), cost, np.inf))
    # cost·|t| − shift·t is piecewise linear, so it is minimal at a bound or at its kink.
    corners = [np.where(np.isinf(end), theta, end) for end in (lower, upper)]
    values = [cost * np.abs(t) - shift * t for t in (theta, *corners, np.clip(0.0, lower, upper))]
    yield S + shift, slack + float((values[0] - np.min(values, axis=0)).sum())


def certify_precision(model: PrecisionModel, point: Point) -> Certificate:
    """The objective and gap at Θ, from the covariance W in `point.dual` or else from Θ⁻¹."""
    theta = np.asarray(point.coef)
    if (W := get_dual_covariance(point)) is not None:
        return _certify(model, theta, W, point.multipliers)
    theta, asymmetry = get_symmetric_part(theta)
    certificate = _certify(model, theta, None, point.multipliers)
    return replace(certificate, violation=asymmetry, feasible=asymmetry < 1e-8)


def _certify(
    model: PrecisionModel, theta: Array, W: Array | None, multipliers: Array | None
) -> Certificate:
    p = len(theta)
    objective = model.get_base_objective(theta)
    if not math.isfinite(objective):
        return Certificate(math.inf, math.inf, p)
    if W is None:
        W = invert_definite(theta)
    if model.affine is None:
        duals = _iter_unconstrained_duals(model, theta, W)
    else:
        duals = _iter_constrained_duals(model, theta, W, multipliers)
    gap = math.inf
    for feasible, slack in duals:
        gap = min(gap, slack + _bound_divergence(theta, feasible))
        if gap <= NEGLIGIBLE_NODE_GAP * p:
            break
    return Certificate(objective, gap + _estimate_rounding_error(model, theta), p)


def _estimate_rounding_error(model: PrecisionModel, theta: Array) -> float:
    """The rounding error of the objective: about ε·Σ Θ_ii W_ii."""
    variances = model.data.S.diagonal() + model.lam * model.penalty.diagonal
    return 4 * np.finfo(float).eps * float(variances @ theta.diagonal())
