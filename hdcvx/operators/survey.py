"""Observations whose second moments are estimated pair by pair."""

import functools

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.ordinal import as_answers
from hdcvx._utils.types import MatrixLike
from hdcvx.linalg.correlations import compute_pearson, compute_spearman, count_pairs, encode_levels
from hdcvx.linalg.dependence import find_dependence
from hdcvx.linalg.polychoric import compute_polychoric
from hdcvx.operators.design import Design
from hdcvx.operators.observations import Correlation, Missing, Observations, check_node_count

MIN_PAIR_COUNT = 3
"""On fewer rows a correlation is ±1 or undefined."""
MIN_SCORED_ROWS = 10
"""The fewest held-out rows from which rank-based correlations are estimated."""


def read_observations(
    X: MatrixLike, correlation: Correlation, missing: Missing, *, center: bool = True
) -> Observations:
    """The table of X that estimates `correlation` and treats NaN as `missing` says."""
    if not isinstance(correlation, str) or correlation not in ("pearson", "spearman", "polychoric"):
        raise ValueError(
            f"correlation is {correlation!r}; pass 'pearson', 'spearman' or 'polychoric'"
        )
    if not isinstance(missing, str) or missing not in ("error", "pairwise"):
        raise ValueError(f"missing is {missing!r}; pass 'error' or 'pairwise'")
    try:
        if correlation == "pearson" and missing == "error":
            return Observations(X, center=center)
        return SurveyObservations(X, correlation, missing, center=center)
    except ValueError as error:
        if "a missing value" not in str(error):
            raise
        raise ValueError(f"{error}, or pass missing='pairwise'") from None


def require_data_units(correlation: Correlation, method_name: str) -> None:
    """Refuse a method that applies Θ to raw values, unless Θ is in their units."""
    if correlation != "pearson":
        raise ValueError(
            f"{method_name} needs a fit in the units of X, but correlation={correlation!r} "
            "describes ranks; fit with correlation='pearson'"
        )


def _compute_ranges(values: Array) -> Array:
    """Each column's largest value less its smallest; NaN if none is observed."""
    return np.fmax.reduce(values, initial=np.nan) - np.fmin.reduce(values, initial=np.nan)


def _center_columns(values: Array) -> tuple[Array, Array, Array]:
    """The deviations, means and standard deviations of the observed values; 0 if there are none."""
    observed_mask = ~np.isnan(values)
    counts = np.maximum(observed_mask.sum(axis=0), 1)
    # Subtracting an observed value first makes a constant column exactly zero.
    offsets = np.nan_to_num(values[observed_mask.argmax(axis=0), np.arange(values.shape[1])])
    deviations = values - offsets
    means = np.nansum(deviations, axis=0) / counts
    deviations -= means
    with np.errstate(over="ignore"):
        stds = np.sqrt(np.nansum(deviations**2, axis=0) / counts)
    if not np.isfinite(stds).all():
        raise ValueError("X has entries whose squares overflow; rescale it")
    return deviations, offsets + means, stds


def estimate_moments(values: Array, correlation: Correlation) -> Array:
    """The covariance, or the rank-based correlations, before repair; NaN where undefined."""
    if correlation == "pearson":
        deviations, _, stds = _center_columns(values)
        matrix = compute_pearson(deviations / np.where(stds > 0, stds, 1.0))
    else:
        stds = np.ones(values.shape[1])
        compute = compute_spearman if correlation == "spearman" else compute_polychoric
        matrix = compute(encode_levels(values))
    np.fill_diagonal(matrix, 1.0)
    return matrix * np.outer(stds, stds)


def estimate_held_out_moments(values: Array, correlation: Correlation, means: Array) -> Array:
    """The S that scores held-out `values`, about the training `means`; NaN where undefined.

    It is not repaired: scores are linear in S, so a repair would only bias them.
    """
    if correlation == "pearson":
        deviations = np.nan_to_num(values - means)
        counts = count_pairs(values)
        return deviations.T @ deviations / np.where(counts > 0, counts, np.nan)
    if len(values) < MIN_SCORED_ROWS:
        raise ValueError(
            f"correlation={correlation!r} needs at least {MIN_SCORED_ROWS} held-out rows for a "
            f"score, but there are {len(values)}; use fewer folds, or select('ebic')"
        )
    return estimate_moments(values, correlation)


