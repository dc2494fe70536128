"""The indicator of the semidefinite cone."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions import spectral
from hdcvx.functions.base import DOMAIN_RTOL, Function
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import require_square
from hdcvx.penalties.indicator import FunctionIndicator


class Semidefinite(FunctionIndicator):
    """The constraint that the symmetric part of a matrix is positive semidefinite."""

    def format_condition(self, symbol: str) -> str:
        return f"{symbol} ⪰ 0"

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [(coef + coef.T) / 2 >> 0]

    def make_function(self, shape: Shape) -> Function:
        return spectral.SemidefiniteCone(require_square(self, shape))

    def conjugate(self, dual: Array) -> float:
        # The same allowance for rounding as the norms' conjugates have.
        flat = np.ravel(dual)
        distance = np.abs(flat - self.make_function(np.shape(dual)).project_dual(flat)).max()
        return 0.0 if distance <= DOMAIN_RTOL * np.abs(flat).max() else np.inf

    def prox(self, coef: Array, step: float) -> Array:
        # Rebuilding a feasible matrix from its eigenvectors would move it by rounding.
        is_feasible = not self.make_function(np.shape(coef)).get_violation(np.ravel(coef))
        return np.array(coef, dtype=float) if is_feasible else super().prox(coef, step)
