"""The penalties that select columns, for several responses or classes."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.sparsity import Sparsity

_COLUMN_ATTRIBUTES = (
    "l1",
    "ridge",
    "factors",
    "_inverse_factors",
    "codes",
    "scales",
    "_knot_factors",
)


def applies_by_row(penalty: Penalty, data: DataFit) -> bool:
    """Whether a penalty has one setting for each column of X, and `data` has several outputs."""
    if not (isinstance(data, MultiRegression) and isinstance(penalty, Sparsity)):
        return False
    settings = penalty.weights, getattr(penalty, "groups", None)
    return all(
        isinstance(each, Mapping) or np.asarray(each, dtype=object).ndim < 2 for each in settings
    )


class RowSparsity[S: Sparsity = Sparsity](Penalty):
    """A penalty on the columns of X, applied to the rows of B.

    A group holds its columns' rows, and keeps the factor √|g| of its count of columns. Once
    fitted, `by_column` is the penalty on one output, and `flat` that on B flattened in C order.
    """

    flat: S

    def __init__(self, penalty: S) -> None:
        self.by_column = penalty
        self.convex = penalty.convex

    @property
    def standardize(self) -> bool | None:
        """The setting of `by_column`."""
        return self.by_column.standardize

    def _get_name(self) -> str:
        return self.by_column._get_name()

    def fitted_to(self, data: DataFit) -> Self:
        if not isinstance(data, MultiRegression):
            raise ValueError("the penalty belongs to a problem with several outputs; make another")
        fitted = copy.copy(self)
        # An override of `fitted_to` may read the response or the shape, which `base` lacks.
        fitted.by_column = Sparsity.fitted_to(self.by_column, data.base)
        flat = copy.copy(fitted.by_column)
        count = data.shape[1]
        for name in _COLUMN_ATTRIBUTES:
            if (values := getattr(flat, name, None)) is not None:
                setattr(flat, name, np.repeat(values, count))
        for name in ("unpenalized_indices", "fixed_zero_indices"):
            setattr(flat, name, (count * getattr(flat, name)[:, None] + np.arange(count)).ravel())
        if isinstance(flat, GroupNorms):
            flat._index_groups()
        fitted.by_column._adjust_flat(flat, data)
        fitted.flat = flat
        return fitted

    def formula(self, symbol: str) -> str:
        return self.by_column.formula(symbol)

    def value(self, coef: Array) -> float:
        return self.flat.value(coef.ravel())

    def total(self, coef: Array, lam: float) -> float:
        return self.flat.total(coef.ravel(), lam)

    def prox(self, coef: Array, step: float) -> Array:
        return self.flat.prox(coef.ravel(), step).reshape(coef.shape)

    def conjugate(self, dual: Array) -> float:
        return self.flat.conjugate(dual.ravel())

    def cvxpy(self, coef: Expression) -> Expression:
        return self.flat.cvxpy(coef.flatten(order="C"))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return self.flat.constraints(coef.flatten(order="C"), lam)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self.flat.decompose(collector, coef, (coef.row_count,), lam)
