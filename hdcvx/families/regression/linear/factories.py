"""Least squares, and the ℓ1 estimators that are linear programs."""

from typing import Any, overload

from hdcvx._utils.types import MatrixLike
from hdcvx.families.regression.linear.least_squares_solution import LeastSquaresSolution
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.least_squares import LeastSquares
from hdcvx.losses.residual_constraints import Correlations, Equations
from hdcvx.penalties import ConstrainedL1, L1Ball, NoPenalty
from hdcvx.problem import Problem

__all__ = ["basis_pursuit", "dantzig_selector", "least_squares"]


@overload
def least_squares(
    X: MatrixLike,
    y: MatrixLike,
    l1_radius: None = None,
    *,
    intercept: bool = True,
    offset: MatrixLike | float | None = None,
) -> Problem[LeastSquaresSolution, LeastSquares]: ...
@overload
def least_squares(
    X: MatrixLike,
    y: MatrixLike,
    l1_radius: float,
    *,
    intercept: bool = True,
    offset: MatrixLike | float | None = None,
) -> Problem[RegressionSolution, LeastSquares]: ...
def least_squares(
    X: MatrixLike,
    y: MatrixLike,
    l1_radius: float | None = None,
    *,
    intercept: bool = True,
    offset: MatrixLike | float | None = None,
) -> Problem[Any, LeastSquares]:
    """Minimise (1/2n)‖y − b0 − Xb‖², subject to ‖b‖₁ ≤ `l1_radius` if that is given.

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame.
        y: n responses.
        l1_radius: The bound on ‖b‖₁, or None for no constraint.
        intercept: Whether to fit b0.
        offset: A known term added to b0 + Xb in each row.

    Returns:
        The problem. Without `l1_radius`, its solution has the least ‖b‖ among the minimisers,
        and `std_error` if the minimiser is unique.

    Raises:
        ValueError: If `X` or `y` is invalid, or `l1_radius` is negative.

    Example:
        >>> least_squares([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).solve().coef.round(6)
        array([2.])
    """
    penalty = NoPenalty() if l1_radius is None else L1Ball(l1_radius)
    data = LeastSquares(X, y, intercept=intercept, offset=offset, drop_reference=True)
    return Problem(data, penalty, 0.0, name="least squares")


def dantzig_selector(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    *,
    intercept: bool = True,
    standardize: bool | None = None,
    offset: MatrixLike | float | None = None,
) -> Problem[RegressionSolution, Correlations, ConstrainedL1]:
    """Minimise ‖b‖₁ subject to ‖Xᵀ(y − Xb)‖∞/n ≤ λ (Candès and Tao, 2007).

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame.
        y: n responses.
        lam: λ. It may be omitted for a path or tuning.
        intercept: Whether to fit b0, which centres `X` and `y`.
        standardize: True solves for columns of unit standard deviation, and returns b in the
            data's units. With None, tuning rejects columns of very different scales.
        offset: A known term added to b0 + Xb in each row.

    Returns:
        The problem, whose `solve` returns a `RegressionSolution`.

    Raises:
        ValueError: If `X` or `y` is invalid, or `lam` is negative.

    Example:
        >>> dantzig_selector([[-1.0], [1.0]], [-3.0, 3.0], lam=1.0).solve().coef.round(6)
        array([2.])
    """
    data = Correlations(X, y, intercept=intercept, standardize=standardize, offset=offset)
    return Problem(data, ConstrainedL1(), lam, name="Dantzig selector")


def basis_pursuit(
    X: MatrixLike,
    y: MatrixLike,
    *,
    intercept: bool = True,
    offset: MatrixLike | float | None = None,
) -> Problem[RegressionSolution, Equations, ConstrainedL1]:
    """Minimise ‖b‖₁ subject to b0 + Xb = y (Chen and Donoho, 1994).

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame.
        y: n responses.
        intercept: Whether to fit b0.
        offset: A known term added to b0 + Xb in each row.

    Returns:
        The problem. Its `solve` raises `InfeasibleError` if no coefficients fit `y` exactly.

    Raises:
        ValueError: If `X` or `y` is invalid.

    Example:
        >>> basis_pursuit([[1.0, 2.0]], [4.0], intercept=False).solve().coef.round(6)
        array([0., 2.])
    """
    data = Equations(X, y, intercept=intercept, offset=offset)
    return Problem(data, ConstrainedL1(), 0.0, name="basis pursuit")
