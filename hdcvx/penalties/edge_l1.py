"""The penalty of the graphical lasso."""

import copy
import numbers

import numpy as np

from hdcvx._utils.inputs import Array, as_flag, as_number
from hdcvx._utils.types import MatrixLike
from hdcvx.losses.base import DataFit
from hdcvx.losses.gaussian import GaussianLikelihood, as_node_matrix
from hdcvx.penalties.entrywise_l1 import EntrywiseL1


class EdgeL1(EntrywiseL1):
    """Σ_ij w_ij |Θ_ij| over both triangles.

    A weight of 0 leaves an entry unpenalised; inf fixes it at 0. Once fitted,
    `diagonal` holds w_ii, and `rows` the rest: p × p, or one row that stands for all.

    Args:
        weights: A number or a p × p matrix; 1 by default.
        penalize_diagonal: Whether the sum includes i = j.
        standardize: Whether to multiply w_ij by the standard deviations of columns i and j.
    """

    rows: Array
    diagonal: Array

    def __init__(
        self,
        weights: MatrixLike | None = None,
        *,
        penalize_diagonal: bool = True,
        standardize: bool | None = None,
    ) -> None:
        self.weights = 1.0 if weights is None else weights
        self.penalize_diagonal = bool(penalize_diagonal)
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")

    def fitted_to(self, data: DataFit) -> EdgeL1:
        if not isinstance(data, GaussianLikelihood):
            raise TypeError("EdgeL1 penalises a precision matrix; pair it with GaussianLikelihood")
        p = data.shape[0]
        fitted = copy.copy(self)
        if isinstance(self.weights, numbers.Real):
            fitted.rows = np.full((1, p), as_number(self.weights, "weights"))
            fitted.diagonal = fitted.rows[0]
        else:
            fitted.rows = fitted.weights = _read_symmetric_weights(self.weights, data)
            fitted.diagonal = fitted.rows.diagonal()
        fitted.diagonal = fitted.diagonal.copy() if self.penalize_diagonal else np.zeros(p)
        if np.isinf(fitted.diagonal).any():
            raise ValueError("weights has inf on its diagonal, where Θ cannot be 0; make it finite")
        if self.standardize:
            variances = data.S.diagonal()
            scales = np.sqrt(np.where(variances > 0, variances, 1.0))
            fitted.rows = fitted.rows * np.outer(scales, scales)
            fitted.diagonal *= scales**2
        return fitted

    @property
    def matrix(self) -> Array:
        weights = np.array(np.broadcast_to(self.rows, (len(self.diagonal),) * 2), order="C")
        np.fill_diagonal(weights, self.diagonal)
        return weights

    def get_bounds(self, lam: float) -> Array:
        """λ times `rows`, with infinite weights still infinite at λ = 0."""
        return lam * self.rows if lam else np.where(np.isinf(self.rows), np.inf, 0.0)

    def get_off_diagonal_value(self, coef: Array) -> float:
        """The penalty on the edges alone."""
        rows, columns = np.divmod(np.flatnonzero(coef != 0), len(coef))
        off_diagonal = rows != columns
        rows = rows[off_diagonal]
        columns = columns[off_diagonal]
        return float(self.rows[rows % len(self.rows), columns] @ np.abs(coef[rows, columns]))

    def value(self, coef: Array) -> float:
        return self.get_off_diagonal_value(coef) + float(self.diagonal @ np.abs(coef.diagonal()))

    def formula(self, symbol: str) -> str:
        is_unweighted = isinstance(self.weights, numbers.Real) and self.weights == 1
        weight = "" if is_unweighted and not self.standardize else "w_ij"
        return f"λ Σ_{'ij' if self.penalize_diagonal else 'i≠j'} {weight}|{symbol}_ij|"


def _read_symmetric_weights(weights: MatrixLike, data: GaussianLikelihood) -> Array:
    matrix = as_node_matrix(weights, "weights", data.labels, check_finite=False)
    if matrix.shape != data.shape:
        raise ValueError(f"weights has shape {matrix.shape}; pass one of shape {data.shape}")
    if not matrix.min() >= 0:
        raise ValueError("weights has a negative or missing entry; pass values ≥ 0, or inf")
    # Θ is symmetric, so averaging the two triangles leaves the penalty as it is.
    return np.add(matrix, matrix.T, order="C") / 2
