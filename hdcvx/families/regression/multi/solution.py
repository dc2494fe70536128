"""A fitted regression with several responses or classes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.display import make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.multi_response import add_offsets
from hdcvx._utils.types import Axes, DataFrame, Index, MatrixLike
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.families.regression.multi.plots import plot_rows
from hdcvx.families.regression.saving.mixin import Saveable
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.base import Penalty


class MultiSolution(Saveable, Solution[MultiRegression, Penalty]):
    """`coef` of shape (p, K) and K intercepts, in the user's units."""

    intercept: Array  # type: ignore[assignment]

    def __init__(
        self,
        problem: Model,
        point: Point,
        certificate: Certificate,
        tol: float,
        solver: str,
        time: float,
    ) -> None:
        super().__init__(problem, point, replace(certificate, intercept=0.0), tol, solver, time)
        self.certificate = certificate
        self.intercept = np.zeros(problem.data.shape[1]) + certificate.intercept

    @property
    def classes(self) -> Array | None:
        """The label of each column of `coef` under the multinomial loss, in sorted order."""
        return self.problem.data.classes

    @property
    def support(self) -> Array:
        """The indices of the columns of X that have a non-zero coefficient."""
        return np.flatnonzero(self.coef.any(axis=1))

    def linear_predictor(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Compute b0 + XB + offset.

        Args:
            X: New rows, or None for the training rows. A data frame's columns are matched by name.
            offset: That of the new rows, which they need if the fit had one.

        Returns:
            An n × K array.

        Raises:
            ValueError: If the columns of `X` do not match, or `offset` is missing or invalid.
        """
        data = self.problem.data
        if X is not None:
            eta = inputs.multiply_new_rows(X, data.labels, self.coef) + self.intercept
            return add_offsets(eta, offset, X, data.output_labels, data.offset is not None)
        if offset is not None:
            raise ValueError("offset is for new rows; pass X too")
        eta = data.design.apply(self.coef.T).T + self.intercept
        eta += (data.design.offsets + data.design.means) @ self.coef
        if data.offset is not None:
            eta += data.offset.T
        if data.empty_rows is not None:
            eta[data.empty_rows] = np.nan
        return eta

    def predict(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Compute the fitted means.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            An n × K array: each response's mean, or the probability of each of `classes`.

        Raises:
            ValueError: As in `linear_predictor`.
        """
        eta = self.linear_predictor(X, offset=offset)
        return self.problem.data.loss.mean(np.atleast_2d(eta).T).T.reshape(eta.shape)

    def predict_class(
        self, X: MatrixLike | None = None, *, offset: MatrixLike | float | None = None
    ) -> Array:
        """Classify rows under the multinomial loss.

        Args:
            X: As in `linear_predictor`.
            offset: As in `linear_predictor`.

        Returns:
            The most probable label of each row, or None for an empty row.

        Raises:
            ValueError: As in `linear_predictor`, or if the loss is not multinomial.
        """
        if self.classes is None:
            raise ValueError("predict_class needs loss='multinomial'; use predict")
        eta = self.linear_predictor(X, offset=offset)
        labels = self.classes[eta.argmax(axis=-1)]
        is_empty = np.isnan(eta).any(axis=-1)
        return np.where(is_empty, np.array(None), labels) if is_empty.any() else labels

    def _get_output_labels(self) -> Sequence[Hashable]:
        return self.problem.data.output_labels or range(self.coef.shape[1])

    def _get_column_labels(self) -> Sequence[Hashable]:
        return self.problem.data.labels or [f"column {j}" for j in range(len(self.coef))]

    def to_frame(self) -> DataFrame:
        """The coefficients, with a row for each column of X and a column for each output."""
        columns = dict(zip(self._get_output_labels(), self.coef.T, strict=True))
        return make_frame(columns, self.problem.data.labels)

    def describe_structure(self) -> tuple[str, str]:
        return "support", f"{len(self.support)} of {len(self.coef)} columns"

    def get_path_values(self) -> tuple[Array, Index, str]:
        cache = self.problem.cache
        if "entry_labels" not in cache:
            outputs = self._get_output_labels()
            cache["entry_labels"] = [
                f"{column}: {output}" for column in self._get_column_labels() for output in outputs
            ]
        return self.coef.ravel(), cache["entry_labels"], "coefficient"

    def compute_plot_scales(self) -> Array | None:
        """Under `standardize=True`, the standard deviation of each entry's column of X."""
        if not getattr(self.problem.penalty, "standardize", False):
            return None
        return np.broadcast_to(self.problem.data.base.get_column_stds()[:, None], self.coef.shape)

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the largest rows of `coef` as a heat map, and return the matplotlib axes."""
        labels = self._get_column_labels(), self._get_output_labels()
        return plot_rows(self.coef, *labels, self.title, ax, self.compute_plot_scales())
