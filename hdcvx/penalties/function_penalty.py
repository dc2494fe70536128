"""The bases of the penalties that one `Function` defines."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty


class FunctionPenalty(Penalty):
    """A function of the coefficients, flattened in C order."""

    def make_function(self, shape: Shape) -> Function:
        """The function for coefficients of `shape`. Raises `ValueError` if it has none."""
        raise NotImplementedError

    def fitted_to(self, data: DataFit) -> Penalty:
        self.make_function(data.shape)
        return self

    def value(self, coef: Array) -> float:
        return self.make_function(np.shape(coef)).value(np.ravel(coef))

    def prox(self, coef: Array, step: float) -> Array:
        return self.make_function(np.shape(coef)).prox(np.ravel(coef), step).reshape(np.shape(coef))

    def conjugate(self, dual: Array) -> float:
        return self.make_function(np.shape(dual)).conjugate(np.ravel(dual))

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        if lam:
            collector.add(self.make_function(shape).scale(lam), coef)


def flatten_expression(coef: Expression) -> Expression:
    """The entries of a cvxpy expression in C order."""
    return coef.flatten(order="C")


def require_square(penalty: Penalty, shape: Shape) -> int:
    """The side of a square matrix. Raises `ValueError` for any other shape."""
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"{penalty._get_name()} needs a square matrix, but the coefficients have shape "
            f"{shape}; compose it with a block or an operator that gives one"
        )
    return shape[0]
