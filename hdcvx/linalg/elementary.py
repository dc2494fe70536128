"""exp and log in a form that lets loops vectorise, where numba would call libm for each number.

Their error is that of a few units in the last place of the argument or the result.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from hdcvx._utils.jit import inline_vector_kernel

EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


def _make_bit_cast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda _, value: (target(source), generate))


_to_bits = _make_bit_cast(types.float64, types.int64)
_from_bits = _make_bit_cast(types.int64, types.float64)


@inline_vector_kernel
def exp(x: float) -> float:
    """eˣ for x up to 709, and 0 below −708."""
    exponent = np.floor(x * (1 / math.log(2)) + 0.5)
    remainder = x - exponent * math.log(2)
    total = 0.0
    for coefficient in EXP_SERIES:
        total = total * remainder + coefficient
    # Adding 2⁵² leaves an integer in the low bits, from where it moves to the exponent's field.
    power = _from_bits(_to_bits(exponent + (2.0**52 + 1023)) << 52)
    return 0.0 if x < -708.0 else total * power


@inline_vector_kernel
def _log(x: float, x_minus_one: float) -> float:
    exponent = (_to_bits(x) - ROOT_HALF_BITS) >> 52
    offset = x_minus_one if exponent == 0 else _from_bits(_to_bits(x) - (exponent << 52)) - 1.0
    ratio = offset / (2.0 + offset)
    total = 0.0
    for coefficient in ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return np.int32(exponent) * math.log(2) + ratio * total


@inline_vector_kernel
def log(x: float) -> float:
    """log x for a finite x above 1e-307. From there down to 0 it is about −709."""
    return _log(x, x - 1.0)


@inline_vector_kernel
def log1p(x: float) -> float:
    """`log` of 1 + x, accurate for small x."""
    return _log(1.0 + x, x)
