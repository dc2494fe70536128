"""The structural interfaces of terms and operators. `Solver` and `Family` are base classes."""

from typing import Protocol, Self, runtime_checkable

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.losses.base import DataFit


@runtime_checkable
class Term(Protocol):
    """A function of the coefficients in an objective: a `DataFit` or a `Penalty`."""

    def cvxpy(self, coef: Expression, /) -> Expression:
        """The term as a convex cvxpy expression."""

    def value(self, coef: Array, /) -> float:
        """The term at `coef`."""

    def capture_parameters(self) -> Self:
        """The term with its cvxpy parameters fixed at their values; itself if it has none."""


@runtime_checkable
class LinearOperator(Protocol):
    """A matrix A that is known by its products, such as a design or a difference operator."""

    def apply(self, vector: Array, /) -> Array:
        """A·vector."""

    def apply_adjoint(self, vector: Array, /) -> Array:
        """Aᵀ·vector."""


@runtime_checkable
class Resampling(Protocol):
    """A data term that is a mean over samples. These methods give it cross-validation."""

    def get_sample_count(self) -> int:
        """The number of samples."""

    def select_samples(self, indices: Array, /) -> DataFit:
        """The same term on the samples at `indices`."""

    def score_samples(self, coef: Array, indices: Array, /) -> Array:
        """The loss of `coef` on each of the samples at `indices`."""
