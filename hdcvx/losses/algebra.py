"""Sums, multiples and compositions of data terms."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index
from hdcvx.functions.collector import Collector
from hdcvx.losses.adapter import adapt_term, get_source
from hdcvx.losses.arithmetic import (
    Multiplier,
    format_product,
    get_multiplier_value,
    multiply_value,
)
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.losses.user_data import UserDataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import LinearMap


def _adapt_part(data: DataFit) -> DataFit:
    if data.exclusive_pair is not None:
        raise TypeError(
            f"{data._get_name()} is defined only with its own penalty, so it cannot be added, "
            "scaled or composed; use hd.losses.Regression or hd.losses.Signal"
        )
    return adapt_term(data, UserDataFit).to_standard_form()


def has_samples(data: DataFit) -> bool:
    """Whether a term is, or holds, a regression or a term with `select_samples`."""
    if isinstance(data, DerivedData):
        return any(map(has_samples, data.parts))
    return isinstance(data, Regression) or hasattr(get_source(data), "select_samples")


class DerivedData(DataFit):
    """A data term built from `parts`. It resamples the one part that has samples."""

    def __init__(self, parts: Sequence[DataFit]) -> None:
        self.parts = tuple(map(_adapt_part, parts))
        first = self.parts[0]
        self.shape = first.shape
        self.symbol = first.symbol
        self.index = first.index
        self.labels = next((part.labels for part in self.parts if part.labels is not None), None)
        self.symmetric = any(part.symmetric for part in self.parts)
        self.carries_response_offset = any(part.carries_response_offset for part in self.parts)

    def _get_name(self) -> str:
        return " + ".join(part._get_name() for part in self.parts)

    def _get_argument(self, coef: Array) -> Array:
        """The coefficients of the parts."""
        return coef

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, self.parts[0].get_axis_labels()[1]

    def best_intercept(self, coef: Array) -> float:
        """The intercept of the first part that has one. Each regression has its own."""
        intercepts = (part.best_intercept(self._get_argument(coef)) for part in self.parts)
        return next(filter(None, intercepts), 0.0)

    def _with_parts(self, parts: Sequence[DataFit]) -> Self:
        other = copy.copy(self)
        other.parts = tuple(parts)
        return other

    def capture_parameters(self) -> Self:
        parts = tuple(part.capture_parameters() for part in self.parts)
        return self if parts == self.parts else self._with_parts(parts)

    def _find_sampled_part(self) -> DataFit:
        sampled = list(filter(has_samples, self.parts))
        if len(sampled) != 1:
            raise ValueError(
                f"{self._get_name()} has {len(sampled)} parts with samples, and cross-validation "
                "needs exactly one; use select, or a DataFit that defines select_samples"
            )
        return sampled[0]

    def get_sample_count(self) -> int:
        """The number of samples."""
        part = self._find_sampled_part()
        return len(part.y) if isinstance(part, Regression) else part.get_sample_count()  # type: ignore[attr-defined]

    def select_samples(self, indices: Array) -> Self:
        """The same term on the samples at `indices`."""
        part = self._find_sampled_part()
        select = part.take_rows if isinstance(part, Regression) else part.select_samples  # type: ignore[attr-defined]
        subset = _adapt_part(select(indices))
        other = self._with_parts([subset if each is part else each for each in self.parts])
        other.index = subset.index
        return other

    def score_samples(self, coef: Array, indices: Array, training: Self | None = None) -> Array:
        """The loss of `coef` on the samples at `indices`, with the intercept of `training`."""
        part = self._find_sampled_part()
        trained = part if training is None else training._find_sampled_part()
        coef = self._get_argument(coef)
        if isinstance(part, DerivedData):
            return part.score_samples(coef, indices, trained)  # type: ignore[arg-type]
        if not isinstance(part, Regression):
            return part.score_samples(coef, indices)  # type: ignore[attr-defined]
        eta, _ = part.get_predictors(coef[None])
        eta += trained.best_intercept(coef) - part.best_intercept(coef)
        # A score need not be a sum over samples, so each sample gets the weighted mean.
        held_out = part.weights[indices]
        loss = part.get_row_loss(indices)
        score = loss.score(eta[:, indices], part.y[indices], held_out / (held_out.sum() or 1))
        return np.full(len(indices), score[0])


class DataSum(DerivedData):
    """The sum of data terms of one shape."""

    def __init__(self, parts: Sequence[DataFit]) -> None:
        groups = (part.parts if isinstance(part, DataSum) else [part] for part in parts)
        super().__init__([part for group in groups for part in group])
        for part in self.parts:
            if tuple(part.shape) != tuple(self.shape):
                raise ValueError(
                    f"{part._get_name()} has coefficients of shape {part.shape} but "
                    f"{self.parts[0]._get_name()} has {self.shape}; compose each with a block "
                    "from hd.operators.make_blocks"
                )
            if part.labels is not None and part.labels != self.labels:
                raise ValueError(
                    f"{part._get_name()} has other column labels than the terms before it in "
                    "the sum; give every table the same columns, in the same order"
                )

    @property
    def formula(self) -> str:  # type: ignore[override]
        return " + ".join(format_in_symbol(part, self.symbol) for part in self.parts)

    def value(self, coef: Array) -> float:
        return sum(part.value(coef) for part in self.parts)

    def cvxpy(self, coef: Expression) -> Expression:
        return sum(part.cvxpy(coef) for part in self.parts)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        for part in self.parts:
            part.decompose(collector, coef)


def format_in_symbol(data: DataFit, symbol: str) -> str:
    """The formula of `data` where its coefficients are written `symbol`."""
    return (
        data.formula if data.symbol == symbol else f"[{data.formula} at {data.symbol} = {symbol}]"
    )


class ScaledData(DerivedData):
    """A non-negative multiple of a data term."""

    def __init__(self, data: DataFit, multiplier: Multiplier) -> None:
        super().__init__([data])
        self.multiplier = multiplier

    @property
    def formula(self) -> str:  # type: ignore[override]
        return format_product(self.multiplier, self.parts[0].formula)

    def value(self, coef: Array) -> float:
        factor = get_multiplier_value(self.multiplier)
        return multiply_value(factor, self.parts[0].value(coef)) if factor else 0.0

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        is_zero = isinstance(self.multiplier, float) and not self.multiplier
        return 0 * cp.sum(coef) if is_zero else self.multiplier * self.parts[0].cvxpy(coef)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        if factor := get_multiplier_value(self.multiplier):
            with collector.scale_additions(factor):
                self.parts[0].decompose(collector, coef)

    def capture_parameters(self) -> Self:
        captured = super().capture_parameters()
        if not isinstance(self.multiplier, float):
            captured = copy.copy(captured)
            captured.multiplier = get_multiplier_value(self.multiplier)
        return captured


class ComposedData(DerivedData):
    """A data term at Ax + offset, as a function of x."""

    def __init__(self, data: DataFit, linear_map: LinearMap, shape: tuple[int, ...] | None) -> None:
        super().__init__([data])
        row_count, column_count = linear_map.matrix.shape
        if linear_map.shape not in (None, tuple(data.shape)):
            raise ValueError(
                f"{data._get_name()} takes shape {data.shape} but the block {linear_map.text} has "
                f"shape {linear_map.shape}; declare it with that shape"
            )
        self.map = replace(linear_map, shape=tuple(data.shape))
        acts_on_rows = row_count == data.shape[0] and linear_map.text is None
        default = (column_count, *data.shape[1:]) if acts_on_rows else (column_count,)
        self.shape = default if shape is None else tuple(np.ravel(shape).tolist())
        self.map.get_output_shape(self.shape)
        self.labels = self.map.column_labels if self.shape[0] == column_count else None
        self.symbol = "x"
        self.symmetric = False
        if data.symmetric:
            image = self.map.evaluate(np.random.default_rng(0).normal(size=self.shape))
            if np.abs(image - image.T).max() > 1e-10 * np.abs(image).max():
                raise ValueError(
                    f"{data._get_name()} takes a symmetric matrix, which its operator A does not "
                    "give; use hd.operators.make_blocks with symmetric=True"
                )

    @property
    def formula(self) -> str:  # type: ignore[override]
        return format_in_symbol(self.parts[0], self.map.format(self.symbol))

    @property
    def size(self) -> int:
        return super().size + getattr(self.map.matrix, "nnz", math.prod(self.map.matrix.shape))

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, None

    def _get_argument(self, coef: Array) -> Array:
        return self.map.evaluate(coef)

    def value(self, coef: Array) -> float:
        return self.parts[0].value(self.map.evaluate(coef))

    def cvxpy(self, coef: Expression) -> Expression:
        return self.parts[0].cvxpy(self.map.apply_to_expression(coef))

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        self.parts[0].decompose(collector, self.map.apply_to_map(coef))
