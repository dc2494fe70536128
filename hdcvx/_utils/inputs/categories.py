"""Finding a table's categorical columns, and reading each as integer codes and levels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs.arrays import Array
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.inputs.frames import is_pandas, wrap_table
from hdcvx._utils.types import Table


class CodedColumn(NamedTuple):
    """`codes` index `levels`, with −1 for a missing value. A level need not occur in any row."""

    codes: Array
    levels: list[Hashable]
    is_ordered: bool = False


def find_categorical_columns(table: object) -> list[int]:
    """The indices of a data frame's category, Enum, Categorical and dictionary columns."""
    if is_pandas(table):
        dtypes = table.dtypes.to_numpy() if table.ndim == 2 else []
        if all(issubclass(kind, np.dtype) for kind in set(map(type, dtypes))):
            return []
        prefixes = ("category", "dictionary<")
        return [index for index, dtype in enumerate(dtypes) if dtype.name.startswith(prefixes)]
    frame = wrap_table(table, "X")
    if not hasattr(frame, "columns"):
        return []
    # Translating the schema of a wide polars frame would cost more than reading its numbers.
    is_polars = frame.implementation.is_polars()
    dtypes = frame.to_native().dtypes if is_polars else frame.schema.dtypes()
    names = ("Categorical", "Enum")
    return [index for index, dtype in enumerate(dtypes) if type(dtype).__name__ in names]


def encode_cells(cells: Sequence[Hashable], declared: Sequence[Hashable] = ()) -> CodedColumn:
    """The codes of Python objects, whose levels start with the `declared` ones."""
    distinct = np.fromiter(dict.fromkeys([*declared, *cells]), object)
    levels = distinct[~find_missing_cells(distinct)].tolist()
    codes = {level: code for code, level in enumerate(levels)}
    return CodedColumn(np.array([codes.get(cell, -1) for cell in cells], dtype=np.int64), levels)


def read_coded_column(table: Table, index: int) -> CodedColumn:
    """The column of a data frame at `index`, of any dtype."""
    if is_pandas(table):
        series = table.iloc[:, index]
        if series.dtype.name != "category":
            return encode_cells(series.tolist())
        values = series.array
        return CodedColumn(
            values.codes.astype(np.int64), values.categories.tolist(), bool(values.ordered)
        )
    frame = wrap_table(table)
    series = frame[:, index]
    if frame.implementation.is_pyarrow() and hasattr(series.to_native().type, "ordered"):
        array = series.to_native().combine_chunks()
        cells = array.dictionary_decode().to_pylist()
        column = encode_cells(cells, array.dictionary.to_pylist())
        return column._replace(is_ordered=array.type.ordered)
    # Only an Enum declares levels: polars shares those of a Categorical between columns.
    return encode_cells(series.to_list(), getattr(series.dtype, "categories", ()))
