"""Estimators for the graphical lasso."""

from typing import Self

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.ordinal import as_answers
from hdcvx._utils.types import MatrixLike
from hdcvx.estimators.base import CrossValidated, FixedLam, ProblemEstimator, declare_parameters
from hdcvx.estimators.validation import validate_features, validate_new_rows
from hdcvx.families.graphical.factories import graphical_lasso
from hdcvx.families.graphical.marginals import iter_marginals
from hdcvx.families.graphical.tuning import get_table
from hdcvx.operators.observations import Correlation, Missing
from hdcvx.operators.survey import estimate_held_out_moments, require_data_units


@declare_parameters
class CovarianceEstimator(ProblemEstimator, EmpiricalCovariance):
    """A Gaussian model; `error_norm` and `get_precision` are scikit-learn's.

    Args:
        penalize_diagonal: Whether the penalty includes the diagonal.
        correlation: "pearson", "spearman" or "polychoric", as for `hd.graphical_lasso`.
        missing: "error" or "pairwise", as for `hd.graphical_lasso`.
    """

    weights: MatrixLike | None = None
    penalize_diagonal: bool = True
    correlation: Correlation = "pearson"
    missing: Missing = "error"
    store_precision = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "pairwise"
        return tags

    def _read_new_rows(self, X: MatrixLike) -> Array:
        if (self.correlation, self.missing) == ("pearson", "error"):
            return validate_new_rows(self, X)
        check_is_fitted(self, "lam_")
        X = validate_features(self, X, reset=False)
        return as_answers(X, "X", missing=self.missing == "pairwise")

    def fit(self, X: MatrixLike, y: object = None, groups: MatrixLike | None = None) -> Self:
        """Estimate `precision_`, `covariance_` and `location_`.

        Args:
            X: n × p observations, as a dense array or a data frame.
            y: Ignored.
            groups: For the CV form, a label for each row; equal labels are held out together.

        Returns:
            The fitted estimator.

        Raises:
            TypeError: `X` is sparse or not numeric.
            ValueError: An argument or a parameter is invalid, or no minimiser exists.
        """
        X = validate_features(
            self, X, reset=True, min_row_count=1 + isinstance(self, CrossValidated)
        )
        if inputs.is_sparse(X):
            raise TypeError("X is sparse; pass a dense array, or use hd.graphical_lasso")
        problem = graphical_lasso(
            X,
            weights=self.weights,
            standardize=inputs.as_flag(self.standardize, "standardize"),
            penalize_diagonal=self.penalize_diagonal,
            correlation=self.correlation,
            missing=self.missing,
        )
        fit = self._solve(problem, groups)
        self.precision_ = np.array(fit.coef)
        self.covariance_ = fit.covariance
        self.location_ = get_table(problem).means
        return self

    def score(self, X_test: MatrixLike, y: object = None) -> float:
        """Score rows under the fitted Gaussian.

        Args:
            X_test: Rows with the columns of the fit, in the same order.
            y: Ignored.

        Returns:
            The mean log-likelihood. With missing values or rank-based correlations it is computed
            from the pairwise moments of `X_test`, as in cross-validation.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        if (self.correlation, self.missing) == ("pearson", "error"):
            mean_distance = self.mahalanobis(X_test).mean()
        else:
            values = self._read_new_rows(X_test)
            S = estimate_held_out_moments(values, self.correlation, self.location_)
            mean_distance = np.vdot(np.where(np.isnan(S), self.covariance_, S), self.precision_)
        return float(np.linalg.slogdet(self.precision_ / (2 * np.pi))[1] - mean_distance) / 2

    def mahalanobis(self, X: MatrixLike) -> Array:
        """Measure each row's distance from `location_`.

        Args:
            X: Rows with the columns of the fit, in the same order.

        Returns:
            The squared Mahalanobis distances, over each row's observed columns.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite,
                or the fit is to rank-based correlations.
        """
        require_data_units(self.correlation, "mahalanobis")
        deviations = self._read_new_rows(X) - self.location_
        if not np.isnan(deviations).any():
            return np.vecdot(deviations @ self.precision_, deviations)
        distances = np.empty(len(deviations))
        for rows, observed_mask, precision in iter_marginals(deviations, self.covariance_):
            observed = deviations[np.ix_(rows, observed_mask)]
            distances[rows] = np.vecdot(observed @ precision, observed)
        return distances


@declare_parameters
class GraphicalLasso(FixedLam, CovarianceEstimator):
    """Minimise −log det Θ + tr(SΘ) + λ Σ w_ij |Θ_ij|, as `hd.graphical_lasso` does.

    The diagonal is penalised unless `penalize_diagonal=False`, which matches scikit-learn's.
    """


@declare_parameters
class GraphicalLassoCV(CrossValidated, CovarianceEstimator):
    """`GraphicalLasso`, with λ chosen by the held-out Gaussian likelihood.

    The diagonal is free by default, as in scikit-learn, so `covariance_` keeps the variances.
    """

    penalize_diagonal: bool = False
