"""Matching the rows and columns of tables by label."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from hdcvx._utils.inputs.frames import get_column_labels, get_row_labels, select_columns
from hdcvx._utils.types import Index, Table


def _match_levels(value: Table, names: Sequence[Hashable] | None, axis: int = 0) -> Table:
    """A pandas object with its MultiIndex levels in the order of `names`.

    Levels that are unnamed, or named on one side only, keep their relative order.
    """
    if names is None or len(names) < 2 or get_row_labels(value) is None:
        return value
    current = list(value.axes[axis].names)
    if len(current) != len(names):
        return value
    shared = {name for name in current if current.count(name) == list(names).count(name) == 1} - {
        None
    }
    others = (level for level, name in enumerate(current) if name not in shared)
    order = [current.index(name) if name in shared else next(others) for name in names]
    if order == sorted(order):
        return value
    return value.set_axis(value.axes[axis].reorder_levels(order), axis=axis)


def _list_by_index(value: Mapping[Hashable, object], name: str, reference: str) -> list[object]:
    if set(value) != set(range(len(value))):
        raise ValueError(
            f"{name} is a dict, but {reference} has no labels to match its keys with; "
            "use every position from 0 as its keys, or pass a list"
        )
    return [value[i] for i in range(len(value))]


def align_rows(value: Table, name: str, index: Index, reference: str = "X") -> Table:
    """Reorder a pandas object or a dict to follow `index`; raise if their labels differ."""
    if isinstance(value, Mapping):
        if index is None:
            return _list_by_index(value, name, reference)
        import pandas as pd

        value = pd.Series(dict(value))
    value = _match_levels(value, getattr(index, "names", None))
    current = get_row_labels(value)
    if current is None or index is None or current.equals(index):
        return value
    if (
        current.is_unique
        and index.is_unique
        and len(current) == len(index)
        and current.isin(index).all()
    ):
        return value.reindex(index)
    unmatched = [*index[~index.isin(current)][:2], *current[~current.isin(index)][:2]]
    cause = f"{unmatched} are in only one of them" if unmatched else "labels repeat"
    raise ValueError(
        f"{name} and {reference} have different indexes ({cause}); select the same rows in both, "
        f"or pass {name}.to_numpy() to pair rows by position"
    )


def _require_labels(available: Iterable[Hashable], columns: Sequence[Hashable], name: str) -> None:
    counts = Counter(available)
    missing = [column for column in columns if column not in counts]
    if missing:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        # An unexpected label often shows the cause: extra whitespace, or different case.
        expected = set(columns)
        others = [label for label in counts if label not in expected][:5]
        alternatives = f", and has {others}" if others else ""
        raise ValueError(
            f"{name} lacks the columns {missing[:5]}{more}{alternatives}; name every column in it"
        )
    if len(set(columns)) < len(columns) or any(counts[column] > 1 for column in columns):
        raise ValueError(f"column names repeat, so {name} cannot be matched by name; rename them")


def match_columns(value: Table, name: str, columns: Sequence[Hashable] | None) -> Table:
    """Select and order the columns of a frame, a dict or one row; arrays keep their order."""
    current = get_column_labels(value)
    if hasattr(current, "names"):
        value = _match_levels(value, getattr(columns, "names", None), axis=1)
        current = get_column_labels(value)
    if isinstance(value, Mapping):
        return np.transpose(align_columns(value, name, columns))
    if current is None and get_row_labels(value) is not None and columns is not None:
        is_the_only_column = tuple(columns) == (value.name,)
        return value.to_frame() if is_the_only_column else align_columns(value, name, columns)
    # Their text is compared too, because a label of NaN does not equal itself.
    if (
        current is None
        or columns is None
        or current == tuple(columns)
        or str(current) == str(tuple(columns))
    ):
        return value
    _require_labels(current, columns, name)
    indices = {label: i for i, label in enumerate(current)}
    return select_columns(value, [indices[column] for column in columns])


def _fill_columns(
    entries: Mapping[Hashable, object], name: str, columns: Sequence[Hashable], default: float
) -> list[object]:
    """One entry for each column. An unknown key is refused, as it is usually a typo."""
    known = set(columns)
    unknown = [key for key in entries if key not in known]
    if unknown and isinstance(columns, range):
        raise ValueError(
            f"{name} is a dict, but X has no labels to match {unknown[:5]} with; "
            f"use column indices from 0 to {len(columns) - 1} as its keys"
        )
    if unknown:
        raise ValueError(
            f"{name} names {unknown[:5]}, which are not columns of X; "
            f"use names such as {list(columns[:5])}"
        )
    filled = dict.fromkeys(columns, default) | dict(entries)
    _require_labels(filled.keys(), columns, name)
    return [filled[column] for column in columns]


def align_columns(
    value: Table, name: str, columns: Sequence[Hashable] | None, *, default: float | None = None
) -> Table:
    """Order a dict or pandas object with one entry for each named column; others are unchanged.

    `default`, if given, is the entry of each column that `value` does not name.
    """
    value = _match_levels(value, getattr(columns, "names", None))
    index = get_row_labels(value)
    if isinstance(value, Mapping):
        if columns is None:
            return _list_by_index(value, name, "X")
        if default is not None and not set(columns) <= value.keys():
            return _fill_columns(value, name, columns, default)
        _require_labels(value.keys(), columns, name)
        return [value[column] for column in columns]
    if columns is None or index is None:
        return value
    labels = index.tolist()
    unnamed = labels == list(range(len(labels))) and set(labels) != set(columns)
    if unnamed or labels == list(columns):
        return value
    if default is not None and index.is_unique and value.size == len(value):
        entries = dict(zip(labels, value.to_numpy().ravel(), strict=True))
        return align_columns(entries, name, columns, default=default)
    _require_labels(labels, columns, name)
    indices = {label: i for i, label in enumerate(labels)}
    return value.iloc[[indices[column] for column in columns]].infer_objects()


def get_index(name: Hashable, labels: Index, size: int) -> int:
    """The index of `name` in `labels`: a tuple, a pandas index, or None for `range(size)`."""
    labels = range(size) if labels is None else labels
    if hasattr(labels, "get_loc"):
        matches = np.atleast_1d(np.arange(size)[labels.get_loc(name) if name in labels else []])
    else:
        matches = np.array([i for i, label in enumerate(labels) if label == name])
    if len(matches) != 1:
        examples = ", ".join(repr(label) for label in labels[:5])
        raise KeyError(f"{name!r} matches {len(matches)} labels; pass one such as {examples}")
    return int(matches[0])
