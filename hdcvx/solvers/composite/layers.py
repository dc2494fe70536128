"""The prox of one term in the variables themselves, where its affine map allows one."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.linalg import difference_prox
from hdcvx.linalg.taut_string import taut_string
from hdcvx.linalg.weighted_chain import solve_weighted_chain

STREAM_COUNT = 8
"""Consecutive blocks share variables, so a sweep interleaves this many distant runs of them."""
MAX_INNER_ITERATIONS = 40
ROW_VISITS_PER_CALL = 10_000_000


class Layer:
    """A term as a function of the variables at `columns`."""

    columns: Array | slice

    def equalize(self, curvatures: Array) -> Array:
        """Curvatures near the given ones, which are equal wherever `prox` needs equal steps."""
        return curvatures

    def set_steps(self, steps: Array) -> None:
        """Fix a step for each variable, of which `prox` takes a multiple."""
        raise NotImplementedError

    def set_dual(self, dual: Array) -> None:
        """Offer a starting point for the next `prox`."""

    def prox(self, v: Array, factor: float) -> tuple[Array, Array]:
        """The prox at v with `factor` times the steps, and the dual of the term's rows."""
        raise NotImplementedError

    def apply_adjoint(self, dual: Array) -> Array:
        """The gradient that a dual gives the variables."""
        raise NotImplementedError


