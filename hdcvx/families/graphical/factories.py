"""Factories for graphical models."""

from typing import Literal

from hdcvx._utils.types import MatrixLike
from hdcvx.families.graphical.solution import NodewiseSolution, PrecisionSolution
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.losses.nodewise import Nodewise, NodewiseLeastSquares, Pseudolikelihood
from hdcvx.operators.observations import Correlation, Missing
from hdcvx.penalties import EdgeL1, NeighbourL1
from hdcvx.problem import Problem

__all__ = ["graphical_lasso", "ising", "neighborhood_selection"]


def graphical_lasso(
    X: MatrixLike | None = None,
    lam: float | None = None,
    *,
    cov: MatrixLike | None = None,
    penalize_diagonal: bool = True,
    weights: MatrixLike | None = None,
    standardize: bool | None = None,
    n_samples: int | None = None,
    correlation: Correlation = "pearson",
    missing: Missing = "error",
) -> Problem[PrecisionSolution, GaussianLikelihood, EdgeL1]:
    """Minimise −log det Θ + tr(SΘ) + λ Σ_ij w_ij |Θ_ij| over positive definite Θ.

    Args:
        X: n × p observations. S is their covariance, divided by n.
        lam: λ. It may be omitted when a path or tuning follows.
        cov: S itself, in place of X.
        penalize_diagonal: Whether the sum includes i = j, as in R's glasso. scikit-learn
            leaves the diagonal free.
        weights: A p × p matrix w. 0 leaves an entry unpenalised, and inf is a known zero.
        standardize: Multiply w_ij by √(S_ii S_jj), so that the graph is that of the
            correlation matrix while Θ stays in the data's units.
            None acts as False, but tuning raises `ValueError` if a column's standard
            deviation is over 100 times the median.
        n_samples: The n behind `cov`, for information criteria.
        correlation: "pearson", "spearman" or "polychoric". The last two make S a correlation
            matrix, and read ordered categorical columns.
        missing: "error", or "pairwise" to estimate each entry of S from the rows that have both
            columns. An indefinite S is repaired, and n is the pairs' mean row count.

    Returns:
        A problem whose `solve` returns a `PrecisionSolution`.

    Raises:
        ValueError: Not exactly one of `X` and `cov` is given, `cov` is not symmetric, an
            argument has an invalid shape or value, or pairwise or rank-based estimation meets a
            column with one level or two columns with under three rows in common.
        TypeError: An array is not numeric.
        MemoryError: There are more than 15,000 columns.

    Example:
        >>> fit = graphical_lasso(cov=[[1.0, 0.5], [0.5, 1.0]], lam=0.25).solve()
        >>> fit.partial_correlations.round(3).tolist()
        [[1.0, 0.2], [0.2, 1.0]]

    Yuan and Lin (2007); Friedman, Hastie and Tibshirani (2008).
    """
    data = GaussianLikelihood(
        X, cov=cov, n_samples=n_samples, correlation=correlation, missing=missing
    )
    penalty = EdgeL1(weights, penalize_diagonal=penalize_diagonal, standardize=standardize)
    return Problem(data, penalty, lam, name="graphical lasso")


def neighborhood_selection(
    X: MatrixLike,
    lam: float | None = None,
    *,
    rule: Literal["and", "or"] = "and",
    standardize: bool | None = None,
    intercept: bool = True,
    correlation: Correlation = "pearson",
    missing: Missing = "error",
) -> Problem[NodewiseSolution, Nodewise, NeighbourL1]:
    """Minimise Σ_j (1/2n)‖x_j − b0_j − Σ_k B_jk x_k‖² + λ Σ_j≠k |B_jk|, with B_jj = 0.

    That is one lasso for each column (Meinshausen and Bühlmann, 2006). Row j of `fit.coef` is
    the regression of column j, and `fit.adjacency` the graph.

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame.
        lam: λ. It may be omitted when a path or tuning follows.
        rule: "and" links two columns if each selects the other, and "or" if either does.
        standardize: Select as if every column had unit variance; B stays in the data's units.
            None acts as False, but tuning raises `ValueError` if a column's standard
            deviation is over 100 times the median.
        intercept: Whether each regression has a b0.
        correlation: As for `graphical_lasso`; the squares are then computed from its S.
        missing: As for `graphical_lasso`.

    Returns:
        A problem whose `solve` returns a `NodewiseSolution`.

    Raises:
        ValueError: `X` has infinite values, or missing ones without `missing="pairwise"`, a
            correlation cannot be estimated, or another argument is invalid.
        TypeError: An array is not numeric.
        MemoryError: There are more than 15,000 columns.

    Example:
        >>> X = [[1, 1, 1], [1, 1, -1], [-1, -1, 1], [-1, -1, -1]]
        >>> fit = neighborhood_selection(X, 0.25).solve()
        >>> fit.edges.tolist(), fit.coef[0].round(3).tolist()
        ([[0, 1]], [0.0, 0.75, 0.0])
    """
    data = NodewiseLeastSquares(
        X, rule=rule, intercept=intercept, correlation=correlation, missing=missing
    )
    return Problem(data, NeighbourL1(standardize=standardize), lam, name="neighbourhood selection")


def ising(
    X: MatrixLike,
    lam: float | None = None,
    *,
    rule: Literal["and", "or"] = "and",
    intercept: bool = True,
) -> Problem[NodewiseSolution, Nodewise, NeighbourL1]:
    """Minimise Σ_j mean log(1 + exp(−2 x_j (h_j + Σ_k θ_jk x_k))) + λ Σ_j≠k |2θ_jk|, θ_jj = 0.

    That is one logistic lasso for each column of ±1 data (Ravikumar, Wainwright and Lafferty,
    2010), with coefficients 2θ. θ is on the scale of P(x) ∝ exp(Σ_j<k θ_jk x_j x_k + Σ h_j x_j).
    Row j of `fit.coef` is node j's estimate, and `fit.edge_weights` the symmetric one.

    Args:
        X: n × p values that are ±1, 0/1 or boolean; 0 and False stand for −1.
        lam: λ. It may be omitted when a path or tuning follows.
        rule: "and" links two columns if each selects the other, and "or" if either does.
        intercept: Whether there is an external field h.

    Returns:
        A problem whose `solve` returns a `NodewiseSolution`.

    Raises:
        ValueError: A column is not binary, or is constant with `intercept=False`, or `lam` or
            `rule` is invalid.
        TypeError: An array is not numeric.
        MemoryError: There are more than 15,000 columns.

    Example:
        >>> X = [[1, 1]] * 4 + [[-1, -1]] * 4 + [[1, -1], [-1, 1]]
        >>> ising(X, 0.05).solve().edge_weights.round(2).tolist()  # log(3) / 2
        [[0.0, 0.55], [0.55, 0.0]]
    """
    data = Pseudolikelihood(X, rule=rule, intercept=intercept)
    return Problem(data, NeighbourL1(standardize=False), lam, name="Ising model")
