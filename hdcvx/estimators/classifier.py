"""The base class of the estimators for classes."""

from typing import Literal, Unpack, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target

from hdcvx._utils.errors import MulticlassError
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import encode_binary
from hdcvx._utils.types import MatrixLike
from hdcvx.estimators.base import declare_parameters
from hdcvx.estimators.linear import FactoryOptions, LinearEstimator
from hdcvx.estimators.scoring import OffsetScoreMixin
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.multi_losses import compute_log_softmax
from hdcvx.losses.regression import Regression
from hdcvx.problem import Problem


def _has_probabilities(classifier: Classifier) -> bool:
    return classifier.loss == "logistic"


@declare_parameters
class Classifier(OffsetScoreMixin, ClassifierMixin, LinearEstimator):
    """As in scikit-learn, `coef_` has shape (1, p) for two classes and (K, p) for more."""

    loss: Literal["logistic", "hinge"] = "logistic"

    def _make_problem(
        self, X: MatrixLike, y: MatrixLike, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        if self.loss not in ("logistic", "hinge"):
            raise ValueError(f"loss is {self.loss!r}; pass 'logistic' or 'hinge'")
        try:
            # The factories would read fractional labels as proportions.
            encoded, classes = encode_binary(y)
        except MulticlassError:
            # scikit-learn's checks require its wording. `type_of_target` is too slow for every fit.
            target_type = type_of_target(y, input_name="y", raise_unknown=True)
            if target_type != "multiclass":
                raise ValueError(f"Unknown label type: y is {target_type}; pass classes") from None
            if self.loss == "logistic":
                return self._apply_factory(X, y, loss="multinomial", **options)
            message = f"Only binary classification is supported, and y is {target_type}"
            raise ValueError(f"{message}; for more classes use OneVsRestClassifier") from None
        problem = self._apply_factory(X, encoded, loss=self.loss, **options)
        cast("Regression", problem.data).classes = classes
        return problem

    def _store_solution(self, fit: RegressionSolution) -> None:
        self.coef_ = np.atleast_2d(fit.coef.T)
        self.intercept_ = np.atleast_1d(fit.intercept)
        assert fit.classes is not None
        self.classes_ = fit.classes

    def decision_function(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Compute the linear predictor.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            The log-odds of `classes_[1]` for each row, or under the hinge loss its margin. For
            K > 2 classes, an n × K array of log-probabilities up to a constant in each row.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        return self._compute_linear_predictor(X, offset)

    @available_if(_has_probabilities)
    def predict_proba(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Predict class probabilities.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            An n × K array, in the order of `classes_`.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        return np.exp(self.predict_log_proba(X, offset))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Predict log-probabilities, which stay accurate where `predict_proba` underflows.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            An n × K array, in the order of `classes_`.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        eta = self.decision_function(X, offset)
        if eta.ndim == 2:
            return compute_log_softmax(eta.T).T
        return -np.logaddexp(0.0, np.outer(eta, [1.0, -1.0]))

    def predict(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Predict classes.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            The most probable class of each row.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        eta = self.decision_function(X, offset)
        return self.classes_[eta.argmax(axis=1) if eta.ndim == 2 else (eta > 0).astype(np.int64)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss == "logistic"
        return tags
