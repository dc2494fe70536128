"""The dispersion of negative binomial counts, from a pilot fit.

It maximises the likelihood, with Cox and Reid's (1987) adjustment for the fitted coefficients at
equal leverages. A tall design is fitted on all its columns. Otherwise subspace pursuit finds
supports of growing size, and an extended BIC chooses among them.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.kernels import NEGATIVE_BINOMIAL, compute_weighted_sum, evaluate_loss_derivatives
from hdcvx.losses.pilot import (
    MAX_FULL_COLUMNS,
    compute_gram,
    find_largest,
    group_equal_rows,
    make_pilot_columns,
)
from hdcvx.operators.design import Design

MIN_EXCESS_VARIANCE = 1e-3
"""The least dispersion × mean count. Counts with no overdispersion get this nearly Poisson loss."""
MAX_DISPERSION = 1e4
MAX_ITERATIONS = 30
MAX_HALVINGS = 30
LIKELIHOOD_TOLERANCE = 1e-2
"""A fit ends when an iteration raises the log-likelihood of the whole sample by less."""


class CountFit(NamedTuple):
    """A fit on some standardised columns. `loss` is the mean negative log-likelihood."""

    support: Array
    coef: Array
    eta: Array
    dispersion: float
    loss: float


def estimate_dispersion(
    design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float
) -> float:
    """α, where the variance of `y` given X is μ + αμ²."""
    pilot = CountPilot(design, y, weights, intercept, offset)
    varying = np.flatnonzero(design.norms > 0)
    if varying.size <= min(pilot.row_count / 2, MAX_FULL_COLUMNS):
        return pilot.fit_columns(varying, pilot.null_fit).dispersion
    return pilot.search_supports(varying.size).dispersion


class CountPilot:
    """Negative binomial fits of one response, each with its dispersion estimated jointly."""

    def __init__(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float
    ) -> None:
        self.design = design
        self.y = y
        self.weights = weights
        self.intercept = intercept
        self.offset = offset
        self.inverse_norms = 1 / np.where(design.norms > 0, design.norms, np.inf)
        self.counts, ranks = np.unique(y, return_inverse=True)
        self.count_weights = np.bincount(ranks, weights)
        # Merging equal rows makes repeating a row the same as raising its weight.
        merged_weights = np.bincount(group_equal_rows(design, y, weights), weights[weights > 0])
        self.row_count = merged_weights.size
        frequencies = merged_weights / merged_weights.min()
        are_frequencies = np.allclose(frequencies, np.rint(frequencies), rtol=0.0, atol=1e-6)
        self.sample_count = round(frequencies.sum()) if are_frequencies else self.row_count
        self.mean_count = float(y @ weights)
        eta = np.zeros(len(y)) + offset
        if intercept:
            eta -= eta.max()
            eta += math.log(self.mean_count / (np.exp(eta) @ weights))
        dispersion, loss = self._fit_dispersion(eta, intercept)
        self.null_fit = CountFit(np.empty(0, np.int64), np.empty(0), eta, dispersion, loss)

    def _evaluate_derivatives(self, eta: Array, dispersion: float) -> Array:
        """The loss, gradient and curvature of each row."""
        out = np.empty((3, len(eta)))
        evaluate_loss_derivatives(NEGATIVE_BINOMIAL, dispersion, self.y, eta, out)
        return out

    def _fit_dispersion(self, eta: Array, parameter_count: int) -> tuple[float, float]:
        """The dispersion at `eta`, and the mean negative log-likelihood up to a constant."""
        from scipy.optimize import minimize_scalar
        from scipy.special import gammaln

        means = np.exp(np.minimum(eta, 300.0))
        linear_term = float(self.y * eta @ self.weights)

        def compute_loss(log_dispersion: float, leverage: float) -> float:
            size = math.exp(-log_dispersion)
            normalizers = gammaln(self.counts + size) - gammaln(size) + self.counts * log_dispersion
            factors = self.y + (size - leverage / 2)
            total = np.log1p(means / size) * factors @ self.weights
            return float(total - linear_term - normalizers @ self.count_weights)

        lowest = min(MIN_EXCESS_VARIANCE / self.mean_count, 1.0)
        # With more parameters than positive counts, the adjustment would grow without limit.
        leverage = min(parameter_count / self.sample_count, float((self.y > 0) @ self.weights))
        result = minimize_scalar(
            compute_loss,
            bounds=(math.log(lowest), math.log(MAX_DISPERSION)),
            args=(leverage,),
            options={"xatol": 1e-4},
        )
        # Rounding keeps the result the same for any units or order of the columns.
        log_dispersion = round(result.x, 4)
        return math.exp(log_dispersion), compute_loss(log_dispersion, 0.0)

    def fit_columns(self, support: Array, start: CountFit) -> CountFit:
        """Newton's method on the columns `support`, from the projection of `start` on them."""
        weights = self.weights
        columns = make_pilot_columns(self.design, support, self.intercept)
        eta = start.eta
        dispersion = start.dispersion
        coef = np.zeros(support.size + 1)
        loss = math.inf
        for iteration in range(MAX_ITERATIONS):
            losses, gradients, curvatures = self._evaluate_derivatives(eta, dispersion)
            gram = compute_gram(columns, weights * curvatures)
            gram += np.diag(1e-10 * gram.diagonal() + 1e-100)
            if iteration == 0:
                coef = np.linalg.solve(gram, (weights * curvatures * (eta - self.offset)) @ columns)
                eta = columns @ coef + self.offset
                losses, gradients, _ = self._evaluate_derivatives(eta, dispersion)
            step = np.linalg.solve(gram, -(weights * gradients) @ columns)
            shift = columns @ step
            total = compute_weighted_sum(losses, weights)
            for length in 0.5 ** np.arange(MAX_HALVINGS):
                trial = eta + length * shift
                if self._evaluate_derivatives(trial, dispersion)[0] @ weights <= total:
                    coef += length * step
                    eta = trial
                    break
            previous_loss = loss
            dispersion, loss = self._fit_dispersion(eta, support.size + self.intercept)
            if abs(previous_loss - loss) * self.sample_count < LIKELIHOOD_TOLERANCE:
                break
        return CountFit(support, coef[:-1], eta, dispersion, loss)

    def search_supports(self, column_count: int) -> CountFit:
        """The best fit on a few of the `column_count` columns that vary."""
        max_size = min(self.row_count // 4, column_count, MAX_FULL_COLUMNS)
        best = fit = self.null_fit
        best_criterion = best.loss
        # The criterion can rise until most active columns are in, so search past its minimum.
        while (size := fit.support.size) < min(max_size, 1.5 * best.support.size + 10):
            new_size = min(size + max(size // 2, 1), max_size)
            gradients = self._evaluate_derivatives(fit.eta, fit.dispersion)[1]
            scores = np.abs(self.design.apply_adjoint(self.weights * gradients))
            scores *= self.inverse_norms
            scores[fit.support] = 0.0
            candidates = np.union1d(fit.support, find_largest(scores, new_size))
            fit = self.fit_columns(candidates, fit)
            support = candidates[find_largest(np.abs(fit.coef), new_size)]
            if support.size <= size:
                break
            fit = self.fit_columns(support, fit)
            column_cost = math.log(self.row_count) / 2 + math.log(column_count / support.size)
            criterion = fit.loss + support.size * column_cost / self.row_count
            if criterion < best_criterion:
                best = fit
                best_criterion = criterion
        return best
