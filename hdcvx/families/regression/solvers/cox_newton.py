"""Proximal Newton steps for the Cox loss, whose Hessian in η is not diagonal."""

import functools

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.solvers.columns import FactoredHessian
from hdcvx.families.regression.solvers.newton_path import NewtonSubproblem
from hdcvx.families.regression.solvers.smooth import SmoothState
from hdcvx.losses import cox_kernels
from hdcvx.losses.cox import as_columns
from hdcvx.losses.cox_function import bound_fenchel_gap, evaluate_risk_sets
from hdcvx.losses.cox_regression import CoxRegression

MAX_SPARSE_FACTOR_ENTRIES = 30_000_000
"""Beyond this, sparse columns use the Hessian's diagonal bound, and so stay sparse."""


class CoxSubproblem(NewtonSubproblem):
    """The exact Hessian, through its factor on the working set."""

    data: CoxRegression
    _hessian_state: cox_kernels.RiskState

    @property
    def _stops_on_gap(self) -> bool:
        return self.quadratic.is_on_path and self.lagrangian is None

    def _update_hessian(self, state: SmoothState) -> None:
        data = self.data
        risk_sets = data.cox.risk_sets
        self._hessian_state = evaluate_risk_sets(risk_sets, data.add_offset(state.eta))
        entry_count = len(self.coef) * len(data.y)
        is_exact = not data.design.sparse or entry_count <= MAX_SPARSE_FACTOR_ENTRIES
        compute_factor = functools.partial(_factor_hessian, risk_sets.graph, self._hessian_state)
        factored = FactoredHessian(
            compute_factor, self._damping / 100 * float(data.weights @ data.y)
        )
        self.columns.factored = factored if is_exact else None
        super()._update_hessian(state)

    def _find_model_duals(
        self, state: SmoothState, new_state: SmoothState, shift: Array, max_gap: float
    ) -> Array | None:
        data = self.data
        risk_sets = data.cox.risk_sets
        if self.columns.factored is None:
            return None
        means = cox_kernels.compute_node_means(risk_sets.graph, self._hessian_state, shift[:, None])
        change = cox_kernels.multiply_hessian(risk_sets.graph, self._hessian_state, means)[:, 0]
        duals = state.duals + change * data.cox.inverse_weights
        # The diagonal bound on the Hessian gives a lower bound on the gap, at far less cost.
        expected = new_state.duals + data.y + 1e-300
        if (duals - new_state.duals) ** 2 / expected @ data.weights > max_gap:
            return None
        gap = bound_fenchel_gap(risk_sets, data.add_offset(new_state.eta), duals * data.weights)
        return duals if gap <= max_gap else None


def _factor_hessian(
    graph: cox_kernels.RiskGraph, state: cox_kernels.RiskState, columns: Array
) -> Array:
    return cox_kernels.compute_hessian_factor(graph, state, as_columns(columns))
