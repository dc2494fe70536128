"""The ℓ0 penalty."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.penalties.base import Penalty


class L0(Penalty):
    """The number of non-zero coefficients."""

    convex = False

    def value(self, coef: Array) -> float:
        return float(np.count_nonzero(coef))

    def formula(self, symbol: str) -> str:
        return f"λ‖{symbol}‖₀"
