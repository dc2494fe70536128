"""LU factors of symmetric matrices that share a pattern: dense, banded or sparse."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array

Inverse = Callable[[Array], Array]

MAX_BANDWIDTH = 48
MAX_BLOCKING_SIZE = 2500
"""Larger dense or sparse systems are factored in a thread, so that the caller can time out."""


def factor_dense(matrix: Array) -> Inverse:
    """The inverse of `matrix`, which is overwritten. Raises `LinAlgError` if it is singular."""
    from scipy.linalg import lapack

    lu, pivots, info = lapack.dgetrf(matrix, overwrite_a=True)
    _require_nonsingular(info)
    return lambda b: lapack.dgetrs(lu, pivots, b)[0]


def _require_nonsingular(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError(f"the LU factorisation failed with LAPACK info = {info}")


class Pattern:
    """Entries at (`rows`, `columns`), which add up where they repeat.

    `positions` gives each unknown a coordinate: if sorting by it gives a narrow band,
    the band is factored. A `dense` block is added to the top left corner.
    """

    def __init__(
        self, rows: Array, columns: Array, positions: Array, dense: Array | None, definite: bool
    ) -> None:
        self.rows = rows
        self.columns = columns
        self.size = positions.size
        self.dense = dense
        self.definite = definite
        self.order = np.argsort(positions, kind="stable")
        self.rank = np.argsort(self.order)
        offsets = self.rank[rows] - self.rank[columns]
        self.width = int(offsets.max())
        self.slots: Array | None = None
        if dense is not None:
            self.slots = rows.astype(np.intp) * self.size + columns
        elif self.width <= MAX_BANDWIDTH:
            self.slots = self.rank[columns] * (3 * self.width + 1) + 2 * self.width + offsets

    @property
    def is_slow(self) -> bool:
        """Whether one factorisation can take long enough to need a timeout."""
        return self.size > MAX_BLOCKING_SIZE and (self.dense is not None or self.slots is None)

    def factor(self, values: Array, scales: Array) -> Inverse:
        """A function that applies the inverse to a vector, or to the columns of a matrix.

        Pivots are chosen after scaling each unknown by its entry in `scales`.
        """
        values = values * scales.take(self.rows) * scales.take(self.columns)
        if self.dense is not None:
            inverse = self._factor_dense(values, scales[: len(self.dense)])
        else:
            inverse = (self._factor_sparse if self.slots is None else self._factor_band)(values)
        return lambda b: (inverse((b.T * scales).T).T * scales).T

    def _assemble(self, values: Array, height: int) -> Array:
        assert self.slots is not None
        return np.bincount(self.slots, values, self.size * height).reshape(self.size, height).T

    def _factor_dense(self, values: Array, scales: Array) -> Inverse:
        matrix = self._assemble(values, self.size)
        matrix.T[: scales.size, : scales.size] += self.dense * scales * scales[:, None]
        return factor_dense(matrix)

    def _factor_band(self, values: Array) -> Inverse:
        from scipy.linalg import lapack

        width = self.width
        band = self._assemble(values, 3 * self.width + 1)
        if self.definite:
            root, info = lapack.dpbtrf(band[2 * width :], lower=True)
            if not info:
                return lambda b: lapack.dpbtrs(root, b[self.order], lower=True)[0][self.rank]
        lu, pivots, info = lapack.dgbtrf(band, width, width, overwrite_ab=True)
        _require_nonsingular(info)
        return lambda b: lapack.dgbtrs(lu, width, width, b[self.order], pivots)[0][self.rank]

    def _factor_sparse(self, values: Array) -> Inverse:
        import scipy.sparse as sp
        from scipy.sparse.linalg import splu

        options: dict[str, object] = {}
        if self.definite:
            options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0}
            options["options"] = {"SymmetricMode": True}
        try:
            return splu(sp.csc_array((values, (self.rows, self.columns))), **options).solve
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from error
