"""The log-determinant barrier."""

from hdcvx._utils.types import Expression
from hdcvx.functions import spectral
from hdcvx.functions.base import Function
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty, require_square


class NegativeLogDet(FunctionPenalty):
    """−log det of the symmetric part of a matrix; inf unless that is positive definite."""

    def formula(self, symbol: str) -> str:
        return f"λ(−log det {symbol})"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return -cp.log_det((coef + coef.T) / 2)

    def make_function(self, shape: Shape) -> Function:
        return spectral.NegativeLogDet(require_square(self, shape))
