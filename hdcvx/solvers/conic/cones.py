"""Moving a vector into a product of cones, in cvxpy's layout, while small entries stay small."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hdcvx._utils.inputs import Array

if TYPE_CHECKING:
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims


@dataclass(frozen=True)
class Cones:
    """The sizes of consecutive blocks. `p3d` and `pnd` hold the exponents of power cones."""

    zero: int = 0
    nonneg: int = 0
    soc: Sequence[int] = ()
    psd: Sequence[int] = ()
    exp: int = 0
    p3d: Sequence[float] = ()
    pnd: Sequence[Sequence[float]] = ()
    lower_triangle: bool = False
    """Whether a semidefinite block lists the columns of its lower triangle, as SCS's does."""

    @classmethod
    def from_dims(cls, dims: ConeDims, solver: str) -> Cones:
        """The cones of data that cvxpy compiled for "CLARABEL" or "SCS"."""
        sizes = dims.zero, dims.nonneg, dims.soc, dims.psd, dims.exp, dims.p3d
        return cls(*sizes, getattr(dims, "pnd", ()), solver == "SCS")

    def make_member(self, vector: Array, *, dual: bool) -> Array:
        """A member of the cone, or of its dual, that equals `vector` if that is one already."""
        member = vector.copy()
        powers = [[alpha, 1 - alpha] for alpha in self.p3d] + list(self.pnd)
        sizes = [self.zero, self.nonneg, *self.soc, *(side * (side + 1) // 2 for side in self.psd)]
        sizes += [3 * self.exp, *(len(exponents) + 1 for exponents in powers)]
        blocks = iter(np.split(member, np.cumsum(sizes)[:-1]))
        equalities = next(blocks)
        if not dual:
            equalities[:] = 0.0
        inequalities = next(blocks)
        inequalities[inequalities < 0] = 0.0
        for _ in self.soc:
            block = next(blocks)
            block[0] = max(block[0], np.linalg.norm(block[1:]))
        for side in self.psd:
            _make_semidefinite(next(blocks), side, self.lower_triangle)
        _make_exponential(next(blocks).reshape(-1, 3), dual)
        for exponents in powers:
            _make_power(next(blocks), np.asarray(exponents), dual)
        return member


def _make_semidefinite(block: Array, side: int, lower_triangle: bool) -> None:
    """Clear rows with no positive diagonal entry, then multiply the diagonal by a factor."""
    rows, columns = (np.triu_indices if lower_triangle else np.tril_indices)(side)
    on_diagonal = rows == columns
    roots = np.sqrt(np.maximum(block[on_diagonal], 0.0))
    products = roots[rows] * roots[columns]
    block[products == 0] = 0.0
    correlations = np.zeros((side, side))
    correlations[rows, columns] = block / np.where(products > 0, np.sqrt(2) * products, 1.0)
    correlations[columns, rows] = correlations[rows, columns]
    np.fill_diagonal(correlations, 1.0)
    block[on_diagonal] *= 1 - min(np.linalg.eigvalsh(correlations)[0], 0.0)


def _make_exponential(triples: Array, dual: bool) -> None:
    """The cone is x ≤ y·log(z/y), and its dual is y ≥ x + x·log(z/−x) with x ≤ 0."""
    from scipy.special import rel_entr

    x, y, z = triples.T
    z[:] = np.maximum(z, 0.0)
    if dual:
        x[:] = np.where(z > 0, np.minimum(x, 0.0), 0.0)
        y[:] = np.maximum(y, x + rel_entr(-x, z))
    else:
        y[:] = np.where(z > 0, np.maximum(y, 0.0), 0.0)
        x[:] = np.minimum(x, -rel_entr(y, z))


def _make_power(block: Array, exponents: Array, dual: bool) -> None:
    block[:-1] = np.maximum(block[:-1], 0.0)
    limit = np.prod((block[:-1] / exponents if dual else block[:-1]) ** exponents)
    block[-1] = np.clip(block[-1], -limit, limit)
