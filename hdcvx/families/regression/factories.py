"""The lasso and its relatives."""

from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import L1, ElasticNet
from hdcvx.problem import Problem

__all__ = ["elastic_net", "group_lasso", "lasso"]


def lasso(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    *,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, L1]:
    """Minimise (1/2n)‖y − b0 − Xb‖² + λ Σ w_j |b_j|, with b0 unpenalised (Tibshirani, 1996).

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame. Categorical columns get an
            indicator for each level.
        y: n responses, or n × K for the squared loss, when `coef` is p × K. For "logistic", two
            labels or proportions; for "hinge", two labels; for "multinomial", any labels; for
            "cox", the columns (time, event) or (start, stop, event).
        lam: λ ≥ 0. It may be left out when a path or tuning follows.
        weights: w, one for each column, or a mapping in which other columns default to 1.
            0 leaves a coefficient unpenalised; inf fixes it at zero.
        sample_weight: One for each row. The loss is their weighted mean, so only ratios affect a
            fit. Integer weights count as rows in the information criteria of classes and counts.
            For proportions, they are the numbers of trials.
        offset: A known term added to b0 + Xb in each row, such as the log of an exposure.
            `predict` then needs an offset for new rows too.
        standardize: Multiply each w_j by its column's standard deviation (divisor n).
            Coefficients and constraints stay in the user's units. None has the objective of False,
            but tuning raises if a column's standard deviation is over 100 times the median.
        loss: "squared", "huber", "quantile", "sqrt", "logistic", "hinge", "multinomial", "poisson",
            "negative_binomial", "gamma", "tweedie", "cox", or a `hd.losses.Loss`.
        intercept: Whether there is a b0.

    Returns:
        The problem, to solve, tune or customise.

    Raises:
        ValueError: If an argument has the wrong shape, is not finite or is out of range.
        TypeError: If an argument has an unsupported type.

    Example:
        >>> import hdcvx as hd
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit = hd.lasso(X, [4, 2, -2, -4], 1.5).solve()
        >>> fit.coef.round(3).tolist()
        [1.5, 0.0]
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, L1(weights, standardize=standardize), lam, name="lasso")


def elastic_net(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    *,
    l1_ratio: float = 0.5,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, ElasticNet]:
    """Minimise loss + λ Σ w_j (a|b_j| + (1 − a)/2 b_j²), a = `l1_ratio` (Zou and Hastie, 2005).

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        l1_ratio: a, from 0 for a ridge to 1 for the lasso.
        weights: w, as in `lasso`.
        standardize: Penalise each coefficient times its column's standard deviation.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        loss: As in `lasso`.
        intercept: As in `lasso`.

    Returns:
        The problem, to solve, tune or customise.

    Raises:
        ValueError: If an argument has the wrong shape, is not finite or is out of range.
        TypeError: If an argument has an unsupported type.

    Example:
        >>> import hdcvx as hd
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit = hd.elastic_net(X, [4, 2, -2, -4], 2.0).solve()
        >>> fit.coef.round(3).tolist()
        [1.0, 0.0]
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    penalty = ElasticNet(l1_ratio, weights, standardize=standardize)
    return Problem(data, penalty, lam, name="elastic net")


def group_lasso(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    groups: ByColumn | None = None,
    *,
    l1_ratio: float = 0.0,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, GroupNorms]:
    """Minimise loss + λ(a‖b‖₁ + (1 − a) Σ_g √|g| ‖b_g‖), a = `l1_ratio` (Yuan and Lin, 2006).

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        groups: The group label of each column or variable. By default each numeric column,
            categorical variable or formula term is a group.
        l1_ratio: a, from 0 for the group lasso to 1 for the lasso.
        weights: As in `lasso`; they multiply each coefficient inside the norms.
        standardize: Multiply each weight by its column's standard deviation.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        loss: As in `lasso`.
        intercept: As in `lasso`.

    Returns:
        The problem, to solve, tune or customise.

    Raises:
        ValueError: If an argument has the wrong shape, is not finite or is out of range.
        TypeError: If an argument has an unsupported type.

    Example:
        >>> import hdcvx as hd
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> fit = hd.group_lasso(X, [4, 2, -2, -4], 1.0, ["a", "a"]).solve()
        >>> fit.coef.round(3).tolist()
        [1.658, 0.553]
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    penalty = GroupNorms(groups, l1_ratio, weights, standardize=standardize)
    return Problem(data, penalty, lam, name="group lasso")
