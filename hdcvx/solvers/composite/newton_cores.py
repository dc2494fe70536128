"""Factorizations of a Newton system's folded and retained rows, where they are sparse.

The unknowns are dx, and then du on the retained rows.
"""

import functools
import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.linalg import band, sparse_rows
from hdcvx.linalg.factors import MAX_BANDWIDTH, Inverse, Pattern
from hdcvx.linalg.riccati import factor_trend, solve_trend
from hdcvx.solvers.composite.newton_layout import (
    MAX_COMPLIANCE,
    Border,
    Layout,
    Weights,
    get_compliances,
    get_damping,
    get_pivot_scales,
)

MAX_WIDE_BANDWIDTH = 160
MAX_WIDE_BAND_ENTRIES = 10_000_000
MAX_NATURAL_DISTANCE = 4
"""Unknowns that are coupled over no longer distance than this need no reordering."""
MAX_FILL_OPERATIONS = 2e10
MIN_TREND_SIZE = 500
"""Below this, compiling the Riccati kernels for one more order is not worth the time saved."""


class Core(Protocol):
    """One way to factor a `Layout`."""

    is_banded: bool
    """Whether a factorization takes time in proportion to the unknowns."""

    def factor(self, weights: Weights, border: Border) -> Inverse:
        """The inverse, until the next call. The `border` only sets the damping."""


class TrendCore:
    """A diagonal with retained differences of one order, by a Riccati recursion."""

    is_banded = True

    def __init__(self, layout: Layout, order: int, starts: Array, scales: Array) -> None:
        self._layout = layout
        self._shape = (0,) * order
        is_complete = np.array_equal(starts, np.arange(layout.size - order))
        self._starts = slice(None) if is_complete else starts
        self._inverse_scales = 1 / scales
        self._spacing = np.ones((layout.size, order - 1))
        self._gains = np.empty((layout.size, order + 1))

    @classmethod
    def match(cls, layout: Layout) -> TrendCore | None:
        """The core, if the folded rows are diagonal and the retained ones distinct differences."""
        indptr, indices, data = layout.rows
        lengths = np.diff(indptr)
        length = int(lengths[layout.retained[0]])
        if layout.size < MIN_TREND_SIZE or len(layout.group_starts):
            return None
        if (lengths[layout.folded] > 1).any() or (lengths[layout.retained] != length).any():
            return None
        entries = indptr[layout.retained] + np.arange(length)[:, None]
        columns = indices[entries].astype(np.intp)
        starts = columns.min(axis=0)
        columns -= starts
        if columns.max() >= length or np.bincount(starts).max() > 1:
            return None
        stencil = np.array([(-1.0) ** k * math.comb(length - 1, k) for k in range(length)])[::-1]
        scales = data[entries] / stencil[columns]
        if (np.abs(scales - scales[0]) > 4e-16 * np.abs(scales[0])).any():
            return None
        return cls(layout, length - 1, starts, scales[0])

    def factor(self, weights: Weights, border: Border) -> Inverse:
        size, shape, starts = self._layout.size, self._shape, self._starts
        diagonal = np.zeros(size)
        self._layout.assemble(weights, 0, diagonal)
        if not diagonal.all():
            diagonal += get_damping(np.abs(diagonal), border)
        compliances = np.full(size - len(shape), MAX_COMPLIANCE)
        retained = get_compliances(weights.diagonal.take(self._layout.retained))
        compliances[starts] = retained * self._inverse_scales**2
        hessian = factor_trend(shape, self._spacing, diagonal, compliances, self._gains)
        factors = shape, self._spacing, compliances, self._gains, hessian

        def solve(rhs: Array) -> Array:
            if rhs.ndim == 2:
                return np.array([solve(np.ascontiguousarray(column)) for column in rhs.T]).T
            unknowns = np.empty(len(rhs))
            dual_rhs, dual = np.zeros((2, len(compliances)))
            dual_rhs[starts] = rhs[size:] * self._inverse_scales
            solve_trend(*factors, rhs[:size], dual_rhs, 0.0, unknowns[:size], dual)
            np.multiply(dual[starts], self._inverse_scales, out=unknowns[size:])
            return unknowns

        return solve


class BandCore:
    """LDLᵀ within the envelope of the folded matrix, after its variables are put in `order`."""

    def __init__(self, layout: Layout, order: Array | None = None) -> None:
        self._order = order
        if order is not None:
            self._ranks = np.argsort(order)
            indices = self._ranks.astype(np.uint32)[layout.rows.indices]
            layout = layout._replace(rows=layout.rows._replace(indices=indices))
        self._layout = layout
        minimum_ends = np.arange(1, layout.size + 1)
        ends = minimum_ends.copy()
        starts = np.concatenate([layout.folded, layout.group_starts])
        stops = np.concatenate([layout.folded + 1, layout.group_stops])
        sparse_rows.extend_envelope(*layout.rows[:2], starts, stops, ends)
        self.width = int((ends - minimum_ends).max())
        self.is_banded = self.width <= MAX_BANDWIDTH
        self._ends = np.maximum.accumulate(ends).astype(np.uint64)

    @functools.cached_property
    def _storage(self) -> Array:
        # Fresh memory for each factorization would cost as much in page faults as its arithmetic.
        return np.empty(self._layout.size * (self.width + band.PADDING + 1))

    def factor(self, weights: Weights, border: Border) -> Inverse:
        size, order = self._layout.size, self._order
        stride = self.width + band.PADDING
        storage = self._storage
        storage.fill(0.0)
        self._layout.assemble(weights, stride, storage)
        diagonal = storage[:: stride + 1]
        if order is None:
            diagonal += get_damping(np.abs(diagonal), border)
        else:
            diagonal += get_damping(np.abs(diagonal[self._ranks]), border)[order]
        factors = storage, stride, self._ends, np.empty(size)
        band.factor_band(*factors)

        def solve(rhs: Array) -> Array:
            vectors = np.array((rhs if order is None else rhs[order]).T, order="C")
            band.solve_band(*factors, vectors.reshape(-1, size))
            return vectors.T if order is None else vectors.T[self._ranks]

        return solve


