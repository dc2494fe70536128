"""MCP and SCAD."""

from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.penalties.concave import MCP, SCAD
from hdcvx.problem import Problem


def mcp(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    gamma: float = 3.0,
    *,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, MCP]:
    """Minimise loss + Σ P(|b_j|), with P′(t) = max(λ − t/γ, 0) (Zhang, 2010).

    It is not convex. A fit is the local minimiser on the path down from `lam_max`, whatever the
    warm start. Its status is "stationary" if the first-order conditions hold to tol·λ.

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        gamma: γ > 1. Coefficients above γλ are not shrunk.
        weights: Factors w_j of λ, as in `lasso`.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        standardize: Penalise each coefficient times its column's standard deviation, as ncvreg
            does. Otherwise a column of variance v behaves as if γ were γv.
        loss: A smooth loss: any of `lasso` but "quantile", "sqrt" and "hinge".
        intercept: As in `lasso`.

    Returns:
        The problem, to solve or tune.

    Raises:
        ValueError: If an argument has the wrong shape, is not finite or is out of range.
        TypeError: If an argument has an unsupported type.

    Example:
        >>> import hdcvx as hd
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit = hd.mcp(X, [4, 2, -2, -4], 0.8).solve()
        >>> fit.status, fit.coef.round(3).tolist()
        ('stationary', [3.0, 0.3])
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, MCP(gamma, weights, standardize=standardize), lam, name="MCP")


def scad(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    gamma: float = 3.7,
    *,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, SCAD]:
    """Minimise loss + Σ P(|b_j|), P′(t) = min(λ, max(γλ − t, 0)/(γ − 1)) (Fan and Li, 2001).

    It is not convex. A fit is the local minimiser on the path down from `lam_max`, whatever the
    warm start. Its status is "stationary" if the first-order conditions hold to tol·λ.

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        gamma: γ > 2. Coefficients above γλ are not shrunk.
        weights: Factors w_j of λ, as in `lasso`.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        standardize: Penalise each coefficient times its column's standard deviation, as ncvreg
            does. Otherwise a column of variance v behaves as if γ were γv.
        loss: A smooth loss: any of `lasso` but "quantile", "sqrt" and "hinge".
        intercept: As in `lasso`.

    Returns:
        The problem, to solve or tune.

    Raises:
        ValueError: If an argument has the wrong shape, is not finite or is out of range.
        TypeError: If an argument has an unsupported type.

    Example:
        >>> import hdcvx as hd
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit = hd.scad(X, [4, 2, -2, -4], 0.8).solve()
        >>> fit.status, fit.coef.round(3).tolist()
        ('stationary', [3.0, 0.2])
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, SCAD(gamma, weights, standardize=standardize), lam, name="SCAD")
