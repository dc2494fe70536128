"""Arrays of Python objects, which is what mixed columns and database rows turn into."""

import decimal
import numbers
from collections.abc import Iterable

import numpy as np

from hdcvx._utils.types import Index

# pandas' own null types are matched by name, so that pandas need not be imported.
_NULL_TYPES = ("NoneType", "NAType", "NaTType")


def find_missing_cells(cells: np.ndarray) -> np.ndarray:
    """Where an object array holds None, NaN, or pandas' NA or NaT."""
    flags = [type(cell).__name__ in _NULL_TYPES or bool(cell != cell) for cell in cells.flat]
    return np.array(flags, dtype=bool).reshape(cells.shape)


def convert_real_cells(cells: np.ndarray) -> np.ndarray | None:
    """An object array as float64, with NaN for nulls; None unless the rest are real numbers."""
    kinds = set(map(type, cells.flat))
    nulls = {kind for kind in kinds if kind.__name__ in _NULL_TYPES}
    if not all(
        issubclass(kind, (numbers.Real, decimal.Decimal, np.bool_)) for kind in kinds - nulls
    ):
        return None
    return (np.where(find_missing_cells(cells), np.nan, cells) if nulls else cells).astype(
        np.float64
    )


def describe_invalid_text(cells: Iterable[object], rows: Index | None = None) -> str:
    """A message fragment naming the first non-numeric text, the usual cause of a text dtype."""
    for index, cell in enumerate(cells):
        if isinstance(cell, str):
            try:
                float(cell)
            except ValueError:
                return f" ({cell[:40]!r} in row {index if rows is None else rows[index]})"
    return ""
