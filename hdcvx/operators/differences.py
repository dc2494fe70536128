"""The structures that a matrix D can have, and how each is recognised from its entries.

Each stands for D = diag(weight)·B, up to the order and signs of its rows, which ‖Dθ‖₁ ignores.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike, SparseArray

type GraphLike = MatrixLike | Iterable[object]
"""A dense or sparse matrix, a list of edges, or a networkx graph."""

UNIT_WEIGHT = np.ones(1)
ROUNDING = 8 * np.finfo(float).eps


class Differences:
    """Any sparse B. `weight` has an entry for each row, or one for them all."""

    independent_rows = False

    def __init__(self, matrix: SparseArray) -> None:
        self.__dict__["matrix"] = matrix
        (self.rows, self.size) = matrix.shape
        self.weight = UNIT_WEIGHT

    @functools.cached_property
    def matrix(self) -> SparseArray:
        """B as a CSR array."""
        return self._build_matrix()

    def _build_matrix(self) -> SparseArray:
        raise NotImplementedError

    def apply(self, theta: Array) -> Array:
        """Bθ."""
        return self.matrix @ theta

    def apply_adjoint(self, dual: Array) -> Array:
        """Bᵀu."""
        return self._transpose @ dual

    @functools.cached_property
    def _transpose(self) -> SparseArray:
        return self.matrix.T

    @functools.cached_property
    def row_sizes(self) -> Array | float:
        """The ℓ1 norm of each row of B."""
        return abs(self.matrix).sum(axis=1)

    def get_radii(self, lam: float) -> Array:
        """The bounds on the dual point; a row of weight 0 stays free even at λ = ∞."""
        return np.where(self.weight > 0, lam, 0.0) * self.weight

    def find_jumps(self, theta: Array) -> Array:
        """The rows on which Bθ is more than the rounding of θ can explain."""
        return np.abs(self.apply(theta)) > ROUNDING * np.abs(theta).max() * self.row_sizes


class Endpoints(NamedTuple):
    """The two nodes of each edge."""

    tail: Array
    head: Array


class Graph(Differences):
    """θ_head − θ_tail for each edge."""

    def __init__(self, size: int, tail: Array, head: Array, weight: Array = UNIT_WEIGHT) -> None:
        self.size = size
        self.rows = tail.size
        self.weight = weight
        self.ends = Endpoints(tail.astype(np.uint32), head.astype(np.uint32))

    def _build_matrix(self) -> SparseArray:
        from hdcvx.operators.builders import make_edge_matrix

        tail, head = self.ends
        return make_edge_matrix(tail, head, UNIT_WEIGHT, self.size)

    def apply(self, theta: Array) -> Array:
        return theta.take(self.ends.head) - theta.take(self.ends.tail)

    def apply_adjoint(self, dual: Array) -> Array:
        outgoing, incoming = (np.bincount(nodes, dual, self.size) for nodes in self.ends)
        return np.subtract(incoming, outgoing, dtype=float)

    row_sizes = 2.0

    def find_jumps(self, theta: Array) -> Array:
        return self.apply(theta) != 0


class Chain(Graph):
    """θ_{i+1} − θ_i. A weight of 0 breaks the chain."""

    independent_rows = True

    def __init__(self, size: int, weight: Array = UNIT_WEIGHT) -> None:
        self.size = size
        self.rows = size - 1
        self.weight = weight

    @functools.cached_property
    def ends(self) -> Endpoints:  # type: ignore[override]
        nodes = np.arange(self.size, dtype=np.uint32)
        return Endpoints(nodes[:-1], nodes[1:])

    def apply(self, theta: Array) -> Array:
        return theta[1:] - theta[:-1]

    def apply_adjoint(self, dual: Array) -> Array:
        return _apply_difference_adjoint(dual)


class Trend(Differences):
    """Differences of order `degree` + 1, which vanish on polynomials of that degree.

    They are taken one order at a time, which rounds far less than a sum of large terms does.
    `positions` are None for unit steps. `has_integer_positions` says whether they are integers.
    """

    independent_rows = True

    def __init__(
        self, size: int, degree: int, positions: Array | None = None, weight: Array = UNIT_WEIGHT
    ) -> None:
        self.size = size
        self.rows = size - degree - 1
        self.degree = degree
        self.positions = positions
        self.weight = weight
        self.has_integer_positions = positions is None or bool(
            (positions == np.rint(positions)).all()
        )

    def _get_spans(self, depth: int) -> Array | float:
        x = self.positions
        return 1.0 if x is None else x[depth:] - x[:-depth]

    @functools.cached_property
    def spacing(self) -> Array:
        """The divisor of each difference at each sample, padded with ones."""
        table = np.ones((self.size, self.degree))
        for depth in range(1, self.degree + 1):
            table[:-depth, depth - 1] = self._get_spans(depth)
        return table

    def _build_matrix(self) -> SparseArray:
        from hdcvx.operators.builders import difference

        scale = 1 if self.positions is None else math.factorial(self.degree)
        return difference(self.size, self.degree + 1, self.positions) / scale

    def apply(self, theta: Array) -> Array:
        values = theta[1:] - theta[:-1]
        for depth in range(self.degree):
            if self.positions is not None:
                values /= self.spacing[: values.size, depth]
            values = values[1:] - values[:-1]
        return values

    def apply_adjoint(self, dual: Array) -> Array:
        values = _apply_difference_adjoint(dual)
        for depth in reversed(range(self.degree)):
            if self.positions is not None:
                values /= self.spacing[: values.size, depth]
            values = _apply_difference_adjoint(values)
        return values

    @functools.cached_property
    def row_sizes(self) -> Array | float:
        # The entries of a row alternate in sign.
        return np.abs(self.apply(1.0 - 2 * (np.arange(self.size) & 1)))


def _apply_difference_adjoint(dual: Array) -> Array:
    out = np.zeros(dual.size + 1)
    if dual.size:
        np.subtract(dual[:-1], dual[1:], out=out[1:-1])
        out[0] = -dual[0]
        out[-1] = dual[-1]
    return out


def make_lattice(shape: tuple[int, ...]) -> Graph:
    """The chain of a vector, or the grid of an image or volume."""
    size = math.prod(shape)
    if size == max(shape):
        return Chain(size)
    from hdcvx.operators.builders import get_grid_edges

    return Graph(size, *get_grid_edges(shape))


def make_polynomial_differences(
    size: int, degree: int, x: Array | None = None, unit: float = 1.0
) -> Differences:
    """The structure of `operators.difference(size, degree + 1, x / unit)`."""
    if degree == 0:
        return Chain(size)
    if size <= degree + 1:
        return Chain(size, np.zeros(1))
    if x is None:
        return Trend(size, degree)
    gaps = np.diff(x)
    step = (x[-1] - x[0]) / (size - 1)
    if (x == np.rint(x)).all() and np.abs(x).max() < 2**53:
        step = float(np.gcd.reduce(gaps.astype(np.int64)))
        is_uniform = np.ptp(gaps) == 0
    else:
        is_uniform = np.ptp(gaps) <= min(ROUNDING * np.abs(x).max(), 1e-8 * step)
    weight = UNIT_WEIGHT * (unit / step) ** degree
    if is_uniform:
        return Trend(size, degree, None, weight)
    return Trend(size, degree, (x - x[0]) / step, weight * math.factorial(degree))


def recognize_structure(matrix: SparseArray) -> Differences:
    """The structure of a private CSR array whose duplicates are summed and indices sorted."""
    matrix.eliminate_zeros()
    size = matrix.shape[1]
    counts = np.diff(matrix.indptr)
    if not counts.all():
        matrix = matrix[counts > 0]
        counts = counts[counts > 0]
    if counts.size == 0:
        return Chain(size, np.zeros(1))
    width = int(counts[0])
    if not 2 <= width <= 6 or (counts != width).any():
        return Differences(matrix)
    values = matrix.data.reshape(-1, width)
    columns = matrix.indices.reshape(-1, width)
    binomials = [(-1) ** k * math.comb(width - 1, k) for k in range(width)]
    if any((values[:, k] != binomials[k] * values[:, 0]).any() for k in range(1, width)):
        return Differences(matrix)
    weight = np.abs(values[:, 0])
    if (columns[:, -1] - columns[:, 0] == width - 1).all():
        weight = np.bincount(columns[:, 0], weight, size - width + 1)
        if width == 2:
            return Chain(size, weight)
        return Trend(size, width - 2, None, weight) if weight.all() else Differences(matrix)
    return Graph(size, columns[:, 0], columns[:, 1], weight) if width == 2 else Differences(matrix)
