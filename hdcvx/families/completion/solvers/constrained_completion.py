"""Matrix completion under bounds and linear constraints, by a primal–dual method.

Each step shrinks the singular values of a dense matrix, so every iterate has an exact rank, then
updates one multiplier for each entry and each constraint (Chambolle and Pock, 2011). After each
round the primal and dual step lengths are rebalanced by how far each side has moved. An intercept
is one more primal variable, with no penalty.
"""

from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.losses.observed import Observed
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.operators.spectral import compute_operator_norm
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import Scaling

MAX_ENTRIES = 4_000_000
STEPS_PER_ROUND = 25
MAX_ROUNDS = 800
RELAXATION = 1.7


class PrimalDual(Solver[Observed, NuclearNorm]):
    method = "primal–dual steps with a dense singular value decomposition in each"

    def declines(self, model: Model[Observed, NuclearNorm]) -> str | None:
        if model.affine is None or model.has_general_terms:
            return "it is for bounds and linear constraints alone"
        if model.data.shape[0] * model.data.shape[1] > MAX_ENTRIES:
            return f"with constraints it works on the dense matrix, up to {MAX_ENTRIES:,} entries"
        if model.penalty.intercept and not model.data.entries.values.size:
            return "with constraints and an intercept it needs an observed entry"
        return None if model.lam != 0 else "with constraints it needs lam > 0"

    def solve(self, model: Model[Observed, NuclearNorm], request: Request) -> Point:
        state = _PrimalDualState(model, request.start)
        for round_count in range(1, MAX_ROUNDS + 1):
            point = state.run_round(request)
            certificate = request.certify(model, point)
            if certificate.meets(request.tol) or request.expired:
                break
            if round_count == 20 and state.rhs.size and not certificate.feasible:
                find_feasible_point(
                    model, state.scaling, request.seconds_left
                )  # Raises if infeasible.
        if certificate.feasible:
            return point
        # Without convergence, feasibility takes priority over the exact rank.
        return replace(point, coef=state.affine.clip(np.asarray(point.coef)))


class _PrimalDualState:
    def __init__(self, model: Model[Observed, NuclearNorm], start: Point | None) -> None:
        data = model.data
        affine = model.affine
        assert affine is not None
        self.shape = data.shape
        self.lam = model.lam
        self.affine = affine
        targets = data.entries.to_dense(np.nan).ravel()
        self.observed = ~np.isnan(targets)
        self.targets = np.nan_to_num(targets)
        null_fit = data.get_null_fit(model.penalty.intercept)
        scale = float(np.abs(null_fit.residual.values).max(initial=0.0)) or 1.0
        self.scaling = Scaling(scale, offset=null_fit.intercept)
        # Rows of equal length, with operator norm one in all.
        self.row_scales = 1 / np.sqrt(affine.rows.power(2).sum(axis=1))
        rows = (affine.rows * self.row_scales[:, None]).tocsr()
        if affine.rhs.size:
            norm = compute_operator_norm(
                Entries.from_rows(rows.shape, rows.indptr, rows.indices, rows.data)
            )
            rows = rows / norm
            self.row_scales = self.row_scales / norm
        self.rows = rows
        self.rhs = affine.rhs * self.row_scales
        self.adjoint_rows = rows.T.tocsr()
        fit = null_fit.coef if start is None else model.penalty.factorize(start.coef)
        self.matrix = np.asarray(replace(fit, intercept=0.0)).ravel()
        self.intercept = fit.intercept
        self.has_intercept = model.penalty.intercept
        self.duals = np.zeros(targets.size + self.rhs.size)
        self.step_ratio = 0.3

    def run_round(self, request: Request) -> Point:
        size = self.matrix.size
        first_matrix = self.matrix
        first_duals = self.duals
        base_step = 0.99 / np.sqrt((1 + bool(self.rhs.size)) * (1 + self.has_intercept))
        primal_step = base_step / self.step_ratio
        dual_step = base_step * self.step_ratio
        for _ in range(STEPS_PER_ROUND):
            gradient = self.duals[:size] + self.adjoint_rows @ self.duals[size:]
            trial = (self.matrix - primal_step * gradient).reshape(self.shape)
            fit = LowRank.from_matrix(trial).shrink(primal_step * self.lam)
            matrix = np.asarray(fit).ravel()
            intercept = self.intercept - self.has_intercept * primal_step * gradient.mean()
            extrapolated = 2 * matrix - self.matrix + (2 * intercept - self.intercept)
            duals = self._update_duals(extrapolated, dual_step)
            self.intercept += RELAXATION * (intercept - self.intercept)
            self.matrix = self.matrix + RELAXATION * (matrix - self.matrix)
            self.duals = self.duals + RELAXATION * (duals - self.duals)
            if request.expired:
                break
        primal, dual = map(np.linalg.norm, (self.matrix - first_matrix, self.duals - first_duals))
        if primal > 0 and dual > 0:
            self.step_ratio = float(
                np.clip(self.step_ratio**0.7 * (dual / primal) ** 0.3, 1e-8, 1e4)
            )
        fit = replace(fit, intercept=float(intercept))
        return Point(fit, duals[:size], duals[size:] * self.row_scales)

    def _update_duals(self, matrix: Array, step: float) -> Array:
        """The next multipliers: of the entries, for the loss and the bounds, and of the rows."""
        shifted = matrix + self.duals[: matrix.size] / step
        nearest = np.where(self.observed, (self.targets + step * shifted) / (1 + step), shifted)
        row_dual = self.duals[matrix.size :] + step * (self.rows @ matrix - self.rhs)
        row_dual[self.affine.equality_count :] = np.maximum(
            row_dual[self.affine.equality_count :], 0.0
        )
        return np.concatenate([step * (shifted - self.affine.clip(nearest)), row_dual])
