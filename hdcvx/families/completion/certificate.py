"""The duality gap of matrix completion.

Any R that is zero off the observed entries and has operator norm at most λ is dual feasible. The
residual, shrunk until it is, leaves two non-negative terms: ½(1 − s)²‖R‖² and λ‖M‖_* − s⟨R, M⟩.
With an intercept R must also sum to zero, so the residual is centred first, which adds a third
term: ½ · count · mean².
"""

import math
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.model import Model
from hdcvx.linalg.duality import get_shrink_factor
from hdcvx.losses.observed import Observed
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.operators.spectral import bound_operator_norm
from hdcvx.penalties.nuclear import NuclearNorm


@dataclass(frozen=True, slots=True, eq=False)
class TimedPoint(Point):
    """A point whose certificate must stop refining its norm bound at `deadline`."""

    deadline: float = math.inf


def certify_completion(
    model: Model[Observed, NuclearNorm], coef: Array | LowRank, deadline: float = math.inf
) -> Certificate:
    """The objective at `coef` and its gap."""
    if not isinstance(coef, LowRank) and not np.isfinite(coef).all():
        return Certificate(np.inf, np.inf)
    fit = model.penalty.factorize(coef)
    residual = model.data.entries.subtract_fit(coef)
    residual, mean = residual.center() if model.penalty.intercept else (residual, 0.0)
    norm = bound_operator_norm(residual, fit.right, model.lam, deadline)
    return certify_with_norm(model, residual, fit, norm, mean)


def certify_with_norm(
    model: Model[Observed, NuclearNorm],
    residual: Entries,
    fit: LowRank,
    norm: float,
    removed_mean: float = 0.0,
) -> Certificate:
    """The gap, provided that `norm` is at least the operator norm of `residual`.

    With an intercept, `residual` is centred, and `removed_mean` is the mean that it had.
    """
    lam = model.lam
    shrink = float(get_shrink_factor(norm, lam))
    loss = float(residual.values @ residual.values) / 2
    intercept_gap = residual.values.size * removed_mean**2 / 2
    objective = loss + intercept_gap + lam * float(fit.singular_values.sum())
    misalignment = np.maximum(lam - shrink * residual.project_on_components(fit), 0.0)
    gap = (1 - shrink) ** 2 * loss + intercept_gap + float(fit.singular_values @ misalignment)
    return Certificate(objective, gap, compute_gap_scale(model, objective), fit.intercept)


def compute_gap_scale(model: Model[Observed, NuclearNorm], objective: float) -> float:
    """What `tol` is relative to. With an intercept it does not depend on the mean of Y."""
    return get_gap_scale(objective, model.data.get_null_fit(model.penalty.intercept).objective)


def certify_constrained(model: Model[Observed, NuclearNorm], point: Point) -> Certificate:
    """The gap from a multiplier G for each entry, and ν for each row of the constraints.

    Both are shrunk until G + rowsᵀν has operator norm λ. Each entry then adds the Fenchel–Young
    term of its loss and bounds, and each row its multiplier times its slack. With an
    intercept G + rowsᵀν must sum to zero, so G is first shifted on the observed entries.
    """
    data = model.data
    lam = model.lam
    affine = model.affine
    assert affine is not None and point.dual is not None
    fit = model.penalty.factorize(point.coef)
    matrix = np.asarray(point.coef).ravel()
    targets = data.entries.to_dense(np.nan).ravel()
    missing = np.isnan(targets)
    row_dual = affine.project_multipliers(point.multipliers)
    adjoint_row_dual = row_dual @ affine.rows
    entry_dual = point.dual
    if model.penalty.intercept:
        entry_dual = entry_dual - ~missing * (
            np.sum(entry_dual + adjoint_row_dual) / np.sum(~missing)
        )
    negative_gradient = -(entry_dual + adjoint_row_dual).reshape(data.shape)
    norm = np.linalg.norm(negative_gradient, 2)
    shrink = float(get_shrink_factor(norm, lam))
    alignment = shrink * np.einsum("ik,ik->k", fit.left, negative_gradient @ fit.right)
    gap = fit.singular_values @ np.maximum(lam - alignment, 0.0)

    scaled_dual = shrink * entry_dual
    missing_maximizer = np.select([scaled_dual > 0, scaled_dual < 0], [np.inf, -np.inf], matrix)
    maximizer = affine.clip(np.where(missing, missing_maximizer, targets + scaled_dual))
    mean_gradient = np.where(missing, 0.0, (matrix + maximizer) / 2 - targets)
    # A constraint that is violated by rounding makes its term negative, so take absolute values.
    gap += np.abs((matrix - maximizer) * (mean_gradient - scaled_dual)).sum()
    gap += shrink * affine.get_multiplier_gap(row_dual, matrix)
    objective = data.value(point.coef) + lam * float(fit.singular_values.sum())
    return Certificate(objective, float(gap), compute_gap_scale(model, objective), fit.intercept)
