"""The operators that data terms and penalties share, and the multipliers that they take."""

import math
from typing import NoReturn

from hdcvx._utils.inputs import as_number
from hdcvx._utils.types import Expression
from hdcvx.symbolic.expressions import evaluate_constant, substitute

type Multiplier = float | Expression
"""A non-negative number, or a cvxpy parameter that holds one."""


class Arithmetic[T]:
    """`+`, `sum`, `*` and `/`, from a subclass's `__add__` and `_scale`."""

    __array_ufunc__ = None  # NumPy's scalars then defer to `__rmul__`.

    def _scale(self, multiplier: Multiplier) -> T:
        raise NotImplementedError

    def _get_name(self) -> str:
        """The name of the term in error messages."""
        return type(self).__name__

    def __radd__(self, other: int) -> T:
        is_start_of_sum = isinstance(other, int) and other == 0
        return self if is_start_of_sum else NotImplemented  # type: ignore[return-value]

    def __mul__(self, multiplier: Multiplier) -> T:
        name = f"the multiplier of {self._get_name()}"
        if isinstance(multiplier, float) or not hasattr(multiplier, "parameters"):
            return self._scale(as_number(multiplier, name))
        if multiplier.variables() or multiplier.shape or not multiplier.is_nonneg():
            raise ValueError(f"{name} is {multiplier}; pass a scalar cp.Parameter(nonneg=True)")
        return self._scale(multiplier)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> T:
        return self * (1 / as_number(divisor, f"the divisor of {self._get_name()}", open_ends=True))

    def __neg__(self) -> NoReturn:
        raise ValueError(f"the multiplier of {self._get_name()} is -1; pass a finite number ≥ 0")

    def __sub__(self, other: Arithmetic[T]) -> T:
        return -other if isinstance(other, Arithmetic) else NotImplemented


def get_multiplier_value(multiplier: Multiplier) -> float:
    """The number, or the parameter's current value."""
    if isinstance(multiplier, float):
        return multiplier
    return float(evaluate_constant(substitute(multiplier, {})))


def multiply_value(multiplier: Multiplier, value: float) -> float:
    """The product, in which inf stays inf: a constraint holds at a multiplier of 0 too."""
    return value if value == math.inf else get_multiplier_value(multiplier) * value


def format_product(multiplier: Multiplier, formula: str) -> str:
    """The text for the multiplier times `formula`."""
    factor = f"{multiplier:g}" if isinstance(multiplier, float) else str(multiplier)
    return formula and (f"{factor}·({formula})" if " " in formula else f"{factor}·{formula}")
