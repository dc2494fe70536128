"""Starting each λ of a path from the line through the last two solutions."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel
from hdcvx.families.regression.kernels.coordinate import LOWER, UPPER


class PathHistory(NamedTuple):
    """The last two λ, or zeros, and their solutions as rows, the newer last."""

    lams: np.ndarray
    coefs: np.ndarray


def make_path_history(count: int) -> PathHistory:
    """An empty history for `count` coefficients."""
    return PathHistory(np.zeros(2), np.zeros((2, count)))


@kernel
def extrapolate_solution(
    history: PathHistory,
    terms: np.ndarray,
    lam: float,
    coef: np.ndarray,
    in_log_scale: bool | np.bool_,
) -> float:
    """Extrapolate to `lam` in `coef`, stopping at kinks. Returns the step ratio, or 0 for none.

    A likelihood's solution is straighter against log λ, and that of least squares against λ.
    """
    lams, coefs = history
    previous = lams[0]
    last = lams[1]
    if not (previous > last > lam > 0.5 * last and lam / last > (last / previous) ** 2):
        return 0.0
    step_ratio = (last - lam) / (previous - last)
    if in_log_scale:
        step_ratio = math.log(lam / last) / math.log(last / previous)
    for j in range(coef.size):
        guess = coefs[1, j] + step_ratio * (coefs[1, j] - coefs[0, j])
        guess = guess if j == 0 or guess * coefs[1, j] > 0.0 else 0.0
        coef[j] = min(max(guess, terms[LOWER, j]), terms[UPPER, j])
    return step_ratio


@kernel
def copy_into(source: np.ndarray, target: np.ndarray) -> None:
    """target[:] = source, which numba is slow to compile."""
    for i in range(source.size):
        target[i] = source[i]


@kernel
def record_solution(history: PathHistory, lam: float, coef: np.ndarray) -> None:
    """Add a solution to the history."""
    lams, coefs = history
    lams[0] = lams[1]
    lams[1] = lam
    copy_into(coefs[1], coefs[0])
    copy_into(coef, coefs[1])
