"""The Newton system  AᵀA·θ + Rᵀu = primal_rhs,  Rθ − dual_diagonal·u = dual_rhs.

A `dual_diagonal` entry of 0 makes its row an equation. `FREE_DIAGONAL` frees the row and fixes
its dual.
"""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx._utils.types import SparseArray
from hdcvx.families.fused.stacked_operator import StackedOperator
from hdcvx.linalg.factors import MAX_BLOCKING_SIZE, Inverse, Pattern, factor_dense
from hdcvx.linalg.riccati import factor_trend, solve_trend
from hdcvx.losses.summed_squares import DesignSquares
from hdcvx.operators.differences import Trend

Solve = Callable[[Array, Array], tuple[Array, Array]]

FREE_DIAGONAL = 1e100
DAMPING = 1e-10
"""Curvature added along the null space of A. It shortens steps without changing the solution."""
MAX_SMALL_SIZE = 400
MAX_BLOCKING_SAMPLES = 1_000_000
MAX_DENSE_ENTRIES = 200_000_000


class TrendSystem:
    """A signal under differences of one order: O(n), by a Riccati recursion."""

    def __init__(self, trend: Trend, observed: Array | None) -> None:
        self.trend = trend
        self.shape = (0,) * (trend.degree + 1)
        self.primal_diagonal = (
            np.ones(trend.size) if observed is None else np.where(observed, 1.0, DAMPING)
        )
        self.gains = np.empty((trend.size, trend.degree + 2))
        self.is_slow = trend.size > MAX_BLOCKING_SAMPLES

    def factor(self, dual_diagonal: Array, quantum: float = 0.0) -> Solve:
        """A function that solves the system, until the next call."""
        shape = self.shape
        spacing = self.trend.spacing
        hessian = factor_trend(shape, spacing, self.primal_diagonal, dual_diagonal, self.gains)

        def solve(primal_rhs: Array, dual_rhs: Array) -> tuple[Array, Array]:
            theta = np.empty(primal_rhs.size)
            dual = np.empty(dual_rhs.size)
            solve_trend(
                shape, spacing, dual_diagonal, self.gains, hessian, primal_rhs, dual_rhs, quantum,
                theta, dual,
            )  # fmt: skip
            return theta, dual

        return solve


