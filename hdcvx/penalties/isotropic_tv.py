"""Isotropic total variation."""

import math
from typing import Self

import numpy as np

from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import make_selection
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.mapped_norm import GroupLayout, MappedGroupNorm


class IsotropicTV(MappedGroupNorm):
    """Σ_pixels ‖∇θ‖₂, where ∇ takes forward differences along each axis, and is 0 at its end."""

    def fitted_to(self, data: DataFit) -> Self:
        if math.prod(data.shape) < 2:
            raise ValueError(f"IsotropicTV needs two or more entries, not shape {data.shape}")
        return self

    def formula(self, symbol: str) -> str:
        return f"λ Σ_i ‖(∇{symbol})_i‖₂"

    def make_layout(self, shape: Shape) -> GroupLayout:
        size = math.prod(shape)
        has_successor = np.array(shape) - 1 > np.indices(shape).reshape(len(shape), size).T
        pixels, axes = np.nonzero(has_successor)
        strides = size // np.cumprod(shape)
        matrix = make_selection(pixels + strides[axes], size) - make_selection(pixels, size)
        return GroupLayout(matrix, GroupNorm(has_successor.sum(axis=1)[:-1]))
