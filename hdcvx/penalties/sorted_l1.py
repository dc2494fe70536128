"""The sorted ℓ1 norm of SLOPE and OSCAR."""

import math

import numpy as np

from hdcvx._utils.inputs import as_vector
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.base import Function
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.function_penalty import FunctionPenalty, flatten_expression

MAX_CVXPY_ENTRIES = 10_000_000
"""The cvxpy form has a variable for each pair of a coefficient and a distinct weight."""


class SortedL1(FunctionPenalty):
    """Σ_j s_j |b|_(j), with the magnitudes sorted downwards.

    Args:
        sequence: The non-negative, non-increasing weights s, one for each coefficient.

    Raises:
        ValueError: If `sequence` increases, has a negative entry, or is all zero.
    """

    def __init__(self, sequence: MatrixLike) -> None:
        self.sequence = as_vector(sequence, "sequence of SortedL1")
        if (np.diff(self.sequence, append=0.0) > 0).any() or not self.sequence[0]:
            raise ValueError(
                "sequence of SortedL1 must be non-negative and non-increasing, with a positive "
                "first entry; sort it downwards"
            )

    def formula(self, symbol: str) -> str:
        return f"λ Σ_j s_j |{symbol}|_(j)"

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        drops = -np.diff(self.sequence, append=0.0)
        if (entry_count := np.count_nonzero(drops) * len(drops)) > MAX_CVXPY_ENTRIES:
            raise MemoryError(
                f"the cvxpy form of SortedL1 has {entry_count:,} entries, past the limit of "
                f"{MAX_CVXPY_ENTRIES:,}; use the native solver"
            )
        magnitudes = cp.abs(flatten_expression(coef))
        return sum(drops[j] * cp.sum_largest(magnitudes, int(j) + 1) for j in np.flatnonzero(drops))

    def make_function(self, shape: Shape) -> Function:
        if len(self.sequence) != math.prod(shape):
            raise ValueError(
                f"sequence of SortedL1 has {len(self.sequence)} entries but there are "
                f"{math.prod(shape)} coefficients; pass one for each"
            )
        return SortedNorm(self.sequence)
