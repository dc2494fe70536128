"""The nuclear norm of what row and column effects leave."""

import copy

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.observed import Observed
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.effects import Effects, EffectsFit, estimate_effects
from hdcvx.operators.linear_map import Shape
from hdcvx.operators.matrices import LowRank
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.nuclear import NuclearNorm


class EffectsNuclearNorm(Penalty):
    """`NuclearNorm` of M − E, where the effects E are estimated from the data, and then fixed.

    Args:
        intercept: Whether to leave a common constant unpenalised.
    """

    effects: Effects
    residual_data: Observed
    """The observed entries minus the effects."""
    _data: Observed | None = None

    def __init__(self, *, intercept: bool = False) -> None:
        self.norm = NuclearNorm(intercept=intercept)
        self.intercept = self.norm.intercept

    def fitted_to(self, data: DataFit) -> Penalty:
        if not isinstance(data, Observed):
            raise TypeError("row and column effects need the data term hd.losses.Observed(Y)")
        if data is self._data:
            return self
        fitted = copy.copy(self)
        entries = data.entries
        fitted._data = data
        fitted.effects = estimate_effects(entries, self.intercept)
        values = entries.values - fitted.effects.get_entries(entries.rows, entries.columns)
        fitted.residual_data = data.with_entries(entries.with_values(values))
        return fitted

    def formula(self, symbol: str) -> str:
        return self.norm.formula(f"{symbol} − effects")

    def subtract_effects(self, coef: Array | LowRank | EffectsFit) -> Array | LowRank:
        """M − E, as factors if M is held as factors."""
        if not isinstance(coef, (EffectsFit, LowRank)):
            return coef - self.effects.to_dense()
        rows = -self.effects.rows
        columns = -self.effects.columns
        if isinstance(coef, EffectsFit):
            rows = rows + coef.effects.rows
            columns = columns + coef.effects.columns
            coef = coef.low_rank
        if not (rows.any() or columns.any()):
            return coef
        left = np.column_stack([coef.left * coef.singular_values, rows, np.ones(rows.size)])
        right = np.column_stack([coef.right, np.ones(columns.size), columns])
        product = LowRank.from_product(left, right)
        return LowRank(product.left, product.singular_values, product.right, coef.intercept)

    def factorize(self, coef: Array | LowRank | EffectsFit) -> LowRank:
        """M − E as an intercept plus the penalised part."""
        return self.norm.factorize(self.subtract_effects(coef))

    def value(self, coef: Array | EffectsFit) -> float:
        return self.norm.value(self.subtract_effects(coef))

    def cvxpy(self, coef: Expression) -> Expression:
        return self.norm.cvxpy(coef - self.effects.to_dense())

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self.norm.decompose(collector, coef.shift(-self.effects.to_dense().ravel()), shape, lam)
