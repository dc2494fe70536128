"""The duality gap of ½‖y − Aθ‖² + λ‖Dθ‖₁ + sparsity·‖θ‖₁ under affine constraints.

Any v with Aᵀv = adjoint_dual, the sum of the adjoints of the penalty and constraint duals, bounds
the optimum. The gap is then ½‖y − Aθ − v‖² plus one non-negative term for each of those duals.

In a `Point`, `penalty_dual` has an entry within ±λ·weight for each row of D, `entrywise_dual`
belongs to the ℓ1 term and the bounds, and `dual` is v if there is a design. `structure` marks the
knots of a trend.
"""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.families.fused.kernels.gap import (
    compute_chain_sums,
    compute_penalty_sums,
    compute_signal_sums,
)
from hdcvx.families.fused.types import FusedModel
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import DesignSquares, SignalSquares, as_squares
from hdcvx.operators.differences import ROUNDING, Chain, Graph

STATIONARITY_RTOL = 1e-13
"""Aᵀv = adjoint_dual must hold to this fraction of the size of its terms."""


def certify_fused(model: FusedModel, point: Point) -> Certificate:
    """The objective at a point, and the gap that its dual proves; with none, the bound is 0."""
    squares = as_squares(model.data)
    differences = model.penalty.differences
    theta = np.require(point.coef, float, ["C", "W"]).ravel()
    dual = np.zeros(differences.rows) if point.penalty_dual is None else point.penalty_dual

    is_plain_chain = (
        isinstance(differences, Chain) and not model.penalty.sparsity and model.affine is None
    )
    if is_plain_chain and isinstance(squares, SignalSquares) and squares.observed is None:
        radii = differences.get_radii(model.lam)
        sums = compute_chain_sums(squares.y, theta, dual, radii, squares.center)
        return _make_certificate(model, theta, *sums)

    flows = differences.apply(theta)
    penalty, gap = compute_penalty_sums(flows, dual, differences.get_radii(model.lam))
    adjoint_dual = differences.apply_adjoint(flows)
    if model.penalty.sparsity:
        penalty += model.penalty.sparsity * float(np.abs(theta).sum())
    other_duals, other_gap = _compute_constraint_terms(
        model, theta, point.entrywise_dual, point.multipliers
    )
    for each in other_duals:
        adjoint_dual += each

    def get_term_sizes() -> Array:
        return np.abs(flows) @ abs(differences.matrix) + sum(map(np.abs, other_duals))

    if isinstance(squares, SignalSquares):
        loss, mismatch, null_objective = compute_signal_sums(
            squares.y, theta, adjoint_dual, squares.center
        )
        if squares.observed is not None:
            error = np.abs(adjoint_dual[~squares.observed])
            if isinstance(differences, Graph) and model.affine is None:
                mismatch += error.sum() * _bound_error_on_graph(model, theta)
            elif error.max() > STATIONARITY_RTOL * (get_term_sizes().max() + math.sqrt(loss)):
                mismatch = math.inf
    else:
        loss, mismatch, null_objective = _compute_design_sums(
            squares, theta, point.dual, adjoint_dual, get_term_sizes()
        )
    return _make_certificate(
        model, theta, loss + penalty, gap + other_gap + mismatch, null_objective
    )


def _make_certificate(
    model: FusedModel, theta: Array, objective: float, gap: float, null_objective: float
) -> Certificate:
    gap = gap if gap < objective else objective  # Every term is non-negative, so 0 is a bound.
    intercept = model.data.best_intercept(theta)
    scale = get_gap_scale(objective, null_objective)
    if _is_perfect_fit(model, theta, objective, null_objective):
        scale = 1e-3 * null_objective
    return Certificate(objective, gap, scale, intercept)


