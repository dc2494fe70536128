"""A fitted regression."""

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import add_offset, read_offset
from hdcvx._utils.types import MatrixLike
from hdcvx.core.solution import Solution
from hdcvx.families.regression.saving.mixin import Saveable
from hdcvx.families.regression.std_errors import compute_std_errors
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty


class RegressionSolution[D: Regression = Regression, P: Penalty = Penalty](
    Saveable, Solution[D, P]
):
    """Coefficients and an intercept, in the user's units."""

    def linear_predictor(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Compute b0 + Xb + offset.

        Args:
            X: New rows, or None for the training rows. A data frame's columns are matched by
                name, and its empty rows give NaN. A column whose coefficient is 0 may hold NaN.
            offset: A number, or one for each row. New rows need it if the fit had one; the
                training rows default to their own.

        Returns:
            The linear predictor of each row.

        Raises:
            ValueError: If the columns of `X` do not match those of the training data, or
                `offset` is invalid or missing.
        """
        data = self.problem.data
        if X is not None:
            eta = inputs.multiply_new_rows(X, data.labels, self.coef) + self.intercept
            return add_offset(eta, offset, X, data.offset is not None)
        eta = data.get_predictors(self.coef[None])[0][0] + (data.y_offset - data.offset_mean)
        if data.empty_rows is not None:
            eta[data.empty_rows] = np.nan
        if offset is not None:
            return eta + read_offset(offset, data.index, np.isnan(eta))
        return eta if data.offset is None else eta + data.offset

    def compute_plot_scales(self) -> Array | None:
        """Under `standardize=True`, the standard deviation of each column."""
        is_standardized = getattr(self.problem.penalty, "standardize", False)
        return self.problem.data.get_column_stds() if is_standardized else None

    def predict(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Compute the fitted mean.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            The mean of each row: for the logistic loss, the probability of `classes[1]`. The
            hinge loss has no mean, and gives the linear predictor.

        Raises:
            ValueError: If the columns of `X` do not match those of the training data, or
                `offset` is invalid or missing.
        """
        return self.problem.data.loss.mean(self.linear_predictor(X, offset=offset))

    @property
    def std_error(self) -> Array:
        """The classical standard errors of a squared, logistic, Poisson or Cox fit at λ = 0.

        They are inf for collinear columns. Any other fit raises `ValueError`.
        """
        return compute_std_errors(self.problem, self.coef).coef

    @property
    def intercept_std_error(self) -> float:
        """As `std_error`, for the intercept; 0 if there is none."""
        return compute_std_errors(self.problem, self.coef).intercept

    @property
    def classes(self) -> Array | None:
        """The two labels of a binary response, in sorted order; None for proportions."""
        return self.problem.data.classes

    def predict_class(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Classify rows under a binary response.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            The more probable label of each row, or None for an empty row.

        Raises:
            ValueError: If y has no classes, or as in `linear_predictor`.
        """
        if self.classes is None:
            raise ValueError(
                "predict_class needs two classes and loss='logistic' or 'hinge'; use predict"
            )
        eta = self.linear_predictor(X, offset=offset)
        labels = self.classes[(eta > 0).astype(np.int64)]
        empty = np.isnan(eta)
        return np.where(empty, np.array(None), labels) if empty.any() else labels
