"""A user's affine constraints as bounds and matrix rows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.errors import InfeasibleError
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, SparseArray
from hdcvx.symbolic.backend import choose_canon_backend
from hdcvx.symbolic.expressions import CVXPY_LOCK, substitute


def get_feasibility_tolerance(size: float | Array) -> Array:
    """1e-8 in the user's units; less for small terms, and more only where rounding forces it."""
    return np.maximum(1e-8 * np.minimum(size, 1.0), 1e-11 * size)


@dataclass(frozen=True, eq=False)
class AffineConstraints:
    """lower ≤ b ≤ upper, and rows @ b = rhs in the first `equality_count` rows and ≤ in the rest.

    b is the coefficient array flattened in C order. `rows` is a CSR array.
    """

    lower: Array
    upper: Array
    rows: SparseArray
    rhs: Array
    equality_count: int

    @functools.cached_property
    def has_bounds(self) -> bool:
        """Whether any bound is finite."""
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def clip(self, coef: Array) -> Array:
        """The nearest coefficients within the bounds."""
        return np.clip(coef.ravel(), self.lower, self.upper).reshape(coef.shape)

    def is_within_bounds(self, coef: Array) -> Array:
        """Which entries of a vector are strictly within their bounds."""
        return (self.lower < coef) & (coef < self.upper)

    def get_binding_rows(self, coef: Array, rtol: float) -> SparseArray:
        """The rows that are active at `coef`, to `rtol` of the size of their terms."""
        slack = np.abs(self.rows @ coef - self.rhs)
        return self.rows[np.flatnonzero(slack <= rtol * (abs(self.rows) @ np.abs(coef)))]

    def project_multipliers(self, multipliers: Array | None) -> Array:
        """A copy with those of inequalities at least 0; zeros for None. Rows may hold several."""
        if multipliers is None:
            return np.zeros(self.rhs.size)
        is_inequality = np.arange(self.rhs.size) >= self.equality_count
        return np.where(is_inequality, np.maximum(multipliers, 0.0), multipliers)

    def get_multiplier_gap(self, multipliers: Array, flat_coef: Array) -> Array:
        """The rows' contribution to a duality gap, for one fit or for one in each row.

        A constraint violated by rounding contributes in absolute value.
        """
        return np.vecdot(np.abs(multipliers), np.abs(self.rhs - flat_coef @ self.rows.T))

    def get_violation(self, coef: Array) -> tuple[float, bool]:
        """The largest violation, and whether every constraint is within tolerance."""
        flat = coef.ravel()
        largest = np.abs(flat).max()
        residual = self.rows @ flat - self.rhs
        residual[: self.equality_count] = np.abs(residual[: self.equality_count])
        sizes = abs(self.rows) @ (np.abs(flat) + largest / flat.size) + np.abs(self.rhs)
        bound_violation = np.abs(flat - self.clip(flat)).max()
        rows_hold = (residual <= get_feasibility_tolerance(sizes)).all()
        is_feasible = rows_hold and bound_violation <= get_feasibility_tolerance(largest)
        return float(max(residual.max(initial=0.0), bound_violation)), bool(is_feasible)


def is_affine(constraint: Constraint, variable: Expression) -> bool:
    """Whether a constraint is a linear equation or inequality in `variable` alone."""
    kinds = ("Equality", "Inequality", "Zero", "NonNeg", "NonPos")
    return (
        type(constraint).__name__ in kinds
        and all(arg.is_affine() for arg in constraint.args)
        and [id(leaf) for leaf in constraint.variables()] == [id(variable)]
    )


def extract_affine(
    constraints: Sequence[Constraint], variable: Expression
) -> AffineConstraints | None:
    """The matrix form of `constraints`, or None if it needs auxiliary variables."""
    import cvxpy as cp
    import scipy.sparse as sp

    size = math.prod(variable.shape)
    with CVXPY_LOCK:
        flat = cp.Variable(size)
        replacements = {id(variable): cp.reshape(flat, variable.shape, order="C")}
        copies = [substitute(constraint, replacements) for constraint in constraints]
        problem = cp.Problem(cp.Minimize(0), copies)
        backend = choose_canon_backend(problem)
        data, _, _ = problem.get_problem_data(cp.CLARABEL, canon_backend=backend)
    rows = sp.csr_array(data["A"])
    rhs = np.asarray(data["b"], dtype=float)
    if rows.shape[1] != size:  # Atoms such as cumsum introduce auxiliary variables.
        return None
    rows.eliminate_zeros()
    is_equality = np.arange(len(rhs)) < data["dims"].zero
    nonzero_counts = np.diff(rows.indptr)
    if np.isnan(rhs).any() or not np.isfinite(rows.data).all():
        raise ValueError("a constraint holds NaN or an infinite coefficient; pass finite numbers")

    lower = np.full(size, -np.inf)
    upper = np.full(size, np.inf)
    singleton_rows = np.flatnonzero(nonzero_counts == 1)
    columns = rows.indices[rows.indptr[singleton_rows]]
    entries = rows.data[rows.indptr[singleton_rows]]
    limits = rhs[singleton_rows] / entries + 0.0
    is_upper = (entries > 0) | is_equality[singleton_rows]
    is_lower = (entries < 0) | is_equality[singleton_rows]
    np.minimum.at(upper, columns[is_upper], limits[is_upper])
    np.maximum.at(lower, columns[is_lower], limits[is_lower])

    is_crossed = lower - upper > 1e-14 * np.minimum(np.abs(lower), np.abs(upper))
    if is_crossed.any():
        j = int(is_crossed.argmax())
        raise InfeasibleError(
            f"the constraints need coefficient {j} to be ≥ {lower[j]:g} and ≤ {upper[j]:g}; "
            "relax one of them"
        )
    is_infeasible = np.where(is_equality, rhs != 0, rhs < 0) & (
        (nonzero_counts == 0) | np.isinf(rhs)
    )
    if is_infeasible.any():
        raise InfeasibleError("one constraint is false for all coefficients; remove or correct it")
    retained_indices = np.flatnonzero((nonzero_counts > 1) & np.isfinite(rhs))
    return AffineConstraints(
        np.minimum(lower, upper),
        upper,
        rows[retained_indices],
        rhs[retained_indices],
        int(is_equality[retained_indices].sum()),
    )
