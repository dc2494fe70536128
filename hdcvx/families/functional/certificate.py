"""The duality gap of functional regression.

The dual point is the weighted residual. The ridge makes the penalty's conjugate finite, so it needs
no shrinking: each curve's negative gradient is split into a part inside the group penalty's ball
and a remainder, which is the ridge's dual. The gap is the sum of the two Fenchel–Young terms.

The remainder is divided by the ridge, which magnifies the rounding error in the gradient of a
covariate on a very large scale. A dual point that cancels that error is then tried as well.
"""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, get_gap_scale
from hdcvx.families.functional.kernels import shrink_rows
from hdcvx.linalg.duality import get_shrink_factor
from hdcvx.losses.curves import Curves, Reduction

MAX_CURVATURE_RATIO = 1e14
"""Above this ratio of a covariate's squared norm to the ridge, rounding can dominate the gap."""


def get_threshold(data: Curves, lam: float) -> float:
    """The weight of ‖C_l‖ in half the objective."""
    return float(lam / (2 * np.sqrt(data.shape[1])))


def compute_negative_gradients(data: Curves, coords: Array) -> Array:
    """Minus half the gradient of the loss, with a row for each curve."""
    reduced = data.reduction
    return reduced.covariates @ (reduced.weights * reduced.residual(coords))


def certify_curves(
    data: Curves, coords: Array, lam: float, negative_gradients: Array
) -> Certificate:
    """The objective at `coords`, and its gap."""
    threshold = get_threshold(data, lam)
    lengths = np.linalg.norm(coords, axis=1)
    objective = data.reduction.value(coords) + 2 * threshold * float(lengths.sum())
    gap = _compute_penalty_gap(coords, negative_gradients, data.reduction.ridge, threshold)
    large = data.reduction.squared_norms > MAX_CURVATURE_RATIO * data.reduction.ridge.min()
    if large.any():
        rows = large & ((lengths > 0) | (np.linalg.norm(negative_gradients, axis=1) > threshold))
        gap = min(
            gap, _compute_corrected_gap(data.reduction, coords, negative_gradients, threshold, rows)
        )
    return Certificate(objective, gap, get_gap_scale(objective, data.null_value))


def _compute_penalty_gap(
    coords: Array, negative_gradients: Array, ridge: Array, threshold: float
) -> float:
    """The Fenchel–Young terms of the ridge and of the group penalty."""
    lengths = np.linalg.norm(coords, axis=1)
    subgradient = negative_gradients - ridge * shrink_rows(negative_gradients, ridge, threshold)
    subgradient *= get_shrink_factor(np.linalg.norm(subgradient, axis=1, keepdims=True), threshold)
    ridge_gap = ((negative_gradients - subgradient - ridge * coords) ** 2 / ridge).sum()
    norm_gap = np.maximum(threshold * lengths - (subgradient * coords).sum(axis=1), 0.0).sum()
    return float(ridge_gap + 2 * norm_gap)


def _compute_corrected_gap(
    reduced: Reduction, coords: Array, negative_gradients: Array, threshold: float, rows: Array
) -> float:
    """The gap at the nearest dual point that makes the curves in `rows` stationary.

    Subtracting v from the dual point adds Σ v²/weights, which is at most ‖step‖².
    """
    ridge = reduced.ridge
    directions = np.where(
        coords[rows].any(axis=1, keepdims=True), coords[rows], negative_gradients[rows]
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    errors = negative_gradients[rows] - ridge * coords[rows] - threshold * directions
    covariates = reduced.covariates * np.sqrt(reduced.weights.min(axis=1))
    norms = np.sqrt(reduced.squared_norms[rows])[:, None]
    step = np.linalg.lstsq(covariates[rows] / norms, errors / norms, rcond=1e-10)[0]
    correction = covariates @ step
    gap = np.sum(step**2) + np.sum((errors - correction[rows]) ** 2 / ridge)
    other_gradients = (negative_gradients - correction)[~rows]
    return float(gap) + _compute_penalty_gap(coords[~rows], other_gradients, ridge, threshold)
