"""What every regression loss provides."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.settings import Configurable
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.linalg.duality import get_shrink_factor
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design
from hdcvx.symbolic.expressions import evaluate_constant


def get_box_shrink_factor(duals: Array, weights: Array, low: float, high: float) -> Array:
    """For each row of `duals`, a factor that brings its weighted entries into [low, high]."""
    gauge = np.maximum(duals / high, duals / low)[:, weights > 0].max(axis=1)
    return get_shrink_factor(gauge * (1 + 4e-16), 1.0)


def get_interval_shrink_factor(
    duals: Array, weights: Array, low: Array | None, high: Array | float | None
) -> Array:
    """As `get_box_shrink_factor`, for limits that vary by entry, may be 0 or are absent."""
    factors = np.ones(len(duals))
    for limit, exceeds in ((low, np.less), (high, np.greater)):
        if limit is not None and (mask := exceeds(duals, limit) & (weights > 0)).any():
            ratios = np.divide(limit * (1 - 4e-16), duals, out=np.ones_like(duals), where=mask)
            factors = np.minimum(factors, ratios.min(axis=1))
    return factors


def drop_unweighted_rows(
    eta: AffineMap, y: Array, weights: Array
) -> tuple[AffineMap, Array, Array]:
    """The rows whose weight is positive."""
    rows = np.flatnonzero(weights)
    return (
        (eta, y, weights) if len(rows) == len(y) else (eta.take_rows(rows), y[rows], weights[rows])
    )


class Loss(Configurable):
    """The loss of one observation, as a function of its linear predictor `eta`.

    A subclass needs `cvxpy`, or `value` with either `gradient` or `prox`; `conjugate` gives the
    latter a certificate. Every method acts on each entry of `eta`, which may hold one fit in
    each row.
    """

    residual_based = False
    """Whether it depends on y − eta alone, so that y can be centred."""
    binary = False
    accepts_proportions = False
    """Whether a binary loss also takes a y in [0, 1]."""

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        """The loss of each observation, as a convex cvxpy expression.

        Args:
            eta: The linear predictors.
            y: The response.

        Returns:
            An expression of the shape of `eta`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no cvxpy form")

    def value(self, eta: Array, y: Array) -> Array:
        """The loss of each observation.

        Args:
            eta: The linear predictors.
            y: The response.

        Returns:
            An array of the shape of `eta`.
        """
        import cvxpy as cp

        rows = [evaluate_constant(self.cvxpy(cp.Constant(row), y)) for row in np.atleast_2d(eta)]
        return np.reshape(rows, eta.shape)

    def gradient(self, eta: Array, y: Array) -> Array:
        """The derivative of a smooth loss.

        Args:
            eta: The linear predictors.
            y: The response.

        Returns:
            An array of the shape of `eta`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def curvature(self, eta: Array, y: Array) -> Array:
        """The second derivative, by default from differences of `gradient`.

        Args:
            eta: The linear predictors.
            y: The response.

        Returns:
            An array of the shape of `eta`.
        """
        step = 1e-6 * (np.abs(eta).mean() + np.abs(y).mean()) or 1e-6
        return (self.gradient(eta + step, y) - self.gradient(eta - step, y)) / (2 * step)

    def prox(self, eta: Array, y: Array, step: float) -> Array:
        """The u that minimises loss(u) + (u − eta)² / (2 step).

        Args:
            eta: The linear predictors.
            y: The response.
            step: The positive step size.

        Returns:
            An array of the shape of `eta`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def conjugate(self, dual: Array, y: Array) -> Array:
        """The largest value of dual·u − loss(u), which may be inf.

        Args:
            dual: The dual point.
            y: The response.

        Returns:
            An array of the shape of `dual`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def provides(self, method: str) -> bool:
        """Whether the subclass defines an optional method.

        Args:
            method: The method's name.

        Returns:
            True if it overrides `method`.
        """
        return getattr(type(self), method) is not getattr(Loss, method)

    def formula(self, predictor: str) -> str:
        """The data-fit term as a mathematical formula.

        Args:
            predictor: The text that stands for eta.

        Returns:
            The text that a problem prints.
        """
        return f"(1/n) Σ {type(self).__name__}({predictor}, y)"

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        """Check the response, and set any attribute that depends on it.

        Args:
            y: The response.
            weights: The sample weights, which sum to 1.

        Returns:
            This loss or a copy, ready for use on `y`.

        Raises:
            ValueError: If `y` is invalid for this loss.
        """
        return self

    def resolve_delta(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float = 0.0
    ) -> Loss:
        """Estimate a default parameter that depends on the design too, as Huber's does."""
        return self

    def mean(self, eta: Array) -> Array:
        """The prediction for a linear predictor.

        Args:
            eta: The linear predictors.

        Returns:
            An array of the shape of `eta`.
        """
        return eta

    def get_recession_signs(self, y: Array) -> Array | None:
        """For each observation, the sign of a recession direction of its loss, or 0."""
        return None

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        """The weighted mean loss of each fit.

        Args:
            eta: The linear predictors.
            y: The response.
            weights: The sample weights, which sum to 1.

        Returns:
            One value for each fit.
        """
        return self.value(eta, y) @ weights

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        """`total` as a cvxpy expression.

        Args:
            eta: The linear predictors.
            y: The response.
            weights: The sample weights, which sum to 1.

        Returns:
            A scalar expression.
        """
        return weights @ self.cvxpy(eta, y)

    def total_gradient(self, eta: Array, y: Array, weights: Array) -> Array:
        """The gradient of `total`, divided by the weights."""
        return self.gradient(eta, y)

    def total_and_gradient(self, eta: Array, y: Array, weights: Array) -> tuple[float, Array]:
        """`total` and `total_gradient` of one fit, for losses that can share work between them."""
        return float(self.total(eta, y, weights)), self.total_gradient(eta, y, weights)

    def total_prox(self, eta: Array, y: Array, weights: Array, step: float) -> Array:
        """The prox of `total` in the weighted norm."""
        return self.prox(eta, y, step)

    def get_envelope_curvature(
        self, eta: Array, y: Array, weights: Array, step: float
    ) -> tuple[Array, Array | None]:
        """h and u, where the Moreau envelope of `total` has Hessian diag(w∘h) − (w∘u)(w∘u)ᵀ."""
        delta = 1e-9 * (np.abs(eta).mean() + np.abs(y).mean()) or 1e-9
        prox_change = self.prox(eta + delta, y, step) - self.prox(eta - delta, y, step)
        curvatures = 1 - prox_change / (2 * delta)
        return np.where(curvatures > 1e-5, curvatures, 0.0) / step, None

    def score(self, eta: Array, y: Array, weights: Array) -> Array:
        """The held-out score that cross-validation averages.

        Args:
            eta: The linear predictors.
            y: The response.
            weights: The sample weights, which sum to 1.

        Returns:
            One value for each fit.
        """
        return self.total(eta, y, weights)

    def deviance(self, total: float, sample_count: int) -> float:
        """−2 × the log-likelihood up to a constant, with a residual's scale profiled out."""
        if self.residual_based:
            return 2 * sample_count * float(np.log(max(total, 1e-300)))
        return 2 * sample_count * total

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        """The Fenchel–Young gap of `total`: non-negative, and 0 where `duals` is its gradient."""
        with np.errstate(all="ignore"):
            terms = self.value(eta, y) + self.conjugate(duals, y) - duals * eta
        return np.where(weights > 0, np.maximum(terms, 0.0), 0.0) @ weights

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        """For each fit, a factor in [0, 1] that brings `duals` into the conjugate's domain."""
        scales = np.zeros(len(duals))
        for scale in 1 - np.array([0.5, 1e-3, 1e-6, 1e-9, 1e-12, 1e-15, 0.0]):
            with np.errstate(all="ignore"):
                feasible_mask = np.isfinite(self.conjugate(scale * duals, y)) | (weights == 0)
            scales[feasible_mask.all(axis=1)] = scale
        return scales

    def clip_duals(self, duals: Array, y: Array) -> Array:
        """`duals` with the signs that the conjugate allows, if it fixes them."""
        return duals

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        """For each fit, the constant whose addition minimises `total`.

        Args:
            eta: The linear predictors.
            y: The response.
            weights: The sample weights, which sum to 1.

        Returns:
            One value for each fit.
        """
        from scipy.optimize import minimize_scalar

        def find_intercept(row: Array) -> float:
            scale = float(np.std(y - row)) or 1.0
            result = minimize_scalar(lambda t: self.total(row + t * scale, y, weights), tol=1e-12)
            return result.x * scale

        return np.array([find_intercept(row) for row in eta])

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        """Add `total` to a composite problem, by default through its cvxpy form."""
        collector.add_cvxpy(
            lambda variable: (self.cvxpy_total(variable, y, weights), []), eta, y.shape
        )