class _Pairs(NamedTuple):
    """Every ordered pair of stored entries within one run of a CSR array's entries."""

    runs: Array
    first: Array
    second: Array

    @classmethod
    def within(cls, starts: Array, stops: Array) -> _Pairs:
        counts = (stops - starts).astype(np.intp)
        runs = np.repeat(np.arange(len(counts)), counts**2)
        ranks = np.arange(len(runs)) - (np.cumsum(counts**2) - counts**2)[runs]
        first, second = np.divmod(ranks, counts[runs])
        return cls(runs, starts[runs] + first, starts[runs] + second)


class SparseCore:
    """LU factors of any pattern, which are banded if some order of the unknowns allows it."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        size, matrix = layout.size, layout.get_matrix()
        indptr = matrix.indptr
        pairs = _Pairs.within(indptr[layout.folded], indptr[layout.folded + 1])
        self._group_pairs = _Pairs.within(indptr[layout.group_starts], indptr[layout.group_stops])
        self._pair_rows = layout.folded[pairs.runs]
        self._pair_products = matrix.data[pairs.first] * matrix.data[pairs.second]
        self._folded_squares = matrix[layout.folded].power(2).T
        retained = matrix[layout.retained].tocoo()
        self._retained_squares = retained.tocsr().power(2)
        self._retained_values = np.tile(retained.data, 2)
        unknowns = np.arange(size + len(layout.retained))
        entries = [
            (unknowns, unknowns),
            (matrix.indices[pairs.first], matrix.indices[pairs.second]),
            (matrix.indices[self._group_pairs.first], matrix.indices[self._group_pairs.second]),
            (size + retained.row, retained.col),
            (retained.col, size + retained.row),
        ]
        rows, columns = (np.concatenate(ends) for ends in zip(*entries, strict=True))
        counts = np.bincount(retained.row)
        positions = np.concatenate(
            [unknowns[:size], np.bincount(retained.row, retained.col) / counts]
        )
        if np.abs(positions[rows] - positions[columns]).max() > MAX_NATURAL_DISTANCE:
            from scipy.sparse.csgraph import reverse_cuthill_mckee

            graph = sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)))
            positions = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
        self.pattern = Pattern(rows, columns, positions, None, not len(layout.retained))
        self.is_banded = self.pattern.slots is not None
        if not self.is_banded:
            _require_limited_fill(self.pattern)

    def factor(self, weights: Weights, border: Border) -> Inverse:
        layout, pairs = self._layout, self._group_pairs
        diagonal = self._folded_squares @ np.abs(weights.diagonal[layout.folded])
        damping = get_damping(diagonal, border)
        diagonal += damping
        compliances = get_compliances(weights.diagonal[layout.retained])
        values = [damping, -compliances, weights.diagonal[self._pair_rows] * self._pair_products]
        if len(pairs.runs):
            scaled = layout.rows.data * np.repeat(weights.vector, np.diff(layout.rows.indptr))
            signs = weights.signs[layout.group_starts][pairs.runs]
            values.append(signs * scaled[pairs.first] * scaled[pairs.second])
        scales = get_pivot_scales(diagonal, self._retained_squares, compliances)
        return self.pattern.factor(np.concatenate([*values, self._retained_values]), scales)


def _require_limited_fill(pattern: Pattern) -> None:
    """Refuse a graph like a random one, whose factors are dense in any order."""
    heights = np.zeros(pattern.size)
    ranks = pattern.rank[pattern.rows]
    np.maximum.at(heights, ranks, (ranks - pattern.rank[pattern.columns]).astype(float))
    # A plane graph's envelope is about the root of its size, and its factors are far smaller.
    if heights.mean() > 4 * math.sqrt(pattern.size) and heights @ heights > MAX_FILL_OPERATIONS:
        raise MemoryError(
            f"the factors of a sparse Newton system in {pattern.size:,} unknowns would be dense"
        )


def make_sparse_core(layout: Layout) -> Core:
    """The fastest core that takes `layout`."""
    if len(layout.retained):
        return TrendCore.match(layout) or SparseCore(layout)
    natural = BandCore(layout)
    if natural.width <= MAX_BANDWIDTH // 2:
        return natural
    general = SparseCore(layout)
    best = (
        natural
        if natural.width <= general.pattern.width
        else BandCore(layout, general.pattern.order)
    )
    is_storable = best.is_banded or best.width * layout.size <= MAX_WIDE_BAND_ENTRIES
    return best if best.width <= MAX_WIDE_BANDWIDTH and is_storable else general