class SurveyObservations(Observations):
    """A private copy of X in `values`, with NaN for missing answers.

    Rank-based correlations describe standardised scores, so their `means` are 0.
    """

    is_pairwise = True

    def __init__(
        self, X: MatrixLike, correlation: Correlation, missing: Missing, *, center: bool = True
    ) -> None:
        self.labels = inputs.get_column_labels(X)
        self.index = inputs.get_row_labels(X)
        self.center = center
        self.correlation = correlation
        values = as_answers(X, "X", missing=True)
        check_node_count(values.shape[1], "X")
        self.count = len(values)
        empty_mask = np.isnan(values).all(axis=1)
        if missing == "error":
            inputs.require_finite(np.where(empty_mask[:, None], 0.0, values), "X", X)
        self.nonempty_rows = np.flatnonzero(~empty_mask)
        self._check_answers(values)
        self._set_matrix(values[self.nonempty_rows])

    def _check_answers(self, values: Array) -> None:
        names = self.labels or range(values.shape[1])
        ranges = _compute_ranges(values)
        if not (ranges > 0).all():
            j = int((ranges > 0).argmin())
            description = "no observed value" if np.isnan(ranges[j]) else "only one level"
            raise ValueError(f"column {names[j]!r} of X has {description}; drop it")
        counts = count_pairs(values)
        np.fill_diagonal(counts, np.inf)
        i, j = divmod(int(counts.argmin()), len(counts))
        if counts[i, j] < MIN_PAIR_COUNT:
            description = "never observed together"
            if counts[i, j]:
                description = f"observed together in only {counts[i, j]:.0f} of the rows"
            raise ValueError(
                f"columns {names[i]!r} and {names[j]!r} of X are {description}, and a correlation "
                f"needs {MIN_PAIR_COUNT} rows; drop one of them"
            )

    def _set_matrix(self, matrix: Array) -> None:
        self.values = np.ascontiguousarray(matrix)
        self.n, self.p = matrix.shape
        self._means = np.zeros(self.p)
        if self.correlation == "pearson":
            self._means = _center_columns(self.values)[1]
        counts = count_pairs(self.values)
        pair_counts = counts[np.triu_indices(self.p, 1)] if self.p > 1 else counts
        self.sample_size = max(round(pair_counts.mean()), 1)

    @functools.cached_property
    def raw_covariance(self) -> Array:
        """The pairwise estimates, with 0 for a pair on whose rows a column is constant."""
        return np.nan_to_num(estimate_moments(self.values, self.correlation))

    @functools.cached_property
    def gram(self) -> Array:
        """The positive semidefinite second moments about `means`."""
        raw = self.raw_covariance
        definite = find_dependence(raw, 0, semidefinite=False).definite
        covariance = raw.copy() if definite is None else definite
        return covariance if self.center else covariance + np.outer(self._means, self._means)

    @functools.cached_property
    def design(self) -> Design:  # type: ignore[override]
        """2p synthetic rows whose moments are `means` and `gram`, for the node-wise lassos."""
        stds = np.sqrt(self.gram.diagonal())
        eigenvalues, vectors = np.linalg.eigh(self.gram / np.outer(self.scales, self.scales))
        root = np.sqrt(self.p * np.maximum(eigenvalues, 0.0))[:, None] * vectors.T * stds
        weights = np.full(2 * self.p, 1 / (2 * self.p))
        return Design(np.vstack([root, -root]), weights, center=self.center, owned=True)

    @property
    def means(self) -> Array:
        return self._means if self.center else np.zeros(self.p)

    @property
    def scales(self) -> Array:
        variances = self.gram.diagonal()
        return np.sqrt(np.where(variances > 0, variances, 1.0))

    def get_rows(self, rows: Array) -> Array:
        return self.values[self._find_stored_rows(rows)]

    def find_scored_columns(self, rows: Array) -> Array:
        values = self.get_rows(rows)
        if self.correlation == "pearson":
            return np.flatnonzero(~np.isnan(values).all(axis=0))
        return np.flatnonzero(_compute_ranges(values) > 0)

    def compute_held_out_moments(self, rows: Array, training: Observations) -> Array:
        values = self.get_rows(rows)
        if not len(values):
            return np.zeros((self.p, self.p))
        moments = estimate_held_out_moments(values, self.correlation, training.means)
        return np.where(np.isnan(moments), training.gram, moments)