def compress_indices(indices: Array) -> Array | slice:
    """A slice in place of consecutive indices, since it gives a view."""
    if len(indices) and (indices[1:] - indices[:-1] == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices.astype(np.intp, copy=False)


def _equalize_all(curvatures: Array) -> Array:
    return np.full(len(curvatures), curvatures.mean()) if np.ptp(curvatures) else curvatures


class SelectionLayer(Layer):
    """A function of distinct variables."""

    def __init__(self, term: Term) -> None:
        assert term.argument.selection is not None
        self._function = term.function
        columns, self._scales = term.argument.selection
        self.columns = compress_indices(columns)
        self._offset = term.argument.offset
        self._is_identity = not self._offset.any() and bool((self._scales == 1).all())
        self._groups = term.function.groups if isinstance(term.function, GroupNorm) else None

    def equalize(self, curvatures: Array) -> Array:
        if self._function.is_separable:
            return curvatures
        if (groups := self._groups) is None:
            return _equalize_all(curvatures)
        return groups.expand(np.maximum.reduceat(curvatures, groups.starts))

    def set_steps(self, steps: Array) -> None:
        self._row_steps = steps * self._scales**2
        self._steps: Array | float = self._row_steps
        if self._groups is not None:
            self._steps = self._row_steps[self._groups.starts]
        elif not self._function.is_separable:
            self._steps = float(self._row_steps[0])

    def prox(self, v: Array, factor: float) -> tuple[Array, Array]:
        argument = v if self._is_identity else self._scales * v + self._offset
        z = self._function.prox(argument, factor * self._steps)
        dual = (argument - z) / (factor * self._row_steps)
        if self._is_identity:
            return z, dual
        return np.where(z == argument, v, (z - self._offset) / self._scales), dual

    def apply_adjoint(self, dual: Array) -> Array:
        return dual if self._is_identity else self._scales * dual


class _RowEnds:
    """Each row as head_scales·x[heads] + tail_scales·x[tails]; a missing entry has scale 0."""

    def __init__(self, term: Term) -> None:
        matrix = term.argument.matrix
        self.lengths = np.diff(matrix.indptr)
        first = np.minimum(matrix.indptr[:-1], matrix.nnz - 1)
        last = first + (self.lengths == 2)
        is_sorted = matrix.indices[first] <= matrix.indices[last]
        first, last = np.where(is_sorted, first, last), np.where(is_sorted, last, first)
        self.heads = matrix.indices[last]
        self.tails = matrix.indices[first]
        self.head_scales = matrix.data[last] * (self.lengths > 0)
        self.tail_scales = matrix.data[first] * (self.lengths == 2)
        is_used = np.zeros(matrix.shape[1], dtype=bool)
        is_used[matrix.indices] = True
        self.columns = np.flatnonzero(is_used)

    def get_chain_stride(self) -> int | None:
        """head − tail, if it is the same for all two-entry rows and they form disjoint paths."""
        is_pair = self.lengths == 2
        strides = (self.heads - self.tails)[is_pair]
        if not len(strides):
            return 1
        if np.ptp(strides) or np.bincount(self.tails[is_pair]).max() > 1:
            return None
        return int(strides[0]) or None

    def locate(self, columns: Array) -> tuple[Array, Array]:
        """The index in `columns` of each head and each tail."""
        positions = np.zeros(self.columns[-1] + 1, dtype=np.intp)
        positions[columns] = np.arange(len(columns))
        return positions[self.heads], positions[self.tails]


class _SparseLayer(Layer):
    def __init__(self, term: Term, columns: Array) -> None:
        self._argument = term.argument
        self.columns = compress_indices(columns)

    def apply_adjoint(self, dual: Array) -> Array:
        return self._argument.apply_adjoint(dual)[self.columns]


class ChainLayer(_SparseLayer):
    """Absolute values of single variables, and of differences that form disjoint paths."""

    def __init__(self, term: Term, ends: _RowEnds, stride: int, bounds: Array) -> None:
        columns = ends.columns[np.argsort(ends.columns % stride, kind="stable")]
        super().__init__(term, columns)
        count = len(columns)
        # The capacities of the edges come first, and then those of the nodes.
        self._slots = ends.locate(columns)[1] + count * (ends.lengths < 2)
        capacities = np.bincount(self._slots, bounds * np.abs(ends.head_scales), 2 * count)
        self._radii, self._weights = capacities[:count], capacities[count:]
        self._has_weights = bool((ends.lengths < 2).any())
        totals = capacities[self._slots]
        self._shares = bounds * np.sign(ends.head_scales) / np.where(totals > 0, totals, 1.0)

    def equalize(self, curvatures: Array) -> Array:
        return _equalize_all(curvatures)

    def set_steps(self, steps: Array) -> None:
        self._step = float(steps[0])

    def prox(self, v: Array, factor: float) -> tuple[Array, Array]:
        step = factor * self._step
        if self._has_weights:
            fit, flows, slopes = solve_weighted_chain(v, step * self._radii, step * self._weights)
            flows = np.concatenate([flows, slopes])
        else:
            fit, flows = np.empty(len(v)), np.empty(len(v))
            taut_string(v, step * self._radii, float(v[0]), fit, flows)
        return fit, flows[self._slots] * self._shares / step


class IterativeLayer(_SparseLayer):
    """Total variation on any graph, isotropic or not, and groups that overlap or have scales.

    Each `prox` continues from the last one's dual and momentum until the gap is at most `gap_tol`.
    """

    def __init__(self, term: Term, ends: _RowEnds, sizes: Array, lower: Array, upper: Array):
        super().__init__(term, ends.columns)
        self._ends = ends
        padded_count = -(-len(sizes) // STREAM_COUNT) * STREAM_COUNT
        blocks = np.arange(padded_count).reshape(STREAM_COUNT, -1).T.ravel()
        blocks = blocks[blocks < len(sizes)]
        starts = np.append(0, np.cumsum(sizes[blocks]))
        shifts = (np.cumsum(sizes) - sizes)[blocks] - starts[:-1]
        order = self._order = np.repeat(shifts, sizes[blocks]) + np.arange(starts[-1])
        heads, tails = (each[order].astype(np.uint32) for each in ends.locate(ends.columns))
        self._rows = difference_prox.DifferenceRows(
            heads,
            tails,
            ends.head_scales[order],
            ends.tail_scales[order],
            term.argument.offset[order].astype(float, copy=False),
            starts.astype(np.uint32),
            lower[blocks],
            upper[blocks],
            0 if np.ptp(sizes) else int(sizes[0]),
        )
        self._has_single_entries = bool((ends.lengths == 1).any())
        self._max_iterations = min(MAX_INNER_ITERATIONS, 2 + ROW_VISITS_PER_CALL // len(order))
        self.set_dual(np.zeros(len(order)))
        self.gap_tol = math.inf
        self.gap = math.inf
        self.iteration_count = 0

    @property
    def is_chain(self) -> bool:
        """Whether the rows form long paths, along which sweeps propagate slowly."""
        return bool((self._ends.lengths == 2).any() and self._ends.get_chain_stride())

    def set_steps(self, steps: Array) -> None:
        self._steps = steps
        self._dual_steps = difference_prox.get_dual_steps(self._rows, steps)

    def set_dual(self, dual: Array) -> None:
        self._dual = dual[self._order].astype(float, copy=False)
        self._previous = self._dual.copy()
        self._age = 0

    def prox(self, v: Array, factor: float) -> tuple[Array, Array]:
        x, self.gap, self._age, count = difference_prox.ascend_dual(
            self._rows,
            v,
            factor * self._steps,
            self._dual_steps / factor,
            self._dual,
            self._previous,
            self._age,
            float(self.gap_tol),
            self._max_iterations,
        )
        self.iteration_count += count
        if self._has_single_entries:
            difference_prox.set_kinks(self._rows, self._dual, x)
        dual = np.empty(len(self._dual))
        dual[self._order] = self._dual
        return x, dual


def _is_plain_selection(term: Term) -> bool:
    if (selection := term.argument.selection) is None or np.bincount(selection.columns).max() > 1:
        return False
    return term.function.is_separable or not np.ptp(np.abs(selection.scales))


def make_layer(term: Term) -> Layer | None:
    """The layer of a term that is not smooth, if it has one."""
    function, argument = term.function, term.argument
    if function.is_smooth or not function.has_prox or argument.products or not argument.matrix.nnz:
        return None
    if _is_plain_selection(term):
        return SelectionLayer(term)
    if not function.is_finite or np.diff(argument.matrix.indptr).max() > 2:
        return None
    if isinstance(function, GroupNorm):
        weight = function.weight
        return IterativeLayer(term, _RowEnds(term), function.groups.sizes, -weight, weight)
    if not isinstance(function, PiecewiseLinear):
        return None
    ends = _RowEnds(term)
    is_difference = (ends.tail_scales == -ends.head_scales) | (ends.lengths < 2)
    is_even = (function.lower == -function.upper).all() and not argument.offset.any()
    if is_even and is_difference.all() and (stride := ends.get_chain_stride()):
        return ChainLayer(term, ends, stride, function.upper)
    sizes = np.ones(function.size, dtype=int)
    return IterativeLayer(term, ends, sizes, function.lower, function.upper)
