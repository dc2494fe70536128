"""Degrees of freedom as tr H(H + C)⁺ on the support, for the loss's H and the penalty's C."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.multi.derivatives import compute_hessian
from hdcvx.families.regression.sorted.penalty import Slope
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.groups import GroupNorms, get_group_curvature
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.row_sparsity import RowSparsity

MAX_DENSE_DIMENSION = 1200
MAX_COLUMN_ENTRIES = 20_000_000


def count_degrees_of_freedom(
    data: MultiRegression, penalty: RowSparsity, lam: float, coef: Array
) -> float:
    """The count with the intercepts. On a large support, C is replaced by a multiple of I."""
    flat = penalty.flat
    output_count = data.shape[1]
    dimension = output_count - data.is_multinomial
    intercept_count = dimension * data.intercept
    indices = np.flatnonzero(coef)
    if lam and isinstance(flat, Slope):
        cluster_count = flat.count_degrees_of_freedom(coef.ravel())
        return intercept_count + min(cluster_count, _count_free_entries(coef, dimension))
    if not (indices.size and lam and isinstance(flat, (GroupNorms, ElasticNet))):
        return intercept_count + _count_free_entries(coef, dimension)
    columns, outputs = np.divmod(indices, output_count)
    norms = data.design.scales[columns]
    is_small = len(indices) <= MAX_DENSE_DIMENSION
    is_small &= len(indices) * len(data.weights) <= MAX_COLUMN_ENTRIES
    mean = data.loss.mean(data.get_predictors(coef[None])[0][0])
    # Both Hessians are for unit columns.
    if isinstance(flat, GroupNorms):
        factors = flat.factors[indices] / norms
        codes = flat.codes[indices]
        values = flat.factors[indices] * coef.ravel()[indices]
        if is_small:
            curvature = get_group_curvature(values, codes, flat.sizes) * np.outer(factors, factors)
        else:
            squares = np.maximum(np.bincount(codes, values**2)[codes], 1e-200)
            curvature = (
                flat.sizes[codes] / np.sqrt(squares) * (1 - values**2 / squares) * factors**2
            )
    else:
        curvature = flat.ridge[indices] / norms**2
        curvature = np.diag(curvature) if is_small else curvature
    if is_small:
        rows = data.design.get_columns(columns) / norms[:, None]
        return _compute_trace(data, rows, outputs, mean, lam * curvature)
    variance = float((mean * (1 - mean)).sum(axis=0) @ data.weights) / dimension
    ridge = lam * curvature.mean() / (variance if data.is_multinomial else 1.0)
    active = np.unique(columns)
    fraction = len(indices) / (len(active) * output_count)
    return intercept_count + fraction * dimension * _compute_ridge_trace(data, active, ridge)


def _count_free_entries(coef: Array, dimension: int) -> float:
    return float(np.minimum(np.count_nonzero(coef, axis=1), dimension).sum())


def _compute_trace(
    data: MultiRegression, rows: Array, outputs: Array, mean: Array, curvature: Array
) -> float:
    from scipy.linalg import cho_factor, cho_solve

    hessian = compute_hessian(data, rows, outputs, mean)
    curvature = np.pad(curvature, (0, len(hessian) - len(rows)))
    total = hessian + curvature + 1e-10 * np.eye(len(hessian))
    return float(cho_solve(cho_factor(total), hessian).trace())


def _compute_ridge_trace(data: MultiRegression, columns: Array, ridge: float) -> float:
    """The degrees of freedom of one ridge regression on the standardised `columns`."""
    if len(columns) * len(data.weights) > MAX_COLUMN_ENTRIES:
        return min(len(columns) / (1 + ridge), len(data.weights))
    rows = data.design.get_columns(columns) / data.design.scales[columns, None]
    rows *= np.sqrt(data.weights)
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    values = np.maximum(np.linalg.eigvalsh(gram), 0.0)
    return float(np.sum(values / (values + ridge + 1e-10)))
