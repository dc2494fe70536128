"""The degrees of freedom of a fused lasso fit (Tibshirani and Taylor 2012)."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.core.certificate import Point
from hdcvx.families.fused.certificate import find_nonzero_rows
from hdcvx.families.fused.stacked_operator import StackedOperator
from hdcvx.families.fused.types import FusedModel
from hdcvx.losses.regression import Regression
from hdcvx.losses.summed_squares import SignalSquares
from hdcvx.operators.differences import ROUNDING, Chain, Trend

MAX_RANK_ENTRIES = 25_000_000


def count_degrees_of_freedom(model: FusedModel, point: Point) -> int:
    """The dimension of the fitted values that keep every zero, fusion and active constraint."""
    differences = model.penalty.differences
    operator = StackedOperator(model)
    squares = operator.squares
    theta = np.ravel(point.coef)
    active_mask = (
        ~find_nonzero_rows(model, point) & (operator.upper > operator.lower)[: differences.rows]
    )
    if isinstance(squares, SignalSquares) and operator.other_rows is None:
        observed_count = theta.size if squares.observed is None else int(squares.observed.sum())
        if isinstance(differences, Trend) or (
            isinstance(differences, Chain) and observed_count == theta.size
        ):
            return min(theta.size - int(active_mask.sum()), observed_count)
    if operator.other_rows is not None:
        atol = 100 * ROUNDING * np.abs(theta).max() * operator.sizes[active_mask.size :]
        slack = np.abs(operator.other_rows @ theta - operator.offset[active_mask.size :])
        active_mask = np.concatenate([active_mask, slack <= atol])

    basis = operator.get_group_basis(active_mask)
    remaining = operator.matrix[active_mask] @ basis
    remaining.eliminate_zeros()
    remaining = remaining[np.diff(remaining.indptr) > 0]
    if isinstance(squares, SignalSquares):
        observed_groups = squares.apply(np.ones(theta.size)) @ basis > 0
        if not remaining.shape[0]:
            return int(observed_groups.sum())
        # The free directions, less those that move only missing entries.
        unobserved = remaining[:, ~observed_groups]
        return int(observed_groups.sum()) - _compute_rank(remaining) + _compute_rank(unobserved)
    assert isinstance(model.data, Regression)
    _check_rank_size(squares.y.size * basis.shape[1])
    fitted = squares.roots * squares.design.apply(basis.T.toarray())
    stacked = np.vstack([fitted.T / (np.abs(fitted).max(initial=0) or 1.0), remaining.toarray()])
    return _compute_rank(stacked) - _compute_rank(remaining) + model.data.intercept


def _compute_rank(matrix: SparseArray | Array) -> int:
    if 0 in matrix.shape:
        return 0
    _check_rank_size(matrix.shape[0] * matrix.shape[1])
    return int(np.linalg.matrix_rank(matrix.toarray() if hasattr(matrix, "toarray") else matrix))


def _check_rank_size(entry_count: int) -> None:
    if entry_count > MAX_RANK_ENTRIES:
        raise MemoryError(
            f"the degrees of freedom need the rank of a matrix of {entry_count:,} entries, past "
            f"the limit of {MAX_RANK_ENTRIES:,}; choose lam with cross_validate"
        )
