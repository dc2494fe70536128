"""scikit-learn's default scores, for predictions that need an offset."""

from collections.abc import Callable

from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike


class OffsetScoreMixin:
    """It precedes scikit-learn's mixins, whose `score` cannot pass an offset to `predict`."""

    predict: Callable[..., Array]

    def score(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> float:
        """Compute R² for a regressor, or the accuracy of a classifier.

        Args:
            X: Rows with the columns of the fit, in the same order.
            y: Their responses.
            sample_weight: A non-negative weight for each row.
            offset: As in `predict`.

        Returns:
            The score, for which larger is better.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: As in `predict`.
        """
        metric = accuracy_score if isinstance(self, ClassifierMixin) else r2_score
        return float(metric(y, self.predict(X, offset), sample_weight=sample_weight))
