"""The base of the smooth losses that have kernels."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses import kernels
from hdcvx.losses.loss import Loss


def _as_contiguous(values: Array) -> Array:
    """`values` in the one layout for which the kernels are compiled."""
    return np.ascontiguousarray(values, np.float64)


class Derivatives(NamedTuple):
    """The loss of each observation, and its first two derivatives."""

    value: Array
    gradient: Array
    curvature: Array


class CompiledLoss(Loss):
    """A loss that `losses.kernels` computes."""

    kind: int

    @property
    def parameter(self) -> float:
        """The threshold, power or dispersion that the kernels take; NaN until it is estimated."""
        return 1.0

    def compute_variance(self, means: Array) -> Array:
        """For a likelihood, the variance of y at each mean, over any unknown dispersion."""
        raise NotImplementedError

    def make_loss_data(self, y: Array, weights: Array) -> kernels.LossData:
        """The loss of some observations, as kernels take it."""
        return kernels.LossData(
            self.kind, self.parameter, _as_contiguous(y), _as_contiguous(weights)
        )

    def _compute_derivatives(self, eta: Array, y: Array) -> Derivatives:
        if np.shape(eta) != np.shape(y):
            eta, y = map(np.array, np.broadcast_arrays(eta, y))
        out = np.empty((3, np.size(eta)))
        kernels.evaluate_loss_derivatives(
            self.kind, self.parameter, _as_contiguous(y).ravel(), _as_contiguous(eta).ravel(), out
        )
        return Derivatives(*out.reshape(3, *np.shape(eta)))

    def value(self, eta: Array, y: Array) -> Array:
        return self._compute_derivatives(eta, y).value

    def gradient(self, eta: Array, y: Array) -> Array:
        return self._compute_derivatives(eta, y).gradient

    def curvature(self, eta: Array, y: Array) -> Array:
        return self._compute_derivatives(eta, y).curvature

    def total_and_gradient(self, eta: Array, y: Array, weights: Array) -> tuple[float, Array]:
        values, gradients, _ = self._compute_derivatives(eta, y)
        return float(values @ weights), gradients

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        etas = _as_contiguous(eta).reshape(-1, len(y))
        return kernels.compute_totals(self.make_loss_data(y, weights), etas).reshape(eta.shape[:-1])

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        loss_data = self.make_loss_data(y, weights)
        return kernels.compute_fenchel_gaps(loss_data, _as_contiguous(eta), _as_contiguous(duals))

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return kernels.find_best_intercepts(self.make_loss_data(y, weights), _as_contiguous(eta))
