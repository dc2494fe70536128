"""Single passes over a design matrix: shifting, moments, gathering and products."""

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel


@vector_kernel
def shift_rows(
    source: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    weighted_y: np.ndarray,
    out: np.ndarray,
    moments: np.ndarray,
    by_column: bool | np.bool_,
) -> None:
    """Write x = source − offsets to `out`, and three sums to `moments`.

    The rows of `moments` are Σ weights·x, Σ weights·x² and Σ weighted_y·x.

    Each row of `source` is an observation or, if `by_column`, a variable. Rows are read before they
    are written, in a separate loop, which lets `out` be `source` and still vectorises.
    """
    row_count, column_count = source.shape
    if by_column:
        for i in range(row_count):
            offset = offsets[i]
            total = square = product = 0.0
            for j in range(column_count):
                value = source[i, j] - offset
                total += weights[j] * value
                square += weights[j] * value * value
                product += weighted_y[j] * value
            moments[0, i] = total
            moments[1, i] = square
            moments[2, i] = product
            for j in range(column_count):
                out[i, j] = source[i, j] - offset
        return
    totals = moments[0]
    squares = moments[1]
    products = moments[2]
    for i in range(0, row_count, 4):
        # Unrolled by four rows. Past the last row, row i is repeated with weight 0.
        b = i + (i + 1 < row_count)
        c = i + 2 * (i + 2 < row_count)
        d = i + 3 * (i + 3 < row_count)
        wa = weights[i]
        wb = weights[b] * (b > i)
        wc = weights[c] * (c > i)
        wd = weights[d] * (d > i)
        pa = weighted_y[i]
        pb = weighted_y[b] * (b > i)
        pc = weighted_y[c] * (c > i)
        pd = weighted_y[d] * (d > i)
        for j in range(column_count):
            xa = source[i, j] - offsets[j]
            xb = source[b, j] - offsets[j]
            xc = source[c, j] - offsets[j]
            xd = source[d, j] - offsets[j]
            totals[j] += wa * xa + wb * xb + wc * xc + wd * xd
            squares[j] += wa * xa * xa + wb * xb * xb + wc * xc * xc + wd * xd * xd
            products[j] += pa * xa + pb * xb + pc * xc + pd * xd
        for k in range(i, i + 4 if i + 4 < row_count else row_count):
            for j in range(column_count):
                out[k, j] = source[k, j] - offsets[j]


@vector_kernel
def shift_and_transpose(
    source: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    weighted_y: np.ndarray,
    out: np.ndarray,
    moments: np.ndarray,
    start: int,
) -> None:
    """`shift_rows` for observations, which go to the columns of `out` from `start` on."""
    tile = np.empty((32, source.shape[1]))
    for first in range(0, len(source), 32):
        rows = slice(first, first + 32)
        block = source[rows]
        shift_rows(block, offsets, weights[rows], weighted_y[rows], tile, moments, np.bool_(False))
        for j in range(len(out)):
            for i in range(len(block)):
                out[j, np.uint64(start + first + i)] = tile[i, j]


@vector_kernel
def gather_columns(
    matrix: np.ndarray, columns: np.ndarray, means: np.ndarray, out: np.ndarray
) -> None:
    """Write centred columns of a row-major matrix as the rows of `out`; `columns` is unsigned."""
    # A tile in between lets both the reads and the writes run along rows.
    tile = np.empty((32, 256))
    for first in range(0, len(matrix), 32):
        height = 32 if first + 32 < len(matrix) else len(matrix) - first
        for left in range(0, columns.size, 256):
            block = columns[left : left + 256]
            for i in range(height):
                for k in range(block.size):
                    tile[i, k] = matrix[first + i, block[k]]
            for k in range(block.size):
                for i in range(height):
                    out[left + k, np.uint64(first + i)] = tile[i, k] - means[block[k]]


@vector_kernel
def compute_sparse_moments(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    weighted_y: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Write the three sums of `shift_rows` for each column of a CSC matrix."""
    for j in range(moments.shape[1]):
        total = square = product = 0.0
        entry = starts[j]
        stop = starts[j + 1]
        while entry < stop:
            value = values[entry]
            row = rows[entry]
            total += weights[row] * value
            square += weights[row] * value * value
            product += weighted_y[row] * value
            entry += np.uint64(1)
        moments[0, j] = total
        moments[1, j] = square
        moments[2, j] = product


@kernel
def add_row_products(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    lower: np.ndarray,
) -> None:
    """Add the weighted outer products of sorted CSR rows to the lower triangle of a matrix."""
    for i in range(weights.size):
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            weighted_value = weights[i] * values[entry]
            for other in range(starts[i], entry + np.uint64(1)):
                lower[j, columns[other]] += weighted_value * values[other]
