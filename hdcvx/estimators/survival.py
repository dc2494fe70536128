"""Estimators for the penalised Cox model."""

from typing import Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from hdcvx._utils.inputs import Array, as_flag, is_sparse
from hdcvx._utils.inputs.response import add_offset
from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.estimators.base import CrossValidated, FixedLam, ProblemEstimator, declare_parameters
from hdcvx.estimators.validation import drop_index, validate_features, validate_new_rows
from hdcvx.families.regression.survival.solution import CoxSolution
from hdcvx.losses.cox import Cox
from hdcvx.losses.cox_concordance import compute_concordance
from hdcvx.losses.cox_response import LAYOUT_ADVICE
from hdcvx.losses.regression import Regression
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import L1, ElasticNet
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.problem import Problem


def _read_response(y: MatrixLike | None) -> MatrixLike:
    """y without row labels. scikit-learn's checks pass a vector, which is read as event times."""
    if y is None:
        raise ValueError("the Cox model requires y to be passed, but the target y is None")
    if isinstance(y, np.ma.MaskedArray) or is_sparse(y):
        return y
    values = np.asarray(y)
    if values.dtype.names or values.shape[1:] not in ((), (1,)):
        return drop_index(y)
    if values.dtype == bool:
        raise ValueError(f"y has only event indicators; {LAYOUT_ADVICE}")
    times = column_or_1d(values, warn=True)
    return np.column_stack([times, np.ones(len(times))])


@declare_parameters
class CoxEstimator(ProblemEstimator):
    """A proportional hazards model with an elastic net penalty.

    Args:
        ties: "breslow", as in scikit-survival, or "efron", which is the default of `hd.losses.Cox`
            but under which a sample weight of 2 differs from a repeated row.
        l1_ratio: From 0 for a ridge to 1 for the lasso.
    """

    ties: Literal["efron", "breslow"] = "breslow"
    l1_ratio: float = 1.0

    def _make_penalty(self, standardize: bool) -> Sparsity:
        if self.l1_ratio == 1:
            return L1(self.weights, standardize=standardize)
        return ElasticNet(self.l1_ratio, self.weights, standardize=standardize)

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        groups: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
        strata: MatrixLike | None = None,
    ) -> Self:
        """Solve the problem, and set `coef_` and `baseline_hazard_`.

        Args:
            X: n × p, as an array, a SciPy sparse matrix or a data frame.
            y: The columns (time, event) or (start, stop, event), or scikit-survival's records.
                A vector holds event times with no censoring.
            sample_weight: A non-negative weight for each row.
            groups: For a CV form, a label for each row; equal labels are held out together.
            offset: A known term added to Xb in each row. Predictions then need one too.
            strata: A label for each row. Each stratum has its own baseline hazard.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: An argument or a parameter is invalid, or no minimiser exists.
        """
        X = validate_features(self, X, reset=True, min_row_count=2)
        data = Regression(
            X,
            _read_response(y),
            Cox(self.ties, drop_index(strata)),
            sample_weight=drop_index(sample_weight),
            offset=drop_index(offset),
        )
        penalty = self._make_penalty(as_flag(self.standardize, "standardize"))
        problem: Problem[CoxSolution] = Problem(data, penalty, name="Cox model")
        fit = self._solve(problem, groups)
        self.coef_ = fit.coef
        self.baseline_hazard_ = fit.baseline_hazard
        self._has_offset = offset is not None
        return self

    def predict(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Compute risk scores, as scikit-survival does.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            The log hazard ratio Xb + offset of each row.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        eta = validate_new_rows(self, X) @ self.coef_
        return add_offset(eta, drop_index(offset), None, self._has_offset)

    def predict_survival(
        self,
        X: MatrixLike,
        times: MatrixLike | float | None = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Array:
        """Compute the probability of no event up to and including each time.

        Args:
            X: As in `predict`.
            times: The times, by default the distinct event times in increasing order.
            strata: One label, or one for each row. It is required if `fit` had strata.
            offset: As in `predict`.

        Returns:
            An array with one row for each row of X, and one column for each time.

        Raises:
            ValueError: If `strata` is missing or has an unknown label, or as in `predict`.
        """
        eta = self.predict(X, offset)
        codes = self.baseline_hazard_.encode_strata(drop_index(strata), None, len(eta))
        return np.exp(-self.baseline_hazard_.compute_cumulative_hazards(eta, times, codes))

    def score(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
        strata: MatrixLike | None = None,
    ) -> float:
        """Compute Harrell's concordance index of `predict`.

        Args:
            X: As in `predict`.
            y: As in `fit`.
            sample_weight: As in `fit`.
            offset: As in `predict`.
            strata: A label for each row. Only rows with equal labels are compared.

        Returns:
            A number from 0 to 1; larger is better.

        Raises:
            ValueError: If no pair of rows is comparable, or as in `predict`.
        """
        return compute_concordance(
            _read_response(y),
            self.predict(X, offset),
            sample_weight=drop_index(sample_weight),
            strata=drop_index(strata),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


@declare_parameters
class CoxGroupEstimator(CoxEstimator):
    groups: ByColumn | None = None
    l1_ratio: float = 0.0

    def _make_penalty(self, standardize: bool) -> Sparsity:
        return GroupNorms(self.groups, self.l1_ratio, self.weights, standardize=standardize)


@declare_parameters
class CoxLasso(FixedLam, CoxEstimator):
    """The Cox lasso at a given `lam`, or the elastic net if `l1_ratio` is below 1."""


@declare_parameters
class CoxLassoCV(CrossValidated, CoxEstimator):
    """`CoxLasso`, with λ chosen by cross-validated partial likelihood."""


@declare_parameters
class CoxGroupLasso(FixedLam, CoxGroupEstimator):
    """The Cox group lasso at a given `lam`. `groups` and `l1_ratio` are as in `hd.group_lasso`."""


@declare_parameters
class CoxGroupLassoCV(CrossValidated, CoxGroupEstimator):
    """`CoxGroupLasso`, with λ chosen by cross-validated partial likelihood."""
