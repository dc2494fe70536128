"""The variables of a table, each of which may span several columns of the design."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs.arrays import Array
from hdcvx._utils.inputs.frames import get_row_labels
from hdcvx._utils.inputs.tables import get_index
from hdcvx._utils.types import Index, Table


class Variable(NamedTuple):
    """A column of the user's table.

    Attributes:
        name: Its label.
        levels: The levels that have an indicator column; None if it is numeric.
        reference_levels: The observed level that has no column, if there is one.
        unobserved_levels: The levels that its dtype declares but no training row has.
    """

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    reference_levels: tuple[Hashable, ...] = ()
    unobserved_levels: tuple[Hashable, ...] = ()

    def make_labels(self) -> list[Hashable]:
        """The labels of its columns in the design."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels]


class DesignLabels(tuple[Hashable, ...]):
    """The labels of a design's columns, with the variable or formula term that each belongs to.

    Attributes:
        column_indices: The columns of each variable or term, by its name.
        variables: What encodes new rows; empty if the user encoded the table.
    """

    column_indices: dict[Hashable, list[int]]
    variables: tuple[Variable, ...] = ()

    @classmethod
    def from_owners(cls, labels: Iterable[Hashable], owners: Iterable[Hashable]) -> Self:
        """`owners` holds the name of each column's variable or term."""
        result = cls(labels)
        result.column_indices = {}
        for index, owner in enumerate(owners):
            result.column_indices.setdefault(owner, []).append(index)
        return result

    @classmethod
    def from_variables(cls, variables: Sequence[Variable]) -> Self:
        """The labels of the design that encodes `variables`."""
        pairs = [(label, each.name) for each in variables for label in each.make_labels()]
        result = cls.from_owners((label for label, _ in pairs), (name for _, name in pairs))
        result.variables = tuple(variables)
        return result


def get_variables(labels: Index) -> tuple[Variable, ...]:
    """The variables that `labels` encode; empty if no column was categorical."""
    return labels.variables if isinstance(labels, DesignLabels) else ()


def get_variable_codes(labels: Index, size: int) -> Array:
    """For each of the `size` columns, the index of its variable or formula term."""
    codes = np.arange(size)
    if isinstance(labels, DesignLabels):
        for code, indices in enumerate(labels.column_indices.values()):
            codes[indices] = code
    return codes


def get_column_indices(name: Hashable, labels: Index, size: int) -> int | list[int]:
    """The index of the column `name`, or the indices of the variable or term `name`."""
    if isinstance(labels, DesignLabels) and name in labels.column_indices and name not in labels:
        return labels.column_indices[name]
    return get_index(name, labels, size)


def expand_variables(value: Table, labels: Index) -> Table:
    """`value` with each variable's entry repeated for its columns, by name or by position.

    An entry for a single column takes precedence over that for its variable.
    """
    if not isinstance(labels, DesignLabels):
        return value
    column_indices = labels.column_indices
    index = get_row_labels(value)
    if index is not None and index.is_unique and any(key in column_indices for key in index):
        value = dict(zip(index, value.to_numpy().ravel(), strict=False))
    if isinstance(value, Mapping):
        shared = {labels[j]: value[key] for key in value for j in column_indices.get(key, ())}
        return shared | {key: value[key] for key in value if key not in column_indices}
    cells = np.asarray(value, dtype=object)
    is_labeled = index is not None and index.tolist() != list(range(len(index)))
    if is_labeled or cells.shape != (len(column_indices),):
        return value
    return cells[get_variable_codes(labels, len(labels))]
