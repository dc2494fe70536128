"""The map that a user composes a term with, and the blocks of a problem in several variables."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.operators.affine import AffineMap, make_selection
from hdcvx.operators.block import Block

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

type Shape = tuple[int, ...]
type Matrix = Array | sparse.csr_array | LinearOperator

MAX_MATERIALIZED_ENTRIES = 25_000_000
"""The most entries of a matrix-free operator that is made dense for a cvxpy form."""
_BATCH_COLUMNS = 64


def is_matrix_free(matrix: object) -> bool:
    """Whether `matrix` is a SciPy `LinearOperator`."""
    return hasattr(matrix, "matvec")


def multiply_map(argument: AffineMap, left: Matrix, width: int = 1) -> AffineMap:
    """`argument.multiply(left, width)`, without making a matrix-free factor dense."""
    factors = [left, *(product.matrix for product in argument.products)]
    if sparse.issparse(left) or len(factors) == 1 or not any(map(is_matrix_free, factors)):
        return argument.multiply(left, width)
    from scipy.sparse.linalg import LinearOperator

    def apply(x: Array) -> Array:
        return np.ravel(left @ argument.apply(x.ravel()).reshape(-1, width))

    def apply_adjoint(dual: Array) -> Array:
        return argument.apply_adjoint(np.ravel(left.T @ dual.reshape(-1, width)))

    size = argument.column_count
    chained = LinearOperator((left.shape[0] * width, size), apply, apply_adjoint, dtype=float)
    offset = np.ravel(left @ argument.offset.reshape(-1, width))
    return AffineMap.select(np.arange(size), size).multiply(chained).shift(offset)


def read_matrix(value: MatrixLike, name: str) -> Matrix:
    """A private float64 copy of an array, table or sparse matrix, or a checked operator."""
    if inputs.is_sparse(value):
        matrix = inputs.as_sparse(value, name).tocsr()
        matrix.eliminate_zeros()
        return matrix
    if not is_matrix_free(value):
        array = inputs.as_array(value, name, 2)
        # The solver finds chains, graphs and bands only in sparse matrices.
        is_mostly_zero = np.count_nonzero(array) <= max(0.1 * array.size, 4 * len(array))
        return sparse.csr_array(array) if is_mostly_zero else array.copy()
    from scipy.sparse.linalg import aslinearoperator

    operator = aslinearoperator(value)
    x, dual = (np.random.default_rng(0).normal(size=size) for size in operator.shape[::-1])
    image = inputs.as_array(operator.matvec(x), f"the product with {name}")
    try:
        error = abs(image @ dual - x @ operator.rmatvec(dual))
    except NotImplementedError:
        raise TypeError(f"{name} has no transpose; give the LinearOperator an rmatvec") from None
    if not error <= 1e-6 * np.linalg.norm(image) * np.linalg.norm(dual):
        raise ValueError(f"the rmatvec of {name} is not the transpose of its matvec; correct it")
    return operator


@dataclass(frozen=True, eq=False)
class LinearMap:
    """coef ↦ matrix @ coef + offset, on the rows of the coefficients or on all of them, flat."""

    matrix: Matrix
    offset: Array | None = None
    shape: Shape | None = None
    """The shape of the result, where it is not that of the product."""
    owner: str = "the term"
    """The name of the composed term, for error messages."""
    text: str | None = None
    """What a formula shows in place of "Ab"."""
    row_labels: Index = None
    column_labels: Index = None

    @classmethod
    def from_arguments(
        cls, A: MatrixLike | Block, offset: MatrixLike | None, shape: Shape | None, owner: str
    ) -> Self:
        """The map for the arguments of `compose`."""
        rows = inputs.get_row_labels(A)
        if offset is not None:
            name = f"the offset of {owner}"
            offset = inputs.as_array(inputs.align_rows(offset, name, rows), name).copy()
        if shape is not None:
            shape = tuple(inputs.as_count(each, "shape") for each in np.ravel(shape).tolist())
        if isinstance(A, Block):
            return cls(A.matrix, offset, shape or A.shape, owner, A.name)
        matrix = read_matrix(A, f"the operator A of {owner}")
        labels = None if rows is None else tuple(rows)
        return cls(matrix, offset, shape, owner, None, labels, inputs.get_column_labels(A))

    @classmethod
    def from_reshape(cls, size: int, shape: Shape) -> Self:
        """The map that only reshapes `size` coefficients."""
        return cls(make_selection(np.arange(size), size), shape=shape, text="")

    def fit_to(self, input_shape: Shape, labels: Index) -> Self:
        """The checked map, with a data frame's columns in the order of `labels`."""
        self.get_output_shape(input_shape)
        columns = self.column_labels if self.matrix.shape[1] == input_shape[0] else None
        if labels is None or columns is None or columns == tuple(range(len(columns))):
            return self
        positions = dict(zip(columns, range(len(columns)), strict=True))
        order = inputs.align_columns(positions, f"the operator A of {self.owner}", labels)
        return replace(self, matrix=self.matrix[:, order], column_labels=None)

    def get_output_shape(self, input_shape: Shape) -> Shape:
        """The shape of the result. Raises `ValueError` if the shapes do not match."""
        row_count, column_count = self.matrix.shape
        size = math.prod(input_shape)
        if column_count not in (input_shape[0], size):
            expected = " or ".join(map(str, dict.fromkeys([input_shape[0], size])))
            raise ValueError(
                f"the operator A of {self.owner} has {column_count} columns but the coefficients "
                f"have shape {input_shape}; pass one with {expected} columns"
            )
        shape = (row_count, *input_shape[1:]) if column_count == input_shape[0] else (row_count,)
        if self.shape is not None and math.prod(self.shape) != math.prod(shape):
            raise ValueError(
                f"{self.owner} takes shape {self.shape} but its operator A gives shape {shape}; "
                "pass an operator or a shape with as many entries"
            )
        shape = self.shape or shape
        if self.offset is not None and self.offset.shape not in ((), shape, (math.prod(shape),)):
            raise ValueError(
                f"the offset of {self.owner} has shape {self.offset.shape}; "
                f"pass a number or an array of shape {shape}"
            )
        return shape

    def _get_flat_offset(self) -> Array | float:
        return 0.0 if self.offset is None else self.offset.ravel()

    def evaluate(self, coef: Array) -> Array:
        """The map at `coef`."""
        product = np.ravel(self.matrix @ np.reshape(coef, (self.matrix.shape[1], -1)))
        return (product + self._get_flat_offset()).reshape(self.get_output_shape(np.shape(coef)))

    def get_magnitude(self, coef: Array) -> float:
        """The typical size of the summands of an entry of the result, which may cancel."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (self.matrix.shape[1], 2))
        largest = np.abs(self.matrix @ signs).max() * np.abs(coef).max()
        return float(largest + np.max(np.abs(self._get_flat_offset())))

    def apply_to_map(self, coef: AffineMap) -> AffineMap:
        """The map after `coef`."""
        product = multiply_map(coef, self.matrix, coef.row_count // self.matrix.shape[1])
        return product.shift(self._get_flat_offset())

    def apply_to_expression(self, coef: Expression) -> Expression:
        """The map as a cvxpy expression. Raises `MemoryError` for a large matrix-free one."""
        import cvxpy as cp

        shape = self.get_output_shape(coef.shape)
        columns = cp.reshape(coef, (self.matrix.shape[1], -1), order="C")
        product = cp.reshape(self._materialize() @ columns, shape, order="C")
        if self.offset is None:
            return product
        return product + (self.offset.reshape(shape) if self.offset.ndim else self.offset)

    def _materialize(self) -> Array | sparse.sparray:
        if not is_matrix_free(self.matrix):
            return self.matrix
        row_count, column_count = self.matrix.shape
        if row_count * column_count > MAX_MATERIALIZED_ENTRIES:
            raise MemoryError(
                f"the cvxpy form of {self.owner} needs its {row_count:,} × {column_count:,} "
                f"operator as an array, past the limit of {MAX_MATERIALIZED_ENTRIES:,} entries; "
                "use the native solver, or pass a sparse matrix"
            )
        batches = [
            self.matrix @ np.eye(column_count, min(_BATCH_COLUMNS, column_count - first), -first)
            for first in range(0, column_count, _BATCH_COLUMNS)
        ]
        return sparse.csr_array(np.hstack(batches))

    def format(self, symbol: str) -> str:
        """The text for the map at `symbol`."""
        text = f"A{symbol}" if self.text is None else self.text or symbol
        if self.offset is not None:
            text += " + c"
        return f"({text})" if " " in text else text
