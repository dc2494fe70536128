"""Reading questionnaire answers, whose columns may be ordered categories."""

import numpy as np

from hdcvx._utils.inputs.arrays import Array, as_array
from hdcvx._utils.inputs.frames import get_column_labels, is_pandas, wrap_table
from hdcvx._utils.types import MatrixLike, Table


def as_answers(X: MatrixLike, name: str, *, missing: bool) -> Array:
    """A 2-D array in which an ordered category is its index, from 0; `missing` allows NaN."""
    if get_column_labels(X) is not None:
        X = _encode_pandas(X, name) if is_pandas(X) else _encode_narwhals(X, name)
    return as_array(X, name, 2, missing=missing)


def _encode_pandas(frame: Table, name: str) -> Table:
    encoded = frame.copy(deep=False)
    for index, (label, column) in enumerate(frame.items()):
        if column.dtype.name != "category":
            continue
        if not column.cat.ordered and len(column.cat.categories) > 2:
            raise TypeError(
                f"column {label!r} of {name} has unordered categories; order them with "
                ".cat.reorder_categories(levels, ordered=True), or drop the column"
            )
        codes = column.cat.codes.to_numpy()
        encoded.isetitem(index, np.where(codes < 0, np.nan, codes))
    return encoded


def _encode_narwhals(frame: Table, name: str) -> Table:
    import narwhals as nw

    table = wrap_table(frame, name)
    for label, dtype in table.schema.items():
        if dtype == nw.Enum:
            levels = list(dtype.categories)
        elif dtype == nw.Categorical and nw.is_ordered_categorical(table[label]):
            levels = table[label].cat.get_categories().to_list()
        else:
            continue
        codes = {level: float(code) for code, level in enumerate(levels)}
        values = np.array([codes.get(cell, np.nan) for cell in table[label].to_list()])
        table = table.with_columns(nw.new_series(label, values, backend=table.implementation))
    return table.to_native()
