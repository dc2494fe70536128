"""The base class of the estimators for a numeric response."""

from typing import Unpack

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.estimators.base import declare_parameters
from hdcvx.estimators.linear import FactoryOptions, LinearEstimator
from hdcvx.estimators.scoring import OffsetScoreMixin
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses import Squared
from hdcvx.losses.log_link import LogLinkLoss
from hdcvx.losses.loss import Loss
from hdcvx.losses.named import NAMED_LOSSES, as_loss
from hdcvx.problem import Problem


def _are_proportions(y: MatrixLike) -> bool:
    values = np.asarray(y)
    return values.dtype.kind in "fiu" and not ((values < 0) | (values > 1)).any()


@declare_parameters
class Regressor(OffsetScoreMixin, RegressorMixin, LinearEstimator):
    """Any loss of a numeric response. With "logistic", y holds proportions.

    Under the squared loss y may be n × K, and `coef_` is then K × p.
    """

    loss: str | Loss = "squared"

    def _make_problem(
        self, X: MatrixLike, y: MatrixLike, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        loss = as_loss(self.loss)
        if loss.binary and not (loss.accepts_proportions and _are_proportions(y)):
            raise ValueError("loss is for two classes; use LogisticLasso or LogisticLassoCV")
        return self._apply_factory(X, y, loss=self.loss, **options)

    def predict(self, X: MatrixLike, offset: MatrixLike | float | None = None) -> Array:
        """Predict the response.

        Args:
            X: Rows with the columns of the fit, in the same order.
            offset: A number, or one for each row. It is required if `fit` had one.

        Returns:
            The fitted mean of each row.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: The columns differ from those of the fit, or a value is not finite.
        """
        return as_loss(self.loss).mean(self._compute_linear_predictor(X, offset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        loss_type = NAMED_LOSSES.get(self.loss) if isinstance(self.loss, str) else type(self.loss)
        tags.target_tags.positive_only = issubclass(loss_type or Loss, LogLinkLoss)
        tags.target_tags.multi_output = loss_type is Squared
        return tags
