"""Turning a table with categorical columns into a design, for a fit and for new rows."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from hdcvx._utils.inputs.arrays import Array, as_array, require_finite
from hdcvx._utils.inputs.categories import (
    CodedColumn,
    encode_cells,
    find_categorical_columns,
    read_coded_column,
)
from hdcvx._utils.inputs.frames import get_column_labels, get_row_labels, select_columns
from hdcvx._utils.inputs.tables import align_columns, match_columns
from hdcvx._utils.inputs.variables import DesignLabels, Variable
from hdcvx._utils.types import Index, SparseArray, Table

MAX_DENSE_ENTRIES = 2_000_000
"""A larger design is sparse, unless its density exceeds `MAX_SPARSE_DENSITY`."""
MAX_SPARSE_DENSITY = 0.2
MAX_DENSIFIED_ENTRIES = 50_000_000
_NO_COLUMN = -1
_UNSEEN = -2


class _Cells(NamedTuple):
    """A table's numeric columns as one matrix, and its categorical columns as codes."""

    numbers: Array
    columns: list[CodedColumn]
    numeric_table: Table = None
    index: Index = None

    def find_empty_rows(self) -> Array:
        is_uncoded = np.all([column.codes < 0 for column in self.columns], axis=0)
        is_uncoded[is_uncoded] = np.isnan(self.numbers[is_uncoded]).all(axis=1)
        return is_uncoded

    def get_row_label(self, row: int) -> Hashable:
        return row if self.index is None else self.index[row]


def encode_design(
    X: Table, name: str = "X", *, drop_reference: bool = False, intercept: bool = True
) -> tuple[Table, tuple[Hashable, ...] | None]:
    """`X` with an indicator column for each observed level, and the labels of its columns.

    `X` is returned as it is if no column is categorical. Otherwise the result is a new array,
    with NaN in the table's empty rows, or a CSC array if it is large.

    `drop_reference` is for fits that need independent columns: one level of each variable then
    has no column, except for the first variable if there is no `intercept`.
    """
    if type(X) is np.ndarray:
        return X, None
    names = get_column_labels(X)
    indices = [] if names is None else find_categorical_columns(X)
    if names is None or not indices:
        return X, _add_formula_terms(X, names)
    cells = _read_frame(X, name, len(names), indices)
    variables = [Variable(label) for label in names]
    for index, column in zip(indices, cells.columns, strict=True):
        has_reference = drop_reference and (intercept or index != indices[0])
        variables[index] = _make_variable(names[index], column, has_reference, name)
    labels = DesignLabels.from_variables(variables)
    for candidates in (names, labels):
        if repeated := [label for label, count in Counter(candidates).items() if count > 1]:
            raise ValueError(
                f"the labels {repeated[:5]} repeat once the categorical columns of {name} are "
                "encoded; rename those columns or levels"
            )
    is_sparse = _prefers_sparse(cells, labels)
    empty_mask = cells.find_empty_rows() & (not is_sparse)
    matrix = _assemble(cells, labels, name, empty_mask, is_sparse)
    if empty_mask.any():
        matrix[empty_mask] = np.nan
    return matrix, labels


def encode_rows(
    X: Table,
    labels: DesignLabels,
    name: str = "X",
    *,
    unused: Array | None = None,
    allow_unobserved: bool = False,
) -> tuple[Array | SparseArray, Array]:
    """The design of new rows, by name and level, and the mask of the empty rows, which are 0.

    `X` is a data frame, a dict, or one row as a pandas series. Numeric columns in the mask
    `unused` may hold NaN. With `allow_unobserved`, a level that the training dtype declared has
    no effect instead of being an error.
    """
    names = [variable.name for variable in labels.variables]
    indices = [j for j, variable in enumerate(labels.variables) if variable.levels is not None]
    if get_column_labels(X) is not None:
        cells = _read_frame(match_columns(X, name, names), name, len(names), indices)
    else:
        cells = _read_mapping(dict(X), name, names, indices)
    empty_mask = cells.find_empty_rows()
    if unused is not None:
        is_ignored = np.isnan(cells.numbers) & unused[_get_numeric_indices(labels)]
        cells = cells._replace(numbers=np.where(is_ignored, 0.0, cells.numbers))
    is_sparse = _prefers_sparse(cells, labels)
    return _assemble(cells, labels, name, empty_mask, is_sparse, allow_unobserved), empty_mask


