"""The penalty that selects whole rows of a matrix."""

import copy
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.losses.curves import Curves
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty


class RowNorms(Penalty):
    """The sum over the rows of their root mean squares.

    With `Curves(..., standardize=True)`, each is weighted by the scale of its covariate.
    """

    _scales: Array | None = None

    def fitted_to(self, data: DataFit) -> Self:
        if len(data.shape) != 2:
            raise ValueError(f"RowNorms needs a matrix, but the fit has shape {data.shape}")
        fitted = copy.copy(self)
        fitted._scales = data.scales if isinstance(data, Curves) and data.standardize else None
        return fitted

    def _get_weights(self, coef: Array | Expression) -> Array:
        return np.ones(coef.shape[0]) if self._scales is None else self._scales

    def formula(self, symbol: str) -> str:
        return f"λ Σ_l {'' if self._scales is None else 'sd_l·'}rms({symbol}_l)"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        rows = zip(self._get_weights(coef), coef, strict=True)
        return sum(weight * cp.norm(row) for weight, row in rows) / np.sqrt(coef.shape[1])

    def value(self, coef: Array) -> float:
        return float(self._get_weights(coef) @ get_row_rms(coef))

    def prox(self, coef: Array, step: float) -> Array:
        row_rms = get_row_rms(coef)
        shrunk = np.maximum(row_rms - step * self._get_weights(coef) / coef.shape[1], 0.0)
        return coef * (shrunk / np.where(row_rms > 0, row_rms, 1.0))[:, None]

    def conjugate(self, dual: Array) -> float:
        dual_norm = (get_row_rms(dual) / self._get_weights(dual)).max() * dual.shape[1]
        return 0.0 if dual_norm <= 1 + 1e-12 else np.inf

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        weights = lam * (np.ones(shape[0]) if self._scales is None else self._scales)
        if (is_penalized := weights > 0).any():
            norm = GroupNorm(
                np.full(is_penalized.sum(), shape[1]), weights[is_penalized] / np.sqrt(shape[1])
            )
            collector.add(norm, coef.take_rows(np.flatnonzero(np.repeat(is_penalized, shape[1]))))


def get_row_rms(matrix: Array) -> Array:
    """The root mean square of each row."""
    return np.sqrt((matrix**2).mean(axis=1))
