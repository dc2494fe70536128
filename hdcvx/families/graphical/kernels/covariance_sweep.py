"""Block ascent on the dual of the graphical lasso, one row and column at a time.

The dual maximises log det W over −below ≤ W − S ≤ above. With the rest fixed, the best row j is
Wβ, where β solves a lasso with Gram matrix W and β_j = 0 (Friedman, Hastie and Tibshirani,
2008). Changes are measured against the precision's diagonal, so units do not matter.

`below` and `above` are p × p, or one row that applies to every row. Their diagonals are ignored.
"""

import numpy as np

from hdcvx._utils.jit import vector_kernel
from hdcvx.families.graphical.kernels.covariance_row import allocate_row_scratch, solve_row
from hdcvx.linalg.sparse_precision import find_nonzero_indices

# Columns are copied from their rows this many at a time, which avoids cache misses.
TILE_SIZE = 16
# A conditional variance below this fraction of the variance is rounding error.
MIN_RELATIVE_VARIANCE = 1e-14


@vector_kernel
def _copy_transpose(W: np.ndarray, top: int | np.int64, bottom: int, left: int, right: int) -> None:
    """Update a block of W from its transpose."""
    # Unsigned indices avoid the test for negative ones.
    for row in range(np.uint64(top), np.uint64(bottom)):
        for column in range(np.uint64(left), np.uint64(right)):
            W[row, column] = W[column, row]


@vector_kernel
def is_symmetric(matrix: np.ndarray) -> bool:
    """Whether a square matrix equals its transpose, without allocating."""
    p = len(matrix)
    mismatch_count = 0
    for left in range(0, p, TILE_SIZE):
        for row in range(np.uint64(left), np.uint64(p)):
            for column in range(np.uint64(left), np.uint64(min(left + TILE_SIZE, p))):
                mismatch_count += matrix[row, column] != matrix[column, row]
    return mismatch_count == 0


@vector_kernel
def _compute_violations(
    target: np.ndarray,
    row: np.ndarray,
    below_row: np.ndarray,
    above_row: np.ndarray,
    root_precision: np.ndarray,
    out: np.ndarray,
) -> None:
    """How far each entry of `row` lies outside its range."""
    for k in range(out.size):
        slack = target[k] - row[k]
        out[k] = max(slack - below_row[k], -slack - above_row[k]) * root_precision[k]


@vector_kernel
def _update_row(
    current_row: np.ndarray,
    row: np.ndarray,
    target: np.ndarray,
    below_row: np.ndarray,
    above_row: np.ndarray,
    root_precision: np.ndarray,
    relaxation: float,
) -> float:
    """Set `current_row` to `row`, over-relaxed within the box. Returns the squared change."""
    change = 0.0
    for k in range(current_row.size):
        step = row[k] - current_row[k]
        slack = target[k] - row[k]
        change += (step * root_precision[k]) ** 2
        floor = min(slack - below_row[k], 0.0)
        ceiling = max(slack + above_row[k], 0.0)
        current_row[k] = row[k] + min(max(relaxation * step, floor), ceiling)
    return change


@vector_kernel
def multiply_sparse(
    W: np.ndarray, coef: np.ndarray, working_set: np.ndarray, out: np.ndarray
) -> int:
    """Set `out` to Wβ, compact `working_set` to its non-zero entries, and count them."""
    for m in range(out.size):
        out[m] = 0.0
    retained_count = 0
    for k in working_set:
        if coef[k] != 0.0:
            working_set[retained_count] = k
            retained_count += 1
            source = W[k]
            weight = coef[k]
            for m in range(out.size):
                out[m] += weight * source[m]
    return retained_count


@vector_kernel
def add_to_working_set(
    violations: np.ndarray, limit: float, working_set: np.ndarray, size: int
) -> int:
    """Append the top violators, at most about doubling the set. Returns its size."""
    max_additions = max(size, 16)
    low = high = threshold = limit
    for attempt in range(9):
        count = 0
        for k in range(violations.size):
            count += violations[k] > threshold
        if count > max_additions:
            low = threshold
        elif attempt == 0 or 2 * count >= max_additions:
            break
        else:
            high = threshold
        if attempt == 0:
            for k in range(violations.size):
                high = max(high, violations[k])
        threshold = 0.5 * (low + high)
    if count > 0 or attempt > 0:
        for k in range(violations.size):
            if violations[k] > threshold:
                working_set[size] = k
                size += 1
    return size


