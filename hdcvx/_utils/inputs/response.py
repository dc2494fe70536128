"""Responses that need more than conversion: class labels, offsets, and a table's empty rows."""

import contextlib
import numbers
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.errors import InvalidRowsError, MulticlassError
from hdcvx._utils.inputs.arrays import Array, as_vector
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.inputs.frames import get_row_labels, is_pandas, wrap_table
from hdcvx._utils.inputs.tables import align_rows
from hdcvx._utils.types import Index, MatrixLike, Table


def reject_rows(invalid_mask: Array, fault: str, fix: str) -> None:
    """Raise `InvalidRowsError` with the indices of the rows in `invalid_mask`, if there are any."""
    if invalid_mask.any():
        raise InvalidRowsError(fault, np.flatnonzero(invalid_mask), fix)


@contextlib.contextmanager
def label_invalid_rows(index: Index) -> Iterator[None]:
    """Make an `InvalidRowsError` name rows by their labels in `index`, if there is one."""
    try:
        yield
    except InvalidRowsError as error:
        if index is not None:
            fault, rows, fix = error.args
            error.args = fault, index[rows], fix
        raise


def read_offset(offset: MatrixLike | float, index: Index, skipped_mask: Array) -> Array:
    """A finite offset for each row, aligned to `index`, with 0 in the rows of `skipped_mask`."""
    if isinstance(offset, numbers.Real):
        offset = np.full(skipped_mask.size, offset)
    offset = align_rows(offset, "offset", index)
    values = as_vector(offset, "offset", skipped_mask.size, check_finite=False)
    values[skipped_mask] = 0.0
    with label_invalid_rows(get_row_labels(offset) if index is None else index):
        reject_rows(~np.isfinite(values), "offset is not finite", "drop rows with no exposure")
    return values


def add_offset(
    eta: Array, offset: MatrixLike | float | None, X: MatrixLike | None, is_required: bool
) -> Array:
    """The predictor `eta` of the new rows `X`, plus their `offset`."""
    if offset is None:
        if is_required:
            raise ValueError(
                "the fit has an offset, so new rows need one; pass offset=, or offset=0 for the "
                "prediction at unit exposure"
            )
        return eta
    index = get_row_labels(X) if np.ndim(eta) else None
    return eta + read_offset(offset, index, np.isnan(eta).ravel()).reshape(np.shape(eta))


def _get_unique_labels(labels: Array) -> Array:
    if labels.dtype != object:
        return np.unique(labels)
    try:
        distinct = sorted(set(labels))  # Sorting every object would cost more than a fit.
    except TypeError as error:
        raise TypeError("y mixes labels of different types; use two of the same type") from error
    # Numbers are objects only because the column can hold a null.
    numeric = all(isinstance(label, (numbers.Real, np.bool_)) for label in distinct)
    return np.array(distinct) if numeric else np.fromiter(distinct, object)


def read_labels(y: object) -> tuple[Array, Array, Array]:
    """The labels as an array, the mask of the missing ones, and the sorted classes."""
    table = wrap_table(y, "y")
    labels = np.asarray(y) if table is None else table.to_numpy()
    if is_pandas(y):
        missing = np.asarray(y.isna())
    elif labels.dtype == object or isinstance(y, (list, tuple)):
        # In a list of text, NumPy would turn NaN into the label "nan".
        missing = find_missing_cells(np.asarray(y, dtype=object))
    else:
        missing = labels != labels
    missing = missing | np.ma.getmask(y) if isinstance(y, np.ma.MaskedArray) else missing
    return labels, missing, _get_unique_labels(labels[~missing])


def _are_proportions(values: Array) -> bool:
    """Whether the sorted distinct `values` are fractions. Two beyond [0, 1] are still labels."""
    if values.dtype.kind != "f" or (values == np.rint(values)).all():
        return False
    return bool(values[0] >= 0 and values[-1] <= 1) or len(values) > 2


def encode_binary(y: object, *, accepts_proportions: bool = False) -> tuple[Array, Array | None]:
    """Code any two labels as 0 and 1, in sorted order, keeping NaN; return the labels too.

    Proportions are returned as they are, with None for the labels.
    """
    labels, missing, classes = read_labels(y)
    if len(classes) == 0:
        raise ValueError("y is empty or all missing; the loss needs two classes")
    encoded = np.full(labels.shape, np.nan)
    if accepts_proportions and _are_proportions(classes):
        encoded[~missing] = labels[~missing]
        return encoded, None
    if len(classes) == 1:
        raise ValueError(f"y has one class, {classes.tolist()}; the loss needs exactly two classes")
    if len(classes) > 2:
        raise MulticlassError(
            f"y has {len(classes)} distinct values, {classes[:4].tolist()}; the loss needs exactly "
            "two classes, so pass loss='multinomial' for more"
        )
    encoded[~missing] = labels[~missing] == classes[1]
    return encoded, classes


def mask_empty_rows(matrix: Array, response: Array, weights: Array) -> tuple[Array, Array | None]:
    """Give weight 0 to rows with no value at all, in place.

    Returns `matrix` with them filled, and their mask if there are any.
    """
    empty = np.isnan(response)
    empty[empty] = np.isnan(matrix[empty]).all(axis=1)
    if not empty.any() or empty.all():
        return matrix, None
    # A copy of a real row is valid for every loss, and keeps a constant column constant.
    source_row = np.argmax(~np.isnan(response))
    matrix = matrix.copy()
    matrix[empty] = matrix[source_row]
    response[empty] = response[source_row]
    weights[empty] = 0.0
    return matrix, empty


def mask_missing_weights(sample_weight: Table, response: Array) -> Table:
    """`sample_weight` with 0 where y is missing, as an empty row lacks its weight too."""
    missing_mask = np.isnan(response)
    if not missing_mask.any() or np.ndim(sample_weight) == 0:
        return sample_weight
    weights = as_vector(sample_weight, "sample_weight", response.size, check_finite=False)
    return np.where(missing_mask, 0.0, weights)