def as_dense_table(matrix: Array | SparseArray, source: Table, name: str) -> Table:
    """The encoded `matrix` as a dense array, or as a data frame if `source` has row labels."""
    if not isinstance(matrix, np.ndarray):
        if matrix.shape[0] * matrix.shape[1] > MAX_DENSIFIED_ENTRIES:
            raise MemoryError(
                f"the indicators of {name} have shape {matrix.shape}, over the limit of "
                f"{MAX_DENSIFIED_ENTRIES:,} entries; merge its rare levels"
            )
        matrix = matrix.toarray()
    if (index := get_row_labels(source)) is None or source.ndim == 1:
        return matrix
    import pandas as pd

    return pd.DataFrame(matrix, index, copy=False)


def has_column_names(X: object) -> bool:
    """Whether `encode_rows` can match the entries of `X` by name."""
    is_frame = get_column_labels(X) is not None
    return is_frame or isinstance(X, Mapping) or get_row_labels(X) is not None


def _add_formula_terms(X: Table, names: tuple[Hashable, ...] | None) -> tuple[Hashable, ...] | None:
    """`names`, with the term of each column if `X` is a formulaic model matrix."""
    spec = X.model_spec if hasattr(type(X), "model_spec") else None
    if spec is None:
        return names
    columns = spec.column_names
    terms = {columns[j]: str(term) for term, indices in spec.term_indices.items() for j in indices}
    labels = names or columns
    return DesignLabels.from_owners(labels, (terms.get(label, label) for label in labels))


def _read_frame(table: Table, name: str, column_count: int, indices: list[int]) -> _Cells:
    columns = [read_coded_column(table, index) for index in indices]
    row_count = len(columns[0].codes)
    if row_count == 0:
        raise ValueError(f"{name} is empty (shape (0, {column_count})); pass at least one row")
    numeric_indices = np.setdiff1d(np.arange(column_count), indices).tolist()
    if not numeric_indices:
        return _Cells(np.empty((row_count, 0)), columns, None, get_row_labels(table))
    numeric_table = select_columns(table, numeric_indices)
    numbers = as_array(numeric_table, name, 2, check_finite=False)
    return _Cells(numbers, columns, numeric_table, get_row_labels(table))


def _read_mapping(
    mapping: Mapping[Hashable, object], name: str, names: Sequence[Hashable], indices: list[int]
) -> _Cells:
    values = [np.array(each, object, ndmin=1) for each in align_columns(mapping, name, names)]
    if len({each.shape for each in values}) > 1 or values[0].ndim > 1:
        raise ValueError(f"the entries of {name} differ in length; pass one value for each row")
    numeric = [each for index, each in enumerate(values) if index not in indices]
    numbers = np.empty((len(values[0]), 0))
    if numeric:
        numbers = as_array(np.column_stack(numeric), name, check_finite=False)
    return _Cells(numbers, [encode_cells(values[index].tolist()) for index in indices])


def _make_variable(
    label: Hashable, column: CodedColumn, has_reference: bool, name: str
) -> Variable:
    """Levels are sorted unless the dtype is ordered, so that no result depends on their order."""
    counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:]
    observed = np.flatnonzero(counts).tolist()
    if not observed:
        raise ValueError(f"column {label!r} of {name} is empty; drop it")
    if not column.is_ordered:
        observed.sort(key=lambda code: repr(column.levels[code]))
        with contextlib.suppress(TypeError):  # Levels of mixed types keep the order of their text.
            observed = sorted(observed, key=lambda code: cast("Any", column.levels[code]))
    references = []
    if has_reference:
        references = [observed.pop(0 if column.is_ordered else int(counts[observed].argmax()))]
    code_lists = observed, references, np.flatnonzero(counts == 0).tolist()
    return Variable(label, *(tuple(column.levels[code] for code in each) for each in code_lists))


