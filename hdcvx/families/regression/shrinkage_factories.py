"""Ridge regression, SLOPE and the adaptive lasso."""

from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.families.regression.adaptive import AdaptiveL1
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.sorted.penalty import Slope
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.problem import Problem


def ridge(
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
) -> Problem[RegressionSolution, Regression, ElasticNet]:
    """Minimise loss + (λ/2) Σ w_j b_j² (Hoerl and Kennard, 1970).

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        weights: As in `lasso`.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        standardize: Penalise each coefficient times its column's standard deviation.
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
        >>> fit = hd.ridge(X, [4, 2, -2, -4], 1.0).solve()
        >>> fit.status, fit.coef.round(3).tolist()
        ('optimal', [1.5, 0.5])
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, ElasticNet(0.0, weights, standardize=standardize), lam, name="ridge")


def slope(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    sequence: MatrixLike | None = None,
    q: float = 0.1,
    *,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    standardize: bool | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, Slope]:
    """Minimise loss + λ Σ_j s_j |w∘b|_(j), with magnitudes sorted downwards (Bogdan et al., 2015).

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        sequence: s, non-negative and non-increasing, with an entry for each coefficient. The
            default is s_j = Φ⁻¹(1 − qj/2m), for m = p coefficients, or pK with K outputs.
        q: The false discovery rate that the default `sequence` gives at λ = σ/√n, for orthogonal
            standardised columns and noise of standard deviation σ.
        weights: As in `lasso`.
        sample_weight: As in `lasso`.
        offset: As in `lasso`.
        standardize: As in `lasso`.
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
        >>> fit = hd.slope(X, [4, 2, -2, -4], 0.5, [3, 1]).solve()
        >>> fit.status, fit.coef.round(3).tolist()
        ('optimal', [1.5, 0.5])
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, Slope(sequence, q, weights, standardize=standardize), lam, name="SLOPE")


def adaptive_lasso(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    *,
    power: float = 1.0,
    weights: ByColumn | None = None,
    sample_weight: MatrixLike | None = None,
    offset: MatrixLike | float | None = None,
    loss: str | Loss = "squared",
    intercept: bool = True,
) -> Problem[RegressionSolution, Regression, AdaptiveL1]:
    """Minimise loss + λ Σ w_j |b_j| / |pilot_j| (Zou, 2006).

    The pilot, `problem.penalty.pilot`, is a standardised lasso with λ chosen by the corrected AIC.
    Columns that it omits are fixed at zero. Every fold and resample fits a pilot of its own, and
    the result does not depend on the units of the columns.

    Args:
        X: As in `lasso`.
        y: As in `lasso`.
        lam: As in `lasso`.
        power: The exponent of each standardised pilot coefficient in the weights.
        weights: w, as in `lasso`; the pilot uses them too.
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
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]] * 5
        >>> fit = hd.adaptive_lasso(X, [4, 2, -2, -4] * 5, 1.5).solve()
        >>> fit.coef.round(3).tolist()
        [2.5, 0.0]
    """
    data = Regression(X, y, loss, intercept=intercept, sample_weight=sample_weight, offset=offset)
    return Problem(data, AdaptiveL1(weights, power), lam, name="adaptive lasso")
