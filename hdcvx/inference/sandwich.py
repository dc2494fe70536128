"""The de-biasing step, with standard errors from the influence of each row or cluster."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.families.regression.hessian import Hessian
from hdcvx.losses.cox_regression import CoxRegression

MAX_LEVERAGE = 1 - 1e-8


class NoiseModel(NamedTuple):
    """What is assumed about the noise. With neither field, the rows are independent.

    Attributes:
        sigma: A known, constant standard deviation.
        clusters: The G × n indicator matrix of independent clusters.
    """

    sigma: float | None = None
    clusters: SparseArray | None = None


class Correction(NamedTuple):
    """How much of the data the first fit used, which its residuals understate.

    Attributes:
        parameter_count: Its degrees of freedom, with the intercept.
        leverages: Each row's leverage, if the fit is unpenalised.
        step_size: The multiple of the Newton step that removes a lasso's bias.
    """

    parameter_count: int
    leverages: Array | None = None
    step_size: float = 1.0


class Step(NamedTuple):
    """For each direction, in the units of the scaled Hessian.

    Attributes:
        change: What to add to the first fit.
        std_error: That of the result.
        degrees_of_freedom: Those of `std_error`.
        influence: A matrix whose rows have the correlations of the results as their cosines.
    """

    change: Array
    std_error: Array
    degrees_of_freedom: Array | float
    influence: Array


def compute_step(
    hessian: Hessian, directions: Array | SparseArray, noise: NoiseModel, correction: Correction
) -> Step:
    """Take a Newton step with `directions` as rows of the inverse Hessian."""
    count = directions.shape[0]
    n = len(hessian.residuals)
    unit_count = n if noise.clusters is None else noise.clusters.shape[0]
    residual_df = max(n - correction.parameter_count, 1)
    change, model_variances, effective_counts = np.empty((3, count))
    influence = np.empty((count, unit_count))
    for batch in hessian.iterate_batches(count):
        rows = directions[batch]
        predictors = hessian.make_predictors(
            rows if isinstance(rows, np.ndarray) else rows.toarray()
        )
        scores = hessian.compute_scores(predictors)
        change[batch] = scores.sum(axis=1)
        model_variances[batch] = np.vecdot(predictors, hessian.apply(predictors)) / n
        shares = predictors**2 * hessian.curvatures
        if noise.sigma is not None:
            influence[batch] = predictors * (noise.sigma / n)
        elif noise.clusters is None:
            influence[batch] = _adjust_row_scores(hessian, predictors, scores, correction)
        else:
            influence[batch] = scores @ noise.clusters.T
            shares = shares @ noise.clusters.T
        # Satterthwaite's approximation: a few influential rows or clusters give a noisy variance.
        squared_shares = np.maximum(np.vecdot(shares, shares), np.finfo(float).tiny)
        effective_counts[batch] = shares.sum(axis=1) ** 2 / squared_shares

    variances = np.vecdot(influence, influence)
    degrees_of_freedom: Array | float = math.inf
    if noise.sigma is not None:
        variances *= correction.step_size
    else:
        degrees_of_freedom = np.clip(effective_counts, 1, min(residual_df, max(unit_count - 1, 1)))
        if noise.clusters is not None:
            variances *= unit_count / (unit_count - 1)
        if noise.clusters is not None or correction.leverages is None:
            variances *= (n - 1) / residual_df * correction.step_size
        if correction.leverages is None and not hessian.is_constant:
            # A column whose rows have no events has small scores, but is not known precisely.
            variances = np.maximum(variances, model_variances * correction.step_size)
    return Step(
        change * correction.step_size, np.sqrt(variances), degrees_of_freedom, _compress(influence)
    )


def _adjust_row_scores(
    hessian: Hessian, predictors: Array, scores: Array, correction: Correction
) -> Array:
    """The HC2 scores, whose squares are unbiased if the variance is the model's."""
    leverages = correction.leverages
    if leverages is None or isinstance(hessian.data, CoxRegression):
        return scores
    n = len(leverages)
    adjusted = scores / np.sqrt(1 - np.minimum(leverages, MAX_LEVERAGE))
    exact_mask = leverages > MAX_LEVERAGE
    if exact_mask.any():
        # A row that is fitted exactly has no residual, so it takes the pooled variance.
        pearson_sum = np.sum(hessian.residuals**2 / np.maximum(hessian.curvatures, 1e-300))
        dispersion = pearson_sum / max(n - correction.parameter_count, 1)
        stds = np.sqrt(dispersion * hessian.curvatures[exact_mask])
        adjusted[:, exact_mask] = predictors[:, exact_mask] * stds / n
    return adjusted


def _compress(influence: Array) -> Array:
    """A matrix with unit or zero rows, the same cosines, and no more columns than rows."""
    norms = np.linalg.norm(influence, axis=1)
    influence /= np.where(norms > 0, norms, 1.0)[:, None]
    if influence.shape[1] <= len(influence):
        return influence
    values, vectors = np.linalg.eigh(influence @ influence.T)
    return vectors * np.sqrt(np.maximum(values, 0.0))
