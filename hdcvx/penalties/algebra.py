"""Sums, multiples and compositions of penalties."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array, as_array
from hdcvx._utils.types import Constraint, Expression, Index
from hdcvx.functions.collector import Collector
from hdcvx.losses.adapter import adapt_term, get_source
from hdcvx.losses.algebra import format_in_symbol
from hdcvx.losses.arithmetic import (
    Multiplier,
    format_product,
    get_multiplier_value,
    multiply_value,
)
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import LinearMap, Shape
from hdcvx.penalties.base import FEASIBILITY_RTOL, Penalty
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.row_sparsity import RowSparsity, applies_by_row
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.penalties.user_penalty import UserPenalty
from hdcvx.symbolic.affine import get_feasibility_tolerance


class _Argument(DataFit):
    """What a composed penalty is fitted to: the shape and labels of its operator's output."""

    def __init__(self, shape: Shape, labels: Index) -> None:
        self.shape = shape
        self.labels = labels if labels is not None and len(labels) == shape[0] else None


def fit_penalty(penalty: Penalty, data: DataFit) -> Penalty:
    """A penalty of a built-in type, fitted to `data`."""
    if len(data.shape) != 1 and isinstance(source := get_source(penalty), Sparsity):
        if applies_by_row(source, data):
            return RowSparsity(source).fitted_to(data)
        penalty = _flatten(source, data.shape)
    return adapt_term(penalty, UserPenalty).fitted_to(data)


