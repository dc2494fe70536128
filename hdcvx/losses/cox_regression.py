"""The data fit of a Cox model."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.losses.cox import Cox, is_cox_loss
from hdcvx.losses.cox_response import SurvivalResponse, read_survival_response
from hdcvx.losses.loss import Loss
from hdcvx.losses.named import as_loss
from hdcvx.losses.offset import bind_offset, split_offset
from hdcvx.losses.regression import Regression


def _as_cox(loss: str | Loss) -> Cox:
    cox = as_loss(loss)
    if not isinstance(cox, Cox):
        raise TypeError(
            f"loss is a {type(loss).__name__} that overrides methods of Cox, which is not "
            "supported; pass hd.losses.Cox itself, or subclass hd.losses.DataFit"
        )
    return cox


class CoxRegression(Regression):
    """What `Regression` makes for the Cox loss. `y` is the event indicator.

    The loss ignores a constant in the predictor, so the design is centred with no intercept.
    """

    given_loss: Cox
    source_rows: Array | slice = slice(None)
    """The argument of the `take_rows` that made it."""

    def __init__(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss = "cox", **options: Any
    ) -> None:
        cox = _as_cox(loss)
        # Another regression's bound loss may come with its event indicator alone.
        if cox.response is None or getattr(y, "shape", None) != cox.response.event.shape:
            index = inputs.get_row_labels(X)
            response = read_survival_response(y, cox.strata, index)
            cox = cox.with_response(response)
            index = inputs.get_row_labels(y) if index is None else index
            y = response.event
            if index is not None:
                import pandas as pd

                y = pd.Series(y, index)
        inputs.as_flag(options.pop("intercept", True), "intercept")
        # Factors are encoded as under an intercept, since the baseline hazard acts as one.
        super().__init__(X, y, cox, intercept=True, **options)

    @property
    def centers_design(self) -> bool:
        return True

    @property
    def cox(self) -> Cox:
        """The fitted loss, without any offset."""
        loss = split_offset(self.loss)[0]
        assert isinstance(loss, Cox)
        return loss

    @property
    def survival(self) -> SurvivalResponse:
        """The times, events and strata."""
        assert self.given_loss.response is not None
        return self.given_loss.response

    def add_offset(self, eta: Array) -> Array:
        """The argument of `cox` for the centred predictors `eta`."""
        return eta + split_offset(self.loss)[1]

    def _set_observations(
        self, matrix: Any, response: Array, weights: Array, **options: Any
    ) -> None:
        self.intercept = False
        # Integer weights are row counts; any others have a mean of 1, so that only ratios matter.
        are_counts = (weights == np.rint(weights)).all()
        scale = weights.sum() if are_counts else np.count_nonzero(weights)
        self.given_loss = self.given_loss.with_response(self.survival, float(scale))
        super()._set_observations(matrix, response, weights, **options)

    def take_rows(self, rows: Array | slice, *, intercept: bool | None = None) -> Self:
        source = copy.copy(self)
        source.given_loss = self.given_loss.with_response(self.survival.take_rows(rows))
        source.source_rows = rows
        return Regression.take_rows(source, rows)

    def get_row_loss(self, rows: Array, loss: Loss | None = None) -> Loss:
        """The partial likelihood of `rows` among themselves."""
        weights = self.weights[rows]
        cox = self.cox.with_response(self.survival.take_rows(rows), int(np.count_nonzero(weights)))
        fitted = cox.fitted_to(self.y[rows], weights / weights.sum())
        return bind_offset(fitted, 0.0 if self.offset is None else self.offset[rows])

    def get_settings(self) -> dict[str, object]:
        return {"loss": self.given_loss}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        loss = settings.get("loss", self.given_loss)
        if not is_cox_loss(loss):
            raise ValueError("loss cannot change between a survival and a numeric response")
        cox = _as_cox(loss)
        other = copy.copy(self)
        response = self.survival
        if cox.strata is not self.given_loss.strata:
            response = read_survival_response(response.to_array(), cox.strata, self.index)
        other.given_loss = cox.with_response(response)
        return other.take_rows(np.arange(len(self.y)))

    def get_intercepts(self, coefs: Array, centered_intercepts: Array) -> Array:
        return np.zeros(len(coefs))
