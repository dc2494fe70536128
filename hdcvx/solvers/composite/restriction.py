"""A problem in some of its variables, with the others held fixed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.operators.affine import AffineMap, Product
from hdcvx.solvers.composite.problem import CompositeProblem


class _Entries(NamedTuple):
    """The entries of a sparse matrix in some columns, before its empty rows are dropped."""

    values: Array
    columns: Array
    lengths: Array

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, positions: Array) -> _Entries:
        """`positions` holds the new index of each column, or −1."""
        columns = positions.take(matrix.indices)
        is_kept = columns >= 0
        counts = np.append(0, np.cumsum(is_kept)).take(matrix.indptr)
        return cls(matrix.data[is_kept], columns[is_kept], counts[1:] - counts[:-1])

    def to_matrix(self, mask: Array, column_count: int) -> sparse.csr_array:
        """The rows in `mask`, which includes all that have entries."""
        indptr = np.append(0, np.cumsum(self.lengths[mask])).astype(self.columns.dtype)
        return sparse.csr_array(
            (self.values, self.columns, indptr), (len(indptr) - 1, column_count)
        )


def _restrict_product(product: Product, positions: Array, count: int) -> Product | None:
    entries = _Entries.from_matrix(product.inputs, positions)
    if not len(entries.values):
        return None
    matrix = product.matrix
    is_used = entries.lengths.reshape(-1, product.width).any(axis=1)
    if not isinstance(matrix, np.ndarray):
        is_used[:] = True
    elif not is_used.all():
        matrix = matrix[:, is_used] if matrix.flags.f_contiguous else matrix.compress(is_used, 1)
    inputs = entries.to_matrix(np.repeat(is_used, product.width), count)
    return replace(product, matrix=matrix, inputs=inputs)


class _Rows(NamedTuple):
    """The rows of a term that a restricted problem keeps."""

    term_index: int
    mask: Array


class Restriction:
    """The problem in the variables at `indices`, with the others at their values in `origin`."""

    def __init__(self, problem: CompositeProblem, indices: Array, origin: Array) -> None:
        self._indices = indices
        self._origin = origin.copy()
        self._origin[indices] = 0.0
        positions = np.full(problem.size, -1)
        positions[indices] = np.arange(len(indices))
        self._rows: list[_Rows] = []
        terms = []
        constant = problem.constant + float(problem.linear @ self._origin)
        for index, term in enumerate(problem.terms):
            function, argument, tilt = term.function, term.argument, term.tilt
            offset = argument.evaluate(self._origin) if self._origin.any() else argument.offset
            entries = _Entries.from_matrix(argument.matrix, positions)
            restricted = (_restrict_product(p, positions, len(indices)) for p in argument.products)
            products = tuple(filter(None, restricted))
            mask = (entries.lengths > 0) | bool(products)
            if not mask.any():
                constant += function.value(offset)
                constant += 0.0 if tilt is None else float(tilt @ offset)
                continue
            mask |= (offset != 0) & (not function.is_separable)
            subset = None if mask.all() else function.take_rows(mask)
            if subset is None:
                mask[:] = True
            elif (dropped := offset[~mask]).any():
                constant += function.take_rows(~mask).value(dropped)  # type: ignore[union-attr]
                constant += 0.0 if tilt is None else float(tilt[~mask] @ dropped)
            argument = AffineMap(entries.to_matrix(mask, len(indices)), offset[mask], products)
            terms.append(Term(subset or function, argument, None if tilt is None else tilt[mask]))
            self._rows.append(_Rows(index, mask))
        self.problem = CompositeProblem(terms, problem.linear[indices], constant)

    def restrict(self, iterate: Iterate) -> Iterate:
        """An iterate of the whole problem, as one of this."""
        return Iterate(iterate.x[self._indices], [iterate.duals[k][mask] for k, mask in self._rows])

    def extend(self, iterate: Iterate, defaults: Sequence[Array]) -> Iterate:
        """An iterate of this problem, with the `defaults` as the duals of the rows left out."""
        x = self._origin.copy()
        x[self._indices] = iterate.x
        duals = [dual.copy() for dual in defaults]
        for (index, mask), dual in zip(self._rows, iterate.duals, strict=True):
            duals[index][mask] = dual
        return Iterate(x, duals)
