"""The penalty of the joint graphical lasso."""

import itertools
from typing import Literal, Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Expression
from hdcvx.families.graphical.kernels.coupling import compute_coupled_penalty
from hdcvx.families.graphical.stacked.penalty import StackPenalty
from hdcvx.families.graphical.stacked.scaled import (
    CoupledNorm,
    ScaledProblem,
    is_singular,
    make_unbounded_error,
)
from hdcvx.functions.collector import Collector
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.linear_map import Shape
from hdcvx.penalties.base import add_weighted_l1

type Coupling = Literal["group", "fused"]


class CoupledL1(StackPenalty):
    """λ Σ_k ‖Θ_k‖₁, plus `coupling_lam` times the coupling of each off-diagonal entry."""

    exclusive_pair = "joint_precision"

    def __init__(
        self,
        coupling: Coupling,
        coupling_lam: float | None,
        penalize_diagonal: bool,
        standardize: bool | None,
    ) -> None:
        if not isinstance(coupling, str) or coupling not in ("group", "fused"):
            raise ValueError(f"coupling is {coupling!r}; pass 'group' or 'fused'")
        weight = None if coupling_lam is None else as_number(coupling_lam, "coupling_lam")
        super().__init__(weight, penalize_diagonal, standardize)
        self.is_fused = coupling == "fused"

    def fitted_to(self, data: DataFit) -> Self:
        fitted = super().fitted_to(data)
        # Fusion then moves a group that differs from all the others as far as the ℓ1 norm does.
        fitted.default_ratio = 1 / max(len(fitted.S) - 1, 1) if self.is_fused else 1.0
        return fitted

    def make_norm(self, lam: float) -> CoupledNorm:
        """The weights of both terms."""
        coupling = self.get_second_lam(lam) * (1 - np.eye(self.S.shape[1]))
        return CoupledNorm(lam * self.matrix, coupling, self.is_fused)

    def make_scaled_problem(self, lam: float) -> ScaledProblem:
        problem = ScaledProblem(self.S, self.unit_factors, self.make_norm(lam))
        if lam == 0:
            if not self.second_lam and any(map(is_singular, problem.S)):
                raise make_unbounded_error()
            if self.is_fused and is_singular(problem.S.sum(axis=0)):
                raise make_unbounded_error()
        return problem

    def compute_second_term(self, coef: Array) -> float:
        weights = 1 - np.eye(self.S.shape[1])
        stack = np.ascontiguousarray(coef * self.unit_factors)
        return compute_coupled_penalty(stack, 0 * weights, weights, self.is_fused)

    def make_second_term(self, coef: Expression) -> Expression:
        import cvxpy as cp

        if self.S.shape[1] == 1:
            return cp.Constant(0.0)
        entries = [
            cp.vec(cp.upper_tri(cp.multiply(factors, coef[k])), order="C")
            for k, factors in enumerate(self.unit_factors)
        ]
        if not self.is_fused:
            return 2 * cp.sum(cp.norm(cp.vstack(entries), 2, axis=0))
        pairs = itertools.combinations(entries, 2)
        return 2 * sum((cp.norm1(first - second) for first, second in pairs), cp.Constant(0.0))

    def decompose(self, collector: Collector, coef: AffineMap, shape: Shape, lam: float) -> None:
        super().decompose(collector, coef, shape, lam)
        count, p, _ = shape
        if not (weight := 2 * self.get_second_lam(lam)) or p == 1:
            return
        scaled = coef.scale_rows(self.unit_factors.ravel())
        indices = np.arange(count * p * p).reshape(shape)[:, ~np.tri(p, dtype=bool)]
        if not self.is_fused:
            norms = GroupNorm(np.full(indices.shape[1], count), weight)
            collector.add(norms, scaled.take_rows(indices.T.ravel()))
            return
        first, second = (indices[each].ravel() for each in np.triu_indices(count, 1))
        differences = scaled.take_rows(first) + scaled.take_rows(second).scale_rows(-1.0)
        add_weighted_l1(collector, differences, np.full(len(first), weight))

    def formula(self, symbol: str) -> str:
        coupling = "Σ_k<l |Θ_kij − Θ_lij|" if self.is_fused else "‖Θ_·ij‖₂"
        return f"{self.format_l1_norm('Θ_kij')} + {self.format_second_lam()} Σ_i≠j {coupling}"
