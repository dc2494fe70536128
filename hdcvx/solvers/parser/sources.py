"""What the entries of a view refer to, other than the variables."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.parser.views import Summand, View


@dataclass(eq=False)
class MapSource:
    """An affine map that is more than a selection of variables."""

    result: AffineMap


@dataclass(eq=False)
class ProductSource(MapSource):
    """A constant matrix times an affine expression."""

    matrix: Array | sparse.csr_array
    width: int
    argument: AffineMap

    def is_same(self, matrix: Array | sparse.sparray, width: int, argument: AffineMap) -> bool:
        """Whether a product was written twice, as a likelihood's two parts often write it."""
        return (
            self.matrix is matrix
            and self.width == width
            and not (argument.products or self.argument.products)
            and np.array_equal(self.argument.offset, argument.offset)
            and is_equal(self.argument.resize(argument.column_count).matrix, argument.matrix)
        )


@dataclass(eq=False)
class RowSource:
    """The products of row vectors with x[indices], which a loop over observations makes."""

    indices: Array
    """A matrix, with a row for each entry of a row vector."""
    vectors: list[Array] = field(default_factory=list)
    _numbers: dict[bytes, int] = field(default_factory=dict)

    def multiply(self, vector: Array) -> View:
        """vector @ x[indices]."""
        number = self._numbers.setdefault(vector.tobytes(), len(self.vectors))
        if number == len(self.vectors):
            self.vectors.append(vector)
        width = self.indices.shape[1]
        return View.of(self, number * width + np.arange(width))

    def expand(self, summand: Summand, row_count: int) -> View:
        """A summand of this source, as a view of the variables."""
        numbers, positions = np.divmod(summand.columns, self.indices.shape[1])
        vectors = np.array([self.vectors[k] for k in numbers]).reshape(-1, len(self.indices))
        rows = np.repeat(summand.get_rows(), len(self.indices))
        values = (vectors * summand.values[:, None]).ravel()
        expanded = Summand(None, rows, self.indices.T[positions].ravel(), values)
        return View((expanded,), np.zeros(row_count))

    def to_map(self, summand: Summand, row_count: int, size: int) -> AffineMap:
        """A summand of this source, as one dense product of an x of length `size`."""
        width = self.indices.shape[1]
        used, numbers = np.unique(summand.columns // width, return_inverse=True)
        matrix = np.array([self.vectors[k] for k in used])
        result = AffineMap.select(self.indices.ravel(), size).multiply(matrix, width)
        return apply_summand(
            summand._replace(columns=numbers * width + summand.columns % width), result, row_count
        )


@dataclass(eq=False)
class AtomSource:
    """An atom that is not read as an affine map. It has `indices` in x once it has a variable."""

    node: Expression
    indices: Array | None = None


def apply_summand(summand: Summand, result: AffineMap, row_count: int) -> AffineMap:
    """The map of a summand whose source has the map `result`."""
    identity = np.arange(result.row_count)
    if (
        row_count == result.row_count
        and (summand.values == 1).all()
        and np.array_equal(summand.columns, identity)
        and np.array_equal(summand.get_rows(), identity)
    ):
        return result
    return result.multiply_sparse(summand.to_matrix(row_count, result.row_count))


def is_equal(first: Array | sparse.sparray, second: Array | sparse.sparray) -> bool:
    """Whether two matrices have the same storage type and entries."""
    if first is second:
        return True
    if first.shape != second.shape or sparse.issparse(first) != sparse.issparse(second):
        return False
    if isinstance(first, np.ndarray):
        return np.array_equal(first[0], second[0]) and np.array_equal(first, second)
    return first.size == second.size and not (first != second).sum()
