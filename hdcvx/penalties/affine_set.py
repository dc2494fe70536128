"""The indicator of an affine set."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from hdcvx._utils.inputs import (
    Array,
)
from hdcvx._utils.types import Constraint, Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import LinearMap, Shape
from hdcvx.penalties.base import FEASIBILITY_RTOL
from hdcvx.penalties.indicator import Indicator
from hdcvx.symbolic.affine import get_feasibility_tolerance


class AffineSet(Indicator):
    """The constraint Ab = target.

    Args:
        A: An array, sparse matrix, data frame or SciPy `LinearOperator`, as for `compose`.
        target: A number, or an array of the shape of Ab.

    Raises:
        ValueError: If `A` is not a matrix, or an entry is not finite.
    """

    def __init__(self, A: MatrixLike, target: MatrixLike = 0.0) -> None:
        linear_map = LinearMap.from_arguments(A, target, None, "AffineSet")
        assert linear_map.offset is not None
        self.residual = replace(linear_map, offset=-linear_map.offset)

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted.residual = self.residual.fit_to(data.shape, data.labels)
        return fitted

    def format_condition(self, symbol: str) -> str:
        return f"A{symbol} = target"

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [self.residual.apply_to_expression(coef) == 0]

    def value(self, coef: Array) -> float:
        tolerance = FEASIBILITY_RTOL * self.residual.get_magnitude(coef)
        return 0.0 if self.measure_violation(coef, 1.0)[0] <= tolerance else math.inf

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        largest = float(np.abs(self.residual.evaluate(coef)).max())
        return largest, bool(
            largest <= get_feasibility_tolerance(self.residual.get_magnitude(coef))
        )

    def _solve_least_norm(self, right_side: Array) -> Array:
        """The least b with Ab = `right_side`."""
        from scipy.sparse.linalg import lsmr

        matrix = self.residual.matrix
        columns = right_side.reshape(matrix.shape[0], -1).T
        options = {"atol": 0.0, "btol": 0.0, "conlim": 0.0, "maxiter": 20 * min(matrix.shape)}
        return np.column_stack([lsmr(matrix, column, **options)[0] for column in columns])

    def prox(self, coef: Array, step: float) -> Array:
        return coef - self._solve_least_norm(self.residual.evaluate(coef)).reshape(np.shape(coef))

    def conjugate(self, dual: Array) -> float:
        origin = self.prox(np.zeros(np.shape(dual)), 1.0)
        tangent = self.prox(dual, 1.0) - origin
        is_normal = np.abs(tangent).max() <= 1e-10 * (np.abs(dual).max() + np.abs(origin).max())
        return float(np.vdot(dual, origin)) if is_normal else math.inf

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        residual = self.residual.apply_to_map(coef)
        collector.add(PiecewiseLinear(residual.row_count, -math.inf, math.inf), residual)
