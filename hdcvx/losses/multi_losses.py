"""Losses of several linear predictors. Arrays have shape (..., K, n): an output in each row."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.log_sum_exp import LogSumExp
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.losses.squared import Squared
from hdcvx.operators.affine import AffineMap

MAX_NEWTON_STEPS = 200
GRADIENT_ATOL = 1e-14
"""A gradient in an orthonormal basis below this is rounding, as probabilities are at most 1."""


def has_several_outputs(y: object, loss: object) -> bool:
    """Whether a regression with this response and loss has a matrix of coefficients."""
    name = loss if isinstance(loss, str) else "squared" if type(loss) is Squared else None
    if name != "squared":
        return name == "multinomial"
    if isinstance(y, (list, tuple)):
        return bool(y) and isinstance(y[0], (list, tuple, np.ndarray)) and np.size(y[0]) > 1
    shape = getattr(y, "shape", ())
    return len(shape) == 2 and min(shape) > 1


class MultiSquared:
    """½‖y − eta‖² for each sample."""

    name = "squared"

    def formula(self, predictor: str) -> str:
        return f"(1/2n)‖Y − {predictor.replace('+', '−')}‖²"

    def mean(self, eta: Array) -> Array:
        """The fitted mean; the gradient of the loss is mean(eta) − y."""
        return eta

    def value(self, eta: Array, y: Array) -> Array:
        """The loss of each sample."""
        return ((eta - y) ** 2).sum(axis=-2) / 2

    def score(self, eta: Array, y: Array) -> Array:
        """The held-out loss of each sample: the squared error, summed over the responses."""
        return 2 * self.value(eta, y)

    def compute_gap(self, eta: Array, dual_mean: Array) -> Array:
        """The Fenchel–Young gap of each sample, for the dual `dual_mean` − y."""
        return self.value(eta, dual_mean)

    def fit_basis(self, eta: Array, y: Array, weights: Array, basis: Array) -> tuple[Array, bool]:
        """The C that minimises the loss at eta + C @ basis, and whether it converged.

        The rows of `basis` are orthonormal under `weights`, and `eta` is one (K, n) array.
        """
        return (y - eta) @ (basis * weights).T, True

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        """The weighted sum, for an (n, K) expression."""
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.sqrt(weights)[:, None], y.T - eta)) / 2

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        """Add the weighted sum, for a map to the (n, K) predictor in C order."""
        function = PiecewiseQuadratic(y.size, np.repeat(weights, len(y)))
        collector.add(function, eta.shift(-y.T.ravel()))


def compute_log_softmax(eta: Array) -> Array:
    """The log-probability of each class."""
    shifted = eta - eta.max(axis=-2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))


class Multinomial(MultiSquared):
    """log Σ_k exp(eta_k) − ⟨y, eta⟩ for each sample, where y holds its class proportions."""

    name = "multinomial"

    def formula(self, predictor: str) -> str:
        return f"mean multinomial loss({predictor}, y)"

    def mean(self, eta: Array) -> Array:
        powers = np.exp(eta - eta.max(axis=-2, keepdims=True))
        return powers / powers.sum(axis=-2, keepdims=True)

    def value(self, eta: Array, y: Array) -> Array:
        return -(y * compute_log_softmax(eta)).sum(axis=-2)

    def score(self, eta: Array, y: Array) -> Array:
        return self.value(eta, y) - self.compute_entropy(y)

    def compute_entropy(self, proportions: Array) -> Array:
        """The entropy of each sample's proportions, which is its least loss."""
        return -(proportions * np.log(np.maximum(proportions, 1e-300))).sum(axis=-2)

    def compute_gap(self, eta: Array, dual_mean: Array) -> Array:
        return self.score(eta, dual_mean)

    def fit_basis(self, eta: Array, y: Array, weights: Array, basis: Array) -> tuple[Array, bool]:
        # Newton's method with the first class fixed, since a common shift changes nothing.
        coefs = np.zeros((len(y), len(basis)))
        weighted_basis = basis * weights
        current = eta
        for _ in range(MAX_NEWTON_STEPS):
            probabilities = self.mean(current)[1:]
            gradient = ((probabilities - y[1:]) @ weighted_basis.T).ravel()
            if np.abs(gradient).max(initial=0.0) <= GRADIENT_ATOL * (1 + np.abs(current).max()):
                return coefs, True
            factors = (probabilities[:, None] * basis).reshape(gradient.size, -1)
            hessian = -(factors * weights) @ factors.T
            for start in range(0, gradient.size, len(basis)):
                block = slice(start, start + len(basis))
                hessian[block, block] += factors[block] @ weighted_basis.T
            # The damping bounds the step where a class's probabilities are all near 0 or 1.
            radius = 10 + np.abs(current).max()
            hessian.flat[:: gradient.size + 1] += 1e-13 + np.abs(gradient).max() / radius
            step = np.zeros_like(coefs)
            step[1:] = -np.linalg.solve(hessian, gradient).reshape(-1, len(basis))
            coefs += step * self._find_step_size(current, step @ basis, y, weights)
            current = eta + coefs @ basis
        return coefs, False

    def _find_step_size(self, eta: Array, direction: Array, y: Array, weights: Array) -> float:
        """Backtrack; self-concordance guarantees a decrease once no predictor moves by 0.25."""
        length = float(np.abs(direction).max())
        if length <= 0.25:
            return 1.0
        size = min(1.0, (10 + float(np.abs(eta).max())) / length)
        value = self.value(eta, y) @ weights
        while size * length > 0.25 and self.value(eta + size * direction, y) @ weights >= value:
            size /= 2
        return size

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        import cvxpy as cp

        return weights @ cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply((y * weights).T, eta))

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        rows = np.flatnonzero(weights)
        if len(rows) < len(weights):
            eta = eta.take_rows(np.flatnonzero(np.repeat(weights, len(y))))
        function = LogSumExp(np.full(len(rows), len(y)), weights[rows])
        collector.add(function, eta, -(y * weights).T[rows].ravel())
