"""The columns and the penalty of a working set, in the form that the kernels take."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.multi.certificate import SparseModel
from hdcvx.families.regression.multi.kernels import MultiColumns, MultiEntries
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.sparsity import get_reciprocal

MAX_EIGENVALUE_COLUMNS = 500
VECTOR_LENGTH = 32
"""Dense columns get rows of weight 0 up to a multiple of this, so loops have no scalar tail."""


class ColumnStore:
    """The columns used so far, times √weights and with unit norm. Slot 0 is the intercept's.

    Dense columns are centred; sparse columns are not, and `means` is what centres them.
    """

    def __init__(self, data: MultiRegression) -> None:
        self._design = design = data.design
        padding = 0 if design.sparse else -len(data.weights) % VECTOR_LENGTH
        self.weights = np.pad(data.weights, (0, padding))
        self.y = np.pad(data.y, ((0, 0), (0, padding)))
        self.eta_offset = np.zeros(self.y.shape)
        if data.eta_offset is not None:
            self.eta_offset[:, : len(data.weights)] = data.eta_offset
        self.roots = np.sqrt(self.weights)
        self.inverse_roots = get_reciprocal(self.roots)
        self.means = design.means if design.sparse else np.zeros(design.shape[1])
        norms = np.hypot(design.norms, self.means)
        self.scales = np.where(norms > 0, norms, 1.0)
        self.slots = np.zeros(design.shape[1], dtype=np.int64)
        row_count = len(self.roots)
        self._pointers = np.array([0, row_count], dtype=np.uint64)
        self._indices = np.arange(row_count * design.sparse, dtype=np.uint32)
        self._max_size = row_count + design.size + padding * design.shape[1]
        capacity = min(self._max_size, row_count + (1 << 22))
        self._values = [np.empty(capacity, dtype) for dtype in (float, np.float32, np.float32)]
        self._has_squares = data.is_multinomial
        self._write_values(0, self.roots)

    def _write_values(self, start: int, values: Array) -> None:
        stop = start + len(values)
        if stop > len(self._values[0]):
            capacity = min(2 * stop, self._max_size)
            self._values = [np.resize(each, capacity) for each in self._values]
        exact, single, squares = (each[start:stop] for each in self._values)
        exact[:] = values
        single[:] = values
        if self._has_squares:
            np.square(single, out=squares)
        self.exact, self.single, self.squares = (
            MultiColumns(each, self._pointers, self._indices) for each in self._values
        )

    def add(self, columns: Array) -> None:
        """Store those of `columns` that have no slot."""
        new = np.unique(columns[self.slots[columns] == 0])
        if not new.size:
            return
        if self._design.sparse:
            matrix = self._design.matrix[:, new]
            counts = np.diff(matrix.indptr)
            values = matrix.data * self.roots[matrix.indices] / np.repeat(self.scales[new], counts)
            self._indices = np.append(self._indices, matrix.indices.astype(np.uint32))
        else:
            counts = np.full(len(new), len(self.roots))
            values = np.zeros((len(new), len(self.roots)))
            values[:, : self._design.shape[0]] = self._design.get_columns(new)
            values *= self.roots
            values /= self.scales[new, None]
        start = int(self._pointers[-1])
        self.slots[new] = len(self._pointers) - 1 + np.arange(len(new))
        self._pointers = np.append(self._pointers, (start + np.cumsum(counts)).astype(np.uint64))
        self._write_values(start, values.ravel())

    def compute_squared_norm(self, columns: Array) -> float:
        """The squared spectral norm of the stored `columns`, or an upper bound for many."""
        if len(columns) > MAX_EIGENVALUE_COLUMNS:
            return float(len(columns))
        if self._design.sparse:
            matrix = self._design.matrix[:, columns].multiply(self.roots[:, None])
            gram = (matrix.T @ matrix).toarray()
            gram /= np.outer(self.scales[columns], self.scales[columns])
        else:
            rows = self._values[0][: int(self._pointers[-1])].reshape(-1, len(self.roots))
            gram = rows[self.slots[columns]] @ rows[self.slots[columns]].T
        return float(np.linalg.eigvalsh(gram)[-1])


class WorkingSet(NamedTuple):
    """Entries of B at the flat `indices`, followed by any intercepts."""

    indices: Array
    scales: Array
    """The kernels' coefficients over the user's, for `indices`."""
    entries: MultiEntries
    """The penalty at λ = 1."""
    metric_factors: Array
    """What the Hessian's diagonal is multiplied by to bound it within each block."""


