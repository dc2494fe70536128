"""The data fit of a regression with several responses or classes."""

import copy
import functools
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.multi_response import read_classes, read_offsets, read_responses
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.loss import Loss
from hdcvx.losses.multi_losses import Multinomial, MultiSquared
from hdcvx.losses.regression import INTERCEPT_VARIABLE_NAME, Regression
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import multiply_map


class MultiRegression(DataFit):
    """The weighted mean of loss(b0 + XB + offset, y), for B of shape (p, K).

    `Regression` returns one for a matrix y or the multinomial loss, and documents the arguments.
    `base` is a regression of zero on X, which holds the design, its labels and the sample weights.
    `response`, `offset` and `y` have shape (K, n). Under the squared loss, `y` is `response` less
    `offset` and `y_offset`; under the multinomial loss it is `response`, the class proportions.
    """

    symbol = "B"

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        loss: str | Loss = "squared",
        *,
        intercept: bool = True,
        sample_weight: MatrixLike | None = None,
        offset: MatrixLike | float | None = None,
        **options: Any,
    ) -> None:
        self.loss = Multinomial() if loss == "multinomial" else MultiSquared()
        index = inputs.get_row_labels(X)
        y = inputs.align_rows(y, "y", index)
        self.index = inputs.get_row_labels(y) if index is None else index
        self.classes: Array | None = None
        self.output_labels: tuple[Hashable, ...] | None = inputs.get_column_labels(y)
        if self.is_multinomial:
            response, self.classes = read_classes(y)
            self.output_labels = tuple(self.classes.tolist())
        else:
            response = read_responses(y)
        is_missing = np.isnan(response).all(axis=1)
        if sample_weight is not None:
            sample_weight = inputs.align_rows(sample_weight, "sample_weight", self.index)
        try:
            base = Regression(
                X,
                np.where(is_missing, np.nan, 0.0),
                intercept=intercept,
                sample_weight=sample_weight,
                **options,
            )
        except ValueError:
            if inputs.get_column_labels(X) is None:  # Only a table has empty rows.
                inputs.require_finite(response, "y", y)
            raise
        response[is_missing] = response[is_missing.argmin()]
        inputs.require_finite(response, "y", y)
        if self.is_multinomial:
            totals = response.sum(axis=1)
            response /= np.where(totals > 0, totals, 1.0)[:, None]
            response[totals == 0] = 1 / response.shape[1]
            if (totals != 1).any():
                base = copy.copy(base)
                base.raw_weights = base.raw_weights * totals
                base = base.take_rows(np.arange(len(totals)))
        if offset is not None:
            if not np.isscalar(offset):
                offset = inputs.align_rows(offset, "offset", self.index)
            offset = read_offsets(offset, response.shape, self.output_labels, is_missing).T
        self._set_observations(base, np.ascontiguousarray(response.T), offset)

    def _set_observations(self, base: Regression, response: Array, offset: Array | None) -> None:
        vars(self).pop("null_value", None)
        self.base = base
        self.design = base.design
        self.weights = base.weights
        self.intercept = base.intercept
        self.labels = base.labels
        self.empty_rows = base.empty_rows
        self.shape = (base.shape[0], len(response))
        self.response = response
        self.offset = offset
        self.y = response
        self.y_offset = np.zeros(len(response))
        self.eta_offset = offset if self.is_multinomial else None
        if self.is_multinomial:
            self._require_every_class()
            return
        if offset is not None:
            self.y = response - offset
        if self.intercept:
            # Two steps: the first is exact, and leaves a constant response at exactly zero.
            anchor = self.y[:, [self.weights.argmax()]]
            mean = (self.y - anchor) @ self.weights
            self.y = (self.y - anchor) - mean[:, None]
            self.y_offset = anchor[:, 0] + mean

    def _require_every_class(self) -> None:
        assert self.classes is not None
        is_absent = self.response @ self.weights == 0
        if self.intercept and is_absent.any():
            raise ValueError(
                f"y has no row of class {self.classes[is_absent].tolist()[0]!r} with a positive "
                "sample_weight among the training rows, so its intercept has no minimiser; drop "
                "or merge the class, or pass folds that leave it in every training set"
            )

    @property
    def is_multinomial(self) -> bool:
        """Whether the outputs are classes."""
        return isinstance(self.loss, Multinomial)

    @property
    def formula(self) -> str:  # type: ignore[override]
        predictor = "b0 + XB" if self.intercept else "XB"
        return self.loss.formula(predictor + " + offset" * (self.offset is not None))

    @property
    def size(self) -> int:
        return self.design.size * self.shape[1]

    @property
    def predictor_scale(self) -> float:
        """The typical size of the centred linear predictor."""
        if self.is_multinomial:
            return 1.0
        return float(np.sqrt(np.mean(self.y**2 @ self.weights))) or 1.0

    @functools.cached_property
    def null_value(self) -> float:
        """The data fit with every coefficient at zero."""
        return self.value(np.zeros(self.shape))

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, self.output_labels

    def take_rows(self, rows: Array, *, intercept: bool | None = None) -> Self:
        """The same regression on some rows, centred again."""
        subset = copy.copy(self)
        subset.index = None if self.index is None else self.index[rows]
        subset._set_observations(
            self.base.take_rows(rows, intercept=intercept),
            self.response.take(rows, axis=1),
            None if self.offset is None else self.offset.take(rows, axis=1),
        )
        return subset

    def get_settings(self) -> dict[str, object]:
        return {"intercept": self.intercept}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        intercept = inputs.as_flag(settings.get("intercept", self.intercept), "intercept")
        return self.take_rows(np.arange(len(self.weights)), intercept=intercept)

    def get_predictors(self, coefs: Array, starts: Array | None = None) -> tuple[Array, Array]:
        """For (m, p, K) coefficients, the (m, K, n) predictors of `y` and centred intercepts.

        The intercepts are optimal; `starts` are estimates of them.
        """
        count, column_count, output_count = coefs.shape
        eta = self.design.apply(coefs.transpose(0, 2, 1).reshape(-1, column_count))
        eta = np.ascontiguousarray(eta).reshape(count, output_count, -1)
        if self.eta_offset is not None:
            eta += self.eta_offset
        if not self.intercept:
            return eta, np.zeros((count, output_count))
        intercepts = -eta @ self.weights if starts is None else starts.copy()
        ones = np.ones((1, len(self.weights)))
        for predictor, intercept in zip(eta, intercepts, strict=True):
            start = predictor + intercept[:, None]
            intercept += self.loss.fit_basis(start, self.y, self.weights, ones)[0][:, 0]
        return eta + intercepts[..., None], intercepts

    def get_intercepts(self, coefs: Array, centered_intercepts: Array) -> Array:
        """The intercepts in the user's units. Those of classes sum to zero."""
        if not self.intercept:
            return centered_intercepts
        means = self.design.offsets + self.design.means
        intercepts = centered_intercepts + self.y_offset - means @ coefs
        if self.is_multinomial:
            intercepts -= intercepts.mean(axis=-1, keepdims=True)
        return intercepts

    def best_intercept(self, coef: Array) -> Array:  # type: ignore[override]
        return self.get_intercepts(coef, self.get_predictors(coef[None])[1][0])

    def predict_rows(self, coefs: Array, intercepts: Array, rows: Array) -> Array:
        """The (m, K, rows) predictors of `y`, for m fits with intercepts in the user's units."""
        used_indices = np.flatnonzero(coefs.any(axis=(0, 2)))
        coefs = coefs[:, used_indices].transpose(0, 2, 1)
        matrix = self.design.matrix[rows][:, used_indices]
        flat_coefs = coefs.reshape(intercepts.size, len(used_indices))
        eta = (flat_coefs @ matrix.T).reshape(*intercepts.shape, -1)
        eta += (intercepts - self.y_offset + coefs @ self.design.offsets[used_indices])[..., None]
        return eta if self.eta_offset is None else eta + self.eta_offset[:, rows]

    def value(self, coef: Array) -> float:
        return float(self.loss.value(self.get_predictors(coef[None])[0][0], self.y) @ self.weights)

    def _get_intercept_map(self) -> Array:
        """The intercepts of the free variables: a common shift of the classes changes nothing."""
        return np.eye(self.shape[1])[int(self.is_multinomial) :]

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        # The intercept absorbs the means of a sparse X, which therefore stays sparse.
        eta = (self.design.matrix if self.design.sparse else self.design.centred()) @ coef
        if self.eta_offset is not None:
            eta = eta + self.eta_offset.T
        if self.intercept:
            intercept_map = self.predictor_scale * self._get_intercept_map()
            variable = cp.Variable((1, len(intercept_map)), name=INTERCEPT_VARIABLE_NAME)
            eta = eta + np.ones((len(self.weights), 1)) @ (variable @ intercept_map)
        return self.loss.cvxpy_total(eta, self.y, self.weights)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        from scipy import sparse

        eta = multiply_map(coef, self.design.matrix, self.shape[1])
        if self.eta_offset is not None:
            eta = eta.shift(self.eta_offset.T.ravel())
        if self.intercept:
            intercept_map = sparse.csr_array(self._get_intercept_map().T)
            variable = collector.select(collector.add_variable((intercept_map.shape[1],)))
            rows = np.tile(np.arange(self.shape[1]), len(self.weights))
            eta = eta.resize(collector.size) + variable.multiply_sparse(intercept_map[rows])
        self.loss.decompose(collector, eta, self.y, self.weights)
