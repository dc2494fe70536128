"""Harrell's concordance index."""

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.jit import kernel
from hdcvx._utils.types import MatrixLike
from hdcvx.losses.cox_response import read_survival_response


@kernel
def _sum_prefix(tree: np.ndarray, count: int) -> float:
    """The sum of the first `count` entries of a Fenwick tree."""
    total = 0.0
    while count > 0:
        total += tree[count]
        count &= count - 1
    return total


@kernel
def _count_pairs(
    ranks: np.ndarray, changes: np.ndarray, query_weights: np.ndarray, rank_count: int
) -> tuple[float, float]:
    """The concordant and the comparable weight, over operations in order of time.

    An operation either adds to the weight at a rank, or compares an event with the rows at risk.
    """
    tree = np.zeros(rank_count + 1)
    concordant = 0.0
    comparable = 0.0
    for i in range(ranks.size):
        if query_weights[i] > 0.0:
            lower = _sum_prefix(tree, ranks[i]) + _sum_prefix(tree, ranks[i] + 1)
            concordant += query_weights[i] * lower / 2
            comparable += query_weights[i] * _sum_prefix(tree, rank_count)
        else:
            index = ranks[i] + 1
            while index <= rank_count:
                tree[index] += changes[i]
                index += index & -index
    return concordant, comparable


def compute_concordance(
    y: MatrixLike,
    risk: MatrixLike,
    *,
    sample_weight: MatrixLike | None = None,
    strata: MatrixLike | None = None,
) -> float:
    """Harrell's C: how often a row with an event has a higher risk than one that outlives it.

    Equal risks count a half, and events at one time are not compared. It takes O(n log n) time.

    Args:
        y: The columns (time, event) or (start, stop, event).
        risk: One for each row, such as a Cox fit's `linear_predictor`. Higher means sooner.
        sample_weight: One for each row. A pair counts as the product of its weights.
        strata: A label for each row. Only rows with equal labels are compared.

    Returns:
        A number from 0 to 1, which is 0.5 for a constant `risk`.

    Raises:
        ValueError: If an argument is invalid, or no pair of rows is comparable.

    Example:
        >>> compute_concordance([[1, 1], [2, 1], [3, 0]], [0.9, 0.1, 0.1])
        0.8333333333333334
    """
    index = inputs.get_row_labels(y)
    start, stop, event, codes, _ = read_survival_response(y, strata)
    n = len(stop)
    risks = inputs.as_vector(inputs.align_rows(risk, "risk", index, "y"), "risk", n, "row of y")
    weights = np.ones(n)
    if sample_weight is not None:
        aligned = inputs.align_rows(sample_weight, "sample_weight", index, "y")
        weights = inputs.as_weights(aligned, "sample_weight", n, "row of y")
    values, ranks = np.unique(risks, return_inverse=True)
    # At one time, events leave, then are compared; then censored rows leave and new rows enter.
    phases = np.concatenate([2 - 2 * event, np.ones(n), np.full(n, 3)])
    order = np.lexsort((phases, np.concatenate([stop, stop, start]), np.tile(codes, 3)))
    zeros = np.zeros(n)

    def count_pairs(row_weights: Array) -> tuple[float, float]:
        changes = np.concatenate([-row_weights, zeros, row_weights])
        query_weights = np.concatenate([zeros, row_weights * event, zeros])
        return _count_pairs(ranks[order % n], changes[order], query_weights[order], len(values))

    # Counts are exact, where weights that were added and removed would leave rounding.
    concordant, comparable = count_pairs(1.0 * (weights > 0))
    if not comparable:
        raise ValueError("y has no comparable pair; it needs an event that another row outlives")
    if sample_weight is not None:
        concordant, comparable = count_pairs(weights / weights.max())
    return min(max(concordant / comparable, 0.0), 1.0)
