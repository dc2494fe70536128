"""Low-rank matrices: completion, and the truncated singular value decomposition."""

from typing import Any

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike, SparseArray
from hdcvx.families.completion.solution import CompletionSolution
from hdcvx.families.completion.triplets import Triplets, check_not_long, read_triplets
from hdcvx.losses.observed import Observed
from hdcvx.operators.matrices import LowRank, check_dense_size
from hdcvx.penalties.effects_nuclear import EffectsNuclearNorm
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.problem import Problem

__all__ = ["low_rank", "matrix_completion"]


def matrix_completion(
    Y: MatrixLike,
    lam: float | None = None,
    *,
    intercept: bool = True,
    effects: bool = False,
    triplets: Triplets = None,
) -> Problem[CompletionSolution, Observed, NuclearNorm]:
    """Minimise ½ Σ_observed (Y − b0 − M)² + λ‖M‖_* over matrices M and a number b0.

    `problem.variable` and `fit.coef` are the completed matrix b0 + M, and `fit.intercept` is b0.
    `fit.rank`, `fit.singular_values` and `fit.factors` describe M.

    Args:
        Y: An array or data frame with NaN where it is missing, or a SciPy sparse matrix whose
            stored entries are the observed ones. A sparse matrix is never made dense.
        lam: The weight of the nuclear norm. Leave it out before a path or tuning.
        intercept: Whether to fit the unpenalised common offset b0; if not, b0 = 0.
        effects: Whether to add row and column effects, shrunk by empirical Bayes. They are
            estimated first, and again on each fold; the gap is that of b0 and M given them.
        triplets: For a long table, the names or indices of its (row, column, value) columns;
            True for a table of just those three. False fits Y as a matrix even if it looks long.

    Returns:
        The problem. Its solution holds the fit in factored form.

    Raises:
        ValueError: If Y is not 2-D or has an infinite entry, if `lam` is negative, if a long
            table has a missing label or a duplicate pair, or if Y looks long without `triplets`.

    Example:
        >>> fit = matrix_completion([[11, 9, 12], [9, 11, np.nan], [12, 8, 14]], lam=0.1).solve()
        >>> fit.rank, round(fit.intercept), round(float(fit.coef[1, 2]))
        (1, 10, 8)
        >>> table = {"user": ["a", "a", "b"], "film": ["x", "y", "x"], "stars": [5, 3, 4]}
        >>> fit = matrix_completion(table, 1.0, triplets=("user", "film", "stars")).solve()
        >>> round(float(fit.predict("new user", "x")))
        4

    Source: Mazumder, Hastie and Tibshirani (2010).
    """
    if triplets is None:
        check_not_long(Y)
    data = Observed(Y) if triplets is None or triplets is False else read_triplets(Y, triplets)
    penalty_type = EffectsNuclearNorm if inputs.as_flag(effects, "effects") else NuclearNorm
    problem: Problem[Any, Any, Any] = Problem(
        data, penalty_type(intercept=intercept), lam, name="matrix completion"
    )
    return problem


def low_rank(Y: MatrixLike, rank: int) -> Array:
    """Minimise ‖Y − M‖_F over matrices M of at most this rank.

    Args:
        Y: A dense or sparse matrix with no missing values.
        rank: The largest rank allowed.

    Returns:
        The truncated singular value decomposition, as a dense array.

    Raises:
        ValueError: If Y is not 2-D or not finite, or if `rank` is negative.
        MemoryError: If the dense result would exceed the size limit.

    Example:
        >>> low_rank([[3.0, 0.0], [0.0, 1.0]], rank=1).round(6) + 0.0
        array([[3., 0.],
               [0., 0.]])
    """
    rank = inputs.as_count(rank, "rank", low=0)
    sparse = inputs.is_sparse(Y)
    matrix: SparseArray = (
        inputs.as_sparse(Y, "Y") if sparse else inputs.as_array(Y, "Y", 2, missing=True)
    )
    check_dense_size(matrix.shape, "use scipy.sparse.linalg.svds, which returns the factors")
    if not sparse and np.isnan(matrix).any():
        raise ValueError("Y has missing values (NaN); use matrix_completion(Y, lam) instead")
    magnitude = abs(matrix).max()
    if rank == 0 or magnitude == 0:
        return np.zeros(matrix.shape)
    if 200 + 20 * rank < min(matrix.shape):
        from scipy.sparse.linalg import svds

        start = np.random.default_rng(0).standard_normal(min(matrix.shape))
        left, values, right = svds(matrix / magnitude, rank, v0=start)
        # Lanczos works on the squares, so it cannot resolve values far below the largest.
        if values.min() > 1e-4 * values.max():
            return (left * (magnitude * values)) @ right
    return np.asarray(
        LowRank.from_matrix(matrix.toarray() if sparse else matrix).select_components(slice(rank))
    )
