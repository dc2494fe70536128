"""Factories for signals that are piecewise constant or piecewise polynomial."""

import math
from typing import Any, Literal, overload

import numpy as np

from hdcvx._utils.inputs import as_flag, as_number
from hdcvx._utils.inputs.positions import warn_if_dates_are_unsorted
from hdcvx._utils.settings import build_term
from hdcvx._utils.types import MatrixLike
from hdcvx.families.fused.inputs import make_regression, make_signal_data, read_signal
from hdcvx.families.fused.sampling import Sampling, find_repeats, make_penalty
from hdcvx.families.fused.solution import FusedRegressionSolution, FusedSignalSolution
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.signal_loss import SignalLoss, as_summed_loss
from hdcvx.operators.differences import GraphLike, make_lattice
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.fused import Fused
from hdcvx.problem import Problem

__all__ = ["fused_lasso", "trend_filter"]

type SignalProblem = Problem[FusedSignalSolution, Signal, Fused]
type DesignProblem = Problem[FusedRegressionSolution, Regression, Fused]


@overload
def fused_lasso(
    y: MatrixLike,
    lam: float | None = None,
    D: GraphLike | None = None,
    *,
    X: None = None,
    sparsity: float = 0.0,
    intercept: bool = True,
    loss: str | Loss = "squared",
    sample_weight: MatrixLike | None = None,
    multivariate: bool = False,
    isotropic: bool = False,
) -> SignalProblem: ...


@overload
def fused_lasso(
    y: MatrixLike,
    lam: float | None = None,
    D: GraphLike | None = None,
    *,
    X: MatrixLike,
    sparsity: float = 0.0,
    intercept: bool = True,
    loss: str | Loss = "squared",
    sample_weight: MatrixLike | None = None,
    multivariate: Literal[False] = False,
    isotropic: Literal[False] = False,
) -> DesignProblem: ...


def fused_lasso(
    y: MatrixLike,
    lam: float | None = None,
    D: GraphLike | None = None,
    *,
    X: MatrixLike | None = None,
    sparsity: float = 0.0,
    intercept: bool = True,
    loss: str | Loss = "squared",
    sample_weight: MatrixLike | None = None,
    multivariate: bool = False,
    isotropic: bool = False,
) -> Problem[Any, Any, Any]:
    """Minimise ½‖y − Xθ‖² + λ‖Dθ‖₁ + sparsity·‖θ‖₁ (Tibshirani et al. 2005), or another loss.

    Args:
        y: A vector, image or volume; a vector if there is an X. NaN is a missing observation.
        lam: λ. It may be left out when a path or tuning follows.
        D: A dense or sparse matrix with a column for each entry of θ in C order, or a networkx
            graph; see `hd.operators`. By default the chain, or the grid of an image.
        X: An (n, p) design. By default the identity, with no intercept.
        sparsity: The weight of the ℓ1 term. λ does not multiply it.
        intercept: Whether an unpenalised b0 is added to Xθ.
        loss: "squared", "poisson", "logistic", "huber", "quantile" or a `Loss`. The data term is
            its weighted sum, and θ is on the scale of its link.
        sample_weight: A non-negative factor for each observation's loss.
        multivariate: Whether the last axis of y lists columns that change together. D then acts
            on the other axes, and the penalty is λ Σ_j ‖(Dθ)_j‖₂.
        isotropic: Whether an image's penalty is λ Σ_pixels ‖∇θ‖₂, with forward differences.

    Returns:
        The problem. Its solution has `change_points`, `regions` and `segments()`.

    Raises:
        ValueError: If y is all missing, has an infinite entry or is invalid for `loss`; if the
            shape of D, X or `sample_weight` does not match; if `lam`, `sparsity` or a weight is
            negative; or if `multivariate` or `isotropic` conflicts with another argument.

    Example:
        >>> fused_lasso([0.0, 0.0, 4.0, 4.0], lam=1.0).solve().coef
        array([0.5, 0.5, 3.5, 3.5])
        >>> fused_lasso([0, 0, 4, 4], lam=1.0, loss="poisson").solve().predict().round(2)
        array([0.5, 0.5, 3.5, 3.5])
    """
    loss = as_summed_loss(loss)
    multivariate = as_flag(multivariate, "multivariate")
    isotropic = as_flag(isotropic, "isotropic")
    if (multivariate or isotropic) and (X is not None or as_number(sparsity, "sparsity")):
        raise ValueError(
            f"{'isotropic' if isotropic else 'multivariate'}=True does not combine with X or "
            "sparsity; build the problem from hd.penalties, or add the ℓ1 term with plus"
        )
    if X is not None:
        regression = make_regression(X, y, loss, sample_weight, intercept)
        return Problem(regression, Fused(D, sparsity), lam, name="fused lasso")
    signal = read_signal(y, loss)
    multivariate = multivariate and len(signal.shape) > 1
    node_shape = signal.shape[:-1] if multivariate else signal.shape
    if isotropic and (D is not None or len(node_shape) < 2):
        raise ValueError(
            "isotropic=True uses the grid of an image or volume; pass no D, and a y with two or "
            f"more axes of pixels, not {node_shape}"
        )
    if D is None and len(node_shape) == 1:
        warn_if_dates_are_unsorted(signal.index)
    data = make_signal_data(
        signal, loss, sample_weight, multivariate=multivariate, isotropic=isotropic
    )
    penalty: Penalty = Fused(D, sparsity)
    if isinstance(data, SignalLoss) and (multivariate or isotropic):
        differences = make_lattice(node_shape) if D is None else Fused(D).differences
        if differences.size != math.prod(node_shape):
            raise ValueError(
                f"D has {differences.size} columns; with multivariate=True pass one for each of "
                f"the {math.prod(node_shape)} positions of y"
            )
        penalty = make_penalty(differences, data.column_count, isotropic)
    return Problem(data, penalty, lam, name="fused lasso")


