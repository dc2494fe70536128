"""Empirical Rademacher complexity, by simulation."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike

_BATCH_ENTRIES = 2_000_000
_SUPREMA: dict[str, Callable[[Array], float]] = {
    "columns": lambda means: means.max(),
    "l1": lambda means: np.abs(means).max(),
    "l2": lambda means: float(np.linalg.norm(means)),
}


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error."""

    value: float
    std_error: float


def rademacher_complexity(
    X: MatrixLike,
    over: Literal["l1", "l2", "columns"] | Callable[[Array], float] = "l1",
    *,
    draws: int = 2000,
    seed: int = 0,
) -> Estimate:
    """E sup_f (1/n) Σ_i σ_i f(x_i), over independent random signs σ_i, given the rows of X.

    Args:
        X: An n × p array or sparse matrix.
        over: The class. "l1" and "l2" are the functions xᵀb with b in that unit ball; for another
            radius, multiply the result. "columns" is the finite class whose values are the columns.
            A function is given m = Xᵀσ/n, and returns the largest mᵀb over any set of b.
        draws: The number of sign vectors.
        seed: The seed of the random signs.

    Returns:
        The Monte Carlo mean and its standard error.

    Raises:
        ValueError: `X` is not a finite matrix, `over` is unknown, or `draws` is below 2.
    """
    matrix = inputs.as_sparse(X, "X") if inputs.is_sparse(X) else inputs.as_array(X, "X", 2)
    draws = inputs.as_count(draws, "draws", low=2)
    supremum = over if callable(over) else _SUPREMA.get(str(over))
    if supremum is None:
        raise ValueError(f"over is {over!r}; pass one of {list(_SUPREMA)} or a function")
    rng = np.random.default_rng(seed)
    n = matrix.shape[0]
    batch_size = max(1, _BATCH_ENTRIES // max(matrix.shape))
    suprema: list[float] = []
    while len(suprema) < draws:
        signs = rng.choice([-1.0, 1.0], (min(batch_size, draws - len(suprema)), n))
        suprema += map(supremum, signs @ matrix / n)
    return Estimate(float(np.mean(suprema)), float(np.std(suprema, ddof=1) / np.sqrt(draws)))
