"""The duality gap of a regression.

The dual point is the solver's, or else the loss's gradient, with the constraints' multipliers.
It is made orthogonal to the intercept and the unpenalised columns, then shrunk until every
conjugate is finite. The gap is the sum of the Fenchel–Young terms of the loss, the penalty and the
constraints, each non-negative, so no two large numbers are subtracted.
"""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point, get_gap_scale
from hdcvx.core.stacks import Certificates, Points
from hdcvx.families.regression.gradients import (
    absorb_bounds,
    get_loss_negative_gradients,
    subtract_constraint_gradients,
)
from hdcvx.families.regression.models import RegressionModel
from hdcvx.families.regression.projection import ROUNDING, compute_metric, project_dual
from hdcvx.losses.regression import Regression
from hdcvx.penalties.sparsity import Sparsity

__all__ = ["ROUNDING", "can_certify", "certify_on_statistics", "certify_regression"]


def can_certify(model: RegressionModel) -> bool:
    """Whether the terms provide what the certificate needs."""
    loss = model.data.loss
    penalty = model.penalty
    has_duals = loss.provides("gradient") or loss.provides("prox")
    # A penalty with a prox has the generic solver, whose duals only the generic certificate reads.
    has_conjugate = isinstance(penalty, Sparsity) or (
        penalty.provides("conjugate") and not penalty.provides("prox")
    )
    return has_conjugate and has_duals and loss.provides("conjugate")


def _compute_penalties_and_gaps(
    model: RegressionModel,
    lams: Array,
    coefs: Array,
    eta: Array,
    duals: Array,
    multipliers: Array | None,
    negative_gradients: Array,
) -> tuple[Array, Array]:
    """The penalty and the gap of each fit, for dual points that need only shrinking."""
    data = model.data
    affine = model.affine
    scales = data.loss.get_feasible_scale(duals, data.y, data.weights)
    scales, penalties, gaps = model.penalty.fenchel_gaps(coefs, negative_gradients, lams, scales)
    gaps = gaps + data.loss.fenchel_gap(eta, scales[:, None] * duals, data.y, data.weights)
    if multipliers is not None and affine is not None:
        gaps += affine.get_multiplier_gap(multipliers, coefs)
    return penalties, gaps


def _get_multipliers(model: RegressionModel, points: Points) -> Array | None:
    affine = model.affine
    if affine is None or not affine.rhs.size:
        return None
    if points.multipliers is None:
        return np.zeros((len(points), affine.rhs.size))
    return affine.project_multipliers(
        np.where(np.isnan(points.multipliers), 0.0, points.multipliers)
    )


def _compute_duals(data: Regression, eta: Array, points: Points) -> tuple[Array, Array]:
    """Each fit's dual point, orthogonal to the intercept, and its `get_loss_negative_gradients`."""
    blocks = [block for block in points.cached_products if block.data is data]
    points.cached_products = []
    negative_gradients = None
    if sum(len(block.duals) for block in blocks) == len(points):
        duals = np.concatenate([block.duals for block in blocks])
        negative_gradients = np.concatenate([block.negative_gradients for block in blocks])
    elif points.duals is not None and not np.isnan(points.duals[:, 0]).any():
        duals = points.duals.copy()
    else:
        is_smooth = data.loss.provides("gradient")
        duals = (
            data.loss.total_gradient(eta, data.y, data.weights) if is_smooth else np.zeros_like(eta)
        )
        if points.duals is not None:
            duals = np.where(np.isnan(points.duals), duals, points.duals)
    if data.loss.provides("clip_duals"):
        duals = data.loss.clip_duals(duals, data.y)
        negative_gradients = None
    if data.intercept:
        means = (duals @ data.weights)[:, None]
        if data.loss.residual_based:
            duals -= means  # The gradients of centred columns do not change.
        elif (np.abs(means[:, 0]) > ROUNDING * (np.abs(duals) @ data.weights)).any():
            metric = compute_metric(data, eta, duals)
            with np.errstate(divide="ignore", invalid="ignore"):  # A flat loss proves nothing.
                duals -= metric * (means / (metric @ data.weights)[:, None])
            negative_gradients = None
    if negative_gradients is None:
        negative_gradients = get_loss_negative_gradients(data, duals)
    return duals, negative_gradients