def _is_perfect_fit(
    model: FusedModel, theta: Array, objective: float, null_objective: float
) -> bool:
    """Whether θ fits y exactly, so that the objective is nothing but rounding."""
    if not objective < 1e-12 * null_objective:
        return False
    data = model.data
    differences = model.penalty.differences
    sizes = np.broadcast_to(
        differences.get_radii(model.lam) * differences.row_sizes, differences.rows
    )
    if objective > ROUNDING * sizes.sum() * np.abs(theta).max():
        return False
    # Noise on a steep trend is small beside the null objective too, but it is not rounding.
    is_complete = isinstance(data, Signal) and data.observed is None
    if is_complete and not differences.find_jumps(data.y.ravel()).any():
        return True
    return data.value(theta.reshape(data.shape)) <= 1e-20 * null_objective


def _bound_error_on_graph(model: FusedModel, theta: Array) -> float:
    """A bound on ‖θ − θ*‖∞: clipping to the range of y, and 0, increases no term."""
    ends = [np.nanmin(model.data.y), np.nanmax(model.data.y), theta.min(), theta.max()]
    return float(np.ptp([*ends, 0.0] if model.penalty.sparsity else ends))


def _compute_design_sums(
    squares: DesignSquares, theta: Array, v: Array | None, adjoint_dual: Array, term_sizes: Array
) -> tuple[float, float, float]:
    residual = squares.residual(theta)
    v = residual if v is None else v
    terms = np.sqrt(squares.curvature) * np.linalg.norm(v) + term_sizes
    is_stationary = (
        np.abs(squares.apply_adjoint(v) - adjoint_dual) <= STATIONARITY_RTOL * terms
    ).all()
    mismatch = float(np.sum((residual - v) ** 2)) / 2 if is_stationary else math.inf
    return float(residual @ residual) / 2, mismatch, float(squares.y @ squares.y) / 2


def _compute_constraint_terms(
    model: FusedModel, theta: Array, entrywise: Array | None, multipliers: Array | None
) -> tuple[list[Array], float]:
    """The adjoint duals of the ℓ1 term, the bounds and the linear constraints, and their gaps."""
    sparsity = model.penalty.sparsity
    affine = model.affine
    if not sparsity and affine is None:
        return [], 0.0
    lower, upper = (-np.inf, np.inf) if affine is None else (affine.lower, affine.upper)
    entry_dual = np.clip(
        np.zeros(theta.size) if entrywise is None else entrywise,
        np.where(np.isfinite(lower), -np.inf, -sparsity),
        np.where(np.isfinite(upper), np.inf, sparsity),
    )
    # entry_dual·t − sparsity·|t| peaks at a bound or at the point nearest 0.
    entry_gaps = np.zeros(theta.size)
    for corner in (lower, upper, np.clip(0.0, lower, upper)):
        corner = np.where(np.isfinite(corner), corner, theta)
        increase = entry_dual * (corner - theta) - sparsity * (np.abs(corner) - np.abs(theta))
        np.maximum(entry_gaps, increase, out=entry_gaps)
    if affine is None or multipliers is None or not multipliers.size:
        return [entry_dual], float(entry_gaps.sum())
    multipliers = affine.project_multipliers(multipliers)
    multiplier_gap = affine.get_multiplier_gap(multipliers, theta)
    positive = multipliers.clip(min=0)
    negative = multipliers.clip(max=0)
    positive_rows = affine.rows.maximum(0)
    negative_rows = affine.rows.minimum(0)
    # Opposite signs are summed separately, so that their sizes count as terms before they cancel.
    duals = [
        entry_dual,
        positive @ positive_rows + negative @ negative_rows,
        positive @ negative_rows + negative @ positive_rows,
    ]
    return duals, float(entry_gaps.sum() + multiplier_gap)


def find_nonzero_rows(model: FusedModel, point: Point) -> Array:
    """Whether each row of Dθ is non-zero."""
    if point.structure is not None:
        return point.structure
    return model.penalty.differences.find_jumps(np.ravel(point.coef))
