"""Several variables, stored side by side in one vector of coefficients."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array, as_array, as_count, as_number
from hdcvx.operators.affine import make_selection


@dataclass(frozen=True, eq=False)
class Block:
    """A variable from `make_blocks`, or a linear combination of those of one shape."""

    matrix: sparse.csr_array
    shape: tuple[int, ...]
    name: str
    __array_ufunc__ = None

    def get_value(self, coef: Array) -> Array:
        """Read the block from a fit's coefficients.

        Args:
            coef: The vector that holds every block.

        Returns:
            A new array of the block's shape.

        Raises:
            ValueError: If `coef` has the wrong length.
        """
        values = as_array(coef, "coef", 1)
        if len(values) != (size := self.matrix.shape[1]):
            raise ValueError(f"coef has {len(values)} entries; pass the {size} of fit.coef")
        return (self.matrix @ values).reshape(self.shape)

    def _combine(self, other: Block, sign: float, operator: str) -> Block:
        if not isinstance(other, Block):
            raise TypeError(f"a {type(other).__name__} is no block; pass it to compose as offset")
        if (self.shape, self.matrix.shape) != (other.shape, other.matrix.shape):
            raise ValueError(
                f"the blocks {self.name} and {other.name} have shapes {self.shape} and "
                f"{other.shape}; combine blocks of one shape, from one call of make_blocks"
            )
        name = f"{self.name} {operator} {other._format_operand() if sign < 0 else other.name}"
        return Block(self.matrix + sign * other.matrix, self.shape, name)

    def _format_operand(self) -> str:
        return f"({self.name})" if " " in self.name else self.name

    def __add__(self, other: Block) -> Block:
        return self._combine(other, 1.0, "+")

    def __sub__(self, other: Block) -> Block:
        return self._combine(other, -1.0, "−")

    def __mul__(self, factor: float) -> Block:
        factor = as_number(factor, f"the multiplier of {self.name}", low=-math.inf)
        matrix = factor * self.matrix
        matrix.eliminate_zeros()
        return Block(matrix, self.shape, f"{factor:g}·{self._format_operand()}")

    __rmul__ = __mul__

    def __neg__(self) -> Block:
        return -1 * self


def number_entries(shape: tuple[int, ...], symmetric: bool) -> Array:
    """An index from 0 for each entry of a variable; symmetric entries share one."""
    if not symmetric:
        return np.arange(math.prod(shape)).reshape(shape)
    side = shape[-1]
    upper = np.zeros((side, side), dtype=int)
    upper[np.triu_indices(side)] = np.arange(count := side * (side + 1) // 2)
    batches = np.arange(math.prod(shape[:-2])).reshape(*shape[:-2], 1, 1)
    return np.maximum(upper, upper.T) + count * batches


def make_blocks(*, symmetric: bool = False, **shapes: int | tuple[int, ...]) -> tuple[Block, ...]:
    """Declare several variables, to pass to the `compose` of the terms that use them.

    Args:
        symmetric: Whether every block is a symmetric matrix.
        **shapes: The shape of each block, by name.

    Returns:
        One block for each keyword, in order.

    Raises:
        ValueError: If there is no shape, a length is not positive, or a symmetric block is not
            square.

    Example:
        >>> low_rank, outliers = make_blocks(L=(2, 3), S=(2, 3))
        >>> (low_rank + outliers).get_value(np.ones(12)).tolist()
        [[2.0, 2.0, 2.0], [2.0, 2.0, 2.0]]
    """
    if not shapes:
        raise ValueError("make_blocks has no shapes; pass one keyword for each, such as L=(5, 5)")
    indices = {}
    size = 0
    for name, given in shapes.items():
        shape = tuple(as_count(each, f"a length of {name}") for each in np.ravel(given).tolist())
        if symmetric and (len(shape) != 2 or shape[0] != shape[1]):
            raise ValueError(f"{name} has shape {shape}; a symmetric block needs a square one")
        indices[name] = size + number_entries(shape, symmetric)
        size = int(indices[name].max()) + 1
    return tuple(
        Block(make_selection(each.ravel(), size), each.shape, name)
        for name, each in indices.items()
    )
