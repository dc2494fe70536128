"""The penalties and affine constraints of a fused lasso as one stack of rows.

Row j adds the largest value of u·(Rθ − offset)_j over u in [lower_j, upper_j]. A symmetric range
gives an absolute value, [0, ∞) an inequality, and the whole line an equation.
"""

import functools
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.core.certificate import Point
from hdcvx.families.fused.types import FusedModel
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import SignalSquares, as_squares
from hdcvx.operators.differences import ROUNDING, Trend

TREND_SAMPLE_COUNT = 64


class SignConstraints(NamedTuple):
    """Constraint k is coefficients[k]·(Bθ)[row_indices[k]] ≤ 0."""

    row_indices: Array
    coefficients: Array


def find_sign_constraints(model: FusedModel) -> SignConstraints | None:
    """The linear constraints, if they fix the sign of each row of a chain or trend exactly once.

    Examples are a monotone chain and a convex linear trend.
    """
    affine = model.affine
    differences = model.penalty.differences
    if (
        affine is None
        or not differences.independent_rows
        or affine.equality_count
        or affine.rhs.any()
    ):
        return None
    count = differences.rows
    width = differences.size - differences.rows + 1
    if not affine.rhs.size == count > 0 or (np.diff(affine.rows.indptr) != width).any():
        return None
    constraint_rows = affine.rows.sorted_indices()
    penalty_rows = differences.matrix.sorted_indices()
    columns = constraint_rows.indices.reshape(count, width)
    row_indices = columns[:, 0]
    is_consecutive = (columns[:, -1] - row_indices < width).all()
    if not (is_consecutive and np.bincount(row_indices, minlength=count).all()):
        return None
    penalty_values = penalty_rows.data.reshape(count, width)[row_indices]
    ratios = constraint_rows.data.reshape(count, width) / penalty_values
    is_parallel = np.abs(ratios - ratios[:, :1]) <= 4 * ROUNDING * np.abs(ratios)
    return SignConstraints(row_indices, ratios[:, 0]) if is_parallel.all() else None


def _fit_dominant_polynomial(trend: Trend, y: Array, observed: Array | None) -> Array | float:
    """A polynomial that holds nearly all of y's variation, or 0 if there is none."""
    observed_indices = np.arange(y.size) if observed is None else np.flatnonzero(observed)
    if observed_indices.size < TREND_SAMPLE_COUNT:
        return 0.0
    ranks = np.arange(TREND_SAMPLE_COUNT) * (observed_indices.size - 1) // (TREND_SAMPLE_COUNT - 1)
    sample = observed_indices[ranks]
    x = np.arange(y.size) if trend.positions is None else trend.positions
    powers = np.vander(x[sample] / x[-1], trend.degree + 1)
    coefficients = np.linalg.lstsq(powers, y[sample])[0]
    is_dominant = np.ptp(y[sample]) > 100 * np.ptp(y[sample] - powers @ coefficients)
    return np.polyval(coefficients, x / x[-1]) if is_dominant else 0.0


