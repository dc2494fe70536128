"""The trace."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import require_square
from hdcvx.penalties.linear import Linear


class Trace(Linear):
    """tr B. With `Semidefinite` it is the nuclear norm."""

    def __init__(self) -> None:
        super().__init__()

    def _get_gradient(self, shape: Shape) -> Array:
        return np.eye(require_square(self, shape)).ravel()

    def formula(self, symbol: str) -> str:
        return f"λ tr {symbol}"
