"""Responses and offsets with one column for each response or class."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs.arrays import Array, as_array, is_sparse, require_finite
from hdcvx._utils.inputs.frames import get_column_labels, get_row_labels
from hdcvx._utils.inputs.response import read_labels
from hdcvx._utils.inputs.tables import align_rows, match_columns
from hdcvx._utils.types import MatrixLike

MAX_RESPONSE_ENTRIES = 200_000_000


def read_responses(y: object) -> Array:
    """A new (n, K) array, which may hold NaN."""
    if is_sparse(y):
        raise TypeError("y is a sparse matrix; pass y.toarray()")
    return np.array(as_array(y, "y", 2, check_finite=False))


def read_classes(y: object) -> tuple[Array, Array]:
    """The (n, K) counts, NaN for a missing label, and the classes, from labels or from counts."""
    shape = np.shape(y)  # type: ignore[call-overload]
    if len(shape) == 2 and shape[1] > 1:
        counts = read_responses(y)
        if (is_negative := (counts < 0).any(axis=1)).any():
            raise ValueError(f"y has a negative count in row {is_negative.argmax()}; pass y ≥ 0")
        names = get_column_labels(y)
        return counts, np.arange(shape[1]) if names is None else np.fromiter(names, object)
    if len(shape) not in (1, 2):
        raise ValueError(f"y has shape {shape}; pass n class labels, or n × K counts")
    labels, missing, classes = read_labels(y)
    if len(classes) < 2:
        raise ValueError(
            f"y has {'one class' if len(classes) else 'no class'}, {classes.tolist()}; "
            "the multinomial loss needs at least two classes"
        )
    if classes.dtype.kind == "f" and 2 * len(classes) > labels.size and (classes % 1).any():
        raise ValueError(
            f"y is continuous, with {len(classes)} distinct values in {labels.size} rows; "
            "pass class labels, or loss='squared'"
        )
    if labels.size * len(classes) > MAX_RESPONSE_ENTRIES:
        raise ValueError(
            f"y has {len(classes):,} classes in {labels.size:,} rows, past the limit of "
            f"{MAX_RESPONSE_ENTRIES:,} probabilities; merge rare classes"
        )
    rows = np.flatnonzero(~missing)
    counts = np.zeros((labels.size, len(classes)))
    counts[rows, np.searchsorted(classes, labels.ravel()[rows])] = 1.0
    counts[missing.ravel()] = np.nan
    return counts, classes


def read_offsets(
    offset: object, shape: tuple[int, ...], labels: Sequence[Hashable] | None, is_empty: Array
) -> Array:
    """A new array of `shape` in Fortran order, with 0 in the rows of `is_empty`.

    A vector is shared by the columns, and a table's columns are matched to `labels`.
    """
    if len(get_column_labels(offset) or ()) > 1:
        offset = match_columns(offset, "offset", labels)
    values = as_array(offset, "offset", check_finite=False)
    if values.shape not in (shape, (), shape[:-1], (*shape[:-1], 1)):
        raise ValueError(
            f"offset has shape {values.shape}; pass one of shape {shape}, with a column for each "
            "response or class, or one entry for each row"
        )
    values = values.reshape(*shape[:-1], -1) if values.ndim else values
    values = np.array(np.broadcast_to(values, shape), order="F")
    values[is_empty] = 0.0
    require_finite(values, "offset", offset)
    return values


def add_offsets(
    eta: Array,
    offset: MatrixLike | float | None,
    X: MatrixLike | None,
    labels: Sequence[Hashable] | None,
    is_required: bool,
) -> Array:
    """The (n, K) predictors `eta` of the new rows `X`, plus their `offset`."""
    if offset is None:
        if is_required:
            raise ValueError("the fit has an offset, so new rows need one; pass offset=")
        return eta
    if eta.ndim == 2 and not np.isscalar(offset):
        offset = align_rows(offset, "offset", get_row_labels(X))
    return eta + read_offsets(offset, eta.shape, labels, np.isnan(eta).all(axis=-1))
