"""The dense parts of a Newton system: a dense factorization, or the border of a sparse one."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.linalg.factors import Inverse, factor_dense
from hdcvx.solvers.composite.newton_layout import (
    DAMPING,
    Border,
    Layout,
    Weights,
    get_damping,
    get_pivot_scales,
)

MAX_CHOLESKY_DAMPING = 1e-6


def assemble_dense(layout: Layout, weights: Weights, border: Border) -> Array:
    """The lower triangle of the folded matrix with its border, in Fortran order."""
    from scipy.linalg import blas

    matrix = np.zeros((layout.size, layout.size), order="F")
    for rows, row_weights in border:
        scaled = rows * np.sqrt(np.abs(row_weights))[:, None]
        corner = matrix[: rows.shape[1], : rows.shape[1]]
        is_negative = row_weights < 0
        if is_negative.any():
            corner -= blas.dsyrk(1.0, scaled[is_negative].T, lower=True)
            scaled = scaled[~is_negative]
        if len(scaled):
            corner[:] = blas.dsyrk(1.0, scaled.T, 1.0, corner, lower=True, overwrite_c=True)
    flat = matrix.T.reshape(-1)
    layout.assemble(weights, layout.size, flat)
    diagonal = flat[:: layout.size + 1]
    diagonal += get_damping(np.abs(diagonal), ())
    return matrix


def factor_definite(lower: Array) -> Inverse:
    """By Cholesky's method, with as much more damping of `lower` as rounding makes necessary."""
    from scipy.linalg import blas, lapack

    damping = DAMPING
    root, info = lapack.dpotrf(lower, lower=True, clean=False)
    while info:
        damping *= 30
        if damping > MAX_CHOLESKY_DAMPING:
            return factor_augmented(lower, np.zeros((0, len(lower))), np.zeros(0))
        np.fill_diagonal(lower, np.diagonal(lower) * (1 + damping))
        root, info = lapack.dpotrf(lower, lower=True, clean=False)
    return lambda b: blas.dtrsv(root, blas.dtrsv(root, b, lower=1), lower=1, trans=1)


def factor_augmented(lower: Array, rows: Array, compliances: Array) -> Inverse:
    """By LU, for the matrix that `lower` stands for with retained `rows` beside it."""
    size = len(lower)
    matrix = np.zeros((size + len(rows), size + len(rows)))
    matrix[:size, :size] = lower
    matrix[size:, :size] = rows
    matrix += matrix.T
    sizes = np.abs(np.diagonal(lower))
    np.fill_diagonal(matrix, np.concatenate([np.diagonal(lower), -compliances]))
    scales = get_pivot_scales(sizes, rows**2, compliances)
    return _factor_scaled(matrix, scales)


def _factor_scaled(matrix: Array, scales: Array) -> Inverse:
    matrix *= scales
    matrix *= scales[:, None]
    inverse = factor_dense(matrix.T)
    return lambda b: inverse(b * scales) * scales


def add_border(core: Inverse, core_size: int, border: Border, is_retained: Array) -> Inverse:
    """The inverse with the border's rows. The du of those that are retained are the last unknowns.

    A stiff row must be retained: its weight would magnify the rounding error of its shift.
    """
    weights = np.concatenate([weights for _, weights in border])
    roots = np.sqrt(np.abs(weights))
    rows = np.zeros((len(weights), core_size))
    first = 0
    for block, _ in border:
        span = slice(first, first + len(block))
        np.multiply(block, roots[span, None], out=rows[span, : block.shape[1]])
        first = span.stop
    responses = core(rows.T)
    matrix = rows @ responses
    scales = (1 + np.abs(np.diagonal(matrix))) ** -0.5
    matrix += np.diag(np.where(weights < 0, -1.0, 1.0))
    schur = _factor_scaled(matrix, scales)

    def solve(rhs: Array) -> Array:
        unknowns = core(rhs[:core_size])
        residuals = rows @ unknowns
        residuals[is_retained] -= roots[is_retained] * rhs[core_size:]
        multipliers = schur(residuals)
        return np.concatenate(
            [unknowns - responses @ multipliers, (roots * multipliers)[is_retained]]
        )

    return solve
