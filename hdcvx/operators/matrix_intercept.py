"""The constant to subtract from a matrix so that the remainder has a small nuclear norm."""

import math
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.matrices import LowRank, compute_mean

_QUADRATURE_NODES = np.exp(np.arange(-45.0, 38.0, 0.3))
"""For the trapezoid rule in log t, whose error at this spacing is exp(−π²/0.3)."""


def split_intercept(matrix: LowRank | Array) -> LowRank:
    """The same matrix as intercept + M, with the intercept that minimises ‖M‖_*."""
    if not isinstance(matrix, LowRank):
        mean = compute_mean(matrix.ravel())
        matrix = replace(LowRank.from_matrix(matrix - mean), intercept=mean)
    if not matrix.rank:
        return matrix
    return matrix.with_intercept(matrix.intercept + _find_best_shift(matrix))


def shrink_with_intercept(matrix: Array, threshold: float) -> LowRank:
    """The intercept + M that minimises ½‖matrix − intercept − M‖² + threshold·‖M‖_*."""
    from scipy.optimize import brentq

    mean = compute_mean(matrix.ravel())
    centered = matrix - mean

    def sum_residuals(shift: float) -> float:
        shifted = centered - shift
        return float(np.sum(shifted - np.asarray(LowRank.from_matrix(shifted).shrink(threshold))))

    shift = 0.0
    if threshold > 0:
        radius = 2 * (np.linalg.norm(centered, "nuc") + threshold) / math.sqrt(matrix.size)
        shift = brentq(sum_residuals, -radius, radius, xtol=1e-15 * radius, disp=False)
    return replace(LowRank.from_matrix(centered - shift).shrink(threshold), intercept=mean + shift)


def _find_best_shift(fit: LowRank) -> float:
    """The b that minimises ‖M − b‖_*, for the low-rank part M of `fit`, with one decomposition.

    In bases that start with the constant vectors, M is [[a, pᵀ], [q, diag(d)]] and b changes only
    a. The derivative of the norm in a is the first entry of the polar factor, which by a Schur
    complement is (2/π) ∫₀^∞ (a − g) / ((a − g)² + t²(1 + P)(1 + Q)) dt. There g, P and Q are the
    sums of pqd, p² and q², each term divided by d² + t².
    """
    from scipy.optimize import bisect

    norm = fit.singular_values.sum()
    row_count, column_count = fit.shape
    left = fit.left * (fit.singular_values / norm)
    left_mean = left.mean(axis=0)
    right_mean = fit.right.mean(axis=0)
    left = left - left_mean
    right = fit.right - right_mean
    core = LowRank.from_product(left, right)
    squared_nodes = _QUADRATURE_NODES**2
    resolvent = 1 / (core.singular_values**2 + squared_nodes[:, None])

    def expand_border(border: Array, basis: Array) -> tuple[Array, Array]:
        coordinates = border @ basis
        remainder = np.sum((border - basis @ coordinates) ** 2)
        return coordinates, 1 + resolvent @ coordinates**2 + remainder / squared_nodes

    p, row_factor = expand_border(math.sqrt(row_count) * right @ left_mean, core.right)
    q, column_factor = expand_border(math.sqrt(column_count) * left @ right_mean, core.left)
    g = resolvent @ (p * q * core.singular_values)
    damping = squared_nodes * row_factor * column_factor

    def compute_derivative(a: float) -> float:
        return float(_QUADRATURE_NODES @ ((a - g) / ((a - g) ** 2 + damping)))

    # The norm is at least |a|, and is 1 at the current a, so the minimiser lies in [−1, 1].
    best_a = bisect(compute_derivative, -2.0, 2.0, xtol=1e-17)
    return float(norm * (left_mean @ right_mean - best_a / math.sqrt(row_count * column_count)))
