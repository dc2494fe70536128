"""Sums of squares: the fused lasso's regression fit, and one view of it and of a signal."""

import functools

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.squared import Squared
from hdcvx.operators.affine import AffineMap


class SummedSquares(Regression):
    """½‖y − b0 − Xθ‖²: a sum where `Regression` takes a mean.

    Args:
        X: The design, of shape (n, p): an array, a sparse matrix or a data frame.
        y: The response, of length n.
        intercept: Whether to fit an unpenalised intercept.
        sample_weight: The factor of each row in the sum; None for 1.

    Raises:
        ValueError: If the shapes disagree or an entry is not finite.
    """

    symbol = "θ"

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        *,
        intercept: bool = True,
        sample_weight: MatrixLike | None = None,
    ) -> None:
        super().__init__(X, y, intercept=intercept, sample_weight=sample_weight)

    @property
    def count(self) -> float:
        """The total weight of the rows in the sum."""
        return self.weight_total

    @property
    def formula(self) -> str:  # type: ignore[override]
        return "½‖y − b0 − Xθ‖²" if self.intercept else "½‖y − Xθ‖²"

    def value(self, coef: Array) -> float:
        return self.count * super().value(coef)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        self.to_standard_form().decompose(collector, coef)

    def cvxpy(self, coef: Expression) -> Expression:
        return self.count * super().cvxpy(coef)

    def to_standard_form(self) -> Regression:
        """The same function as the mean of a scaled loss, which is what regression solvers take."""
        regression = object.__new__(Regression)
        vars(regression).update(vars(self), symbol=self.symbol)
        vars(regression).pop("null_value", None)
        regression.loss = ScaledSquared(self.count)
        regression.given_loss = regression.loss
        return regression


class ScaledSquared(Loss):
    """factor·½(y − eta)². On a fold it keeps its `factor`, so λ has the same effect there."""

    residual_based = True
    _squared = Squared()

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def formula(self, predictor: str) -> str:
        return f"½‖y − {predictor.replace('+', '−').replace('Xb', 'Xθ')}‖²"

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        return self.factor * self._squared.cvxpy_total(eta, y, weights)

    def value(self, eta: Array, y: Array) -> Array:
        return self.factor * self._squared.value(eta, y)

    def gradient(self, eta: Array, y: Array) -> Array:
        return self.factor * (eta - y)

    def curvature(self, eta: Array, y: Array) -> Array:
        return np.full_like(eta, self.factor)

    def conjugate(self, dual: Array, y: Array) -> Array:
        return self.factor * self._squared.conjugate(dual / self.factor, y)

    def score(self, eta: Array, y: Array, weights: Array) -> Array:
        return self._squared.score(eta, y, weights)

    def deviance(self, total: float, sample_count: int) -> float:
        return self._squared.deviance(total / self.factor, sample_count)

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        return self.factor * self._squared.fenchel_gap(eta, duals / self.factor, y, weights)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return self._squared.best_intercept(eta, y, weights)

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        self._squared.decompose(collector, eta, y, self.factor * weights)


class SignalSquares:
    """A signal's data fit as ½‖y − Aθ‖² in a flat θ, where A zeroes the missing entries."""

    def __init__(self, data: Signal) -> None:
        self.y = data.y.ravel()
        self.observed = None if data.observed is None else data.observed.ravel()

    def apply(self, theta: Array) -> Array:
        """Aθ."""
        return theta if self.observed is None else np.where(self.observed, theta, 0.0)

    apply_adjoint = apply

    def residual(self, theta: Array) -> Array:
        """y − Aθ."""
        return self.apply(self.y - theta)

    @functools.cached_property
    def center(self) -> float:
        """A value about which θ varies: exactly y itself, if that is constant."""
        observed_values = self.y if self.observed is None else self.y[self.observed]
        sample = observed_values[:: 1 + observed_values.size // 1000]
        return float(sample[0] + (sample - sample[0]).sum() / sample.size)

    @property
    def curvature(self) -> Array:
        """The typical size of each diagonal entry of AᵀA."""
        return np.ones(self.y.size)


class DesignSquares:
    """A regression's squared loss as ½‖y − Aθ‖², where A is X with centred, weighted rows."""

    center = 0.0

    def __init__(self, data: Regression) -> None:
        self.design = data.design
        self.total_weight = getattr(data, "count", 1)
        self.roots = np.sqrt(self.total_weight * data.weights)
        self.y = self.roots * data.y

    def apply(self, theta: Array) -> Array:
        """Aθ."""
        return self.roots * self.design.apply(theta)

    def apply_adjoint(self, residual: Array) -> Array:
        """Aᵀr."""
        return self.design.apply_adjoint(self.roots * residual)

    def residual(self, theta: Array) -> Array:
        """y − Aθ."""
        return self.y - self.apply(theta)

    @property
    def curvature(self) -> Array:
        """The diagonal of AᵀA, with a typical entry in place of each zero."""
        diagonal = self.total_weight * self.design.norms**2
        return np.where(diagonal > 0, diagonal, diagonal.mean() or 1.0)


Squares = SignalSquares | DesignSquares


def as_squares(data: Signal | Regression) -> Squares:
    """The data fit as a sum of squares."""
    return SignalSquares(data) if isinstance(data, Signal) else DesignSquares(data)