def trend_filter(
    y: MatrixLike,
    lam: float | None = None,
    *,
    order: int = 1,
    x: MatrixLike | None = None,
    loss: str | Loss = "squared",
    sample_weight: MatrixLike | None = None,
) -> SignalProblem:
    """Minimise ½‖y − θ‖² + λ‖Dθ‖₁, with D = `operators.difference(n, order + 1, x)`.

    The fit is piecewise polynomial of degree `order` (Kim et al. 2009; Tibshirani 2014).

    Args:
        y: A vector, or a matrix whose columns share their knots under the penalty
            λ Σ_j ‖(Dθ)_j‖₂. NaN is a missing observation.
        lam: λ. It may be left out when a path or tuning follows.
        order: 0 for constant pieces, 1 for linear, 2 for quadratic or 3 for cubic.
        x: Increasing numbers or dates. By default the dates in y's index, or else 0, 1, 2, ….
            Dates are measured in units of their most common gap, in months or business days if
            they follow such a calendar. If some repeat, the rows may be in any order, and θ has
            a row for each distinct value, in increasing order.
        loss: "squared", "poisson", "logistic", "huber", "quantile" or a `Loss`. The data term is
            its weighted sum, and θ is on the scale of its link.
        sample_weight: A non-negative factor for the loss of each row, or of each entry.

    Returns:
        The problem. Its solution has the knots as `change_points`, and `predict(x)`.

    Raises:
        ValueError: If y has more than two axes or is invalid for `loss`, `order` exceeds 3, `lam`
            or a weight is negative, or `x` is unsorted without repeats or has the wrong length.

    Example:
        >>> fit = trend_filter([0.0, 1.0, 2.0, 1.0, 0.0], lam=0.1).solve()
        >>> fit.change_points, fit.predict([0.5, 5]).round(1)
        (array([2]), array([ 0.5, -0.9]))
    """
    loss = as_summed_loss(loss)
    signal = read_signal(y, loss)
    if signal.y.ndim > 2:
        raise ValueError(f"y has shape {signal.shape}; pass a vector, or a column for each series")
    row_count = len(signal.y)
    column_count = signal.y.size // row_count
    repeats = find_repeats(x, signal.index, row_count)
    if repeats is None:
        missing_mask = np.isnan(signal.y).reshape(row_count, -1).all(axis=1)
        sampling = Sampling(x, signal.index, missing_mask, column_count)
    else:
        sampling = Sampling(repeats.x, None, np.zeros(len(repeats.x), bool), column_count)
    penalty = build_term(sampling.make_penalty, order)
    nodes = None if repeats is None else repeats.nodes
    data = make_signal_data(signal, loss, sample_weight, nodes, multivariate=column_count > 1)
    data.x = sampling.labels
    has_row_numbers = data.index is None or type(data.index).__name__ == "RangeIndex"
    if x is not None and repeats is None and has_row_numbers:
        data.index = sampling.labels
    problem: Problem[Any, Any, Any] = Problem(data, penalty, lam, name="trend filter")
    return problem
