"""A composite problem's linear constraints as bounds and rows, and their duals the other way."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.symbolic.affine import AffineConstraints

ACTIVE_RTOL = 1e-4
"""A bound within this fraction of max|x| may get a dual; the gap accounts for its slack."""


def is_linear_constraint(term: Term) -> bool:
    """Whether each row of the term is z ≤ 0, z ≥ 0 or z = 0, with no finite slope."""
    function = term.function
    if not isinstance(function, PiecewiseLinear) or function.is_finite or term.tilt is not None:
        return False
    is_lower, is_upper = function.lower == -np.inf, function.upper == np.inf
    has_no_slope = (is_lower | (function.lower == 0)) & (is_upper | (function.upper == 0))
    is_explicit = all(isinstance(each.matrix, np.ndarray) for each in term.argument.products)
    return is_explicit and bool((has_no_slope & (is_lower | is_upper)).all())


def get_row_signs(term: Term) -> Array:
    """For each row of a linear constraint: 1 for z ≤ 0, −1 for z ≥ 0, and 0 for z = 0."""
    assert isinstance(term.function, PiecewiseLinear)
    return 1.0 * np.isinf(term.function.upper) - np.isinf(term.function.lower)


class LinearConstraints:
    """The constraint `terms`, by index, whose linear parts are `matrices` with `size` columns.

    `affine` is equivalent to them if `is_consistent`; otherwise they cannot all hold.
    """

    def __init__(
        self, terms: Mapping[int, Term], matrices: Sequence[sparse.csr_array], size: int
    ) -> None:
        self._terms = terms
        matrix = sparse.vstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]
        signs = np.concatenate([get_row_signs(term) for term in terms.values()])
        is_equality = signs == 0
        self._signs = np.where(is_equality, 1.0, signs)
        rhs = -self._signs * np.concatenate([term.argument.offset for term in terms.values()])
        counts = np.diff(matrix.indptr)
        matrix.data = matrix.data * np.repeat(self._signs, counts)

        self._singletons = np.flatnonzero(counts == 1)
        self._columns = matrix.indices[matrix.indptr[self._singletons]]
        self._entries = matrix.data[matrix.indptr[self._singletons]]
        self._limits = rhs[self._singletons] / self._entries + 0.0
        self._is_upper = (self._entries > 0) | is_equality[self._singletons]
        self._is_lower = (self._entries < 0) | is_equality[self._singletons]
        lower = np.full(size, -np.inf)
        upper = np.full(size, np.inf)
        np.maximum.at(lower, self._columns[self._is_lower], self._limits[self._is_lower])
        np.minimum.at(upper, self._columns[self._is_upper], self._limits[self._is_upper])

        equalities = np.flatnonzero((counts > 1) & is_equality)
        self._rows = np.append(equalities, np.flatnonzero((counts > 1) & ~is_equality))
        rows = matrix[self._rows]
        self.affine = AffineConstraints(lower, upper, rows, rhs[self._rows], len(equalities))
        is_false = (counts == 0) & np.where(is_equality, rhs != 0, rhs < 0)
        self.is_consistent = bool(
            (lower <= upper).all() and not is_false.any() and np.isfinite(rhs).all()
        )

    def restrict(self, columns: Array) -> AffineConstraints:
        """The constraints on x[columns], which must hold every constrained entry of x."""
        affine, flat = self.affine, columns.ravel()
        rows = affine.rows[:, flat]
        rows.data = rows.data / np.bincount(flat)[flat[rows.indices]]
        return AffineConstraints(
            affine.lower[flat], affine.upper[flat], rows, affine.rhs, affine.equality_count
        )

    def get_bound_duals(self, x: Array, remainder: Array) -> Array:
        """The part of a negative gradient that the active bounds can absorb."""
        slacks = np.where(remainder > 0, self.affine.upper - x, x - self.affine.lower)
        return remainder * (slacks <= ACTIVE_RTOL * np.abs(x).max())

    def distribute(
        self, x: Array, remainder: Array, multipliers: Array | None
    ) -> Iterator[tuple[int, Array]]:
        """Each term's index and dual. Equal bounds on an entry share its `remainder`."""
        duals = np.zeros(len(self._signs))
        duals[self._rows] = self.affine.project_multipliers(multipliers)
        bound_duals = self.get_bound_duals(x, remainder)[self._columns]
        is_active = np.where(
            bound_duals > 0,
            self._is_upper & (self._limits == self.affine.upper[self._columns]),
            self._is_lower & (self._limits == self.affine.lower[self._columns]),
        )
        shares = np.maximum(np.bincount(self._columns, is_active, len(x)), 1)[self._columns]
        duals[self._singletons] = is_active * bound_duals / (shares * self._entries)
        ends = np.cumsum([term.function.size for term in self._terms.values()])
        return zip(self._terms, np.split(duals * self._signs, ends[:-1]), strict=True)
