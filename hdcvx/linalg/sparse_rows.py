"""Products with the rows of a CSR matrix, without SciPy's cost for each call.

Indices are unsigned, which spares numba its test for negative ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel
from hdcvx._utils.types import SparseArray


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


def stack_rows(matrices: Sequence[SparseArray | int]) -> SparseRows:
    """The rows of each CSR array in turn. An integer stands for that many empty rows."""
    stored = [each for each in matrices if not isinstance(each, int)]
    lengths = [np.zeros(m, int) if isinstance(m, int) else np.diff(m.indptr) for m in matrices]
    indices = np.concatenate([np.zeros(0, np.int32), *(each.indices for each in stored)])
    return SparseRows(
        np.concatenate([[0], *lengths]).cumsum().astype(np.uint32),
        indices.astype(np.uint32),
        np.concatenate([np.zeros(0), *(each.data for each in stored)]),
    )


@kernel
def multiply_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, x: np.ndarray, result: np.ndarray
) -> None:
    """Set `result` to B·x."""
    entry = np.uint64(0)
    for row in range(result.size):
        total = 0.0
        stop = indptr[row + 1]
        while entry < stop:
            total += data[entry] * x[indices[entry]]
            entry += np.uint64(1)
        result[row] = total


@kernel
def subtract_adjoint(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, dual: np.ndarray, result: np.ndarray
) -> None:
    """Subtract Bᵀ·dual from `result`."""
    entry = np.uint64(0)
    for row in range(dual.size):
        value = dual[row]
        stop = indptr[row + 1]
        while entry < stop:
            result[indices[entry]] -= data[entry] * value
            entry += np.uint64(1)


@kernel
def add_row_products(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rows: np.ndarray,
    weights: np.ndarray, stride: int, lower: np.ndarray,
) -> None:  # fmt: skip
    """Add Σ weight·row·rowᵀ over `rows` to `lower`, which holds entry i ≥ j at j·stride + i."""
    for row in rows:
        start = np.uint64(indptr[row])
        stop = np.uint64(indptr[row + np.uint32(1)])
        while start < stop:
            value = weights[row] * data[start]
            column = np.uint64(indices[start])
            lower[column * np.uint64(stride + 1)] += value * data[start]
            start += np.uint64(1)
            for entry in range(start, stop):
                other = np.uint64(indices[entry])
                slot = min(column, other) * np.uint64(stride) + max(column, other)
                lower[slot] += value * data[entry]


@kernel
def add_group_products(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, starts: np.ndarray,
    stops: np.ndarray, vector: np.ndarray, signs: np.ndarray, stride: int, lower: np.ndarray,
    work: np.ndarray,
) -> None:  # fmt: skip
    """As `add_row_products`, for the row Σ vector·row of each group. `work` stays all zero."""
    for group in range(starts.size):
        first = np.uint64(work.size)
        last = np.uint64(0)
        for row in range(starts[group], stops[group]):
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                column = np.uint64(indices[entry])
                work[column] += vector[row] * data[entry]
                first = min(first, column)
                last = max(last, column + np.uint64(1))
        for j in range(first, last):
            value = signs[starts[group]] * work[j]
            if value != 0.0:
                base = j * np.uint64(stride)
                for i in range(j, last):
                    lower[base + i] += value * work[i]
                work[j] = 0.0


@kernel
def add_low_rank(
    starts: np.ndarray, stops: np.ndarray, vector: np.ndarray, signs: np.ndarray,
    values: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Add sign·vector·⟨vector, values⟩ to `result`, within each group of rows."""
    for group in range(starts.size):
        start = np.uint64(starts[group])
        stop = np.uint64(stops[group])
        total = 0.0
        for row in range(start, stop):
            total += vector[row] * values[row]
        total *= signs[start]
        for row in range(start, stop):
            result[row] += total * vector[row]


@kernel
def extend_envelope(
    indptr: np.ndarray, indices: np.ndarray, starts: np.ndarray, stops: np.ndarray,
    ends: np.ndarray,
) -> None:  # fmt: skip
    """For each run of rows, raise `ends` at its first column to one past its last column."""
    for run in range(starts.size):
        first = np.int64(ends.size)
        last = np.int64(0)
        for entry in range(indptr[starts[run]], indptr[stops[run]]):
            first = min(first, np.int64(indices[entry]))
            last = max(last, np.int64(indices[entry]) + 1)
        if last:
            ends[first] = max(ends[first], last)