class StackedOperator:
    """The differences, then rows on single entries, then the user's linear constraints.

    Solvers work on `shift` = θ − `origin`, so that an offset or a steep trend costs no precision.
    """

    def __init__(self, model: FusedModel) -> None:
        self.model = model
        self.squares = as_squares(model.data)
        self.differences = differences = model.penalty.differences
        self.origin = np.full(differences.size, self.squares.center)
        radii = np.broadcast_to(differences.get_radii(model.lam), differences.rows)
        self.lower = -radii
        self.upper = radii
        self.entries = np.zeros(0, np.intp)
        self.other_rows: SparseArray = None
        self.signs = find_sign_constraints(model)
        if self.signs is not None:
            # A sign constraint on a row of D only opens one end of that row's range.
            coefficients = np.empty(differences.rows)
            coefficients[self.signs.row_indices] = self.signs.coefficients
            self.lower = np.where(coefficients < 0, -np.inf, self.lower)
            self.upper = np.where(coefficients > 0, np.inf, self.upper)
        affine = model.affine
        offset = np.zeros(1)
        has_bounds = affine is not None and affine.has_bounds
        if model.penalty.sparsity or has_bounds or (affine is not None and self.signs is None):
            offset = self._stack_other_rows()
        self.offset = offset
        self.at_origin = self.apply(self.origin) - offset
        self.trend: Trend | None = None
        """D, if it is a trend on a signal and there are no other rows."""
        self.observed = self.squares.observed if isinstance(self.squares, SignalSquares) else None
        if (
            isinstance(differences, Trend)
            and isinstance(model.data, Signal)
            and self.other_rows is None
        ):
            self.trend = differences
            # D maps a polynomial to 0, so `at_origin` stays valid.
            residual = self.squares.residual(self.origin)
            self.origin += _fit_dominant_polynomial(differences, residual, self.observed)
        self.is_banded = self.trend is not None

    def _stack_other_rows(self) -> Array:
        import scipy.sparse as sp

        size = self.origin.size
        sparsity = self.model.penalty.sparsity
        affine = self.model.affine
        groups: list[tuple[Array, Array, float, float]] = []
        if sparsity:
            groups.append((np.ones(size, bool), np.zeros(size), -sparsity, sparsity))
        if affine is not None:
            self.origin = affine.clip(self.origin)
            free = affine.lower < affine.upper
            groups.append((free & np.isfinite(affine.upper), affine.upper, 0.0, np.inf))
            groups.append((free & np.isfinite(affine.lower), affine.lower, -np.inf, 0.0))
            groups.append((~free, affine.lower, -np.inf, np.inf))
        self.entries = np.concatenate([np.flatnonzero(mask) for mask, *_ in groups])
        self.other_rows = sp.eye_array(size, format="csr")[self.entries]
        table = [np.broadcast_arrays(0.0, self.lower, self.upper)]
        table += [np.broadcast_arrays(target[mask], *ends) for mask, target, *ends in groups]
        if affine is not None and self.signs is None:
            self.other_rows = sp.vstack([self.other_rows, affine.rows], format="csr")
            lower = np.where(np.arange(affine.rhs.size) < affine.equality_count, -np.inf, 0.0)
            table.append(np.broadcast_arrays(affine.rhs, lower, np.inf))
        offset, self.lower, self.upper = np.hstack(table)
        self._other_rows_adjoint = self.other_rows.T
        return offset

    @functools.cached_property
    def matrix(self) -> SparseArray:
        """R as a CSR array."""
        import scipy.sparse as sp

        if self.other_rows is None:
            return self.differences.matrix
        return sp.vstack([self.differences.matrix, self.other_rows], format="csr")

    @functools.cached_property
    def sizes(self) -> Array:
        """The ℓ1 norm of each row."""
        return np.asarray(self.differences.row_sizes if self.is_banded else abs(self.matrix).sum(1))

    @functools.cached_property
    def dual_scale(self) -> Array:
        """The diagonal of R·diag(AᵀA)⁻¹·Rᵀ: the sensitivity of each row to its dual."""
        return self.matrix.power(2) @ (1 / self.squares.curvature)

    def apply(self, theta: Array) -> Array:
        """Rθ."""
        values = self.differences.apply(theta)
        if self.other_rows is None:
            return values
        return np.concatenate([values, self.other_rows @ theta])

    def apply_adjoint(self, dual: Array) -> Array:
        """Rᵀu."""
        count = self.differences.rows
        values = self.differences.apply_adjoint(dual[:count])
        if self.other_rows is None:
            return values
        return values + self._other_rows_adjoint @ dual[count:]

    def get_row_values(self, shift: Array) -> Array:
        """Rθ − offset."""
        values = self.apply(shift)
        values += self.at_origin
        return values

    def get_rounding_error(self, shift: Array) -> Array:
        """A bound on the rounding error of `get_row_values`."""
        rounding = ROUNDING * (np.abs(shift).max() * self.sizes + np.abs(self.at_origin))
        return rounding if self.is_banded else 100 * rounding

    def make_point(self, theta: Array, dual: Array, residual: Array, fused: Array | None) -> Point:
        """Split the stacked `dual`. `fused` marks the rows that are proved zero, if any are."""
        flows, on_entries, multipliers = np.split(
            dual, np.cumsum([self.differences.rows, self.entries.size])
        )
        if self.signs is not None:
            radii = self.differences.get_radii(self.model.lam)
            row_indices, coefficients = self.signs
            combined = flows
            flows = np.clip(flows, -radii, radii)
            multipliers = (combined - flows)[row_indices] / coefficients
        entrywise = None
        if self.other_rows is not None:
            entrywise = np.bincount(self.entries, on_entries, theta.size).astype(float)
        if self.model.affine is not None:
            theta = self.model.affine.clip(theta)
        data_dual = None if isinstance(self.squares, SignalSquares) else residual
        coef = theta.reshape(self.model.data.shape)
        knots = ~fused if self.is_banded and fused is not None else None
        return Point(
            coef,
            data_dual,
            multipliers,
            penalty_dual=flows,
            entrywise_dual=entrywise,
            structure=knots,
        )

    def stack_duals(
        self, flows: Array, sparsity: Array, bounds: Array, multipliers: Array
    ) -> Array:
        """The stacked dual, from its parts."""
        if self.signs is not None:
            flows = flows + np.bincount(
                self.signs.row_indices, self.signs.coefficients * multipliers
            )
            multipliers = multipliers[:0]
        on_entries = np.concatenate([sparsity, bounds[self.entries[sparsity.size :]]])
        return np.clip(np.concatenate([flows, on_entries, multipliers]), self.lower, self.upper)

    def find_groups(self, fused: Array) -> tuple[Array, Array]:
        """The group of each entry, where fused rows tie two entries together, and the value at
        which a fused row fixes the group, or NaN."""
        import scipy.sparse as sp
        from scipy.sparse.csgraph import connected_components

        matrix = self.matrix
        size = self.origin.size
        offset = np.broadcast_to(self.offset, fused.shape)
        counts = np.diff(matrix.indptr)
        first = matrix.indptr[:-1][fused & (counts == 2) & (offset == 0)]
        first = first[matrix.data[first] == -matrix.data[first + 1]]
        ends = matrix.indices[first], matrix.indices[first + 1]
        ties = sp.coo_array((np.ones(first.size), ends), shape=(size, size))
        count, labels = connected_components(ties, directed=False)
        fixed_values = np.full(count, np.nan)
        single = fused & (counts == 1)
        first = matrix.indptr[:-1][single]
        fixed_values[labels[matrix.indices[first]]] = offset[single] / matrix.data[first] + 0.0
        return labels, fixed_values

    def get_group_basis(self, fused: Array, *, include_fixed: bool = False) -> SparseArray:
        """A sparse matrix with the indicator of each group that no row fixes as a column."""
        import scipy.sparse as sp

        labels, fixed_values = self.find_groups(fused)
        basis = sp.csc_array((np.ones(labels.size), (np.arange(labels.size), labels)))
        return basis if include_fixed else basis[:, np.isnan(fixed_values)]

    def enforce_ties(self, theta: Array, fused: Array) -> Array:
        """θ with the ties and fixed values of `find_groups` made exact."""
        labels, fixed_values = self.find_groups(fused)
        references = np.empty(fixed_values.size)
        references[labels] = theta
        means = references + np.bincount(labels, theta - references[labels]) / np.bincount(labels)
        return np.where(np.isnan(fixed_values), means, fixed_values)[labels]
