"""Regression of curves on curves and on numbers."""

from numpy.typing import ArrayLike

from hdcvx._utils.types import MatrixLike
from hdcvx.families.functional.solution import FunctionalSolution
from hdcvx.losses.curves import Curves
from hdcvx.penalties.rows import RowNorms
from hdcvx.problem import Problem
from hdcvx.rkhs import Kernel

__all__ = ["functional_regression"]


def functional_regression(
    Y: MatrixLike,
    X: MatrixLike | None = None,
    Z: MatrixLike | None = None,
    lam: float | None = None,
    *,
    operator_ridge: float = 1e-3,
    curve_ridge: float = 1e-3,
    kernel: str | Kernel = "sobolev",
    r: ArrayLike | None = None,
    s: ArrayLike | None = None,
    intercept: bool = False,
    standardize: bool | None = None,
) -> Problem[FunctionalSolution, Curves, RowNorms]:
    """Minimise Σ_tj (Y_t(r_j) − Σ_i A(r_j, s_i) X_t(s_i)/n₁ − Σ_l Z_tl β_l(r_j))²
    + λ₁‖A‖²_K + λ₂ Σ_l ‖β_l‖²_K + λ Σ_l √(Σ_j β_l(r_j)²/n₂).

    The surface A and the curves β_l range over the kernel's Hilbert spaces, with norm ‖·‖_K. The
    problem's variable holds the curves on the grid r, one in each row; A is minimised out.

    Args:
        Y: The response curves, T × n₂.
        X: The covariate curves, T × n₁, or None.
        Z: The numerical covariates, T × p, or None.
        lam: The weight that selects covariates. Leave it out before a path or tuning.
        operator_ridge: λ₁ ≥ 0, which smooths the surface.
        curve_ridge: λ₂ > 0, which smooths the curves.
        kernel: "sobolev", "gaussian", "matern", an object from `hd.rkhs`, or a function of two
            grids that returns their Gram matrix.
        r: The points at which Y was observed; by default evenly spaced on [0, 1].
        s: The same for X.
        intercept: Whether to add an unpenalised mean curve.
        standardize: Whether to fit as if each column of Z had standard deviation 1; the curves
            are returned in the units of Z. None fits as False does, but tuning then raises
            `ValueError` if a column's standard deviation is over 100 times the median.

    Returns:
        The problem. Its solution has `curves`, `surface` and `selected`.

    Raises:
        ValueError: If X and Z are both None, an input is not finite, the row counts or grids do
            not match, the kernel is unknown, or a penalty weight is out of range.

    Example:
        >>> import numpy as np
        >>> Z = np.random.default_rng(0).normal(size=(50, 4))
        >>> Y = np.outer(Z[:, 2], np.linspace(0, 1, 10))
        >>> functional_regression(Y, Z=Z, lam=20.0).solve().selected
        [2]

    Source: Yu (2021), APTS High-Dimensional Statistics, §6.2.
    """
    data = Curves(
        Y,
        X,
        Z,
        operator_ridge=operator_ridge,
        curve_ridge=curve_ridge,
        kernel=kernel,
        r=r,
        s=s,
        intercept=intercept,
        standardize=standardize,
    )
    return Problem(data, RowNorms(), lam, name="functional regression")
