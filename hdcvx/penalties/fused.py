"""The penalty of the fused lasso and of trend filtering."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array, as_array, as_number, as_sparse, is_sparse
from hdcvx._utils.types import Expression, SparseArray
from hdcvx.functions.collector import Collector
from hdcvx.functions.composed_prox import solve_composed_prox
from hdcvx.functions.piecewise import L1Norm
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.differences import (
    Differences,
    GraphLike,
    make_lattice,
    recognize_structure,
)
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import Penalty, add_weighted_l1

type CaptureDual = Callable[[str, Expression], Expression]
"""Returns an equal expression, whose dual the conic solver records under the given name."""


def _ignore_dual(name: str, expression: Expression) -> Expression:
    return expression


class Fused(Penalty):
    """λ‖Dθ‖₁ + sparsity·‖θ‖₁, with θ flattened in C order.

    Args:
        D: A dense or sparse matrix or a networkx graph. It defaults to the chain of a vector, or
            the grid of an image or volume.
        sparsity: The factor of ‖θ‖₁.

    Raises:
        ValueError: If `sparsity` is negative, or `D` is not a finite matrix.
    """

    differences: Differences
    keeps_data_form = True

    def __init__(self, D: GraphLike | Differences | None = None, sparsity: float = 0.0) -> None:
        self.sparsity = as_number(sparsity, "sparsity")
        self._uses_default_lattice = D is None
        if D is not None:
            self.differences = (
                D if isinstance(D, Differences) else recognize_structure(_read_difference_matrix(D))
            )

    def fitted_to(self, data: DataFit) -> Fused:
        size = math.prod(data.shape)
        if self._uses_default_lattice:
            fitted = copy.copy(self)
            fitted.differences = make_lattice(data.shape)
            fitted._uses_default_lattice = False
            return fitted
        if self.differences.size != size:
            raise ValueError(
                f"D has {self.differences.size} columns but there are {size} coefficients; pass "
                f"one column for each, for example with hd.operators.incidence(edges, {size})"
            )
        return self

    def formula(self, symbol: str) -> str:
        return f"λ‖D{symbol}‖₁" + (f" + {self.sparsity:g}‖{symbol}‖₁" if self.sparsity else "")

    def value(self, coef: Array) -> float:
        magnitudes = np.abs(self.differences.apply(coef.ravel()))
        return float(np.sum(self.differences.weight * magnitudes))

    def total(self, coef: Array, lam: float) -> float:
        return super().total(coef, lam) + self.sparsity * float(np.abs(coef).sum())

    def prox(self, coef: Array, step: float) -> Array:
        """The prox of `value`, which leaves out the part that λ does not multiply."""
        norm = L1Norm(self.differences.rows, step * self.differences.weight)
        return solve_composed_prox(norm, self.differences.matrix, coef)

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        if self.differences.rows:
            weights = np.broadcast_to(lam * self.differences.weight, self.differences.rows)
            add_weighted_l1(collector, coef.multiply(self.differences.matrix), weights)
        add_weighted_l1(collector, coef, np.full(coef.row_count, self.sparsity))

    def cvxpy(self, coef: Expression, capture_dual: CaptureDual = _ignore_dual) -> Expression:
        import cvxpy as cp

        if self.differences.rows == 0:
            return cp.Constant(0.0)
        steps = capture_dual("steps", self.differences.matrix @ cp.vec(coef, order="C"))
        return cp.norm1(cp.multiply(np.broadcast_to(self.differences.weight, steps.shape), steps))

    def cvxpy_total(
        self, coef: Expression, lam: Expression | float, capture_dual: CaptureDual = _ignore_dual
    ) -> Expression:
        import cvxpy as cp

        # A subclass's `cvxpy` need not take `capture_dual`.
        is_captured = capture_dual is not _ignore_dual
        total = lam * (self.cvxpy(coef, capture_dual) if is_captured else self.cvxpy(coef))
        if self.sparsity:
            total += self.sparsity * cp.norm1(capture_dual("entries", cp.vec(coef, order="C")))
        return total


def _read_difference_matrix(D: Any) -> SparseArray:
    import scipy.sparse as sp

    if hasattr(D, "nodes") and hasattr(D, "edges"):
        from hdcvx.operators.builders import incidence

        return incidence(D)
    shape = np.shape(D)
    if len(shape) == 2 and shape[0] == 0:
        return sp.csr_array(shape)
    if not is_sparse(D):
        return sp.csr_array(as_array(D, "D", 2))
    return as_sparse(D, "D").tocsr()
