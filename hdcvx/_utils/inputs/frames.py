"""Recognising data frames and series, and reading their numbers and labels.

pandas is read directly, for its index. Every other library is read through narwhals, which is
imported only when such a table is passed.
"""

import importlib.util
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from hdcvx._utils.inputs.cells import convert_real_cells, describe_invalid_text
from hdcvx._utils.types import Index, Table

if TYPE_CHECKING:
    from polars import DataType

_NON_TABLE_TYPES = (np.ndarray, list, tuple, dict, float, int, type(None))
_TABLE_ATTRIBUTES = ("__arrow_c_stream__", "columns", "collect_schema")


class MultiLevelLabels(tuple[Hashable, ...]):
    """The labels of MultiIndex columns, with the `names` of their levels."""

    names: Sequence[Hashable]


def is_pandas(value: object) -> TypeGuard[Table]:
    """Whether `value` is a pandas frame, series, index or array, or a subclass or proxy of one."""
    pd = None if isinstance(value, _NON_TABLE_TYPES) else sys.modules.get("pandas")
    return pd is not None and isinstance(
        value, (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
    )


def wrap_table(value: object, name: str = "the table") -> Table:
    """A narwhals frame or series for a table that is not pandas'; None for anything else."""
    if isinstance(value, _NON_TABLE_TYPES) or is_pandas(value):
        return None
    # A proxy reports the class that it wraps in `__class__`, but not through `type`.
    if not any(hasattr(value.__class__, attribute) for attribute in _TABLE_ATTRIBUTES):
        return None
    import narwhals as nw

    table = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(table, (nw.LazyFrame, Iterator)):
        kind = value.__class__.__name__
        raise TypeError(f"{name} is a lazy {kind}; collect it into an in-memory table")
    if isinstance(table, (nw.DataFrame, nw.Series)):
        return table
    if not hasattr(value, "__arrow_c_stream__"):
        return None
    if importlib.util.find_spec("pyarrow") is None:
        raise ImportError(f"{name} is an Arrow stream; install pyarrow to read it")
    import pyarrow as pa

    stream = pa.chunked_array(value)
    is_frame = pa.types.is_struct(stream.type)
    return nw.from_native(pa.table(stream) if is_frame else stream, allow_series=True)


def get_column_labels(value: object) -> tuple[Hashable, ...] | None:
    """The column names of a data frame; None for anything else."""
    if not is_pandas(value):
        columns = getattr(wrap_table(value), "columns", None)
        return None if columns is None else tuple(columns)
    if value.ndim != 2:
        return None
    if value.columns.nlevels == 1:
        return tuple(value.columns.tolist())
    labels = MultiLevelLabels(value.columns)
    labels.names = tuple(value.columns.names)
    return labels


def get_row_labels(value: object) -> Index:
    """The index of a pandas frame or series; None for anything else."""
    return getattr(value, "index", None) if is_pandas(value) else None


def select_columns(table: Table, indices: list[int]) -> Table:
    """The columns of a data frame at `indices`, as a data frame."""
    return table.iloc[:, indices] if is_pandas(table) else wrap_table(table)[:, indices].to_native()


def read_table(value: object, name: str) -> np.ndarray | None:
    """The numbers in a frame or series, with NaN for nulls; None if `value` is neither."""
    if is_pandas(value):
        return _read_pandas(value, name)
    table = wrap_table(value, name)
    return None if table is None else _read_narwhals(table, name)


def _make_dtype_error(name: str, column: Hashable, dtype: object, detail: str) -> TypeError:
    """`column` is the name of a frame's column, or None for a series."""
    subject = name if column is None else f"column {column!r} of {name}"
    advice = "convert it to numbers"
    if column is not None:
        advice += (
            " or to dummy columns, drop it, or make it the index. A regression encodes a "
            'categorical column: use astype("category") in pandas or cast(pl.Categorical) in polars'
        )
    return TypeError(f"{subject} holds {dtype} values, not real numbers{detail}; {advice}")


def _read_narwhals(table: Table, name: str) -> np.ndarray:
    import narwhals as nw

    is_frame = isinstance(table, nw.DataFrame)
    frame = table if is_frame else table.to_frame()
    if 0 in frame.shape:
        return np.empty(table.shape)
    if frame.implementation.is_polars():
        # Translating the schema of a wide frame would cost more than reading its numbers.
        native = table.to_native()
        pl = nw.get_native_namespace(frame)
        dtypes: set[type[DataType]] = set(map(type, frame.to_native().dtypes))
        if all(dtype.is_numeric() for dtype in dtypes):
            return (native if dtypes == {pl.Float64} else native.cast(pl.Float64)).to_numpy()
    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean or frame[column].is_null().all()):
            detail = describe_invalid_text(frame[column].to_list())
            raise _make_dtype_error(name, column if is_frame else None, dtype, detail)
    if frame.implementation.is_pyarrow():
        # narwhals' cast is quadratic in Arrow's column count, and refuses integers above 2⁵³.
        columns = frame.to_native().columns
        values = np.array([column.cast("float64", safe=False).to_numpy() for column in columns]).T
    else:
        values = frame.select(nw.all().cast(nw.Float64)).to_numpy()
    return values if is_frame else values[:, 0]


def _read_pandas(table: Table, name: str) -> np.ndarray:
    if table.ndim == 1:
        return _read_pandas_column(name, None, table)
    dtypes = set(table.dtypes.to_numpy())
    if all(dtype.kind in "fiub" for dtype in dtypes):
        # Asking for nulls as NaN costs a pass, which NumPy's own types do not need.
        has_numpy_dtypes = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        return table.to_numpy(np.float64, **({} if has_numpy_dtypes else {"na_value": np.nan}))
    return np.array([_read_pandas_column(name, *item) for item in table.items()]).T


def _read_pandas_column(name: str, column: Hashable, series: Table) -> np.ndarray:
    if series.dtype.kind in "fiub":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    # Categories that look like numbers are usually codes, not quantities.
    may_be_numbers = series.dtype.kind == "O" and series.dtype.name != "category"
    values = convert_real_cells(series.to_numpy(dtype=object)) if may_be_numbers else None
    if values is None:
        raise _make_dtype_error(
            name, column, series.dtype, describe_invalid_text(series, get_row_labels(series))
        )
    return values
