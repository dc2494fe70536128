"""Differences that are penalised in groups: across columns, or across the axes of an image."""

import functools

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.operators.differences import Differences, Graph
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.mapped_norm import GroupLayout, MappedGroupNorm


class GroupFused(MappedGroupNorm):
    """Σ_j ‖(DΘ)_j‖₂, where Θ has a row for each node and `column_count` columns.

    Args:
        differences: D, with at least one row of positive weight.
        column_count: The number of entries at each node.
        isotropic: Whether the edges that leave one node of a grid share a norm.
    """

    sparsity = 0.0

    def __init__(self, differences: Differences, column_count: int, isotropic: bool) -> None:
        self.differences = differences
        self.column_count = column_count
        self.isotropic = isotropic

    def formula(self, symbol: str) -> str:
        return f"λ Σ_j ‖({'∇' if self.isotropic else 'D'}{symbol})_j‖₂"

    @functools.cached_property
    def _layout(self) -> GroupLayout:
        differences = self.differences
        weights = np.broadcast_to(differences.weight, differences.rows)
        rows: Array = np.flatnonzero(weights)
        groups = rows
        if self.isotropic:
            assert isinstance(differences, Graph)
            groups = np.minimum(*differences.ends)[rows]
            rows = rows[np.argsort(groups, kind="stable")]
        _, sizes = np.unique(groups, return_counts=True)
        identity = sparse.eye_array(self.column_count)
        matrix = sparse.csr_array(sparse.kron(differences.matrix[rows], identity, format="csr"))
        norm = GroupNorm(sizes * self.column_count, weights[rows[np.cumsum(sizes) - 1]])
        return GroupLayout(matrix, norm)

    def make_layout(self, shape: Shape) -> GroupLayout:
        return self._layout
