"""The data fit of a series whose columns are measured in their own noise scales."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.losses.signal import Signal
from hdcvx.operators.affine import AffineMap


class ScaledSignal(Signal):
    """½ Σ_j ‖y_j − θ_j‖²/s_j² over the observed entries; θ keeps the units of y."""

    def __init__(self, signal: Signal, scales: Array) -> None:
        vars(self).update(vars(signal))
        self.scales = scales
        if (scales != 1).any():
            self.formula = "½ Σ_j ‖y_j − θ_j‖²/s_j²"

    def value(self, coef: Array) -> float:
        return float(np.sum((self.residual(coef) / self.scales) ** 2)) / 2

    def cvxpy(self, coef: Expression) -> Expression:
        return Signal(self.y / self.scales).cvxpy(coef / np.broadcast_to(self.scales, self.shape))

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        factors = np.broadcast_to(1 / self.scales, self.shape).ravel()
        Signal(self.y / self.scales).decompose(collector, coef.scale_rows(factors))


def divide_by_scales(data: Signal, values: Array) -> Array:
    """`values`, whose last axis is the columns of `data`, in the units of its squared error."""
    return values / data.scales if isinstance(data, ScaledSignal) else values