def round_to_spline(trend: Trend, origin: Array, shift: Array, fused: Array, radii: Array) -> Array:
    """A nearby θ whose fused differences are exactly 0, where floating point has one.

    Rounding each entry on its own would leave noise in every row, which a large λ magnifies.
    """
    if not trend.has_integer_positions:
        return origin + shift
    # Extra bits keep Dθ exact in any order of summation, unless an offset has used them up.
    center = origin[origin.size // 2]
    magnitude = np.abs(origin - center + shift).max()
    size = max(
        abs(center) + magnitude, 2**trend.degree * (magnitude + min(abs(center), 1e3 * magnitude))
    )
    quantum = float(np.spacing(1.5 * size)) if size > 1e-200 else 0.0
    # Knots absorb earlier rounding error, by too little to change the sign of their step.
    steps = np.where(fused, 0.0, trend.apply(shift))
    diagonal_block = np.minimum(np.abs(steps) / np.maximum(radii, 1e-200), FREE_DIAGONAL)
    solve = TrendSystem(trend, None).factor(diagonal_block, quantum)
    offset = np.rint(center / quantum) * quantum if quantum else center
    return offset + solve(shift + (origin - offset), steps)[0]


class GeneralSystem:
    """Any rows and design, by LU.

    Rows on one or two entries are eliminated into the Hessian. Longer ones keep their dual as an
    unknown, since elimination would square their condition number. Rows that would fill a sparse
    factor, such as those of a wide X, form a border that is solved through its Schur complement.
    """

    def __init__(self, operator: StackedOperator) -> None:
        self.operator = operator
        self.size = operator.origin.size
        hessian, design, self.design_diagonal = _build_data_terms(operator)
        dense = isinstance(hessian, np.ndarray)
        counts = np.diff(operator.matrix.indptr)
        is_small = dense and self.size + counts.size <= MAX_SMALL_SIZE
        self.eliminated = (counts <= 2) & (not is_small)
        self.bordered = (counts > 40 + self.size**0.5) & (not dense)
        self.explicit = ~(self.eliminated | self.bordered)
        self.min_diagonal = operator.dual_scale * _get_min_diagonal(operator, self.eliminated)
        _check_system_size((self.bordered.sum() + len(design)) * self.size)
        _check_system_size(dense * (self.size + self.explicit.sum()) ** 2)
        self.border = np.vstack([operator.matrix[self.bordered].toarray(), design])
        self.short_rows = operator.matrix[self.eliminated]
        self.short_adjoint = self.short_rows.T
        self.short_adjoint_squares = self.short_rows.T.power(2)
        self.damping = DAMPING * (1e-4 if is_small else 1) * operator.squares.curvature
        self.curvature = hessian.diagonal()
        self._build_pattern(hessian, operator.matrix[self.explicit].tocoo())
        self.is_slow = self.pattern.is_slow

    def _build_pattern(self, hessian: SparseArray, long_rows: SparseArray) -> None:
        """The pattern: the diagonal, then eliminated pairs in both orders, then fixed entries."""
        short_rows = self.short_rows
        size = self.size
        self.pairs = np.flatnonzero(np.diff(short_rows.indptr) == 2)
        first = short_rows.indptr[self.pairs]
        self.couplings = short_rows.data[first] * short_rows.data[first + 1]
        a = short_rows.indices[first]
        b = short_rows.indices[first + 1]
        indices = np.arange(size + long_rows.shape[0])
        duals = size + long_rows.row
        entries = [
            (indices, indices),
            (a, b),
            (b, a),
            (duals, long_rows.col),
            (long_rows.col, duals),
        ]
        self.fixed = np.tile(long_rows.data, 2)
        dense = hessian if isinstance(hessian, np.ndarray) else None
        if dense is None:
            stored = hessian.tocoo()
            entries.append((stored.row, stored.col))
            self.fixed = np.append(self.fixed, stored.data)
        midpoints = np.bincount(long_rows.row, long_rows.col) / np.bincount(long_rows.row)
        positions = np.concatenate([np.arange(size), midpoints])
        row_indices, column_indices = map(np.concatenate, zip(*entries, strict=True))
        self.pattern = Pattern(
            row_indices, column_indices, positions, dense, definite=not long_rows.shape[0]
        )

    def _factor_core(self, dual_diagonal: Array) -> Inverse:
        inverse_diagonal = 1 / dual_diagonal[self.eliminated]
        diagonal_block = dual_diagonal[self.explicit]
        # A few units of rounding on the diagonal keep a Laplacian's null space from going negative.
        diagonal = (1 + 1e-15) * (self.short_adjoint_squares @ inverse_diagonal) + self.damping
        couplings = self.couplings * inverse_diagonal[self.pairs]
        values = np.concatenate([diagonal, -diagonal_block, couplings, couplings, self.fixed])
        sizes = [
            np.abs(self.curvature) + diagonal,
            diagonal_block + self.operator.dual_scale[self.explicit],
        ]
        return self.pattern.factor(values, 1 / np.sqrt(np.concatenate(sizes)))

    def factor(self, dual_diagonal: Array) -> Solve:
        """A function that solves the system."""
        operator = self.operator
        size = self.size
        border = self.border
        clamped = np.maximum(dual_diagonal, self.min_diagonal)
        short_diagonal = clamped[self.eliminated]
        core = self._factor_core(clamped)
        if len(border):
            response = core(np.pad(border, ((0, 0), (0, self.pattern.size - size))).T)
            diagonal_block = np.concatenate([clamped[self.bordered], self.design_diagonal])
            schur = factor_dense(border @ response[:size] + np.diag(diagonal_block))

        def solve_once(primal_rhs: Array, dual_rhs: Array) -> tuple[Array, Array]:
            short_rhs = dual_rhs[self.eliminated]
            reduced_rhs = primal_rhs + self.short_adjoint @ (short_rhs / short_diagonal)
            unknowns = core(np.concatenate([reduced_rhs, dual_rhs[self.explicit]]))
            dual = np.empty(dual_rhs.size)
            if len(border):
                border_rhs = np.pad(dual_rhs[self.bordered], (0, self.design_diagonal.size))
                border_dual = schur(border @ unknowns[:size] - border_rhs)
                unknowns -= response @ border_dual
                dual[self.bordered] = border_dual[: self.bordered.sum()]
            theta = unknowns[:size]
            dual[self.explicit] = unknowns[size:]
            dual[self.eliminated] = (self.short_rows @ theta - short_rhs) / short_diagonal
            return theta, dual

        def solve_refined(primal_rhs: Array, dual_rhs: Array) -> tuple[Array, Array]:
            theta, dual = solve_once(primal_rhs, dual_rhs)
            fitted = operator.squares.apply(theta)
            product = operator.squares.apply_adjoint(fitted) + operator.apply_adjoint(dual)
            theta_step, dual_step = solve_once(
                primal_rhs - product, dual_rhs - operator.apply(theta) + dual_diagonal * dual
            )
            return theta + theta_step, dual + dual_step

        return solve_refined


def _get_min_diagonal(operator: StackedOperator, eliminated: Array) -> Array:
    """As a fraction of each row's `dual_scale`: enough to keep dependent rows solvable."""
    minimum = np.where(
        eliminated, 1e-9 if isinstance(operator.squares, DesignSquares) else 1e-11, 1e-13
    )
    penalty_rows = operator.differences.matrix
    if np.unique(penalty_rows.indices[penalty_rows.indptr[:-1]]).size == penalty_rows.shape[0]:
        # Rows that start in distinct columns are independent, and high orders need the precision.
        minimum[: penalty_rows.shape[0]][np.diff(penalty_rows.indptr) > 2] = 1e-22
    return minimum


def _build_data_terms(operator: StackedOperator) -> tuple[SparseArray | Array, Array, Array]:
    """AᵀA as a Hessian, dense or sparse, plus Σ row·rowᵀ / diagonal over some dense rows."""
    import scipy.sparse as sp

    squares = operator.squares
    size = operator.origin.size
    no_border = np.zeros((0, size)), np.zeros(0)
    if not isinstance(squares, DesignSquares):
        primal_diagonal = squares.apply(np.ones(size))
        is_small = size + operator.lower.size <= MAX_SMALL_SIZE // 2
        return np.diag(primal_diagonal) if is_small else sp.diags_array(primal_diagonal), *no_border
    design = squares.design
    if not design.sparse:
        weighted = design.centred() * squares.roots[:, None]
        if size <= max(2 * len(weighted), MAX_SMALL_SIZE // 2):
            return weighted.T @ weighted, *no_border
        return sp.csr_array((size, size)), weighted, np.ones(len(weighted))
    _check_system_size(min(size**2, int(np.sum(np.bincount(design.matrix.indices) ** 2))))
    weighted = design.matrix * squares.roots[:, None]
    gram = weighted.T @ weighted
    means = design.means * squares.total_weight**0.5
    if size <= MAX_SMALL_SIZE or gram.nnz > 0.02 * size**2:
        _check_system_size(size**2)
        return gram.toarray() - np.outer(means, means), *no_border
    return gram, means[None], -np.ones(1)


def _check_system_size(entries: int) -> None:
    if entries > MAX_DENSE_ENTRIES:
        raise MemoryError(
            f"the Newton system would hold {entries:,} entries, past the limit of "
            f"{MAX_DENSE_ENTRIES:,}; use fewer coefficients or constraints, or solver='scs'"
        )


System = TrendSystem | GeneralSystem


def make_system(operator: StackedOperator) -> System:
    """The fastest system that takes these rows."""
    if operator.trend is not None:
        return TrendSystem(operator.trend, operator.observed)
    if isinstance(operator.squares, DesignSquares) and operator.origin.size > MAX_BLOCKING_SIZE:
        return wait_for(lambda: GeneralSystem(operator))  # Its Gram matrix is one long call.
    return GeneralSystem(operator)
