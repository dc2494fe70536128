"""Moving a change point in a regression to the best split of a two-sided group lasso."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.factories import group_lasso
from hdcvx.families.segmentation.regression_family import get_column_rms
from hdcvx.families.segmentation.regression_solution import RegressionSegments


def estimate_zeta(fit: RegressionSegments) -> float:
    """σ √(2 log p) for columns of unit root mean square, with σ from the fit's residuals."""
    data = fit.problem.data
    residual_df = max(fit.problem.penalty.row_count - int(np.count_nonzero(fit.segment_coefs)), 1)
    variance = data.value(fit.point.coef) / residual_df
    mean_square = np.median(get_column_rms(data)) ** 2
    # After a perfect fit, a ζ of the size of rounding would leave the group lasso ill-posed.
    variance = max(variance, 1e-6 * np.mean(data.y[data.observed] ** 2))
    return math.sqrt(2 * math.log(data.shape[1]) * variance * mean_square)


def find_best_split(X: Array, y: Array, zeta: float, intercept: bool, initial_split: int) -> int:
    """The η that minimises the two sides' squared error plus ζ Σ_j √(η b1_j² + (m − η) b2_j²).

    Each fit's residual bounds every other split from below, so few splits need a fit.
    """
    m, p = X.shape
    bounds = np.zeros(m - 1)
    groups = np.tile(np.arange(p), 2)
    best_split = initial_split
    min_objective = math.inf
    split = initial_split
    start = None
    while bounds[split - 1] < min_objective * (1 - 1e-8):
        design = np.zeros((m, 2 * p))
        target = y.copy()
        for side, row_slice in enumerate([slice(split), slice(split, m)]):
            centered = X[row_slice] - intercept * X[row_slice].mean(axis=0)
            design[row_slice, side * p : (side + 1) * p] = centered / math.sqrt(len(centered))
            target[row_slice] -= intercept * y[row_slice].mean()
        lam = zeta / (2 * m * math.sqrt(2))
        fit = group_lasso(design, target, lam, groups, intercept=False).solve(
            tol=1e-8, warm_start=start
        )
        if 2 * m * fit.objective < min_objective * (1 - 1e-8):
            best_split = split
            min_objective = 2 * m * fit.objective
        start = fit.coef
        bounds = np.maximum(
            bounds, _compute_dual_values(X, y, target - design @ start, zeta, intercept)
        )
        bounds[split - 1] = math.inf
        split = 1 + int(bounds.argmin())
    return best_split


def _compute_dual_values(X: Array, y: Array, u: Array, zeta: float, intercept: bool) -> Array:
    """For each split, 2uᵀy − ‖u‖² once u is centred on each side and scaled to be feasible."""
    columns = np.column_stack([X, y, u])
    sizes = np.arange(1, len(y))[:, None]
    sides = []
    for order in (slice(None), slice(None, None, -1)):
        products = np.cumsum((columns * u[:, None])[order], axis=0)[:-1]
        if intercept:
            sums = np.cumsum(columns[order], axis=0)[:-1]
            products -= sums * sums[:, -1:] / sizes
        products[:, :-2] /= np.sqrt(sizes)
        sides.append(products[order])
    dual_norms = np.hypot(sides[0][:, :-2], sides[1][:, :-2]).max(axis=1)
    overlap, square = (sides[0][:, -2:] + sides[1][:, -2:]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.nan_to_num(np.fmin(overlap / square, zeta / (2 * dual_norms)), posinf=0.0).clip(
            0.0
        )
    return scale * (2 * overlap - scale * square)
