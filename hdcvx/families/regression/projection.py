"""Making a dual point orthogonal to the unpenalised columns."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.gradients import (
    absorb_bounds,
    get_negative_gradients,
)
from hdcvx.families.regression.models import RegressionModel
from hdcvx.losses.regression import Regression

ROUNDING = 8 * np.finfo(float).eps
DENSE_PROJECTION_ENTRIES = 30_000_000


def compute_metric(data: Regression, eta: Array, duals: Array) -> Array:
    """Row weights under which a small correction keeps the dual point in its domain."""
    if data.loss.provides("clip_duals"):
        return np.abs(duals)  # A relative correction keeps each sign.
    if data.loss.residual_based or not data.loss.provides("gradient"):
        return np.ones_like(eta)
    # No floor: a gradient that has underflowed to zero is on the edge of that domain.
    return np.asarray(data.loss.curvature(eta, data.y))


def _solve_least_norm_correction(
    model: RegressionModel, columns: Array, roots: Array, rows: Array, target: Array
) -> Array:
    """The shortest δ with [columnsᵀ·roots, rowsᵀ] δ = target, orthogonal to the intercept."""
    data = model.data
    design = data.design
    n = len(roots)
    column_scales = np.where(design.norms[columns] > 0, design.norms[columns], 1.0)
    rhs = np.append(target / column_scales, 0.0)
    intercept_row = np.append(roots * data.intercept, np.zeros(len(rows)))
    if design.sparse and n * len(columns) > DENSE_PROJECTION_ENTRIES:
        import scipy.sparse as sp
        from scipy.sparse.linalg import lsqr

        submatrix = sp.hstack([design.matrix[:, columns].T * roots, sp.csr_array(rows.T)])
        system = sp.vstack([submatrix / column_scales[:, None], sp.csr_array(intercept_row[None])])
        return lsqr(system, rhs, atol=1e-15, btol=1e-15, conlim=1e14, iter_lim=2000)[0]
    submatrix = np.hstack([design.get_columns(columns) * roots, rows.T]) / column_scales[:, None]
    return np.linalg.lstsq(np.vstack([submatrix, intercept_row]), rhs, rcond=1e-14)[0]


def project_dual(
    model: RegressionModel,
    lam: Array,
    coef: Array,
    eta: Array,
    dual: Array,
    multiplier: Array | None,
    free: Array,
) -> tuple[Array, Array | None, Array] | None:
    """Project one fit's dual point to zero the gradient of the `free` columns; None on failure."""
    data = model.data
    affine = model.affine
    metric = compute_metric(data, eta[0], dual[0])
    roots = np.sqrt(data.weights * metric)
    rounding_scale = 1e-12 * data.design.norms[free] * np.sqrt(dual**2 @ data.weights)
    rounding_scale += 1e-12 * data.design.norms[free] * ROUNDING * np.sqrt(data.y**2 @ data.weights)
    fixed_mask = np.zeros(len(free), dtype=bool)
    if affine is not None:
        fixed_mask = (coef[0, free] == affine.lower[free]) | (coef[0, free] == affine.upper[free])
    for iteration in range(5):
        unclipped = get_negative_gradients(model, dual, multiplier)
        negative_gradients = absorb_bounds(model, coef, unclipped.copy(), lam)
        rounding = rounding_scale
        if multiplier is not None and affine is not None:
            rounding = rounding_scale + 1e-12 * (np.abs(multiplier[0]) @ abs(affine.rows))[free]
        violated_mask = np.abs(negative_gradients[0, free]) > rounding
        if not violated_mask.any() and iteration > 0:
            negative_gradients[0, free] = 0.0
            return dual, multiplier, negative_gradients
        fixed_mask &= ~violated_mask
        columns = free[~fixed_mask]
        rows = np.empty((0, np.count_nonzero(~fixed_mask)))
        if multiplier is not None and affine is not None:
            binding = np.flatnonzero(
                (np.arange(multiplier.size) < affine.equality_count) | (multiplier[0] > 0)
            )
            rows = affine.rows[binding][:, columns].toarray()
            column_scales = np.where(
                data.design.norms[columns] > 0, data.design.norms[columns], 1.0
            )
            row_norms = np.linalg.norm(rows / column_scales, axis=1)
            row_scales = np.linalg.norm(roots) / np.where(row_norms > 0, row_norms, np.inf)
            rows *= row_scales[:, None]
        delta = _solve_least_norm_correction(model, columns, roots, rows, unclipped[0, columns])
        dual = dual + np.divide(
            metric * delta[: roots.size], roots, out=np.zeros(roots.size), where=roots > 0
        )
        if multiplier is not None and affine is not None:
            multiplier = multiplier.copy()
            multiplier[0, binding] += row_scales * delta[roots.size :]
            # A constant column needs multipliers that cancel exactly; allow for delta's rounding.
            row_sizes = (row_scales @ abs(affine.rows[binding]))[free]
            rounding_scale = rounding_scale + ROUNDING * np.linalg.norm(delta) * row_sizes
            multiplier = affine.project_multipliers(multiplier)
    return None
