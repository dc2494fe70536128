"""What every data-fit term provides."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses.arithmetic import Arithmetic, Multiplier
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.block import Block
from hdcvx.operators.linear_map import LinearMap
from hdcvx.symbolic.expressions import evaluate_constant


class DataFit(Arithmetic["DataFit"]):
    """The part of an objective that holds the data.

    A subclass needs `shape`, and either `cvxpy` or both `value` and `gradient`. Terms of one
    shape combine with `+`, with `*` by a non-negative number, and with `compose`.
    """

    shape: tuple[int, ...]
    """The shape of the coefficients."""
    symmetric = False
    stores_coefficients = True
    """False where a fit is kept in a compact form until its `coef` is read."""
    labels: tuple[Hashable, ...] | None = None
    """Names along the first axis of the coefficients."""
    index: Index = None
    """The labels of the samples."""
    exclusive_pair: str | None = None
    """A key shared with the one penalty that this term is defined with, if there is one."""
    carries_response_offset = False
    """Whether the coefficients shift with y, so that their size is no scale for the penalty."""
    symbol = "b"
    formula = "loss(b)"

    @property
    def size(self) -> int:
        """The approximate number of entries in the cvxpy form."""
        return int(np.prod(self.shape))

    def cvxpy(self, coef: Expression) -> Expression:
        """The term as a convex cvxpy expression. It may introduce auxiliary variables.

        Args:
            coef: The coefficients.

        Returns:
            A scalar expression.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no cvxpy form")

    def value(self, coef: Array) -> float:
        """The term at `coef`, with the best intercept.

        Args:
            coef: The coefficients.

        Returns:
            The value, which may be inf.
        """
        import cvxpy as cp

        return float(evaluate_constant(self.cvxpy(cp.Constant(coef))))

    def gradient(self, coef: Array) -> Array:
        """The gradient of a smooth term.

        Args:
            coef: The coefficients.

        Returns:
            An array of the shape of `coef`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def compose(
        self,
        A: MatrixLike | Block,
        offset: MatrixLike | None = None,
        *,
        shape: tuple[int, ...] | None = None,
    ) -> DataFit:
        """The term at Ax + offset, as a function of new coefficients x.

        Args:
            A: An array, sparse matrix, data frame, SciPy `LinearOperator` or block. It has one
                row for each of the term's coefficients, flattened in C order, or for each row of
                a matrix of them.
            offset: A number, or an array of the term's shape.
            shape: The shape of x, where it is not the one that `A` implies.

        Returns:
            A new data term.

        Raises:
            ValueError: If the shapes do not match, or an entry is not finite.
        """
        from hdcvx.losses.algebra import ComposedData

        return ComposedData(
            self, LinearMap.from_arguments(A, offset, None, self._get_name()), shape
        )

    def __add__(self, other: DataFit) -> DataFit:
        from hdcvx.losses.algebra import DataSum

        return DataSum([self, other]) if isinstance(other, DataFit) else NotImplemented

    def _scale(self, multiplier: Multiplier) -> DataFit:
        from hdcvx.losses.algebra import ScaledData

        return ScaledData(self, multiplier)

    def best_intercept(self, coef: Array) -> float:
        """The intercept that is optimal at `coef`, or 0 if there is none.

        Args:
            coef: The coefficients.

        Returns:
            The intercept, in the user's units.
        """
        return 0.0

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        """Add the term to a composite problem, by default through its cvxpy form."""
        collector.add_cvxpy(lambda variable: (self.cvxpy(variable), []), coef, self.shape)

    def get_axis_labels(self) -> tuple[Index, Index]:
        """The labels along the first two axes of the coefficients."""
        return self.labels, self.labels

    def get_settings(self) -> dict[str, object]:
        """The keywords that `cross_validate(grid=)` can vary, with their values."""
        return {}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The same data with other values for some keys of `get_settings`."""
        return self

    def to_standard_form(self) -> DataFit:
        """The same function in the form that generic solvers take."""
        return self

    def capture_parameters(self) -> Self:
        """The term with its cvxpy parameters fixed at their values; itself if it has none."""
        return self
