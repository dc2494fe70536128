"""Affine expressions as index arrays, so that slices and sums cost no sparse-matrix operations."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array


class Summand(NamedTuple):
    """Entry k adds values[k]·source[columns[k]] to the row rows[k].

    The source is None for the variables, or else a product or a non-affine atom.
    """

    source: Hashable
    rows: Array | None
    """None if entry k belongs to row k."""
    columns: Array
    values: Array

    def get_rows(self) -> Array:
        """The row of each entry."""
        return np.arange(len(self.columns)) if self.rows is None else self.rows

    def to_matrix(self, row_count: int, column_count: int | None = None) -> sparse.csr_array:
        """The entries as a matrix, with duplicates summed."""
        shape = row_count, column_count or int(self.columns.max(initial=0)) + 1
        return sparse.csr_array((self.values, (self.get_rows(), self.columns)), shape)

    def coalesce(self, row_count: int) -> Summand:
        """The summand without duplicate or zero entries."""
        if self.rows is None and self.values.all():
            return self
        matrix = self.to_matrix(row_count)
        matrix.eliminate_zeros()
        return _from_matrix(self.source, matrix)

    def take(self, indices: Array, row_count: int) -> Summand:
        """The rows at `indices`."""
        if self.rows is None:
            return Summand(self.source, None, self.columns[indices], self.values[indices])
        if len(indices) > 1:
            return _from_matrix(self.source, self.to_matrix(row_count)[indices])
        mask = self.rows == indices[0] % row_count if len(indices) else slice(0)
        return Summand(self.source, 0 * self.rows[mask], self.columns[mask], self.values[mask])


def _from_matrix(source: Hashable, matrix: sparse.sparray) -> Summand:
    entries = matrix.tocoo()
    return Summand(source, entries.row, entries.col, entries.data)


class View(NamedTuple):
    """The sum of `summands` and `offset`, flattened in C order."""

    summands: tuple[Summand, ...]
    offset: Array

    @classmethod
    def of(cls, source: Hashable, columns: Array) -> View:
        """The entries of `source` at `columns`."""
        columns = np.ravel(columns)
        return cls((Summand(source, None, columns, np.ones(len(columns))),), np.zeros(len(columns)))

    @classmethod
    def from_constant(cls, value: Array | float) -> View:
        """A constant."""
        return cls((), np.ravel(value).astype(float))

    @classmethod
    def add(cls, views: Sequence[View]) -> View:
        """The sum of views of one size."""
        offset = sum((view.offset for view in views[1:]), views[0].offset)
        return cls(tuple(each for view in views for each in view.summands), offset)

    @classmethod
    def stack(cls, views: Sequence[View]) -> View:
        """The views, end to end."""
        summands = []
        first = 0
        for view in views:
            summands += [each._replace(rows=each.get_rows() + first) for each in view.summands]
            first += view.size
        merged = (
            each._replace(rows=None)
            if len(each.columns) == first and np.array_equal(each.get_rows(), np.arange(first))
            else each
            for each in merge_by_source(summands)
        )
        return cls(tuple(merged), np.concatenate([view.offset for view in views]))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.offset)

    def scale(self, factors: Array | float) -> View:
        """Each row times its factor."""
        is_scalar = np.ndim(factors) == 0
        summands = [
            Summand(
                source,
                rows,
                columns,
                values * (factors if is_scalar or rows is None else np.take(factors, rows)),
            )
            for source, rows, columns, values in self.summands
        ]
        return View(tuple(summands), self.offset * factors)

    def subtract(self, other: View) -> View:
        """This view less another."""
        return View.add([self, other.scale(-1.0)])

    def take(self, indices: Array) -> View:
        """The rows at `indices`."""
        if len(indices) == self.size and any(each.rows is not None for each in self.summands):
            targets = np.full(self.size, -1)
            targets[indices] = np.arange(self.size)
            if targets.min(initial=0) >= 0:
                return self.scatter(targets, self.size)
        summands = (each.take(indices, self.size) for each in self.summands)
        return View(tuple(each for each in summands if len(each.columns)), self.offset[indices])

    def scatter(self, targets: Array, size: int) -> View:
        """A view of `size` rows, to whose row targets[i] this one's row i is added."""
        summands = [each._replace(rows=targets[each.get_rows()]) for each in self.summands]
        return View(tuple(summands), np.bincount(targets, self.offset, size))

    def multiply(self, left: sparse.csr_array) -> View:
        """left @ self."""
        merged = merge_by_source(self.summands)
        summands = [_from_matrix(each.source, left @ each.to_matrix(self.size)) for each in merged]
        return View(tuple(summands), left @ self.offset)


def merge_by_source(summands: Iterable[Summand]) -> tuple[Summand, ...]:
    """One summand for each source."""
    by_source: dict[Hashable, list[Summand]] = {}
    for summand in summands:
        by_source.setdefault(summand.source, []).append(summand)
    return tuple(group[0] if len(group) == 1 else _merge(group) for group in by_source.values())


def _merge(group: Sequence[Summand]) -> Summand:
    first = group[0]
    if all(each.rows is None and np.array_equal(each.columns, first.columns) for each in group):
        return first._replace(values=np.sum([each.values for each in group], axis=0))
    return Summand(
        first.source,
        np.concatenate([each.get_rows() for each in group]),
        np.concatenate([each.columns for each in group]),
        np.concatenate([each.values for each in group]),
    )