def _prefers_sparse(cells: _Cells, labels: DesignLabels) -> bool:
    is_large = len(cells.numbers) * len(labels) > MAX_DENSE_ENTRIES
    return is_large and len(labels.variables) < MAX_SPARSE_DENSITY * len(labels)


def _get_numeric_indices(labels: DesignLabels) -> list[int]:
    return [labels.column_indices[each.name][0] for each in labels.variables if each.levels is None]


def _assemble(
    cells: _Cells,
    labels: DesignLabels,
    name: str,
    empty_mask: Array,
    is_sparse: bool,
    allow_unobserved: bool = False,
) -> Array | SparseArray:
    numbers = np.where(empty_mask[:, None], 0.0, cells.numbers)
    require_finite(numbers, name, cells.numeric_table)
    variables = [variable for variable in labels.variables if variable.levels is not None]
    targets = np.empty((len(variables), len(numbers)), dtype=np.int64)
    for target, variable, column in zip(targets, variables, cells.columns, strict=True):
        if (missing_mask := (column.codes < 0) & ~empty_mask).any():
            row = cells.get_row_label(int(missing_mask.argmax()))
            raise ValueError(
                f"{name} has a missing value in row {row}, column {variable.name!r}; "
                "drop that row, or give such entries a level"
            )
        target[:] = _map_levels(variable, column, labels, allow_unobserved)
        if (unseen_mask := target == _UNSEEN).any():
            raise _make_unseen_error(cells, variable, column, unseen_mask, name)
    has_column = targets != _NO_COLUMN
    rows, columns = has_column.nonzero()[1], targets[has_column]
    numeric_indices = np.array(_get_numeric_indices(labels), dtype=np.int64)
    shape = len(numbers), len(labels)
    if not is_sparse:
        matrix = np.zeros(shape)
        matrix[:, numeric_indices] = numbers
        matrix[rows, columns] = 1.0
        return matrix
    import scipy.sparse as sp

    stored = sp.coo_array(numbers)
    coordinates = np.append(rows, stored.row), np.append(columns, numeric_indices[stored.col])
    return sp.csc_array((np.append(np.ones(len(rows)), stored.data), coordinates), shape)


def _map_levels(
    variable: Variable, column: CodedColumn, labels: DesignLabels, allow_unobserved: bool
) -> Array:
    """For each row, the index of its indicator column, `_NO_COLUMN` or `_UNSEEN`."""
    unobserved = variable.unobserved_levels if allow_unobserved else ()
    indices = dict.fromkeys([*variable.reference_levels, *unobserved], _NO_COLUMN)
    indices.update(
        zip(variable.levels or (), labels.column_indices.get(variable.name, ()), strict=True)
    )
    # The last entry is for the code −1.
    by_code = [*(indices.get(level, _UNSEEN) for level in column.levels), _NO_COLUMN]
    return np.array(by_code)[column.codes]


def _make_unseen_error(
    cells: _Cells, variable: Variable, column: CodedColumn, unseen_mask: Array, name: str
) -> ValueError:
    unseen = [column.levels[code] for code in dict.fromkeys(column.codes[unseen_mask].tolist())]
    known = [*variable.reference_levels, *(variable.levels or ())]
    return ValueError(
        f"column {variable.name!r} of {name} has the unseen levels {_format_levels(unseen)}, first "
        f"in row {cells.get_row_label(int(unseen_mask.argmax()))}; drop those rows, or replace "
        f"them with levels of the training rows, {_format_levels(known)}"
    )


def _format_levels(levels: Sequence[Hashable]) -> str:
    return f"{list(levels[:5])}" + (f" and {len(levels) - 5} more" if len(levels) > 5 else "")
