"""The linear system  Σ B_kᵀ du_k = rhs,  du_k = W_k (B_k dx + shift_k),  for fixed maps B_k.

Rows are treated by their length. Short ones are folded into Σ BᵀWB. Longer sparse ones keep du as
an unknown, since folding would square their condition number. Dense ones are folded where x is
short, and otherwise form a border that is solved through its Schur complement.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Groups
from hdcvx.linalg import sparse_rows
from hdcvx.linalg.factors import Inverse
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite import newton_dense
from hdcvx.solvers.composite.newton_cores import make_sparse_core
from hdcvx.solvers.composite.newton_layout import Border, Layout, Weights, get_compliances

MAX_DENSE_ENTRIES = 100_000_000
SMALL_SIZE = 120
"""Up to this many unknowns, a dense factorization costs less than a sparse one's set-up."""
MAX_DENSE_PIVOTED_SIZE = 1000
MAX_FOLDED_GROUP_ENTRIES = 64
MAX_BANDED_ROW_ENTRIES = 8


class Direction(NamedTuple):
    """dx, and for each map B·dx and du."""

    x: Array
    arguments: list[Array]
    duals: list[Array]


type Solve = Callable[[Array, Sequence[Array]], Direction]


class NewtonSystem:
    """Chooses a dense, banded or sparse factorization once, and factors it for each W."""

    def __init__(
        self,
        maps: Sequence[AffineMap],
        groups: Sequence[Groups | None],
        is_stiff: Sequence[bool],
        is_pivoted: bool = False,
    ) -> None:
        """`groups` are those of each map's `Curvature`; a stiff map's W may grow without bound.

        A pivoted system is slower, and accurate where weights differ by more than 10¹⁶. If small,
        it is dense and retains the rows of largest weight; otherwise it retains stiff differences.
        """
        self.is_pivoted = is_pivoted
        self.size = maps[0].column_count
        counts = [each.row_count for each in maps]
        self.slices = [
            slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])
        ]
        """The rows of each map, among those of all."""
        _require_storable(sum(each.row_count for each in maps if each.products) * self.size)
        self._rows = sparse_rows.stack_rows([m.row_count if m.products else m.matrix for m in maps])
        self._dense = [
            (rows, _trim_columns(each.to_dense()))
            for each, rows in zip(maps, self.slices, strict=True)
            if each.products
        ]
        is_dense = np.repeat([bool(each.products) for each in maps], counts)
        folded, retained = self._classify_rows(np.repeat(is_stiff, counts), is_dense)
        small_groups = self._classify_groups(groups, is_dense)
        self._layout = Layout(self.size, self._rows, folded, retained, *small_groups)
        self._is_grouped = np.repeat([each is not None for each in groups], counts)
        self._core = None if self.is_dense else make_sparse_core(self._layout)
        self.is_banded = self._core is not None and self._core.is_banded
        """Whether a factorization takes time in proportion to the unknowns."""
        self._border_rows = np.concatenate([np.flatnonzero(is_dense), self._long_rows])
        if not self.is_dense:
            border = self._border_rows
            retained = np.concatenate([retained, border[~self._is_grouped[border]]])
        self._retain(retained)

    @functools.cached_property
    def _matrix(self) -> sparse.csr_array:
        return self._layout.get_matrix()

    @functools.cached_property
    def _coupling_squares(self) -> Array:
        """The squared norm of each row that couples variables and is in no group."""
        squares = self._matrix.power(2).sum(axis=1) * (np.diff(self._rows.indptr) > 1)
        for rows, matrix in self._dense:
            squares[rows] = np.einsum("ij,ij->i", matrix, matrix)
        return squares * ~self._is_grouped

    def _retain(self, indices: Array) -> None:
        self._retained_count = len(indices)
        is_run = len(indices) and (np.diff(indices) == 1).all()
        self._retained = slice(indices[0], indices[-1] + 1) if is_run else indices
        if self.is_dense and len(indices):
            self._retained_rows = self._matrix[indices].toarray()
            for rows, matrix in self._dense:
                inside = (rows.start <= indices) & (indices < rows.stop)
                self._retained_rows[inside, : matrix.shape[1]] = matrix[
                    indices[inside] - rows.start
                ]

    def _classify_rows(self, is_stiff: Array, is_dense: Array) -> tuple[Array, Array]:
        """Gather the long rows, and return the indices of the folded and the retained ones."""
        indptr, indices, data = self._rows
        lengths = np.diff(indptr)
        is_long = lengths > 40 + math.sqrt(self.size)
        is_wide = lengths > MAX_BANDED_ROW_ENTRIES
        border_count = int(np.count_nonzero(is_long | is_dense))
        wide_count = min(int(np.count_nonzero(is_wide)), 3000)
        small_size = MAX_DENSE_PIVOTED_SIZE if self.is_pivoted else SMALL_SIZE
        self.is_dense = self.size <= max(small_size, 3 * border_count, wide_count)
        is_retained = (lengths > (1 if self.is_pivoted else 2)) & ~is_long & (is_stiff | is_wide)
        if self.is_dense:
            _require_storable(self.size**2)
            is_long = is_wide & (lengths > 0.15 * self.size)
            is_retained &= ~is_wide
            if self.is_pivoted or np.count_nonzero(is_retained) > max(self.size, SMALL_SIZE):
                is_retained[:] = False
        self._long_rows = np.flatnonzero(is_long)
        _require_storable(len(self._long_rows) * self.size)
        self._long = np.zeros((len(self._long_rows), self.size))
        if len(self._long_rows):
            entries = np.repeat(is_long, lengths)
            ranks = np.repeat(np.arange(len(self._long_rows)), lengths[is_long])
            self._long[ranks, indices[entries]] = data[entries]
        folded = np.flatnonzero(~(is_retained | is_long | is_dense))
        return folded.astype(np.uint32), np.flatnonzero(is_retained)

    def _classify_groups(
        self, groups: Sequence[Groups | None], is_dense: Array
    ) -> tuple[Array, Array]:
        """Each group adds one rank-one matrix. Returns the bounds of those that are folded."""
        bounds = [
            (rows.start + each.starts, rows.start + each.starts + each.sizes)
            for each, rows in zip(groups, self.slices, strict=True)
            if each is not None
        ]
        starts, stops = self._group_bounds = np.hstack([np.zeros((2, 0), dtype=int), *bounds])
        counts = self._rows.indptr[stops] - self._rows.indptr[starts]
        is_small = ((counts <= MAX_FOLDED_GROUP_ENTRIES) | self.is_dense) & ~is_dense[starts]
        self._large_starts = starts[~is_small]
        if len(self._large_starts):
            large = Groups((stops - starts)[~is_small])
            _require_storable(len(large.sizes) * self.size)
            rows = large.expand(self._large_starts - large.starts) + np.arange(len(large.labels))
            self._large_members = sparse.csr_array(
                (np.ones(len(rows)), (large.labels, rows)), (len(large.sizes), len(is_dense))
            )
        return starts[is_small], stops[is_small]

    def apply(self, x: Array) -> Array:
        """B·x, for the rows of all maps."""
        result = np.empty(self.slices[-1].stop)
        sparse_rows.multiply_rows(*self._rows, x, result)
        for rows, matrix in self._dense:
            result[rows] = matrix @ x[: matrix.shape[1]]
        return result

    def get_residual(self, rhs: Array, dual: Array) -> Array:
        """rhs − Bᵀ·dual, for the rows of all maps."""
        result = np.array(rhs, dtype=float)
        sparse_rows.subtract_adjoint(*self._rows, dual, result)
        for rows, matrix in self._dense:
            result[: matrix.shape[1]] -= dual[rows] @ matrix
        return result

    def _get_border(self, weights: Weights) -> Border:
        blocks = [(matrix, weights.diagonal[rows]) for rows, matrix in self._dense]
        if len(self._long_rows):
            blocks.append((self._long, weights.diagonal[self._long_rows]))
        if len(self._large_starts):
            members = sparse.csr_array(self._large_members * weights.vector)
            sums = (members @ self._matrix).toarray()
            for rows, matrix in self._dense:
                sums[:, : matrix.shape[1]] += members[:, rows] @ matrix
            blocks.append((sums, weights.signs[self._large_starts]))
        return blocks

    def _factor_weights(self, weights: Weights) -> Inverse:
        """The inverse. It leaves 0 as the weight of each retained row, which is not folded."""
        if self.is_pivoted and self.is_dense:
            sizes = weights.diagonal * self._coupling_squares
            largest = np.argsort(sizes)[-self.size :]
            self._retain(np.sort(largest[sizes[largest] > 0]))
        self._retained_weights = weights.diagonal[self._retained].copy()
        if self._core is None:
            weights.diagonal[self._retained] = 0.0
            lower = newton_dense.assemble_dense(self._layout, weights, self._get_border(weights))
            if not self._retained_count:
                return newton_dense.factor_definite(lower)
            compliances = get_compliances(self._retained_weights)
            return newton_dense.factor_augmented(lower, self._retained_rows, compliances)
        border = self._get_border(weights)
        inverse = self._core.factor(weights, border)
        if border:
            is_retained = np.pad(~self._is_grouped[self._border_rows], (0, len(self._large_starts)))
            core_size = self.size + len(self._layout.retained)
            inverse = newton_dense.add_border(inverse, core_size, border, is_retained)
        weights.diagonal[self._retained] = 0.0
        return inverse

    def set_curvatures(self, curvatures: Sequence[Curvature]) -> None:
        """Factor the system for `solve`, with these as W."""
        diagonal = np.concatenate([each.diagonal for each in curvatures], dtype=float)
        vector, signs = np.zeros((2, len(diagonal) if self._group_bounds.size else 0))
        for curvature, rows in zip(curvatures, self.slices, strict=True):
            if curvature.vector is not None:
                vector[rows] = curvature.vector
                signs[rows] = curvature.sign
        self._weights = Weights(diagonal, vector, signs)
        self._inverse = self._factor_weights(self._weights)

    def _apply_folded(self, values: Array) -> Array:
        diagonal, vector, signs = self._weights
        result = diagonal * values
        if len(vector):
            starts, stops = self._group_bounds
            sparse_rows.add_low_rank(starts, stops, vector, signs, values, result)
        return result

    def solve(self, rhs: Array, shift: Array | None = None) -> tuple[Array, Array, Array]:
        """dx, B·dx and du for the rows of all maps, without refinement."""
        if shift is not None:
            shifted_du = self._apply_folded(shift)
            rhs = self.get_residual(rhs, shifted_du)
        if self._retained_count:
            lower = np.zeros(self._retained_count) if shift is None else -shift[self._retained]
            rhs = np.concatenate([rhs, lower])
        unknowns = self._inverse(rhs)
        dx = unknowns[: self.size]
        dz = self.apply(dx)
        du = self._apply_folded(dz)
        if shift is not None:
            du += shifted_du
        if self._retained_count:
            du[self._retained] += unknowns[self.size :]
        return dx, dz, du

    def get_shift_residual(self, shift: Array, dz: Array, du: Array) -> Array | None:
        """The shift that corrects the rows of a border, which a Schur complement meets loosely."""
        first = len(self._layout.retained)
        if self.is_dense or first == self._retained_count:
            return None
        rows = self._border_rows[~self._is_grouped[self._border_rows]]
        weights = self._retained_weights[first:]
        rows, weights = rows[weights != 0], weights[weights != 0]
        residual = np.zeros(len(shift))
        residual[rows] = shift[rows] + dz[rows] - du[rows] / weights
        return residual

    def factor(self, curvatures: Sequence[Curvature], refinement_count: int = 1) -> Solve:
        """A function of `rhs` and the shifts that solves the system, until the next call."""
        self.set_curvatures(curvatures)

        def solve(rhs: Array, shifts: Sequence[Array]) -> Direction:
            shift = np.concatenate(shifts)
            dx, dz, du = self.solve(rhs, shift)
            for _ in range(refinement_count):
                changes = self.solve(
                    self.get_residual(rhs, du), self.get_shift_residual(shift, dz, du)
                )
                dx += changes[0]
                dz += changes[1]
                du += changes[2]
            return Direction(dx, [dz[s] for s in self.slices], [du[s] for s in self.slices])

        return solve


def _trim_columns(matrix: Array) -> Array:
    """`matrix` without its trailing columns of zeros, which auxiliary variables add."""
    if matrix[:, -1].any():
        return np.ascontiguousarray(matrix)
    used = np.flatnonzero(matrix.any(axis=0))
    return np.ascontiguousarray(matrix[:, : used.max(initial=0) + 1])


def _require_storable(entry_count: int) -> None:
    if entry_count > MAX_DENSE_ENTRIES:
        raise MemoryError(
            f"a Newton system would hold {entry_count:,} entries, past the limit of "
            f"{MAX_DENSE_ENTRIES:,}; use fewer variables or constraints"
        )
