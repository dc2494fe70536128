"""Long tables, with a row label, a column label and a value in each record."""

import itertools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.inputs.frames import is_pandas, wrap_table
from hdcvx._utils.types import Table
from hdcvx.losses.observed import Observed

type Triplets = Sequence[Hashable] | bool | None

MIN_RECORDS = 5
MIN_WIDE_RECORDS = 20
"""A table of more than three columns needs this many rows to be taken for a long one."""
MAX_DETECTED_COLUMNS = 8


class _Codes(NamedTuple):
    """The distinct labels, and the index among them of each record's."""

    labels: tuple[Hashable, ...]
    indices: Array


def _list_keys(table: Table) -> Sequence[Hashable]:
    if isinstance(table, Mapping):
        return list(table)
    if names := getattr(getattr(table, "dtype", None), "names", None):
        return list(names)
    if (labels := inputs.get_column_labels(table)) is not None:
        return list(labels)
    if inputs.is_sparse(table) or np.ndim(table) != 2:
        raise ValueError("triplets needs Y as a data frame, a dict of columns or a 2-D array")
    return range(np.shape(table)[1])


def get_column(table: Table, key: Hashable, name: str = "Y") -> Table:
    """The column named `key`, or else at the index `key`."""
    keys = _list_keys(table)
    if key not in keys and isinstance(key, numbers.Integral) and 0 <= int(key) < len(keys):
        key = keys[int(key)]
    if (count := keys.count(key)) != 1:
        raise ValueError(
            f"triplets names {key!r}, which matches {count} columns of {name}; "
            f"pass names among {list(keys[:10])}"
        )
    if isinstance(keys, range):
        array: Table = np.asarray(table, dtype=None if hasattr(table, "dtype") else object)
        return array[:, key]
    frame = wrap_table(table, name)
    return table[key] if frame is None else frame[key].to_native()


def as_labels(column: Table) -> Array:
    """Labels as an array that keeps each one's type, so that 1 and "1" differ."""
    if is_pandas(column):
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"
        return np.asarray(column, dtype=None if is_plain else object)
    if (series := wrap_table(column)) is not None:
        return np.array(series.to_list(), dtype=object)
    return column if isinstance(column, np.ndarray) else np.array(column, dtype=object)


def _encode_labels(column: Table, key: Hashable) -> _Codes:
    values = as_labels(column)
    missing_mask = find_missing_cells(values) if values.dtype == object else values != values
    if missing_mask.any():
        raise ValueError(
            f"column {key!r} of Y has a missing label at position {missing_mask.argmax()}; "
            "drop that record"
        )
    if values.dtype != object:
        distinct, indices = np.unique(values, return_inverse=True)
        return _Codes(tuple(distinct if values.dtype.kind in "mM" else distinct.tolist()), indices)
    labels = list(dict.fromkeys(values))
    if len({isinstance(label, str) for label in labels}) == 1:
        labels.sort()
    index_by_label = {label: index for index, label in enumerate(labels)}
    return _Codes(tuple(labels), np.fromiter(map(index_by_label.get, values), np.intp))


def read_triplets(table: Table, triplets: Sequence[Hashable] | bool) -> Observed:
    """The matrix of a long table, with its labels in sorted order. A NaN value is missing."""
    import scipy.sparse as sp

    keys = _list_keys(table) if isinstance(triplets, (bool, np.bool_)) else triplets
    if isinstance(keys, (str, set)) or not hasattr(keys, "__len__") or len(set(keys)) != 3:
        raise ValueError(
            f"triplets gives the columns {keys!r:.80}; pass three different ones, in the order "
            "(row, column, value)"
        )
    row_key, column_key, value_key = keys
    rows, columns = (_encode_labels(get_column(table, key), key) for key in (row_key, column_key))
    values = inputs.as_vector(
        get_column(table, value_key), f"column {value_key!r} of Y", missing=True
    )
    if not rows.indices.size == columns.indices.size == values.size:
        raise ValueError(f"the columns {list(keys)} of Y differ in length; pass complete records")
    records = np.flatnonzero(~np.isnan(values))
    if not records.size:
        raise ValueError(f"column {value_key!r} of Y is all missing; pass at least one value")
    shape = len(rows.labels), len(columns.labels)
    coordinates = rows.indices[records], columns.indices[records]
    cells, counts = np.unique(np.ravel_multi_index(coordinates, shape), return_counts=True)
    if (duplicates := cells[counts > 1]).size:
        examples = [
            (rows.labels[cell // shape[1]], columns.labels[cell % shape[1]])
            for cell in duplicates[:3]
        ]
        raise ValueError(
            f"Y has duplicate records for {duplicates.size} pairs of {row_key!r} and "
            f"{column_key!r}, such as {examples}; keep one value for each pair, or their mean"
        )
    data = Observed(sp.coo_array((values[records], coordinates), shape))
    data.labels = rows.labels
    data.columns = columns.labels
    data.triplets = (row_key, column_key, value_key)
    if is_pandas(table):
        data.row_index = import_optional("pandas", "pandas").Index(rows.labels, name=row_key)
    # Samples are the records, so that `groups` and `cv` follow the table.
    data.index = inputs.get_row_labels(table)
    data.record_entries = np.full(values.size, -1)
    data.record_entries[records] = np.searchsorted(cells, np.ravel_multi_index(coordinates, shape))
    return data


def _encode_identifiers(column: Table) -> Array | None:
    """Codes for a complete column of text or integers in which some value repeats."""
    values = as_labels(column)
    if values.dtype == object and not all(isinstance(value, str) for value in values):
        if not all(isinstance(value, numbers.Real) for value in values):
            return None
        values = values.astype(float)
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all():
        return None
    distinct, codes = np.unique(values, return_inverse=True)
    return codes if 1 < distinct.size < values.size else None


def check_not_long(Y: Table) -> None:
    """Raise if two columns of a narrow Y identify its rows, as those of a long table do."""
    shape = getattr(Y, "shape", None) or (np.shape(np.array(Y, object)) if type(Y) is list else ())
    if inputs.is_sparse(Y) or len(shape) != 2 or not 3 <= shape[1] <= MAX_DETECTED_COLUMNS:
        return
    record_count = shape[0]
    if record_count < (MIN_RECORDS if shape[1] == 3 else MIN_WIDE_RECORDS):
        return
    keys = _list_keys(Y)
    if len(set(keys)) < len(keys):
        return
    is_wide = len(keys) > 3
    candidates = keys[:2] if is_wide or isinstance(keys, range) else keys
    codes = {key: _encode_identifiers(get_column(Y, key)) for key in candidates}
    identifiers = [(key, each) for key, each in codes.items() if each is not None]
    for (row_key, rows), (column_key, columns) in itertools.combinations(identifiers, 2):
        pair_count = np.unique(rows * record_count + columns).size
        # Both keys of a wide table must repeat often, since measurements can be integers too.
        label_count = (max if is_wide else min)(rows.max(), columns.max()) + 1
        if pair_count >= 0.8 * record_count and label_count <= record_count * (
            0.5 if is_wide else 0.7
        ):
            value_key = next(key for key in keys if key not in (row_key, column_key))
            raise ValueError(
                f"Y looks like a long table, as its columns {row_key!r} and {column_key!r} "
                f"identify its rows; pass triplets={(row_key, column_key, value_key)!r} to name "
                f"the row, column and value, or triplets=False to fit it as a {shape[0]} × "
                f"{shape[1]} matrix"
            )
