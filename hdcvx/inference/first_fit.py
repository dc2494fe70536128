"""The fit that is de-biased."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.inference.nodes import LassoFactory
from hdcvx.inference.sandwich import NoiseModel
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1
from hdcvx.problem import Problem

FIT_LAM_FACTOR = 0.7
"""The penalty, as a multiple of √(2 log p / n) times the residuals' root mean square."""
MAX_SUPPORT_FRACTION = 0.5
NOISE_RTOL = 0.05
MIN_WEIGHT = 0.1
"""Positive, so that the second fit exists even if its columns separate the classes."""
MAX_CLUSTER_ROUNDS = 3


def get_universal_lam(data: Regression) -> float:
    """√(2 log p / n), which bounds the correlations of the columns with noise."""
    n, p = data.design.shape
    return math.sqrt(2 * math.log(max(p, 2)) / n)


def estimate_score_inflation(data: Regression, residuals: Array, noise: NoiseModel) -> float:
    """The factor by which clusters raise the standard deviation of a typical column's score."""
    design = data.design
    if noise.clusters is None or not (residuals.any() and design.norms.any()):
        return 1.0
    weighted = noise.clusters.multiply(residuals).tocsr()
    sums = weighted @ design.matrix
    totals = weighted.sum(axis=1)
    # The columns' means are subtracted after squaring, so that sparse sums stay sparse.
    squares = (sums * sums).sum(axis=0) - design.means * (
        2 * (totals @ sums) - design.means * (totals @ totals)
    )
    design_effect = np.mean((squares / design.scales**2)[design.norms > 0]) / (
        residuals @ residuals
    )
    return math.sqrt(max(design_effect, 1.0))


def fit_linear_lasso(factory: LassoFactory, lam: float | None, noise: NoiseModel) -> Array:
    """The lasso at `lam`; by default a scaled lasso whose support is at most half the rows."""
    data = factory.hessian.data
    scales = factory.hessian.scales
    n = len(data.y)
    weights = np.ones(len(scales)) if lam is None else 1 / scales
    fit = factory.make_lasso(factory.hessian.correlate(data.y / n), data.y @ data.y / n, weights)
    if lam is not None:
        fit.solve(lam)
        return fit.coef / scales
    relative_lam = FIT_LAM_FACTOR * get_universal_lam(data)
    if noise.clusters is not None:
        inflation = 1.0
        for _ in range(MAX_CLUSTER_ROUNDS):
            fit.solve_scaled(relative_lam * inflation, NOISE_RTOL)
            residuals = data.y - data.design.apply(fit.coef / scales)
            inflation = estimate_score_inflation(data, residuals, noise)
        relative_lam *= inflation
    for _ in range(12):
        if noise.sigma is None:
            fit.solve_scaled(relative_lam)
        else:
            fit.solve(relative_lam * noise.sigma)
        if np.count_nonzero(fit.coef) <= max(MAX_SUPPORT_FRACTION * (n - data.intercept), 1):
            break
        relative_lam *= 1.3
    return fit.coef / scales


def fit_glm_lasso(data: Regression, lam: float | None, noise: NoiseModel) -> tuple[Array, Array]:
    """The lasso at `lam`, or by default a reweighted one, and its relative penalty weights.

    A Newton step cannot undo much shrinkage where the Hessian varies, so the default penalises
    the large coefficients of a scaled lasso less in a second fit (Zou and Li, 2008).
    """
    p = data.design.shape[1]
    if lam is not None:
        return Problem(data, L1(standardize=False), lam).solve().coef, np.ones(p)
    scales = data.design.scales
    relative_lam = FIT_LAM_FACTOR * get_universal_lam(data)
    coef = np.zeros(p)
    noise_level = math.inf
    for _ in range(10):
        eta = data.get_predictors(coef[None])[0][0]
        residuals = data.loss.gradient(eta, data.y)
        inflation = estimate_score_inflation(data, residuals, noise)
        residual_rms = inflation * math.sqrt(residuals**2 @ data.weights)
        if not 0 < residual_rms < (1 - NOISE_RTOL) * noise_level:
            break
        noise_level = residual_rms
        coef = Problem(data, L1(scales), relative_lam * noise_level).solve(warm_start=coef).coef
    if not coef.any():
        return coef, np.ones(p)
    lam = relative_lam * noise_level
    threshold = lam / (inflation * data.loss.curvature(eta, data.y) @ data.weights)
    weights = np.maximum(1 - np.abs(coef) * scales / threshold, MIN_WEIGHT)
    return Problem(data, L1(scales * weights), lam).solve(warm_start=coef).coef, weights