class Fit(NamedTuple):
    """A point on a path."""

    lam: float
    coef: Array
    """Flattened in C order."""
    intercepts: Array
    """Those of the centred columns."""


class WorkingSetBuilder:
    """Makes working sets of whole blocks: the groups, or else single entries."""

    def __init__(self, model: SparseModel) -> None:
        self._data = model.data
        self._penalty = model.penalty
        self.store = ColumnStore(model.data)
        self._group_norms = np.zeros(model.data.shape[0])

    def _get_metric_factors(self, columns: Array, starts: Array, codes: Array) -> Array:
        data = self._data
        count = data.shape[1]
        widths = np.diff(starts) // count
        self._group_norms[codes[widths == 1]] = 1.0
        for block in np.flatnonzero(self._group_norms[codes] == 0):
            members = columns[starts[block] : starts[block + 1] : count]
            self._group_norms[codes[block]] = max(self.store.compute_squared_norm(members), 1.0)
        # At equal probabilities, the multinomial Hessian's norm is K/(K − 1) times its diagonal.
        factor = max(count / (count - 1), 1.2) if data.is_multinomial else 1.0
        return np.repeat(factor * self._group_norms[codes], widths * count)

    def pack(self, working_set: WorkingSet, fit: Fit) -> Array:
        """`fit` as the kernels' coefficients."""
        coefs = fit.coef[working_set.indices] * working_set.scales
        if not self._data.intercept:
            return coefs
        shifts = self.store.means @ fit.coef.reshape(self._data.shape)
        return np.append(coefs, fit.intercepts - shifts)

    def unpack(self, working_set: WorkingSet, lam: float, coefs: Array) -> Fit:
        """The inverse of `pack`."""
        count = len(working_set.indices)
        coef = np.zeros(math.prod(self._data.shape))
        coef[working_set.indices] = coefs[:count] / working_set.scales
        shifts = self.store.means @ coef.reshape(self._data.shape)
        return Fit(lam, coef, coefs[count:] + shifts if self._data.intercept else shifts)

    def build(self, mask: Array) -> WorkingSet:
        """The blocks that have an entry in the flat `mask`."""
        data = self._data
        penalty = self._penalty.flat
        indices = penalty.expand_to_groups(np.flatnonzero(mask))
        columns, outputs = np.divmod(indices, data.shape[1])
        self.store.add(columns)
        scales = self.store.scales[columns]
        ridge = np.zeros(len(indices))
        if isinstance(penalty, GroupNorms):
            codes = penalty.codes[indices]
            starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
            starts = starts if len(indices) else np.zeros(1, dtype=np.int64)
            codes = codes[starts[:-1]]
            sizes = penalty.sizes[codes]
            factors = penalty.factors[indices] / scales
            l1 = penalty.l1_ratio * factors
            thresholds = l1 + np.repeat(sizes, np.diff(starts)) * factors
            factors[factors == 0] = 1.0
            metric_factors = self._get_metric_factors(columns, starts, codes)
        else:
            assert isinstance(penalty, L1)
            starts = np.arange(len(indices) + 1)
            sizes = np.zeros(len(indices))
            factors = metric_factors = np.ones(len(indices))
            l1 = thresholds = penalty.l1[indices] / scales
            if penalty.ridge is not None:
                ridge = penalty.ridge[indices] / scales**2
        count = data.shape[1] * data.intercept
        zeros = np.zeros(count)
        entries = MultiEntries(
            np.append(self.store.slots[columns], np.zeros(count, dtype=np.int64)),
            np.append(outputs, np.arange(count)),
            np.append(starts, starts[-1] + 1 + np.arange(count)),
            np.append(sizes, zeros),
            np.append(l1, zeros),
            np.append(ridge, zeros),
            np.append(factors, zeros + 1),
            np.append(get_reciprocal(thresholds), zeros),
        )
        return WorkingSet(indices, scales, entries, np.append(metric_factors, zeros + 1))
