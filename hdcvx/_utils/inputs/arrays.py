"""Arrays and numbers, converted to float64 or refused with the argument's name and the fix."""

import decimal
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from hdcvx._utils.inputs.cells import convert_real_cells
from hdcvx._utils.inputs.frames import get_column_labels, get_row_labels, read_table
from hdcvx._utils.types import SparseArray

type Array = NDArray[Any]


def is_sparse(value: object) -> TypeGuard[SparseArray]:
    """Whether `value` is a SciPy sparse array or matrix."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and not isinstance(value, np.ndarray) and sparse.issparse(value)


def make_read_only(array: Array) -> Array:
    """A read-only view, so that sharing an array cannot change it."""
    view = array.view()
    view.flags.writeable = False
    return view


def _require_real(dtype: np.dtype, name: str) -> None:
    if dtype.names:
        raise TypeError(f"{name} is a record array; pass pandas.DataFrame({name})")
    if dtype.kind not in "fiub":
        kind = {"c": "complex", "U": "text", "S": "text", "O": "text or other non-numeric"}
        raise TypeError(f"{name} holds {kind.get(dtype.kind, dtype)} values; pass real numbers")


def _convert_to_float(value: object, name: str) -> Array:
    if value is None:
        raise TypeError(f"{name} is None; pass an array")
    if (values := read_table(value, name)) is not None:
        return values
    if is_sparse(value):
        raise TypeError(f"{name} is a sparse matrix; pass a dense array, such as {name}.toarray()")
    if hasattr(type(value), "ngroups"):
        raise TypeError(f"{name} is a pandas {type(value).__name__}; pass a DataFrame or Series")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal length; pass a rectangular array") from error
    if array.dtype == object:
        converted = convert_real_cells(array)
        if converted is None and array.ndim == 0:
            raise TypeError(f"{name} is a {type(value).__name__}; pass an array, list or table")
        if converted is None and isinstance(array.flat[0], Mapping):
            raise TypeError(f"{name} is a list of dicts; pass pandas.DataFrame({name})")
        array = array if converted is None else converted
    _require_real(array.dtype, name)
    array = array.astype(np.float64, copy=False)
    return np.where(value.mask, np.nan, array) if isinstance(value, np.ma.MaskedArray) else array


def require_finite(
    array: Array, name: str, source: object = None, *, missing: bool = False
) -> None:
    """Refuse inf, and NaN unless `missing`; `source` is the user's object, for its labels."""
    is_valid = ~np.isinf(array) if missing else np.isfinite(array)
    if is_valid.all():
        return
    index = np.unravel_index(np.argmin(is_valid), array.shape)
    rows = get_row_labels(source)
    columns = get_column_labels(source)
    location = ""
    if array.ndim > 0:
        location = f" in row {index[0] if rows is None else rows[index[0]]}"
    if array.ndim == 2 and columns and len(array) > 1 and np.isnan(array[:, index[1]]).all():
        raise ValueError(f"column {columns[index[1]]!r} of {name} is empty; drop it")
    if array.ndim == 2:
        location += f", column {index[1] if columns is None else repr(columns[index[1]])}"
    description = "a missing value (NaN)" if np.isnan(array[index]) else "an infinite value (inf)"
    raise ValueError(f"{name} has {description}{location}; drop or replace such entries")


def as_array(
    value: object,
    name: str,
    ndim: int | Sequence[int] | None = None,
    *,
    missing: bool = False,
    check_finite: bool = True,
) -> Array:
    """A non-empty float64 array. It may share the caller's memory: copy it to keep or change it.

    `missing` allows NaN; masked entries and a table's nulls become NaN.
    """
    array = _convert_to_float(value, name)
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}); pass at least one value")
    if allowed is not None and array.ndim not in allowed:
        column = f"{name}.to_frame()" if hasattr(value, "to_frame") else f"{name}[:, None]"
        advice = f"; for one column pass {column}" if (array.ndim, ndim) == (1, 2) else ""
        expected = " or ".join(f"{count}-D" for count in allowed)
        raise ValueError(f"{name} has shape {array.shape}; pass a {expected} array{advice}")
    if check_finite:
        require_finite(array, name, value, missing=missing)
    return array


def as_vector(
    value: object, name: str, size: int | None = None, per: str = "row of X", **checks: bool
) -> Array:
    """A new 1-D array, from a column vector too, with `size` entries: one for each `per`."""
    array = as_array(value, name, **checks)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; pass a 1-D array or a single column")
    if size is not None and array.size != size:
        raise ValueError(f"{name} has {array.size} entries but needs {size}; pass one per {per}")
    return array.copy()


def as_weights(value: object, name: str, size: int, per: str, *, infinite: bool = False) -> Array:
    """Non-negative weights; a scalar is broadcast to `size`."""
    if isinstance(value, numbers.Real):
        value = np.full(size, value)
    weights = as_vector(value, name, size, per, check_finite=False)
    require_finite(np.where(np.isinf(weights), 0, weights) if infinite else weights, name, value)
    if weights.min() < 0:
        raise ValueError(f"{name} has a negative entry ({weights.min():g}); pass values ≥ 0")
    return weights


def as_sparse(value: SparseArray, name: str, *, unused: Array | None = None) -> SparseArray:
    """A new float64 CSC array with sorted indices and its duplicates summed.

    NaN becomes 0 in the columns of the mask `unused`.
    """
    import scipy.sparse as sp

    _require_real(value.dtype, name)
    if value.ndim != 2 or 0 in value.shape:
        raise ValueError(f"{name} has shape {value.shape}; pass a 2-D matrix that is not empty")
    matrix = sp.csc_array(value.astype(np.float64, copy=False), copy=value.format == "csc")
    matrix.sum_duplicates()
    if unused is not None:
        matrix.data[np.isnan(matrix.data) & np.repeat(unused, np.diff(matrix.indptr))] = 0.0
    if not np.isfinite(matrix.data).all():
        column = np.searchsorted(matrix.indptr, np.argmin(np.isfinite(matrix.data)), "right") - 1
        raise ValueError(f"{name} has NaN or inf in column {column}; drop or replace such entries")
    return matrix


def as_number(
    value: object, name: str, *, low: float = 0.0, high: float = math.inf, open_ends: bool = False
) -> float:
    """A finite number between `low` and `high`, which `open_ends` excludes."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, (float, numbers.Real, decimal.Decimal)):
        raise TypeError(f"{name} is of type {type(value).__name__}; pass one real number")
    number = float(value)
    if not (
        math.isfinite(number) and (low < number < high if open_ends else low <= number <= high)
    ):
        above, below = (">", "<") if open_ends else ("≥", "≤")
        limits = f"{above} {low:g}" + (f" and {below} {high:g}" if high < math.inf else "")
        raise ValueError(f"{name} is {number:g}; pass a finite number {limits}")
    return number


def as_count(value: object, name: str, *, low: int = 1) -> int:
    """An integer that is at least `low`."""
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or float(value) < low:
        raise ValueError(f"{name} is {value!r}; pass a whole number ≥ {low}")
    return int(float(value))


def as_flag(value: object, name: str) -> bool:
    """True or False. Text is refused, since "False" would count as true."""
    if not (isinstance(value, (numbers.Integral, np.bool_)) and value in (0, 1)):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)
