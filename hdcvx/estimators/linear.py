"""What the linear regressors and classifiers share: `fit`, and the linear predictor."""

from typing import Self, TypedDict, Unpack

from sklearn.utils import Tags

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.inputs.multi_response import add_offsets
from hdcvx._utils.inputs.response import add_offset
from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.estimators.base import CrossValidated, ProblemEstimator, declare_parameters
from hdcvx.estimators.validation import (
    drop_index,
    validate_features,
    validate_new_rows,
    validate_response,
)
from hdcvx.families.regression.factories import lasso
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.loss import Loss
from hdcvx.problem import Problem


class FactoryOptions(TypedDict, total=False):
    """The keyword arguments that the regression factories share."""

    weights: ByColumn | None
    sample_weight: MatrixLike | None
    offset: MatrixLike | float | None
    standardize: bool
    intercept: bool


@declare_parameters
class LinearEstimator(ProblemEstimator):
    """A model of b0 + Xb."""

    fit_intercept: bool = True

    def _make_problem(
        self, X: MatrixLike, y: MatrixLike, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        raise NotImplementedError

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return lasso(X, y, loss=loss, **options)

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        groups: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Self:
        """Solve the problem, and set `coef_` and `intercept_`.

        Args:
            X: n × p, as an array, a SciPy sparse matrix or a data frame.
            y: n responses, or n × K under the squared loss, paired with the rows by position.
            sample_weight: A non-negative weight for each row.
            groups: For a CV form, a label for each row; equal labels are held out together.
            offset: A known term added to b0 + Xb in each row. Predictions then need one too.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: An argument or a parameter is invalid, or no minimiser exists.
        """
        X = validate_features(
            self, X, reset=True, min_row_count=1 + isinstance(self, CrossValidated)
        )
        problem = self._make_problem(
            X,
            validate_response(self, y),
            weights=self.weights,
            sample_weight=drop_index(sample_weight),
            offset=drop_index(offset),
            standardize=as_flag(self.standardize, "standardize"),
            intercept=self.fit_intercept,
        )
        self._store_solution(self._solve(problem, groups))
        self._has_offset = offset is not None
        return self

    def _store_solution(self, fit: RegressionSolution) -> None:
        self.coef_ = fit.coef.T
        self.intercept_: float | Array = fit.intercept

    def _compute_linear_predictor(self, X: MatrixLike, offset: MatrixLike | float | None) -> Array:
        rows = validate_new_rows(self, X)
        if self.coef_.ndim == 2 and len(self.coef_) > 1:
            eta = rows @ self.coef_.T + self.intercept_
            return add_offsets(eta, drop_index(offset), None, None, self._has_offset)
        eta = rows @ self.coef_.ravel() + self.intercept_
        return add_offset(eta, drop_index(offset), None, self._has_offset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