def _flatten(penalty: Sparsity, shape: Shape) -> Penalty:
    """A penalty for vectors, on all the entries of an array. A vector setting is for its rows."""

    def flatten_setting(values: Array, name: str) -> Array:
        if values.shape not in (shape, shape[:1]):
            raise ValueError(
                f"{name} of {penalty._get_name()} has shape {values.shape}; pass one of shape "
                f"{shape}, or one entry for each row"
            )
        return np.repeat(values, size // values.size)

    size = int(np.prod(shape))
    flat = copy.copy(penalty)
    if penalty.weights is not None and not np.isscalar(penalty.weights):
        weights = as_array(penalty.weights, "weights", check_finite=False)
        flat.weights = flatten_setting(weights, "weights")
    if isinstance(flat, GroupNorms) and flat.groups is not None:
        flat.groups = flatten_setting(np.asarray(flat.groups, dtype=object), "groups")
    return ComposedPenalty(flat, LinearMap.from_reshape(size, (size,)))


class DerivedPenalty(Penalty):
    """A penalty built from `parts`. Its methods add up theirs."""

    def __init__(self, parts: Sequence[Penalty]) -> None:
        for part in parts:
            if not part.convex or part.exclusive_pair is not None:
                reason = "is defined only with its own data" if part.convex else "is not convex"
                raise TypeError(
                    f"{part._get_name()} {reason}, so it cannot be added, scaled or composed; "
                    "use it alone"
                )
        self.parts = tuple(parts)
        self.is_indicator = all(part.is_indicator for part in parts)

    def _get_name(self) -> str:
        return " + ".join(part._get_name() for part in self.parts)

    def _with_parts(self, parts: Sequence[Penalty]) -> Self:
        other = copy.copy(self)
        other.parts = tuple(parts)
        return other

    def fitted_to(self, data: DataFit) -> Self:
        return self._with_parts([fit_penalty(part, data) for part in self.parts])

    def capture_parameters(self) -> Self:
        parts = tuple(part.capture_parameters() for part in self.parts)
        return self if parts == self.parts else self._with_parts(parts)

    def formula(self, symbol: str) -> str:
        return " + ".join(filter(None, (part.formula(symbol) for part in self.parts)))

    def value(self, coef: Array) -> float:
        return sum(part.value(coef) for part in self.parts)

    def total(self, coef: Array, lam: float) -> float:
        return sum(part.total(coef, lam) for part in self.parts)

    def cvxpy(self, coef: Expression) -> Expression:
        return sum(part.cvxpy(coef) for part in self.parts)

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return sum(part.cvxpy_total(coef, lam) for part in self.parts)

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return [each for part in self.parts for each in part.constraints(coef, lam)]

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        violations, flags = zip(*(p.measure_violation(coef, lam) for p in self.parts), strict=True)
        return max(violations), all(flags)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        for part in self.parts:
            part.decompose(collector, coef, shape, lam)


class PenaltySum(DerivedPenalty):
    """The sum of penalties."""

    def __init__(self, parts: Sequence[Penalty]) -> None:
        groups = (part.parts if isinstance(part, PenaltySum) else [part] for part in parts)
        super().__init__([part for group in groups for part in group])

    @property
    def standardize(self) -> bool | None:
        """The setting of the first part that has one."""
        settings = (getattr(part, "standardize", None) for part in self.parts)
        return next((setting for setting in settings if setting is not None), None)

    def _compose(self, linear_map: LinearMap) -> Penalty:
        # Each indicator then knows the operator, which sets the scale of its violation.
        return PenaltySum([part._compose(linear_map) for part in self.parts])


class ScaledPenalty(DerivedPenalty):
    """A non-negative multiple of a penalty's whole term. Its constraints hold at 0 too."""

    def __init__(self, penalty: Penalty, multiplier: Multiplier) -> None:
        super().__init__([penalty])
        self.multiplier = multiplier

    def _compose(self, linear_map: LinearMap) -> Penalty:
        return ScaledPenalty(self.parts[0]._compose(linear_map), self.multiplier)

    def capture_parameters(self) -> Self:
        captured = super().capture_parameters()
        if not isinstance(self.multiplier, float):
            captured = copy.copy(captured)
            captured.multiplier = get_multiplier_value(self.multiplier)
        return captured

    def formula(self, symbol: str) -> str:
        return format_product(self.multiplier, super().formula(symbol))

    def value(self, coef: Array) -> float:
        return multiply_value(self.multiplier, super().value(coef))

    def total(self, coef: Array, lam: float) -> float:
        factor = get_multiplier_value(self.multiplier)
        return multiply_value(factor, super().total(coef, lam if factor else 0.0))

    def cvxpy(self, coef: Expression) -> Expression:
        return self.multiplier * super().cvxpy(coef)

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        if isinstance(self.multiplier, float) and not self.multiplier:
            return 0.0
        return self.multiplier * super().cvxpy_total(coef, lam)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        if factor := get_multiplier_value(self.multiplier):
            with collector.scale_additions(factor):
                super().decompose(collector, coef, shape, lam)
        else:
            collector.add_cvxpy(lambda each: (0.0, self.constraints(each, lam)), coef, shape)


class ComposedPenalty(DerivedPenalty):
    """A penalty at Ab + offset, as a function of b."""

    def __init__(self, penalty: Penalty, linear_map: LinearMap) -> None:
        super().__init__([penalty])
        self.map = linear_map

    def fitted_to(self, data: DataFit) -> Self:
        shape = self.map.get_output_shape(data.shape)
        fitted = super().fitted_to(_Argument(shape, self.map.row_labels))
        fitted.map = self.map.fit_to(data.shape, data.labels)
        return fitted

    def formula(self, symbol: str) -> str:
        return super().formula(self.map.format(symbol))

    def _is_within_set(self, coef: Array) -> bool:
        """Whether an indicator's violation is small beside the summands of Ab + offset."""
        if not self.is_indicator:
            return False
        violation, _ = super().measure_violation(self.map.evaluate(coef), 1.0)
        return violation <= FEASIBILITY_RTOL * self.map.get_magnitude(coef)

    def value(self, coef: Array) -> float:
        return 0.0 if self._is_within_set(coef) else super().value(self.map.evaluate(coef))

    def total(self, coef: Array, lam: float) -> float:
        return 0.0 if self._is_within_set(coef) else super().total(self.map.evaluate(coef), lam)

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        violation, holds = super().measure_violation(self.map.evaluate(coef), lam)
        return violation, holds or bool(
            violation <= get_feasibility_tolerance(self.map.get_magnitude(coef))
        )

    def cvxpy(self, coef: Expression) -> Expression:
        return super().cvxpy(self.map.apply_to_expression(coef))

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return super().cvxpy_total(self.map.apply_to_expression(coef), lam)

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return super().constraints(self.map.apply_to_expression(coef), lam)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        argument = self.map.apply_to_map(coef)
        super().decompose(collector, argument, self.map.get_output_shape(shape), lam)


class FixedTerm(Penalty):
    """A data term that is held with the penalty. λ does not multiply it."""

    def __init__(self, data: DataFit) -> None:
        self.data = data

    def capture_parameters(self) -> Self:
        data = self.data.capture_parameters()
        return self if data is self.data else type(self)(data)

    def formula(self, symbol: str) -> str:
        return format_in_symbol(self.data, symbol)

    def value(self, coef: Array) -> float:
        return 0.0

    def total(self, coef: Array, lam: float) -> float:
        return self.data.value(coef)

    def cvxpy(self, coef: Expression) -> Expression:
        return 0.0

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return self.data.cvxpy(coef)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        self.data.decompose(collector, coef)
