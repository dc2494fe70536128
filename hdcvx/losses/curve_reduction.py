"""The data fit of a functional regression after its surface is minimised out."""

import functools
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.inputs import Array


@dataclass(frozen=True, eq=False)
class Reduction:
    """The data fit once the surface is minimised out, in C = `Curves.get_coordinates(β)`:

        constant + Σ weights·(response − covariates.T @ C)² + Σ ridge·C²

    Only the first `absorbed_row_count` rows, which lie in the span of X, have weights below 1.
    """

    covariates: Array
    response: Array
    weights: Array
    ridge: Array
    constant: float
    absorbed_row_count: int

    @functools.cached_property
    def squared_norms(self) -> Array:
        """The squared norm of each row of `covariates`."""
        return np.vecdot(self.covariates, self.covariates)

    def residual(self, coords: Array) -> Array:
        return self.response - self.covariates.T @ coords

    def value(self, coords: Array) -> float:
        squared_error = np.vdot(self.weights, self.residual(coords) ** 2)
        return float(self.constant + squared_error + (coords**2).sum(axis=0) @ self.ridge)

    def get_curvatures(self) -> Array:
        """Half the diagonal of the squared error's Hessian, in the shape of C."""
        return self.covariates**2 @ self.weights
