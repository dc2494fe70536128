"""The base of the sums of Euclidean norms whose groups share coefficients."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector
from hdcvx.functions.composed_prox import solve_composed_prox
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.function_penalty import flatten_expression


class GroupLayout(NamedTuple):
    """The penalty as `norm` of `matrix` times the flat coefficients."""

    matrix: sparse.csr_array
    norm: GroupNorm


class MappedGroupNorm(Penalty):
    """A group norm of a sparse map. The solver works on the group norm and its conjugate."""

    def make_layout(self, shape: Shape) -> GroupLayout:
        """The map and the norm for coefficients of `shape`."""
        raise NotImplementedError

    def value(self, coef: Array) -> float:
        matrix, norm = self.make_layout(np.shape(coef))
        return norm.value(matrix @ np.ravel(coef))

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        matrix, norm = self.make_layout(coef.shape)
        total = cp.Constant(0.0)
        for size in np.unique(norm.groups.sizes):
            mask = norm.groups.sizes == size
            rows = matrix[np.flatnonzero(norm.groups.expand(mask))] @ flatten_expression(coef)
            total += norm.weight[mask] @ cp.norm(cp.reshape(rows, (-1, size), order="C"), 2, axis=1)
        return total

    def prox(self, coef: Array, step: float) -> Array:
        matrix, norm = self.make_layout(np.shape(coef))
        return solve_composed_prox(norm.scale(step), matrix, coef)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        if lam:
            matrix, norm = self.make_layout(shape)
            collector.add(norm.scale(lam), coef.multiply_sparse(matrix))
