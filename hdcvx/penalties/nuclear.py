"""The nuclear norm."""

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx._utils.types import Expression
from hdcvx.functions import spectral
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.operators.matrices import LowRank
from hdcvx.operators.matrix_intercept import shrink_with_intercept, split_intercept
from hdcvx.penalties.base import Penalty


class NuclearNorm(Penalty):
    """‖M‖_*, the sum of the singular values of a matrix.

    With `intercept` it is the minimum of ‖M − b0‖_* over numbers b0, so a constant common to all
    entries is not penalised.

    Args:
        intercept: Whether to leave a common constant unpenalised.
    """

    def __init__(self, *, intercept: bool = False) -> None:
        self.intercept = as_flag(intercept, "intercept")

    def formula(self, symbol: str) -> str:
        return f"λ min_b0 ‖{symbol} − b0‖_*" if self.intercept else f"λ‖{symbol}‖_*"

    def fitted_to(self, data: DataFit) -> Penalty:
        if len(data.shape) != 2:
            raise ValueError(f"the nuclear norm needs a matrix, but the fit has shape {data.shape}")
        return self

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.normNuc(coef - cp.Variable(name="intercept") if self.intercept else coef)

    def factorize(self, coef: Array | LowRank) -> LowRank:
        """`coef` as an intercept plus the penalised part; factors keep the intercept they have."""
        if not self.intercept:
            return LowRank.from_matrix(coef).with_intercept(0.0)
        return coef if isinstance(coef, LowRank) else split_intercept(coef)

    def value(self, coef: Array | LowRank) -> float:
        fit = split_intercept(coef) if self.intercept else self.factorize(coef)
        return float(fit.singular_values.sum())

    def shrink_matrix(self, coef: Array, step: float) -> LowRank:
        """`prox` in factored form."""
        if self.intercept:
            return shrink_with_intercept(coef, step)
        return LowRank.from_matrix(coef).shrink(step)

    def prox(self, coef: Array, step: float) -> Array:
        return np.asarray(self.shrink_matrix(coef, step))

    def conjugate(self, dual: Array) -> float:
        if self.intercept and abs(dual.sum()) > 1e-12 * np.abs(dual).sum():
            return np.inf
        return 0.0 if np.linalg.norm(dual, 2) <= 1 + 1e-12 else np.inf

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        if not lam:
            return
        if self.intercept:
            negated_intercept = np.full(coef.row_count, collector.add_variable(()))
            coef = coef.resize(collector.size) + collector.select(negated_intercept)
        collector.add(spectral.NuclearNorm((shape[0], shape[1]), lam), coef)
