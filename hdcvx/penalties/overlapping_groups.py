"""The group lasso with groups that may overlap."""

import copy
import math
from collections.abc import Hashable, Iterable
from typing import Self

import numpy as np

from hdcvx._utils.inputs import (
    as_weights,
)
from hdcvx._utils.types import MatrixLike
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import make_selection
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.mapped_norm import GroupLayout, MappedGroupNorm


class OverlappingGroups(MappedGroupNorm):
    """Σ_g w_g ‖b_g‖₂. The zeros of a fit are a union of groups.

    Args:
        groups: For each group, the indices of its coefficients in C order, or their column names.
        weights: A positive number, or one for each group; √|g| by default.

    Raises:
        ValueError: If a group is empty or repeats a member, or a weight is not positive.
    """

    def __init__(
        self, groups: Iterable[Iterable[Hashable]], weights: MatrixLike | None = None
    ) -> None:
        given = list(groups)
        if not given or any(isinstance(g, str) or not isinstance(g, Iterable) for g in given):
            raise ValueError("groups of OverlappingGroups must be lists, such as [[0, 1], [1, 2]]")
        self.groups = [list(group) for group in given]
        if not all(group and len(set(group)) == len(group) for group in self.groups):
            raise ValueError(
                "a group of OverlappingGroups is empty or repeats a member; correct it"
            )
        self._sizes = np.array(list(map(len, self.groups)))
        self._labels: tuple[Hashable, ...] | None = None
        self.weights = np.sqrt(self._sizes)
        if weights is not None:
            self.weights = as_weights(weights, "weights of OverlappingGroups", len(given), "group")
        if not self.weights.all():
            raise ValueError("weights of OverlappingGroups has a zero; leave that group out")

    def fitted_to(self, data: DataFit) -> Self:
        fitted = copy.copy(self)
        fitted._labels = data.labels if len(data.shape) == 1 else None
        fitted.make_layout(data.shape)
        return fitted

    def formula(self, symbol: str) -> str:
        return f"λ Σ_g w_g‖({symbol})_g‖₂"

    def make_layout(self, shape: Shape) -> GroupLayout:
        size = math.prod(shape)
        members = [member for group in self.groups for member in group]
        by_label = {label: index for index, label in enumerate(self._labels or ())}
        is_named = any(member in by_label for member in members)
        positions: dict[Hashable, int] = by_label if is_named else {i: i for i in range(size)}
        if unknown := [member for member in members if member not in positions]:
            raise ValueError(
                f"groups of OverlappingGroups has the member {unknown[0]!r}; pass indices from 0 "
                f"to {size - 1}, or the column names of a data frame"
            )
        indices = np.array([positions[member] for member in members])
        return GroupLayout(make_selection(indices, size), GroupNorm(self._sizes, self.weights))
