"""Best subset selection."""

from hdcvx._utils.types import MatrixLike
from hdcvx.counting_problem import CountingProblem
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.regression import Regression
from hdcvx.penalties import L0

__all__ = ["best_subset"]


def best_subset(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    *,
    intercept: bool = True,
    offset: MatrixLike | float | None = None,
) -> CountingProblem[RegressionSolution, Regression, L0]:
    """Minimise (1/2n)‖y − b0 − Xb‖² + λ‖b‖₀, with b0 unpenalised, by branch and bound.

    With noise variance σ², λ = σ² log(n) / 2n is BIC. The problem is NP-hard: at `time_limit`, by
    default 20 seconds, `solve` returns the best subset found, with the gap that it has proved.

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame.
        y: n responses.
        lam: The penalty on each non-zero coefficient. It may be omitted for a path or tuning.
        intercept: Whether to fit b0.
        offset: A known term added to b0 + Xb in each row.

    Returns:
        The problem, whose `solve` returns a `RegressionSolution`.

    Raises:
        ValueError: If `X` or `y` is invalid, or `lam` is negative.

    Example:
        >>> X = [[1.0, 0.0], [2.0, 1.0], [3.0, 1.0], [4.0, 0.0]]
        >>> best_subset(X, [2.0, 4.1, 6.0, 8.0], lam=0.1).solve().support
        array([0])
    """
    data = Regression(X, y, intercept=intercept, offset=offset)
    return CountingProblem(data, L0(), lam, name="best subset")