def _find_unpenalized(model: RegressionModel, lam: float, dual: Array | None = None) -> Array:
    """The columns with no penalty; given `dual`, also those whose penalty is below rounding."""
    penalty = model.penalty
    data = model.data
    if not isinstance(penalty, Sparsity):
        return np.arange(data.shape[0] if lam == 0 else 0)
    if lam > 0 and dual is None:
        return penalty.unpenalized_indices
    negligible = np.ones(data.shape[0], dtype=bool)
    if lam > 0 and dual is not None:
        size = np.sqrt((dual**2 + data.loss.provides("gradient") * data.y**2) @ data.weights)
        negligible = penalty.get_entry_lams(1e-11 * size * data.design.norms[None])[0] >= lam
        if (ridge := getattr(penalty, "ridge", None)) is not None:
            # A ridge term squares the gradient's rounding, so it must be negligible too.
            negligible &= lam * ridge <= 1e-10 * data.design.norms**2
    negligible[penalty.unpenalized_indices] = True
    negligible[penalty.fixed_zero_indices] = False
    return np.flatnonzero(negligible)


def certify_regression(
    model: RegressionModel, lams: Array, points: Sequence[Point]
) -> Certificates:
    """The certificate of each point at its λ."""
    data = model.data
    penalty = model.penalty
    points = Points.from_points(points)
    coefs = points.coefs
    eta, centered_intercepts = data.get_predictors(coefs)
    duals, negative_gradients = _compute_duals(data, eta, points)
    multipliers = _get_multipliers(model, points)
    negative_gradients = absorb_bounds(
        model, coefs, subtract_constraint_gradients(model, negative_gradients, multipliers), lams
    )
    penalties, gaps = _compute_penalties_and_gaps(
        model, lams, coefs, eta, duals, multipliers, negative_gradients
    )
    objectives = data.loss.total(eta, data.y, data.weights) + penalties

    def compute_projected_gap(i: int, free: Array) -> float:
        row = slice(i, i + 1)
        fit = lams[row], coefs[row], eta[row]
        projected = project_dual(
            model, *fit, duals[row], None if multipliers is None else multipliers[row], free
        )
        if projected is not None:
            return float(_compute_penalties_and_gaps(model, *fit, *projected)[1][0])
        zero_dual = np.zeros_like(duals[row]), None, np.zeros_like(negative_gradients[row])
        return float(_compute_penalties_and_gaps(model, *fit, *zero_dual)[1][0])

    # Shrinking cannot repair the gradient of a column whose penalty is zero or below rounding.
    free = _find_unpenalized(model, 1.0)
    large_gap_mask = gaps > 1e-9 * np.abs(objectives)
    if (
        large_gap_mask.any()
        and _find_unpenalized(model, lams.min(), duals[lams.argmin()]).size == free.size
    ):
        large_gap_mask[:] = False
    for i in (
        range(len(lams)) if free.size else np.flatnonzero(large_gap_mask | (lams == 0)).tolist()
    ):
        free = _find_unpenalized(model, lams[i])
        if free.size:
            gaps[i] = compute_projected_gap(i, free)
        negligible = _find_unpenalized(model, lams[i], duals[i]) if large_gap_mask[i] else free
        if negligible.size > free.size:
            gaps[i] = min(gaps[i], compute_projected_gap(i, negligible))
    if isinstance(penalty, Sparsity) and penalty.fixed_zero_indices.size:
        objectives[coefs[:, penalty.fixed_zero_indices].any(axis=1)] = np.inf
    # Large coefficients that cancel leave rounding in each predictor, which adds up in squares.
    cancelling = np.sqrt((coefs**2 @ data.design.norms**2) * (duals**2 @ data.weights**2))
    gaps += ROUNDING * (np.abs(objectives) + cancelling / 2)
    # A loss with a kink passes on the rounding in a perfect fit, where a smooth one squares it.
    null = data.null_value * (1.0 if data.loss.provides("gradient") else 1e9)
    intercepts = data.get_intercepts(coefs, centered_intercepts)
    return Certificates(objectives, gaps, get_gap_scale(objectives, null), intercepts)


def certify_on_statistics(
    model: RegressionModel, summary: Regression, lams: Array, points: Points
) -> Certificates:
    """`certify_regression` on sufficient statistics, allowing for their rounding."""
    certificates = certify_regression(model.replace(data=summary), lams, points)
    certificates.gaps += ROUNDING * (summary.null_value + points.coefs**2 @ summary.design.norms**2)
    return certificates
