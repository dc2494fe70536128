"""What remains of a regression fit in a file: enough to predict, and no training rows."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.display import Columns, Tabulated, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.multi_response import add_offsets
from hdcvx._utils.inputs.response import add_offset
from hdcvx._utils.types import DataFrame, MatrixLike
from hdcvx.families.regression.survival.baseline import BaselineHazard
from hdcvx.losses.multi_losses import Multinomial
from hdcvx.losses.named import as_loss

CUSTOM_LOSS = "custom"
"""The name of a user's loss whose prediction is the linear predictor."""


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Tabulated):
    """A regression fit without its data, as `hd.load` returns it.

    Attributes:
        name: The name of the problem.
        loss: The name of the loss, or "custom".
        lam: λ.
        status: The status of the fit.
        coef: The coefficients, of shape (p,) or (p, K).
        intercept: A number, or K of them.
        has_offset: Whether new rows need `offset`.
        labels: The label of each row of `coef`; None if X had no labels.
        output_labels: The label of each column of `coef`, or None.
        classes: The labels of a categorical response, or None.
        baseline_hazard: That of a Cox fit, or None.
    """

    name: str
    loss: str
    lam: float
    status: str
    coef: Array
    intercept: float | Array
    has_offset: bool
    labels: tuple[Hashable, ...] | None
    output_labels: tuple[Hashable, ...] | None
    classes: Array | None
    baseline_hazard: BaselineHazard | None

    def linear_predictor(self, X: MatrixLike, *, offset: MatrixLike | float | None = None) -> Array:
        """Compute b0 + Xb + offset.

        Args:
            X: New rows. A data frame's columns are matched by name, and its levels by label.
            offset: As for the fit's `predict`; it is required if the fit had one.

        Returns:
            A value for each row, or K of them.

        Raises:
            ValueError: If a column is missing, a level is unseen, or `offset` is invalid.
        """
        eta = inputs.multiply_new_rows(X, self.labels, self.coef) + self.intercept
        if self.coef.ndim == 1:
            return add_offset(eta, offset, X, self.has_offset)
        return add_offsets(eta, offset, X, self.output_labels, self.has_offset)

    def predict(self, X: MatrixLike, *, offset: MatrixLike | float | None = None) -> Array:
        """Compute what the fit's `predict` does.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            The mean of each row: probabilities for classes, and hazard ratios for a Cox fit.

        Raises:
            ValueError: As in `linear_predictor`.
        """
        eta = self.linear_predictor(X, offset=offset)
        if self.loss == "multinomial":
            return Multinomial().mean(eta[..., None])[..., 0]
        return eta if self.loss == CUSTOM_LOSS else as_loss(self.loss).mean(eta)

    def predict_class(self, X: MatrixLike, *, offset: MatrixLike | float | None = None) -> Array:
        """Classify rows.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            The most probable of `classes` for each row, or None for an empty row.

        Raises:
            ValueError: If the fit has no classes, or as in `linear_predictor`.
        """
        if self.classes is None:
            raise ValueError("predict_class needs a fit to class labels; use predict")
        eta = self.linear_predictor(X, offset=offset)
        if self.coef.ndim == 1:
            eta = np.stack([np.zeros_like(eta), eta], axis=-1)
        labels = self.classes[eta.argmax(axis=-1)]
        empty_mask = np.isnan(eta[..., -1])
        return np.where(empty_mask, np.array(None), labels) if empty_mask.any() else labels

    def predict_cumulative_hazard(
        self,
        X: MatrixLike,
        times: MatrixLike | float | None = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Array:
        """Compute the cumulative hazards of a Cox fit.

        Args:
            X: As in `linear_predictor`.
            times: The times, by default the distinct event times in increasing order.
            strata: One label, or one for each row, if the fit has strata.
            offset: As in `linear_predictor`.

        Returns:
            An array with one row for each row of X, and one column for each time.

        Raises:
            ValueError: If the loss is not "cox", `strata` is invalid, or as in `linear_predictor`.
        """
        if self.baseline_hazard is None:
            raise ValueError(
                f"the loss is {self.loss!r}, not 'cox', so it has no hazard; use predict"
            )
        eta = np.atleast_1d(self.linear_predictor(X, offset=offset))
        codes = self.baseline_hazard.encode_strata(strata, inputs.get_row_labels(X), len(eta))
        return self.baseline_hazard.compute_cumulative_hazards(eta, times, codes)

    def predict_survival(
        self,
        X: MatrixLike,
        times: MatrixLike | float | None = None,
        *,
        strata: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
    ) -> Array:
        """Compute the survival probabilities of a Cox fit.

        Args:
            X: As in `predict_cumulative_hazard`.
            times: Likewise.
            strata: Likewise.
            offset: Likewise.

        Returns:
            exp(−cumulative hazard), with one row for each row of X and one column for each time.

        Raises:
            ValueError: As in `predict_cumulative_hazard`.
        """
        return np.exp(-self.predict_cumulative_hazard(X, times, strata=strata, offset=offset))

    def to_frame(self) -> DataFrame:
        """The coefficients as a labelled pandas data frame."""
        if self.coef.ndim == 1:
            return make_frame({"coef": self.coef}, self.labels)
        frame = make_frame(dict(enumerate(self.coef.T)), self.labels)
        return frame if self.output_labels is None else frame.set_axis(self.output_labels, axis=1)

    def _get_table(self) -> tuple[str, Columns]:
        return f"saved {self.name}, λ = {self.lam:.3g}", {
            "loss": [self.loss],
            "status": [self.status],
            "support": [f"{np.count_nonzero(self.coef)} of {self.coef.size}"],
        }
