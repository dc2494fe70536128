"""Shrunken row and column effects of a partly observed matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hdcvx._utils.inputs import Array
from hdcvx.operators.matrices import Entries, LowRank

MAX_ROUNDS = 50
SHRINKAGE_RTOL = 1e-3
MIN_SHRINKAGE = 1e-6
MAX_SHRINKAGE = 1e8


class Effects(NamedTuple):
    """The matrix rows[i] + columns[j], and the ridge weights that shrank its two parts."""

    rows: Array
    columns: Array
    row_shrinkage: float
    column_shrinkage: float
    degrees_of_freedom: float

    def get_entries(self, rows: Array, columns: Array) -> Array:
        """The entries at paired indices."""
        return self.rows[rows] + self.columns[columns]

    def to_dense(self) -> Array:
        return self.rows[:, None] + self.columns


@dataclass(frozen=True, eq=False)
class EffectsFit:
    """`effects` plus `low_rank`, as a matrix that is formed only on request."""

    effects: Effects
    low_rank: LowRank

    @property
    def shape(self) -> tuple[int, int]:
        return self.low_rank.shape

    def __getitem__(self, indices: tuple[Array, Array]) -> Array:
        return self.low_rank.get_entries(*indices) + self.effects.get_entries(*indices)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        dense = np.asarray(self.low_rank)
        dense += self.effects.rows[:, None]
        dense += self.effects.columns
        return np.asarray(dense, dtype=dtype)


def estimate_effects(entries: Entries, intercept: bool) -> Effects:
    """The a and c that minimise Σ (Y − μ − a_i − c_j)² + κ_r‖a‖² + κ_c‖c‖², with μ = 0 or free.

    Each κ is the noise variance over the variance of its effects. The variances come from
    Schall's (1991) iteration for a mixed model, with the leverage n/(n + κ) for an effect of n
    entries.
    """
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, cg

    row_count, column_count = entries.shape
    y = entries.center()[0].values if intercept else entries.values
    scale = float(np.abs(y).max(initial=0.0))
    if not scale:
        return Effects(
            np.zeros(row_count), np.zeros(column_count), MAX_SHRINKAGE, MAX_SHRINKAGE, 0.0
        )
    y = y / scale
    size = row_count + column_count
    indices = np.column_stack([entries.rows, row_count + entries.columns.astype(np.intp)])
    design = sparse.csr_array(
        (np.ones(indices.size), indices.ravel(), 2 * np.arange(y.size + 1)), (y.size, size)
    )
    gram = sparse.csr_array(design.T @ design)
    counts = gram.diagonal()
    mean_weights = counts / y.size * intercept
    rhs = y @ design
    sides = np.repeat([0, 1], entries.shape)

    def solve_ridge(ridge: Array, start: Array, rtol: float) -> Array:
        system = LinearOperator(
            (size, size), lambda v: gram @ v + ridge * v - counts * (mean_weights @ v), dtype=float
        )
        jacobi = sparse.diags_array(1 / (counts + ridge))
        return cg(system, rhs, start, rtol=rtol, maxiter=1000, M=jacobi)[0]

    shrinkage = np.ones(2)
    effects = np.zeros(size)
    for _ in range(MAX_ROUNDS):
        effects = solve_ridge(shrinkage[sides], effects, 1e-8)
        residual = y - design @ effects + mean_weights @ effects
        leverages = np.bincount(sides, counts / (counts + shrinkage[sides]))
        noise_variance = residual @ residual / max(y.size - leverages.sum(), 1.0)
        variances = np.bincount(sides, effects**2) / leverages
        updated = np.clip(noise_variance / (variances + 1e-300), MIN_SHRINKAGE, MAX_SHRINKAGE)
        if np.allclose(updated, shrinkage, rtol=SHRINKAGE_RTOL, atol=0):
            break
        shrinkage = updated
    effects = scale * solve_ridge(shrinkage[sides], effects, 1e-12)
    row_shrinkage, column_shrinkage = shrinkage.tolist()
    rows, columns = np.split(effects, [row_count])
    return Effects(rows, columns, row_shrinkage, column_shrinkage, float(leverages.sum()))
