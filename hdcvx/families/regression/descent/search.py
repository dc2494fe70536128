"""The outer loops: adding columns, and damped Newton steps on the loss."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.families.regression.descent.quadratic import MAX_GRAM_SIDE, Quadratic
from hdcvx.families.regression.models import RegressionModel, SparsityModel
from hdcvx.families.regression.solvers.columns import make_columns
from hdcvx.families.regression.solvers.initialization import SMALL_SIZE
from hdcvx.linalg.working_set import select_top_violators
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.penalties.sparsity import get_reciprocal

MIN_NEW_COLUMNS = 100
MAX_NEWTON_STEPS = 200
MAX_SWEEPS = 200_000
MAX_SWEEPS_PER_CALL = 200
"""The deadline is checked between calls."""
MIN_DAMPING = 1e-9
MAX_DENSIFIED_ENTRIES = 30_000_000
ROUNDING_RTOL = 1e-15
LOOSE_RTOL = 0.03
"""The tolerance on a working set that is known to lack columns."""


class RestrictedPenalty(Protocol):
    """A penalty at one λ, on the intercept followed by the columns of a working set."""

    factorization_count: int
    """The typical number of factorisations in `take_newton_step`."""

    def compute_value(self, coef: Array) -> float:
        """The whole term."""

    def measure_violation(self, coef: Array, negative_gradient: Array) -> float:
        """The largest violation of the first-order conditions, relative to λ."""

    def run_sweeps(self, quadratic: Quadratic, rtol: float, count: int) -> bool:
        """Take up to `count` first-order steps, and return whether they reached `rtol`."""

    def take_newton_step(self, quadratic: Quadratic) -> None:
        """Descend with the Hessian of the non-zero coefficients."""


class SearchState(NamedTuple):
    """A point, with what the search derives from it."""

    coef: Array
    """The intercept, and then the working set's coefficients."""
    eta: Array
    value: float
    duals: Array


def check_smoothness(model: RegressionModel) -> str | None:
    """Why the loss has no Newton model, or None if it has one."""
    loss = model.data.loss
    return None if loss.provides("gradient") else f"the loss {type(loss).__name__} is not smooth"


def compute_null_dual_norm(data: Regression) -> float:
    """The root mean square of the loss's derivative at the null fit."""
    eta, _ = data.get_predictors(np.zeros((1, *data.shape)))
    duals = data.loss.total_gradient(eta, data.y, data.weights)[0]
    return float(np.sqrt(duals**2 @ data.weights))


def minimize_quadratic(
    penalty: RestrictedPenalty,
    quadratic: Quadratic,
    norms: Array,
    rtol: float,
    request: Request,
    *,
    polish: bool,
) -> None:
    """Alternate sweeps and Newton steps, so that each takes about half of the time."""
    sweep_count = 0
    last_newton_sweep = 0
    while sweep_count < MAX_SWEEPS and not request.expired:
        cost = penalty.factorization_count * quadratic.estimate_newton_sweeps()
        if sweep_count - last_newton_sweep >= cost:
            penalty.take_newton_step(quadratic)
            last_newton_sweep = sweep_count
        count = int(min(cost + 2, MAX_SWEEPS_PER_CALL, 10 + sweep_count))
        previous = quadratic.coef.copy()
        if penalty.run_sweeps(quadratic, rtol, count):
            if polish:
                penalty.take_newton_step(quadratic)  # It is exact, at a negligible cost.
            return
        change, size = np.abs([quadratic.coef - previous, previous]) @ norms
        if change <= ROUNDING_RTOL * size:
            return
        sweep_count += count


