"""Loops that check a precision matrix Θ in time proportional to its non-zeros times p."""

import numpy as np

from hdcvx._utils.jit import vector_kernel

TILE = 64


@vector_kernel
def find_nonzero_indices(values: np.ndarray, out: np.ndarray) -> int:
    """List the non-zeros in `out` and count them; runs of zeros pass at vector speed."""
    size = 0
    for start in range(0, values.size, TILE):
        run = values[start : start + TILE]
        count = 0
        for k in range(run.size):
            count += run[k] != 0.0
        if count:
            for k in range(run.size):
                if run[k] != 0.0:
                    out[size] = start + k
                    size += 1
    return size


@vector_kernel
def _compress_rows(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row starts and column indices of the non-zeros."""
    p = theta.shape[0]
    starts = np.zeros(p + 1, np.int64)
    for i in range(p):
        count = 0
        for j in range(p):
            count += theta[i, j] != 0.0
        starts[i + 1] = starts[i] + count
    columns = np.empty(starts[p], np.uint32)
    for i in range(p):
        find_nonzero_indices(theta[i], columns[starts[i] :])
    return starts, columns


@vector_kernel
def _compute_residual_tile(
    theta: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    W: np.ndarray,
    top: int,
    left: int,
    out: np.ndarray,
) -> None:
    """One tile of ΘW − I."""
    p = W.shape[0]
    width = min(TILE, p - left)
    for i in range(top, min(top + TILE, p)):
        row = out[i - top]
        row[:] = 0.0
        for k in columns[starts[i] : starts[i + 1]]:
            weight = theta[i, k]
            source = W[k, left:]
            for m in range(width):
                row[m] += weight * source[m]
        if top == left:
            row[i - top] -= 1.0


@vector_kernel
def compute_squared_mismatch(theta: np.ndarray, W: np.ndarray) -> float:
    """tr((ΘW − I)²), the summed squared distance of the eigenvalues of ΘW from 1."""
    p = W.shape[0]
    starts, columns = _compress_rows(theta)
    lower = np.empty((TILE, TILE))
    upper = np.empty((TILE, TILE))
    total = 0.0
    for top in range(0, p, TILE):
        for left in range(0, top + 1, TILE):
            _compute_residual_tile(theta, starts, columns, W, top, left, lower)
            _compute_residual_tile(theta, starts, columns, W, left, top, upper)
            tile_sum = 0.0
            for i in range(min(TILE, p - top)):
                for j in range(min(TILE, p - left)):
                    tile_sum += lower[i, j] * upper[j, i]
            total += tile_sum if top == left else 2.0 * tile_sum
    return total


@vector_kernel
def eliminate_sparse_nodes(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """Pivot, in place, on the nodes with few neighbours, where dense algebra would be wasted.

    Returns the sum of the pivots' logarithms (NaN unless all are positive) and a mask of the
    remaining nodes, on which `matrix` now holds the Schur complement.
    """
    p = matrix.shape[0]
    degree = np.empty(p, np.int64)
    neighbors = np.empty(p, np.uint32)
    for i in range(p):
        count = -1
        for j in range(p):
            count += matrix[i, j] != 0.0
        degree[i] = count
    remaining_mask = np.ones(p, np.bool_)
    log_det = 0.0
    remaining = p
    limit = 2
    while limit <= remaining // 12:
        before = remaining
        for node in range(p):
            if not remaining_mask[node] or degree[node] > limit:
                continue
            row = matrix[node]
            pivot = matrix[node, node]
            if not pivot > 0.0:
                return np.nan, remaining_mask
            log_det += np.log(pivot)
            remaining_mask[node] = False
            remaining -= 1
            count = 0
            for j in range(p):
                if row[j] != 0.0 and remaining_mask[j]:
                    neighbors[count] = j
                    count += 1
            for i in neighbors[:count]:
                ratio = row[i] / pivot
                degree[i] -= 1
                for j in neighbors[:count]:
                    degree[i] += matrix[i, j] == 0.0
                    matrix[i, j] -= ratio * row[j]
        if 20 * (before - remaining) < before:
            limit *= 2
    return log_det, remaining_mask


@vector_kernel
def project_dual(
    S: np.ndarray,
    bounds: np.ndarray,
    diagonal: np.ndarray,
    theta: np.ndarray,
    W: np.ndarray,
    snap: bool,
    out: np.ndarray,
) -> float:
    """Clip W to |W − S| ≤ bounds, into `out`, and return Σ bounds·|Θ| − (W − S)·Θ.

    `bounds` may be one row that stands for all, so its diagonal is passed separately. With `snap`,
    W goes to the end of its range wherever Θ is not zero, which makes that sum vanish.
    """
    p = S.shape[0]
    slack = 0.0
    for i in range(p):
        bound = bounds[i % len(bounds)]
        for j in range(p):
            limit = diagonal[i] if i == j else bound[j]
            shift = min(max(W[i, j] - S[i, j], -limit), limit)
            end = limit if theta[i, j] > 0.0 else -limit
            if theta[i, j] != 0.0:
                shift = end if snap else shift
                slack += (end - shift) * theta[i, j]
            out[i, j] = S[i, j] + shift
    return slack


@vector_kernel
def symmetrize(matrix: np.ndarray) -> float:
    """Replace M by (M + Mᵀ)/2; return the largest |M_ij − M_ji| / √|M_ii M_jj|."""
    p = matrix.shape[0]
    scales = np.empty(p)
    for i in range(p):
        scales[i] = 1.0 / np.sqrt(abs(matrix[i, i]) + 1e-150)
    max_asymmetry = 0.0
    for left in range(0, p, TILE):
        for i in range(left, p):
            for j in range(np.uint64(left), np.uint64(min(left + TILE, i))):
                lower = matrix[i, j]
                upper = matrix[j, i]
                matrix[i, j] = matrix[j, i] = 0.5 * (lower + upper)
                difference = abs(lower - upper) * scales[i] * scales[j]
                if difference > max_asymmetry:
                    max_asymmetry = difference
    return max_asymmetry
