"""The data fit of a regression: a loss applied to a linear predictor."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import (
    encode_binary,
    label_invalid_rows,
    mask_empty_rows,
    mask_missing_weights,
    read_offset,
)
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.cox import is_cox_loss
from hdcvx.losses.loss import Loss
from hdcvx.losses.multi_losses import has_several_outputs
from hdcvx.losses.named import as_loss
from hdcvx.losses.offset import bind_offset, split_offset
from hdcvx.losses.user_loss import UserLoss
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design, DesignMatrix
from hdcvx.operators.linear_map import multiply_map

INTERCEPT_VARIABLE_NAME = "centered_intercept"


class Regression(DataFit):
    """The weighted mean of loss(b0 + Xb + offset, y), with b0 unpenalised.

    It works on centred data: `design` centres X, and `y` is `response` less `y_offset`. A loss of
    the residual has `offset` subtracted from `y`; any other has it bound into `loss`.
    `weights` are `raw_weights`, the sample weights, over their sum `weight_total`. A table's rows
    that are empty in both X and y get weight 0.

    Args:
        X: The design, of shape (n, p): an array, a sparse matrix or a data frame.
        y: The response, of length n.
        loss: A name that `hd.lasso` lists, or a `Loss`.
        intercept: Whether to fit an unpenalised intercept.
        sample_weight: A non-negative weight for each row.
        offset: A known term of each row's linear predictor, such as the log of an exposure.
        drop_reference: Whether one level of each categorical column of X has no indicator, so
            that the columns are independent.

    Raises:
        ValueError: If the shapes disagree, an entry is not finite, or `y` is invalid for `loss`.
    """

    empty_rows: Array | None = None
    offset: Array | None = None
    offset_mean = 0.0
    """The part of `offset` that the centred intercept absorbs, and `loss` therefore omits."""

    def __new__(cls, X: Any = None, y: Any = None, loss: Any = "squared", **options: Any) -> Self:
        """Survival times, and several responses or classes, have terms of their own."""
        if cls is Regression and is_cox_loss(loss):
            from hdcvx.losses.cox_regression import CoxRegression

            return cast("Self", super().__new__(CoxRegression))
        if cls is Regression and y is not None and has_several_outputs(y, loss):
            from hdcvx.losses.multi_regression import MultiRegression

            return cast("Self", MultiRegression(X, y, loss, **options))
        return super().__new__(cls)

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        loss: str | Loss = "squared",
        *,
        intercept: bool = True,
        sample_weight: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
        drop_reference: bool = False,
    ) -> None:
        self.given_loss = as_loss(loss)
        self.intercept = inputs.as_flag(intercept, "intercept")
        self.index = inputs.get_row_labels(X)
        X, self.labels = inputs.encode_design(
            X, drop_reference=drop_reference, intercept=self.intercept
        )
        if inputs.is_sparse(X):
            matrix = inputs.as_sparse(X, "X")
        else:
            matrix = inputs.as_array(X, "X", 2, check_finite=False)
        n, p = matrix.shape
        self.shape = (p,)

        y = inputs.align_rows(y, "y", self.index)
        if self.index is None:
            self.index = inputs.get_row_labels(y)
        self.classes: Array | None = None
        encoded = y
        if self.given_loss.binary:
            encoded, self.classes = encode_binary(
                y, accepts_proportions=self.given_loss.accepts_proportions
            )
        response = inputs.as_vector(encoded, "y", n, check_finite=False)
        weights = np.ones(n)
        if sample_weight is not None:
            aligned = inputs.align_rows(sample_weight, "sample_weight", self.index)
            aligned = mask_missing_weights(aligned, response)
            weights = inputs.as_weights(aligned, "sample_weight", n, "row of X")
        if offset is not None:
            self.offset = read_offset(offset, self.index, np.isnan(response))
        if self.labels is not None and not inputs.is_sparse(matrix):
            matrix, self.empty_rows = mask_empty_rows(matrix, response, weights)
        inputs.require_finite(response, "y", y)

        is_converted = isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype != np.float64)
        with label_invalid_rows(self.index):
            self._set_observations(matrix, response, weights, owned=is_converted)
        if not np.isfinite(self.design.norms).all():
            inputs.as_array(X if is_converted else matrix, "X", check_finite=self.labels is None)
            inputs.require_finite(matrix, "X", X)
            raise ValueError("X has entries whose squares overflow; rescale it")

    def _set_observations(
        self, matrix: DesignMatrix, response: Array, weights: Array, *, owned: bool
    ) -> None:
        if not weights.any():
            raise ValueError("sample_weight is zero for every row; give some row a positive weight")
        self.raw_weights = weights
        self.weight_total = float(weights.sum())
        self.weights = weights / self.weight_total
        self.loss = self.given_loss.fitted_to(response, self.weights)
        self.response = response
        self.y = response
        self.y_offset = 0.0
        self.offset_mean = 0.0
        offset: Array | float = 0.0
        if self.offset is not None and self.loss.residual_based:
            self.y = response - self.offset
        elif self.offset is not None:
            self.offset_mean = float(self.offset @ self.weights) * self.intercept
            offset = self.offset - self.offset_mean
        if self.intercept and self.loss.residual_based:
            # Two steps: the first is exact, and leaves a constant response at exactly zero.
            anchor = self.y[weights.argmax()]
            mean = (self.y - anchor) @ self.weights
            self.y = (self.y - anchor) - mean
            self.y_offset = float(anchor + mean)
        self.design = Design(
            matrix, self.weights, center=self.centers_design, owned=owned, y=self.y
        )
        if np.isfinite(self.design.norms).all():
            loss = self.loss.resolve_delta(
                self.design, self.y, self.weights, self.intercept, offset
            )
            self.loss = bind_offset(loss, offset)

    @property
    def formula(self) -> str:  # type: ignore[override]
        predictor = "b0 + Xb" if self.intercept else "Xb"
        return self.loss.formula(predictor if self.offset is None else f"{predictor} + offset")

    @property
    def centers_design(self) -> bool:
        """Whether `design` subtracts the column means."""
        return self.intercept

    @property
    def size(self) -> int:
        return self.design.size

    @property
    def has_integer_weights(self) -> bool:
        """Whether every sample weight is an integer, and so can be read as a row count."""
        return bool((self.raw_weights == np.rint(self.raw_weights)).all())

    def take_rows(self, rows: Array | slice, *, intercept: bool | None = None) -> Self:
        """The same regression on some rows, centred again."""
        subset = copy.copy(self)
        subset.__dict__.pop("null_value", None)
        subset.index = None if self.index is None else self.index[rows]
        subset.empty_rows = None if self.empty_rows is None else self.empty_rows[rows]
        subset.intercept = self.intercept if intercept is None else intercept
        subset.offset = None if self.offset is None else self.offset[rows]
        subset._set_observations(
            self.design.get_original(rows), self.response[rows], self.raw_weights[rows], owned=True
        )
        return subset

    def get_settings(self) -> dict[str, object]:
        return {"loss": self.given_loss, "intercept": self.intercept}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.given_loss = as_loss(settings.get("loss", self.given_loss))
        if other.given_loss.binary != self.given_loss.binary:
            raise ValueError("loss cannot change between a binary and a numeric response")
        if other.given_loss.provides("mean") != self.given_loss.provides("mean"):
            raise ValueError(
                "loss cannot change between a log or logit link and the identity link, whose "
                "scores are not comparable; tune each problem separately"
            )
        intercept = inputs.as_flag(settings.get("intercept", self.intercept), "intercept")
        return other.take_rows(np.arange(len(self.y)), intercept=intercept)

    def with_columns(self, matrix: Array) -> Self:
        """The same response, weights and fitted loss on another design, which is overwritten."""
        other = copy.copy(self)
        other.labels = None
        other.shape = (matrix.shape[1],)
        other.design = Design(
            matrix, self.weights, center=self.centers_design, owned=True, y=self.y
        )
        return other

    def capture_parameters(self) -> Self:
        original, offset = split_offset(self.loss)
        if not isinstance(original, UserLoss):
            return self
        loss = original.capture_parameters()
        if loss is original:
            return self
        captured = copy.copy(self)
        vars(captured).pop("null_value", None)
        captured.given_loss = loss.copy_with_source(self.given_loss)
        captured.loss = bind_offset(loss, offset)
        return captured

    def get_column_stds(self) -> Array:
        """The weighted standard deviation of each column, with or without an intercept."""
        if self.centers_design:
            return self.design.norms
        return Design(self.design.get_original(), self.weights, center=True, owned=True).norms

    @property
    def predictor_scale(self) -> float:
        """The typical size of the centred linear predictor."""
        if not self.loss.residual_based and self.loss.provides("mean"):
            return 1.0
        return float(np.sqrt(self.y**2 @ self.weights)) or 1.0

    @functools.cached_property
    def null_value(self) -> float:
        """The data fit with every coefficient at zero."""
        eta = np.zeros((1, len(self.y)))
        if self.intercept:
            eta += self.loss.best_intercept(eta, self.y, self.weights)
        return float(self.loss.total(eta, self.y, self.weights)[0])

    def get_predictors(self, coefs: Array) -> tuple[Array, Array]:
        """For each row of `coefs`, the centred predictor without the offset, and its intercept."""
        eta = self.design.apply(coefs)
        if not self.intercept:
            return eta, np.zeros(len(coefs))
        centered_intercepts = self.loss.best_intercept(eta, self.y, self.weights)
        eta += centered_intercepts[:, None]
        return eta, centered_intercepts

    def get_intercepts(self, coefs: Array, centered_intercepts: Array) -> Array:
        """The intercepts in the user's units."""
        column_means = self.design.offsets + self.design.means
        return centered_intercepts + (self.y_offset - self.offset_mean) - coefs @ column_means

    def get_row_loss(self, rows: Array, loss: Loss | None = None) -> Loss:
        """This term's loss, or another `loss`, with the offset of `rows` alone."""
        own_loss, offset = split_offset(self.loss)
        return bind_offset(
            own_loss if loss is None else split_offset(loss)[0],
            offset if isinstance(offset, float) else offset[rows],
        )

    def best_intercept(self, coef: Array) -> float:
        return float(self.get_intercepts(coef[None], self.get_predictors(coef[None])[1])[0])

    def value(self, coef: Array) -> float:
        eta, _ = self.get_predictors(coef[None])
        return float(self.loss.total(eta, self.y, self.weights)[0])

    def make_cvxpy_predictor(self, coef: Expression, intercept_scale: float = 1.0) -> Expression:
        """The centred linear predictor, with a new variable for the intercept."""
        import cvxpy as cp

        # The intercept absorbs the means of a sparse X, which therefore stays sparse.
        eta = (self.design.matrix if self.design.sparse else self.design.centred()) @ coef
        if not self.intercept:
            return eta
        return eta + intercept_scale * cp.Variable(name=INTERCEPT_VARIABLE_NAME)

    def cvxpy(self, coef: Expression) -> Expression:
        return self.loss.cvxpy_total(self.make_cvxpy_predictor(coef), self.y, self.weights)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        # The intercept absorbs the column means, so the design is not copied.
        eta = multiply_map(coef, self.design.matrix)
        if self.intercept:
            intercept = collector.add_variable(())
            eta = eta.resize(collector.size) + collector.select(np.full(len(self.y), intercept))
        self.loss.decompose(collector, eta, self.y, self.weights)
