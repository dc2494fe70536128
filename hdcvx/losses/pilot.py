"""A robust estimate of a regression's noise scale, from the residuals of a pilot Huber fit.

A tall design is fitted on all its columns. Otherwise subspace pursuit (Dai and Milenkovic, 2009)
finds supports of growing size, and an extended BIC chooses among them.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.design import Design, DesignMatrix, compute_sparse_gram

HUBER_CONSTANT = 1.345
"""The threshold, in standard deviations, that is 95% efficient under normal noise."""
MAD_TO_SD = 1.4826
MAX_FULL_COLUMNS = 500
MAX_SUPPORT_SIZE = 1_000
MAX_ITERATIONS = 60
STEP_TOLERANCE = 0.03
"""A fit ends when a step moves the predictor by less than this fraction of the scale."""
EXACT_FIT_TOLERANCE = 1e-9
"""A scale below this fraction of the response's is rounding error."""


class PilotFit(NamedTuple):
    """A Huber fit on some columns. `coef` is for the standardised columns."""

    coef: Array
    residual: Array
    scale: float


def estimate_noise_scale(design: Design, y: Array, weights: Array, intercept: bool) -> float:
    """The noise's standard deviation, in the units of `y`; 0 if `y` is constant."""
    pilot = Pilot(design, y, weights, intercept)
    if pilot.null_fit.scale == 0:
        return 0.0
    varying = np.flatnonzero(design.norms > 0)
    fits = [pilot.null_fit]
    if 0 < varying.size <= min(0.8 * (pilot.row_count - intercept), MAX_FULL_COLUMNS):
        fits.append(pilot.fit_columns(varying, pilot.null_fit))
    if varying.size > min(pilot.row_count / 5, MAX_FULL_COLUMNS):
        fits.append(pilot.search_supports(varying.size))
    best = min(fits, key=lambda fit: fit.scale)
    # If most rows are fitted exactly, the median is 0: use the other rows, or else y itself.
    candidates = best.scale, float(np.abs(best.residual) @ weights)
    return next((scale for scale in candidates if scale > pilot.min_scale), pilot.null_fit.scale)


