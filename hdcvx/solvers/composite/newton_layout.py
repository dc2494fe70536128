"""What the factorizations of a Newton system share: its rows, their weights and its damping."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.linalg import sparse_rows

DAMPING = 1e-15
"""Added to the diagonal, relatively, so that unconstrained directions are solvable."""
MAX_COMPLIANCE = 1e100
MIN_PIVOT_RATIO = 1e-2

type Border = Sequence[tuple[Array, Array]]
"""Blocks of dense rows, each with its weights. A block may omit trailing columns of zeros."""


class Layout(NamedTuple):
    """The sparse rows, which of them are folded or retained, and the groups that are folded."""

    size: int
    rows: sparse_rows.SparseRows
    folded: Array
    retained: Array
    group_starts: Array
    group_stops: Array

    def get_matrix(self) -> sparse.csr_array:
        """All of the sparse rows."""
        indptr, indices, data = self.rows
        # SciPy may sort a matrix's entries in place.
        arrays = data.copy(), indices.astype(np.int32), indptr.astype(np.int32)
        return sparse.csr_array(arrays, (len(indptr) - 1, self.size))

    def assemble(self, weights: Weights, stride: int, lower: Array) -> None:
        """Add the folded matrix to `lower`, which holds entry i ≥ j at j·stride + i."""
        sparse_rows.add_row_products(*self.rows, self.folded, weights.diagonal, stride, lower)
        if len(self.group_starts):
            groups = self.group_starts, self.group_stops, weights.vector, weights.signs
            sparse_rows.add_group_products(*self.rows, *groups, stride, lower, np.zeros(self.size))


class Weights(NamedTuple):
    """The `Curvature` of all rows, with each row's sign."""

    diagonal: Array
    vector: Array
    signs: Array


def get_damping(diagonal: Array, border: Border) -> Array:
    """What makes each entry of a non-negative `diagonal` positive; refinement undoes it."""
    damping = DAMPING * diagonal
    if not diagonal.all():
        is_zero = diagonal == 0
        for rows, weights in border:
            columns = np.flatnonzero(is_zero[: rows.shape[1]])
            damping[columns] += 1e-10 * (np.abs(weights) @ rows[:, columns] ** 2)
        damping[damping == 0] = 1e-10 * (diagonal + damping)[damping > 0].min(initial=1.0)
    return damping


def get_pivot_scales(
    diagonal: Array, squares: Array | sparse.csr_array, compliances: Array
) -> Array:
    """The scales of dx and of the retained du, given the `squares` of the retained rows.

    A variable that only retained rows determine has a negligible diagonal. Scaling by that alone
    would make it the pivot, and lose the accuracy of those rows' equations.
    """
    compliances = np.abs(compliances)
    with np.errstate(divide="ignore", over="ignore"):
        curvatures = np.minimum(1 / compliances, MAX_COMPLIANCE) @ squares
    sizes = np.maximum(diagonal, MIN_PIVOT_RATIO * np.minimum(curvatures, diagonal.max()))
    return np.concatenate([sizes, compliances + squares @ (1 / sizes)]) ** -0.5


def get_compliances(weights: Array) -> Array:
    """The inverse of each weight, kept finite."""
    with np.errstate(divide="ignore"):
        compliances = 1 / weights
    return compliances.clip(-MAX_COMPLIANCE, MAX_COMPLIANCE, out=compliances)
