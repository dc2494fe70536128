"""The Hessian of a regression at one fit, applied without forming it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.cox import Cox
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.logistic import Logistic
from hdcvx.losses.poisson import Poisson
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.operators.observations import compute_gram_matrix

LIKELIHOOD_LOSSES = {"squared": Squared, "logistic": Logistic, "poisson": Poisson, "cox": Cox}
BATCH_ENTRIES = 4_000_000
RANK_RTOL = 1e-12
"""A column with a smaller fraction of unexplained variance has no identifiable effect."""


class InverseHessian(NamedTuple):
    """`root` @ `root`.T is a generalised inverse of the scaled Hessian."""

    root: Array
    identifiable_mask: Array


class Hessian:
    """XᵀHX with the intercept profiled out, for the columns of X divided by `scales`.

    A *predictor* is a combination of those columns, with one entry for each observation. Methods
    take and return one in each row of an array.

    Attributes:
        residuals: Minus the derivative of each observation's loss.
        curvatures: Its second derivative; for the Cox loss, an upper bound.
    """

    def __init__(self, data: Regression, coef: Array) -> None:
        self.data = data
        self.is_constant = type(data.loss) is Squared
        self.eta = data.get_predictors(coef[None])[0][0]
        self.residuals = -data.loss.gradient(self.eta, data.y)
        if self.is_constant:
            self.curvatures: Array = np.ones(len(self.eta))
            self.scales = data.design.scales
        else:
            self.curvatures = data.loss.curvature(self.eta, data.y)
            self.scales = self.compute_scales()

    def compute_scales(self) -> Array:
        """The norms of the centred columns, weighted by the curvatures; 1 where they are 0."""
        data = self.data
        design = data.design
        weights = self.curvatures * data.weights
        matrix = design.matrix
        squares = (
            weights @ matrix.power(2)
            if design.sparse
            else np.einsum("ij,ij,i->j", matrix, matrix, weights)
        )
        if data.centers_design:
            squares -= (weights @ matrix) ** 2 / weights.sum()
        return np.sqrt(np.where((design.norms > 0) & (squares > 0), squares, 1.0))

    def iterate_batches(self, count: int) -> Iterator[slice]:
        """Slices of `count` predictors that each fit in a small array."""
        size = max(BATCH_ENTRIES // max(self.data.design.shape), 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def center_predictors(self, predictors: Array) -> Array:
        """Project out the intercept, in the metric of the curvatures."""
        if self.is_constant or not self.data.centers_design:
            return predictors
        weights = self.curvatures * self.data.weights
        return predictors - (predictors @ weights / weights.sum())[..., None]

    def make_predictors(self, coefs: Array) -> Array:
        """The centred predictor of each row of `coefs`."""
        return self.center_predictors(self.data.design.apply(coefs / self.scales))

    def get_columns(self, indices: Array) -> Array:
        """The centred predictors that are single columns."""
        columns = self.data.design.get_columns(indices) / self.scales[indices, None]
        return self.center_predictors(columns)

    def apply(self, predictors: Array) -> Array:
        """H times each centred predictor."""
        data = self.data
        if isinstance(data, CoxRegression):
            return data.cox.apply_hessian(data.add_offset(self.eta), predictors.T).T
        return predictors * (self.curvatures * data.weights)

    def correlate(self, values: Array) -> Array:
        """The product of each scaled column with each row of `values`."""
        return self.data.design.apply_adjoint(values) / self.scales

    def compute_scores(self, predictors: Array) -> Array:
        """Each observation's term in minus the derivative of the loss along each predictor."""
        data = self.data
        if isinstance(data, CoxRegression):
            eta = data.add_offset(self.eta)
            return data.cox.compute_score_residuals(eta, predictors.T).T * data.weights
        return predictors * (self.residuals * data.weights)

    def compute_gram(self) -> Array:
        """The whole p × p matrix."""
        if self.is_constant and not np.ptp(self.data.weights):
            gram = compute_gram_matrix(self.data.design)
            gram /= self.scales
            gram /= self.scales[:, None]
            return gram
        indices = np.arange(len(self.scales))
        gram = np.empty((len(indices), len(indices)))
        for batch in self.iterate_batches(len(indices)):
            gram[batch] = self.correlate(self.apply(self.get_columns(indices[batch])))
        return (gram + gram.T) / 2

    def invert(self) -> InverseHessian:
        """Invert the whole matrix on its range."""
        values, vectors = np.linalg.eigh(self.compute_gram())
        mask = values > RANK_RTOL * max(values[-1], 1.0)
        null_space = vectors[:, ~mask]
        return InverseHessian(
            vectors[:, mask] / np.sqrt(values[mask]), np.vecdot(null_space, null_space) < RANK_RTOL
        )

    def compute_leverages(self, root: Array) -> Array:
        """The diagonal of the hat matrix of an unpenalised fit, for an `InverseHessian.root`."""
        weights = self.curvatures * self.data.weights
        squares = np.full(len(weights), self.data.intercept / weights.sum())
        for batch in self.iterate_batches(root.shape[1]):
            predictors = self.make_predictors(root.T[batch])
            squares += np.einsum("ji,ji->i", predictors, predictors)
        return weights * squares