class Pilot:
    """Huber fits of one response, each with its scale estimated jointly."""

    def __init__(self, design: Design, y: Array, weights: Array, intercept: bool) -> None:
        self.design = design
        self.weights = weights
        self.intercept = intercept
        self.has_equal_weights = weights.min() == weights.max()
        self.inverse_norms = 1 / np.where(design.norms > 0, design.norms, np.inf)
        self.y = y - self._compute_median(y) if intercept else y
        self.is_mostly_tied = self._compute_median(np.abs(self.y)) == 0
        self.null_fit = PilotFit(np.empty(0), self.y, self._compute_scale(self.y))
        self.min_scale = EXACT_FIT_TOLERANCE * self.null_fit.scale
        self.row_count = int(group_equal_rows(design, self.y, weights).max()) + 1

    def _compute_median(self, values: Array) -> float:
        """The mean of the lower and upper weighted medians."""
        if self.has_equal_weights:
            middle = [(len(values) - 1) // 2, len(values) // 2]
            lower, upper = np.partition(values, middle)[middle]
        else:
            order = np.argsort(values)
            middle_ranks = np.searchsorted(self.weights[order].cumsum(), [0.5 - 1e-12, 0.5 + 1e-12])
            lower, upper = values[order[middle_ranks]]
        return float(lower + upper) / 2

    def _compute_scale(self, residual: Array) -> float:
        """The median absolute deviation; the mean one if over half of y has a single value."""
        deviations = np.abs(residual - self._compute_median(residual) * self.intercept)
        if self.is_mostly_tied:
            return float(deviations @ self.weights)
        return MAD_TO_SD * self._compute_median(deviations)

    def _compute_row_weights(self, residual: Array, scale: float) -> Array:
        """The weights under which least squares has the gradient of the Huber loss."""
        threshold = HUBER_CONSTANT * max(scale, self.min_scale)
        return self.weights * (threshold / np.maximum(np.abs(residual), threshold))

    def fit_columns(self, index: Array, start: PilotFit) -> PilotFit:
        """Fit the columns at `index` by reweighted least squares, from the weights of `start`."""
        columns = make_pilot_columns(self.design, index, self.intercept)
        coef = np.zeros(index.size + 1)
        residual = self.y
        scale = start.scale
        row_weights = self._compute_row_weights(start.residual, scale)
        for iteration in range(1, MAX_ITERATIONS):
            # The Gram matrix is the main cost. With the line search an old one still descends.
            if iteration.bit_count() == 1:
                gram = compute_gram(columns, row_weights)
                inverse = np.linalg.inv(gram + np.diag(1e-11 * gram.diagonal() + 1e-100))
                rank = round(float(np.vdot(inverse, gram)))
                correction = math.sqrt(self.row_count / max(self.row_count - rank, 1))
            step = inverse @ ((row_weights * residual) @ columns)
            predictor_step = columns @ step
            curvature = float(predictor_step**2 @ row_weights)
            step_length = (
                float((row_weights * residual) @ predictor_step) / curvature if curvature else 0.0
            )
            coef += step_length * step
            residual = residual - step_length * predictor_step
            scale = correction * self._compute_scale(residual)
            if scale <= self.min_scale or step_length * curvature**0.5 < STEP_TOLERANCE * scale:
                break
            row_weights = self._compute_row_weights(residual, scale)
        return PilotFit(coef[:-1], residual, scale)

    def search_supports(self, column_count: int) -> PilotFit:
        """The best fit on a few of the `column_count` columns that vary."""
        max_size = min(self.row_count // 4, column_count, MAX_SUPPORT_SIZE)
        support = np.empty(0, dtype=np.int64)
        best = fit = self.null_fit
        best_criterion = math.log(best.scale)
        best_size = 0
        # The criterion can rise until most active columns are in, so search past its minimum.
        while support.size < min(max_size, 1.5 * best_size + 24) and best.scale > self.min_scale:
            size = min(support.size + max(support.size // 3, 1), max_size)
            clipped = self._compute_row_weights(fit.residual, fit.scale) * fit.residual
            scores = np.abs(self.design.apply_adjoint(clipped)) * self.inverse_norms
            scores[support] = 0.0
            candidates = np.union1d(support, find_largest(scores, size))
            fit = self.fit_columns(candidates, fit)
            retained_indices = candidates[find_largest(np.abs(fit.coef), size)]
            if retained_indices.size <= support.size:
                break
            support = retained_indices
            fit = self.fit_columns(support, fit)
            # Twice the usual cost, since a fit can shrink a median faster than a mean square.
            search_cost = 2 * size * (1 + math.log(column_count / size)) / self.row_count
            criterion = math.log(max(fit.scale, self.min_scale)) + search_cost
            if criterion < best_criterion:
                best = fit
                best_criterion = criterion
                best_size = size
        return best


def group_equal_rows(design: Design, y: Array, weights: Array) -> Array:
    """An index for each row of positive weight, which rows that are equal in X and y share."""
    included = weights > 0
    values, ranks = np.unique(y[included], return_inverse=True)
    if values.size == ranks.size:
        return ranks
    direction = np.random.default_rng(0).normal(size=design.shape[1])
    hashes = design.apply(direction / np.where(design.norms > 0, design.norms, np.inf))[included]
    order = np.lexsort((hashes, ranks))
    differs = (np.diff(ranks[order]) > 0) | (np.diff(hashes[order]) > 1e-11)
    ranks[order] = np.append(0, differs.cumsum())
    return ranks


def make_pilot_columns(design: Design, index: Array, intercept: bool) -> DesignMatrix:
    """The standardised columns at `index`, followed by one that is 1 if there is an intercept."""
    row_count = design.shape[0]
    inverse_norms = 1 / design.norms[index]
    if design.sparse:
        import scipy.sparse as sp

        intercept_column = np.full((row_count, 1), float(intercept))
        return sp.hstack([design.matrix[:, index] * inverse_norms, intercept_column], format="csr")
    columns = np.full((index.size + 1, row_count), float(intercept)).T
    design.get_columns(index, out=columns.T[:-1])
    columns[:, :-1] *= inverse_norms
    return columns


def compute_gram(columns: DesignMatrix, row_weights: Array) -> Array:
    """columnsᵀ·diag(row_weights)·columns."""
    if not isinstance(columns, np.ndarray):
        return compute_sparse_gram(columns, row_weights)
    weighted = columns * np.sqrt(row_weights[:, None])
    return weighted.T @ weighted


def find_largest(scores: Array, count: int) -> Array:
    """The indices of at most `count` of the largest positive scores."""
    # Single precision makes ties exact, so that they break by index in any units.
    rounded = (scores / (scores.max(initial=0.0) or 1.0)).astype(np.float32)
    cutoff = np.partition(rounded, -count)[-count] if count < rounded.size else 0.0
    indices = np.flatnonzero((rounded >= cutoff) & (rounded > 0))
    return indices[np.argsort(-rounded[indices], kind="stable")[:count]]