@vector_kernel
def sweep_rows(
    S: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
    W: np.ndarray,
    coefs: np.ndarray,
    root_precision: np.ndarray,
    first_row: int,
    tolerance: float,
    relaxation: float,
    budget: float,
) -> tuple[int, float]:
    """Update rows from `first_row` on, until the last or until `budget` operations are spent.

    Row j of `coefs` holds its β, and `root_precision[j]` the square root of Θ_jj. Each step is
    lengthened by the fraction `relaxation`. Returns the next row and the summed squared change,
    which is NaN if W has stopped being positive definite.
    """
    p = S.shape[0]
    working_set = np.empty(p, np.uint32)
    row = np.empty(p)
    violations = np.empty(p)
    scratch = allocate_row_scratch(p)
    change = 0.0
    work = 0
    first_stale = first_row
    for j in range(first_row, p):
        target = S[j]
        coef = coefs[j]
        current_row = W[j]
        below_row = below[j % len(below)]
        above_row = above[j % len(above)]
        limit = tolerance / root_precision[j]
        size = find_nonzero_indices(coef, working_set)
        for _ in range(60):
            for k in working_set[:size]:
                _copy_transpose(W, np.int64(k), k + 1, first_stale, j)
            work += (size + 8) * p + solve_row(
                W,
                target,
                below_row,
                above_row,
                coef,
                working_set[:size],
                root_precision,
                limit,
                scratch,
            )
            size = retained_count = multiply_sparse(W, coef, working_set[:size], row)
            _compute_violations(target, row, below_row, above_row, root_precision, violations)
            violations[j] = 0.0
            for k in working_set[:size]:
                violations[k] = 0.0
            size = add_to_working_set(violations, limit, working_set, size)
            if size == retained_count or work > 4 * budget:
                break
        variance = current_row[j]
        for k in working_set[:size]:
            variance -= coef[k] * row[k]
        if not variance > MIN_RELATIVE_VARIANCE * current_row[j]:
            return p, np.nan
        root_precision[j] = 1.0 / np.sqrt(variance)

        _copy_transpose(W, j, j + 1, first_stale, j)
        row[j] = current_row[j]
        change += (
            _update_row(current_row, row, target, below_row, above_row, root_precision, relaxation)
            / variance
        )
        _copy_transpose(W, first_stale, j, j, j + 1)
        if j + 1 in (first_stale + TILE_SIZE, p) or work > budget:
            _copy_transpose(W, 0, p, first_stale, j + 1)
            first_stale = j + 1
        if work > budget:
            return j + 1, change
    return p, change


@vector_kernel
def assemble_precision(coefs: np.ndarray, root_precision: np.ndarray, out: np.ndarray) -> None:
    """Write into zeroed `out` the symmetric Θ that the rows imply; an edge needs both rows."""
    for i in range(out.shape[0]):
        out[i, i] = root_precision[i] ** 2
        for j in range(i):
            if coefs[i, j] != 0.0 and coefs[j, i] != 0.0:
                entry = coefs[i, j] * out[i, i] + coefs[j, i] * out[j, j]
                out[i, j] = out[j, i] = -0.5 * entry


@vector_kernel
def initialize_covariance(
    S: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
    anchor: np.ndarray,
    fraction: float,
    out: np.ndarray,
) -> float:
    """Interpolate from S to `anchor` (zero if empty) by `fraction`, or as far as is feasible.

    Returns the fraction taken. The diagonal is left to the caller.
    """
    p = S.shape[0]
    for i in range(p):
        below_row = below[i % len(below)]
        above_row = above[i % len(above)]
        for j in range(i):
            move = anchor[i, j] - S[i, j] if anchor.size else -S[i, j]
            if fraction * move > above_row[j]:
                fraction = above_row[j] / move
            elif fraction * move < -below_row[j]:
                fraction = -below_row[j] / move
    for i in range(p):
        for j in range(p):
            out[i, j] = (1.0 - fraction) * S[i, j]
        if anchor.size:
            for j in range(p):
                out[i, j] += fraction * anchor[i, j]
    return fraction


@vector_kernel
def find_components(
    S: np.ndarray, below: np.ndarray, above: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order the nodes by component, linking those whose W cannot be 0; also returns the ends.

    The optimal Θ has no edge between components (Mazumder and Hastie, 2012).
    """
    p = S.shape[0]
    order = np.arange(p)
    ends = np.empty(p, np.int64)
    visited_count = count = 0
    for index in range(p):
        visited_count = max(visited_count, index + 1)
        node = order[index]
        below_row = below[node % len(below)]
        above_row = above[node % len(above)]
        for candidate in range(visited_count, p):
            other = order[candidate]
            if S[node, other] > below_row[other] or S[node, other] < -above_row[other]:
                order[candidate] = order[visited_count]
                order[visited_count] = other
                visited_count += 1
        if visited_count == index + 1:
            ends[count] = visited_count
            count += 1
    return order, ends[:count]
