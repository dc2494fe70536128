"""The gap of least squares, alone or over an ℓ1 ball."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, get_gap_scale
from hdcvx.losses.least_squares import LeastSquares
from hdcvx.losses.regression import Regression


def estimate_loss_rounding(data: Regression, coef: Array, residual: Array) -> float:
    """The rounding error in the loss from large coefficients that cancel."""
    row_error = np.finfo(float).eps * np.linalg.norm(data.design.norms * coef)
    # The rows' errors have independent signs, so they add in quadrature.
    return float(3 * row_error * np.linalg.norm(data.weights * residual))


def certify_least_squares(data: LeastSquares, coef: Array, radius: float = np.inf) -> Certificate:
    """The smaller of the gap over the ball and the distance from the unconstrained minimum."""
    residual = data.y - data.design.apply(coef)
    objective = gap = float(residual**2 @ data.weights) / 2
    norm = np.abs(coef).sum()
    negative_gradient = data.design.apply_adjoint(data.weights * residual)
    scales = data.design.norms
    if radius < np.inf and objective > 0:
        # The dual point s·residual leaves (1 − s)²·objective + s·slack; take the best s.
        slack = abs(radius * np.abs(negative_gradient).max() - negative_gradient @ coef)
        gap = slack - slack**2 / (4 * objective) if slack < 2 * objective else objective
    # One coordinate step gains this much, so a decomposition cannot prove a smaller gap.
    min_gap = float(((negative_gradient / np.where(scales > 0, scales, np.inf)) ** 2).max()) / 2
    scale = get_gap_scale(objective, data.null_value)
    # A perfect fit needs no proof beyond its objective.
    should_decompose = gap > 1e-12 * scale and (data.space_is_cheap or min_gap <= 1e-6 * scale)
    if norm < radius * (1 - 1e-9) and data.can_decompose and should_decompose:
        gap = min(gap, data.space.compute_suboptimality(coef))
    gap += estimate_loss_rounding(data, coef, residual)
    return Certificate(
        objective,
        gap,
        scale,
        data.best_intercept(coef),
        violation=max(norm - radius, 0.0),
        feasible=bool(norm <= radius * (1 + 1e-12)),
    )
