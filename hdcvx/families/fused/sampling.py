"""Where a series was sampled, including positions that repeat."""

import copy
from typing import NamedTuple

import numpy as np

from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array, align_rows, as_count
from hdcvx._utils.inputs.frames import is_pandas
from hdcvx._utils.inputs.positions import get_sample_positions
from hdcvx._utils.types import Index, MatrixLike
from hdcvx.families.fused.interpolation import is_temporal
from hdcvx.operators.differences import Differences, make_polynomial_differences
from hdcvx.penalties.fused import Fused
from hdcvx.penalties.group_fused import GroupFused

MAX_ORDER = 3


class Repeats(NamedTuple):
    """The distinct positions in increasing order, and the index among them of each row."""

    x: Index
    nodes: Array


def find_repeats(x: MatrixLike | None, index: Index, row_count: int) -> Repeats | None:
    """The repeats in `x`, or else among the dates of `index`; None if there are none."""
    if x is None and not is_temporal(index):
        return None
    source = index if x is None else align_rows(x, "x", index, "y")
    if np.shape(source) not in ((row_count,), (row_count, 1)):
        return None  # `get_sample_positions` reports the shape.
    if is_pandas(source) and source.ndim == 1:
        if getattr(source, "is_unique", False):
            return None
        nodes, distinct = import_optional("pandas", "pandas").factorize(source, sort=True)
        missing_mask = nodes < 0
    else:
        values = np.ravel(source)
        if values.dtype == object:
            missing_mask = np.array([value is None or value != value for value in values])
        else:
            missing_mask = values != values
        present = values[~missing_mask]
        if values.dtype.kind in "SU" or (present[1:] > present[:-1]).all():
            return None
        distinct, nodes = np.unique(present, return_inverse=True)
    if len(distinct) == row_count - missing_mask.sum():
        return None
    if missing_mask.any():
        name = "the index of y" if x is None else "x"
        raise ValueError(
            f"{name} has a missing value at position {missing_mask.argmax()}; drop that row"
        )
    return Repeats(distinct, nodes)


def make_penalty(
    differences: Differences, column_count: int, isotropic: bool = False
) -> Fused | GroupFused:
    """‖Dθ‖₁, or its grouped form for several columns or an isotropic grid."""
    if column_count == 1 and not isotropic:
        return Fused(differences)
    if not (differences.rows and differences.weight.any()):
        raise ValueError(
            f"y has {differences.size} positions and no difference to penalise; pass more rows, "
            "a lower order, or a D with a non-zero row"
        )
    return GroupFused(differences, column_count, isotropic)


class Sampling:
    """The positions of a series, from which a trend filter of any order can be built."""

    labels: Index

    def __init__(
        self, x: MatrixLike | None, index: Index, missing_mask: Array, column_count: int
    ) -> None:
        self.x = copy.copy(x)
        self.index = index
        self.missing_mask = missing_mask
        self.column_count = column_count

    def make_penalty(self, order: int) -> Fused | GroupFused:
        order = as_count(order, "order", low=0)
        if order > MAX_ORDER:
            raise ValueError(
                f"order is {order}; pass 0 to {MAX_ORDER}, or give fused_lasso the matrix "
                f"hd.operators.difference(n, {order + 1})"
            )
        mask = self.missing_mask.copy()
        if order > 1:  # There a sample inserted between two others would change the fit.
            mask[mask.argmin() : mask.size - mask[::-1].argmin()] = False
        positions, time_unit, self.labels = get_sample_positions(self.x, self.index, mask)
        differences = make_polynomial_differences(mask.size, order, positions, time_unit)
        return make_penalty(differences, self.column_count)
