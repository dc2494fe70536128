"""The quadratic step for penalties and bounds that act on each coefficient alone."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.families.regression.kernels.active_set import (
    ACTIVE_SET_STATE,
    BUDGET,
    ActiveSetWorkspace,
    solve_active_set,
)
from hdcvx.families.regression.kernels.coordinate import L1, LOWER, RIDGE, UPPER
from hdcvx.families.regression.kernels.group import GroupLayout
from hdcvx.families.regression.solvers.columns import DenseColumns
from hdcvx.families.regression.solvers.quadratic import (
    MAX_GRAM_SIDE,
    HessianTerm,
    Quadratic,
    QuadraticTask,
    enlarge_buffer,
)
from hdcvx.linalg.cholesky import JITTER
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1 as L1Penalty


class CoordinateQuadratic(Quadratic):
    """The active-set method on the Gram matrix; descent first where that matrix is expensive."""

    model: Model[Regression, L1Penalty]
    takes_bounds = True

    def __init__(
        self, model: Model[Regression, L1Penalty], columns: DenseColumns, request: Request
    ) -> None:
        super().__init__(model, columns, request)
        self._factor = np.empty((0, 0))
        self._order = np.empty(0, dtype=np.int64)
        self._states = np.zeros(1, ACTIVE_SET_STATE)
        self._state = self._states[0]

    def prefers_gram(self) -> bool:
        # One Gram matrix and one factor serve a whole least-squares path.
        is_reused = not self.is_reweighted and self.model.penalty.ridge is None
        if self.model.data.design.sparse:
            columns = self.columns.matrix
            is_reused &= self.is_on_path and columns.shape[0] ** 2 < 600**2 + 6 * columns.size
        return is_reused or super().prefers_gram()

    def reweight(self, weights: Array, hessian_term: HessianTerm | None = None) -> None:
        super().reweight(weights, hessian_term)
        self._state["factor_size"] = 0

    def update_columns(self, retained_indices: Array | None = None) -> None:
        super().update_columns(retained_indices)
        indices = self.columns.indices
        penalty = self.model.penalty
        affine = self.model.affine
        self.terms = terms = np.zeros((4, len(indices) + 1))
        terms[L1, 1:] = penalty.l1[indices]
        terms[LOWER] = -np.inf
        terms[UPPER] = np.inf
        if penalty.ridge is not None:
            terms[RIDGE, 1:] = penalty.ridge[indices]
        if affine is not None:
            terms[LOWER, 1:] = affine.lower[indices]
            terms[UPPER, 1:] = affine.upper[indices]
        self.groups = GroupLayout(
            np.arange(len(indices) + 2), terms[L1], np.zeros(len(indices) + 1)
        )
        if retained_indices is not None:
            factored = self._order[: int(self._state["factor_size"])]
            if np.isin(factored, retained_indices).all():
                factored[:] = np.searchsorted(retained_indices, factored)
            else:
                self._state["factor_size"] = 0

    def get_workspace(self) -> ActiveSetWorkspace:
        count = len(self.columns.indices) + 1
        size = int(self._state["factor_size"])
        if len(self._factor) < count:
            is_small = count < 100 and size == 0
            self._factor = (
                np.empty((count, count))
                if is_small
                else enlarge_buffer(self._factor, size, count, len(self.get_gram()))
            )
            self._order = np.concatenate(
                [self._order[:size], np.empty(len(self._factor), np.int64)]
            )
        return ActiveSetWorkspace(self._factor, self._order, self._states)

    def minimize(self, lams: Array, task: QuadraticTask) -> Array:
        coef, negative_gradient, rtol, rounding_scale, _ = task
        count = len(coef)
        out = np.empty((len(lams), count))
        completed_count = 0
        self.shift = None
        if self._gram_size < count and not self.prefers_gram():
            work = self._estimate_gram_cost() + count**3 / 60 + 3e5
            completed_count = self._run_descent(lams, task, out, work)
            if count > MAX_GRAM_SIDE:
                out[completed_count:] = coef
                completed_count = len(lams)
        while completed_count < len(lams):
            if self.request.expired:
                out[completed_count:] = coef
                break
            completed_count += solve_active_set(
                self.get_gram(), self.terms, lams[completed_count:], coef, negative_gradient,
                self.get_workspace(), out[completed_count:], rtol, rounding_scale, BUDGET,
            )  # fmt: skip
            if completed_count < len(lams) and self._state["needs_factor"]:
                self._compute_factor(lams[completed_count], coef)
        return out

    def _compute_factor(self, lam: float, coef: Array) -> None:
        terms = self.terms
        gram = self.get_gram()
        smooth_mask = (
            ((coef != 0) | (terms[L1] == 0)) & (terms[LOWER] < coef) & (coef < terms[UPPER])
        )
        active = np.flatnonzero(smooth_mask & (gram.diagonal()[: len(coef)] > 0))
        block = gram[active].take(active, axis=1)
        np.fill_diagonal(block, (block.diagonal() + lam * terms[RIDGE, active]) * (1 + JITTER))
        try:
            lower = self.factorize(np.linalg.cholesky, block.T)
        except np.linalg.LinAlgError:  # The kernel's own updates tolerate rounding in a pivot.
            self._state["factor_size"] = 0
        else:
            self._factor[: len(active), : len(active)] = lower.T
            self._order[: len(active)] = active
            self._state["factor_size"] = len(active)
            self._state["needs_factor"] = 0
