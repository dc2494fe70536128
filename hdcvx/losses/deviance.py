"""The per-row constant that turns a loss into half its deviance."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.loss import Loss
from hdcvx.losses.offset import split_offset

MAX_BRACKET_STEPS = 20


def compute_saturated_losses(loss: Loss, y: Array, eta: Array) -> Array:
    """Each row's infimum over the predictor, or its loss at `eta` where the infimum is −inf.

    It is 0 for a loss of the residual, whose infimum is the same in every row.
    """
    loss, offset = split_offset(loss)
    eta = eta + offset
    if loss.residual_based or not (loss.provides("value") or loss.provides("cvxpy")):
        return np.zeros(len(y))
    with np.errstate(all="ignore"):
        if loss.provides("conjugate"):
            infima = -loss.conjugate(np.zeros(len(y)), y)
        else:
            infima = _minimize_rows(loss, y, eta)
    finite_mask = np.isfinite(infima)
    return infima if finite_mask.all() else np.where(finite_mask, infima, loss.value(eta, y))


def _minimize_rows(loss: Loss, y: Array, eta: Array) -> Array:
    from scipy.optimize.elementwise import bracket_minimum, find_minimum

    def evaluate_loss(predictors: Array, responses: Array) -> Array:
        predictors, responses = np.broadcast_arrays(predictors, responses)
        values = loss.value(predictors.ravel(), responses.ravel())
        return np.nan_to_num(values, nan=1e300, posinf=1e300).reshape(predictors.shape)

    step = np.abs(eta) / 2 + (eta == 0)
    bracket = bracket_minimum(
        evaluate_loss, eta, xl0=eta - step, xr0=eta + step, args=(y,), maxiter=MAX_BRACKET_STEPS
    )
    minimum = find_minimum(evaluate_loss, bracket.bracket, args=(y,))
    # Without a bracket the loss either approaches an asymptote or is unbounded below.
    lowest, second, _ = np.sort(bracket.f_bracket, axis=0)
    asymptotes = np.where(np.isclose(lowest, second), lowest, -np.inf)
    return np.where(bracket.success, np.fmin(minimum.f_x, lowest), asymptotes)
