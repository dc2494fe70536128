"""The first-order conditions of a regression with a concave penalty."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.families.regression.descent.search import compute_null_dual_norm
from hdcvx.families.regression.gradients import get_loss_negative_gradients
from hdcvx.losses.regression import Regression
from hdcvx.penalties.concave import FoldedConcave
from hdcvx.penalties.sparsity import get_reciprocal

type ConcaveModel = Model[Regression, FoldedConcave]

MIN_RELATIVE_LAM = 1e-7
"""Below this fraction of a gradient's scale, tol·λ is less than the gradient's rounding error."""


class Conditions(NamedTuple):
    """One row or entry for each fit."""

    objectives: Array
    intercepts: Array
    residuals: Array
    """The violation in each column, over its unit."""


def get_gradient_scales(model: ConcaveModel) -> Array:
    """For each column, a bound on its gradient at the null fit."""
    if "gradient_scales" not in model.cache:
        data = model.data
        model.cache["gradient_scales"] = compute_null_dual_norm(data) * data.design.norms
    return model.cache["gradient_scales"]


def compute_units(model: ConcaveModel, lam: float, columns: Array | slice = slice(None)) -> Array:
    """What a column's violation is relative to: λ, in the units of the penalised coefficient."""
    floors = MIN_RELATIVE_LAM * get_gradient_scales(model)[columns]
    return np.maximum(lam * model.penalty.scales[columns], floors)


def evaluate_conditions(model: ConcaveModel, lams: Array, coefs: Array) -> Conditions:
    """The conditions at each row of `coefs`, with its best intercept, from the data alone."""
    data = model.data
    penalty = model.penalty
    eta, centered_intercepts = data.get_predictors(coefs)
    objectives = np.array(data.loss.total(eta, data.y, data.weights))
    duals = data.loss.total_gradient(eta, data.y, data.weights)
    residuals = get_loss_negative_gradients(data, duals)
    for row, (lam, coef) in enumerate(zip(lams.tolist(), coefs, strict=True)):
        objectives[row] += penalty.total(coef, lam)
        residuals[row] = penalty.make_spline(lam).compute_residuals(coef, residuals[row])
        residuals[row] *= get_reciprocal(compute_units(model, lam))
    fixed = penalty.fixed_zero_indices
    residuals[:, fixed] = np.where(coefs[:, fixed] == 0, 0.0, np.inf)
    return Conditions(objectives, data.get_intercepts(coefs, centered_intercepts), residuals)