class Search:
    """Minimises over a working set, to which columns are appended in order of their gradients."""

    def __init__(
        self,
        model: SparsityModel,
        request: Request,
        factors: Array,
        restrict: Callable[[float, Array], RestrictedPenalty],
    ) -> None:
        """`factors` scale the gradients, and `restrict` maps λ and columns to the penalty."""
        self.data = data = model.data
        self.penalty = model.penalty
        self.request = request
        self.restrict = restrict
        self.inverse_factors = get_reciprocal(factors) * (data.design.norms > 0)
        self.inverse_factors[self.penalty.fixed_zero_indices] = 0.0
        self.columns = make_columns(data)
        self.is_quadratic = type(data.loss) is Squared
        self.gram = np.empty((0, 0))
        self.gram_side = 0
        self.null_eta = data.get_predictors(np.zeros((1, *data.shape)))[0][0]
        self.state = self._evaluate(np.zeros(1))
        self.negative_gradient = self._compute_full_gradient()
        curvature = float(data.loss.curvature(self.null_eta, data.y) @ data.weights)
        self.null_curvature = curvature or 1.0
        free = self.penalty.unpenalized_indices
        self._add_columns(free[data.design.norms[free] > 0])

    def get_coefficients(self) -> Array:
        """The current point, with an entry for each column of X."""
        coef = np.zeros(self.data.shape)
        coef[self.columns.indices] = self.state.coef[1:]
        return coef

    def set_coefficients(self, coef: Array) -> None:
        """Start from `coef`, if that lowers the loss."""
        if self.data.value(coef) < self.state.value:
            self._add_columns(np.flatnonzero(coef * self.inverse_factors))
            values = coef[self.columns.indices]
            intercept = -values @ self.columns.get_means()
            self.state = self._evaluate(np.append(intercept, values))
            self.negative_gradient = self._compute_full_gradient()

    def estimate_lam(self) -> float:
        """The λ that bounds the current gradient; at the null fit, `lam_max`."""
        return float(self.penalty.compute_dual_norms(self.negative_gradient[None])[0])

    def restore(self, state: SearchState, negative_gradient: Array) -> None:
        """Return to an earlier point, and to its working set."""
        if len(state.coef) < len(self.state.coef):
            self.columns.retain(np.arange(len(state.coef)))
            self.gram_side = min(self.gram_side, len(state.coef))
        self.state = state
        self.negative_gradient = negative_gradient

    def solve(self, lam: float, rtol: float, screening_lam: float) -> None:
        """Descend to a stationary point, first adding the columns that enter at `screening_lam`."""
        entering, is_complete = self._find_violators(screening_lam)
        while not self.request.expired:
            self._add_columns(entering)
            was_complete = is_complete
            previous = self.state
            penalty = self.restrict(lam, self.columns.indices)
            self._solve_restricted(penalty, rtol if is_complete else max(rtol, LOOSE_RTOL))
            if self.state.eta is not previous.eta:
                self.negative_gradient = self._compute_full_gradient()
            entering, is_complete = self._find_violators(lam * (1 + rtol))
            if was_complete and not entering.size:
                return

    def _find_violators(self, lam: float) -> tuple[Array, bool]:
        """Columns outside the working set that enter at `lam`, and whether they are all of them."""
        scores = np.abs(self.negative_gradient) * self.inverse_factors
        scores *= self.penalty.find_entering_mask(self.negative_gradient, lam)
        scores[self.columns.indices] = 0.0
        limit = max(MIN_NEW_COLUMNS, int(np.count_nonzero(self.state.coef)))
        entering = select_top_violators(scores, 0.0, limit)
        # This order makes a local minimiser independent of the order of the columns of X.
        return entering[np.argsort(-scores[entering], kind="stable")], len(entering) < limit

    def _add_columns(self, indices: Array) -> None:
        if indices.size:
            self.columns.add(indices)
            coef = np.concatenate([self.state.coef, np.zeros(indices.size)])
            self.state = self.state._replace(coef=coef)

    def _evaluate(self, coef: Array) -> SearchState:
        data = self.data
        eta = self.null_eta + coef @ self.columns.matrix
        with np.errstate(over="ignore", invalid="ignore"):
            return SearchState(coef, eta, *data.loss.total_and_gradient(eta, data.y, data.weights))

    def _compute_full_gradient(self) -> Array:
        return self.data.design.apply_adjoint(self.state.duals * -self.data.weights)

    def _update_gram(self) -> Array | None:
        """A buffer that begins with the Gram matrix, if that makes sweeps cheaper."""
        side = len(self.state.coef)
        if side > min(MAX_GRAM_SIDE, 2 * self.columns.visit_cost):
            return None
        known = self.gram_side
        if side > len(self.gram):
            capacity = min(2 * side, MAX_GRAM_SIDE)
            buffer = np.empty((capacity, capacity))
            buffer[:known, :known] = self.gram[:known, :known]
            self.gram = buffer
        if known < side:
            block = self.columns.compute_gram(self.data.weights, known, side)
            self.gram[known:side, :side] = block
            self.gram[:known, known:side] = block[:, :known].T
            self.gram_side = side
        return self.gram

    def _compute_cox_gram(self, damping: float) -> Array | None:
        """The exact Hessian of a Cox loss, whose `curvature` is only a diagonal bound."""
        data = self.data
        matrix = self.columns.matrix
        if not isinstance(data, CoxRegression) or matrix.shape[0] > MAX_GRAM_SIDE:
            return None
        if not isinstance(matrix, np.ndarray):
            if matrix.shape[0] * matrix.shape[1] > MAX_DENSIFIED_ENTRIES:
                return None
            matrix = matrix.toarray()
        factor = data.cox.compute_hessian_factor(data.add_offset(self.state.eta), matrix.T)
        return factor.T @ factor + np.diag(damping * self.null_curvature * self.columns.norms**2)

    def _solve_restricted(self, penalty: RestrictedPenalty, rtol: float) -> None:
        """A line search cannot follow a concave penalty, so a failed step raises the damping."""
        data = self.data
        damping = MIN_DAMPING
        for _ in range(3 if self.is_quadratic else MAX_NEWTON_STEPS):
            state = self.state
            negative_gradient = self.columns.matrix @ (state.duals * -data.weights)
            violation = penalty.measure_violation(state.coef, negative_gradient)
            if violation <= rtol or self.request.expired:
                return
            row_weights = data.weights
            inner_rtol = rtol / 2
            if not self.is_quadratic:
                curvature = np.maximum(data.loss.curvature(state.eta, data.y), 0.0)
                row_weights = row_weights * (curvature + damping * self.null_curvature)
                inner_rtol = max(inner_rtol, 0.01 * min(violation, 1.0))
            gram = self._update_gram() if self.is_quadratic else self._compute_cox_gram(damping)
            quadratic = Quadratic(self.columns, row_weights, gram, state.coef, negative_gradient)
            polish = self.is_quadratic and data.size < SMALL_SIZE
            norms = self.columns.norms
            minimize_quadratic(penalty, quadratic, norms, inner_rtol, self.request, polish=polish)
            trial = self._evaluate(quadratic.coef)
            objective = state.value + penalty.compute_value(state.coef)
            increase = trial.value + penalty.compute_value(trial.coef) - objective
            if self.is_quadratic or increase <= 1e-14 * (abs(objective) + abs(data.null_value)):
                self.state = trial
                damping = max(damping / 10, MIN_DAMPING)
            else:
                damping = max(10 * damping, 1e-3)
