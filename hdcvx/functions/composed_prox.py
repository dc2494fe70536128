"""The prox of a norm of a sparse linear map, which has no closed form."""

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Norm

MAX_ITERATIONS = 100_000
GAP_RTOL = 1e-14


def solve_composed_prox(norm: Norm, matrix: sparse.csr_array, v: Array) -> Array:
    """The z that minimises norm(matrix @ z) + ‖z − v‖²/2, by accelerated ascent on the dual.

    Raises `ArithmeticError` if the duality gap is not negligible within `MAX_ITERATIONS`.
    """
    flat = np.ravel(v)
    transpose = matrix.T
    lipschitz = (abs(transpose) @ abs(matrix).sum(axis=1)).max() or 1.0
    tolerance = GAP_RTOL * norm.value(abs(matrix) @ np.abs(flat))
    dual = np.zeros(norm.size)
    extrapolated = dual
    momentum = 0
    for _ in range(MAX_ITERATIONS):
        trial = extrapolated + matrix @ (flat - transpose @ extrapolated) / lipschitz
        previous = dual
        dual = trial - norm.prox(trial, 1.0)
        point = flat - transpose @ dual
        argument = matrix @ point
        if norm.value(argument) - dual @ argument <= tolerance:
            return point.reshape(np.shape(v))
        momentum = 0 if (extrapolated - dual) @ (dual - previous) > 0 else momentum + 1
        extrapolated = dual + momentum / (momentum + 3) * (dual - previous)
    raise ArithmeticError(
        f"prox did not converge in {MAX_ITERATIONS:,} iterations; solve "
        "hd.Problem(hd.losses.Signal(coef), penalty, lam=step) instead"
    )
