"""Products with a CSR array, which are cheaper where it selects entries."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array


class Selection(NamedTuple):
    """A map whose row i is scales[i]·x[columns[i]]."""

    columns: Array
    scales: Array


class SparseMap:
    """A selection needs no sparse product, and a run no indexing."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self.selection: Selection | None = None
        self._run: slice | None = None
        indptr, columns = matrix.indptr, matrix.indices
        if indptr[-1] == len(indptr) - 1 and (indptr[1:] != indptr[:-1]).all():
            self.selection = Selection(columns, matrix.data)
            if len(columns) and (columns[1:] - columns[:-1] == 1).all():
                self._run = slice(columns[0], columns[-1] + 1)

    @functools.cached_property
    def _transpose(self) -> sparse.csc_array:
        return self._matrix.T

    def apply(self, x: Array) -> Array:
        """matrix @ x."""
        if self._run is None or x.ndim != 1:
            return self._matrix @ x
        return self._matrix.data * x[self._run]

    def apply_adjoint(self, dual: Array) -> Array:
        """matrix.T @ dual."""
        if self.selection is None or dual.ndim != 1 or not len(dual):
            return self._transpose @ dual
        size = self._matrix.shape[1]
        if self._run is None:
            return np.bincount(self.selection.columns, self.selection.scales * dual, size)
        result = np.zeros(size)
        np.multiply(self.selection.scales, dual, out=result[self._run])
        return result

    def multiply_left(self, left: Array) -> Array:
        """left @ matrix."""
        if self._run is None:
            return left @ self._matrix
        result = np.zeros((len(left), self._matrix.shape[1]))
        np.multiply(left, self._matrix.data, out=result[:, self._run])
        return result
