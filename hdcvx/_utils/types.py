"""Names for the objects of libraries that have no type information, or that are optional."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

type Expression = Any
"""A cvxpy expression, variable or parameter."""
type Constraint = Any
"""A cvxpy constraint."""
type Node = Expression | Constraint
"""A node of a cvxpy expression tree."""
type CvxpyProblem = Any
"""A `cvxpy.Problem`."""
type SparseArray = Any
"""A SciPy sparse array."""
type DataFrame = Any
"""A pandas data frame."""
type Table = Any
"""A data frame or series of any library, or the array or dict that a user passes instead."""
type Index = Any
"""A pandas index, or the labels of a table's rows."""
type Axes = Any
"""Matplotlib axes."""


class Shaped(Protocol):
    """A sparse matrix, a table or a series from any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type MatrixLike = ArrayLike | Shaped
"""What a user may pass as data."""
type ByColumn = MatrixLike | Mapping[Hashable, object] | Mapping[str, object]
"""A value for each column, in order or by name."""
