"""Proximal Newton on a working set, with Anderson-accelerated coordinate descent inside."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.families.regression.multi.kernels import (
    MultiQuadratic,
    add_products,
    correlate_columns,
    run_sweeps,
)
from hdcvx.families.regression.multi.row_kernels import RowProblem, minimize_rows
from hdcvx.families.regression.multi.working_set import ColumnStore, WorkingSet
from hdcvx.losses.multi_regression import MultiRegression

SWEEPS_PER_CYCLE = 6
MAX_CYCLES = 100
"""For one quadratic model; the next starts from a float64 gradient again."""
MAX_KERNEL_PRODUCTS = 2_000_000_000
"""The deadline is not checked inside a kernel, so each call has about this many at most."""
MAX_NEWTON_STEPS = 50
MIN_CURVATURE = 1e-12
MIN_SINGLE_UNCERTAINTY = 1e-3
"""Below this mean of 1 − max p, the Hessian product cancels too many digits for float32."""
SAFE_STEP = 0.1
"""The quadratic model is accurate while no predictor moves by more than this."""
MAX_STEP = 10.0
"""Where a class is separated its curvature vanishes, and a full Newton step can be 1e8."""
_NO_PROBABILITIES = np.empty((0, 0), dtype=np.float32)


class Subproblem:
    """The problem on a working set at one λ, in the kernels' units."""

    def __init__(
        self, data: MultiRegression, store: ColumnStore, working_set: WorkingSet, lam: float
    ) -> None:
        self._data = data
        self._store = store
        self._metric_factors = working_set.metric_factors
        self._unit = data.predictor_scale
        entries = working_set.entries
        inverses = entries.inverse_thresholds / lam
        # An error in an unpenalised entry moves the gradients of the others by a fraction of it.
        positive = inverses[inverses > 0]
        inverses[inverses == 0] = 0.1 * (positive.min() if positive.size else 1 / self._unit)
        self._entries = entries._replace(
            sizes=lam * entries.sizes,
            l1=lam * entries.l1,
            ridge=lam * entries.ridge,
            inverse_thresholds=inverses,
        )
        self._has_groups = bool(entries.sizes.any())
        self._has_ridge = bool(entries.ridge.any())
        self._is_multitask = not (data.is_multinomial or entries.l1.any()) and (
            self._has_groups and np.diff(entries.block_starts).max() == data.shape[1]
        )

    def _compute_penalty(self, coefs: Array) -> float:
        entries = self._entries
        total = np.abs(coefs) @ entries.l1
        if self._has_ridge:
            total += coefs**2 @ entries.ridge / 2
        if self._has_groups:
            squares = np.add.reduceat((entries.factors * coefs) ** 2, entries.block_starts[:-1])
            total += np.sqrt(squares) @ entries.sizes
        return float(total)

    def _multiply(self, coefs: Array) -> Array:
        eta = np.zeros(self._store.y.shape)
        add_products(self._store.exact, self._entries.slots, self._entries.outputs, coefs, eta)
        return eta * self._store.inverse_roots

    def _make_quadratic(self, eta: Array, metric: Array | None) -> MultiQuadratic:
        store = self._store
        layout = self._entries.slots, self._entries.outputs
        mean = self._data.loss.mean(eta)
        gradient = np.empty(len(self._metric_factors))
        correlate_columns(store.exact, *layout, (mean - self._store.y) * store.roots, gradient)
        if not self._data.is_multinomial:
            return MultiQuadratic(gradient, self._metric_factors, _NO_PROBABILITIES, self._unit)
        mean = np.maximum(mean, 1e-15)  # Subnormal float32 numbers are slow.
        if metric is None:
            metric = np.empty(len(gradient))
            variances = (mean * (1 - mean)).astype(np.float32)
            correlate_columns(store.squares, *layout, variances, metric)
            metric = np.maximum(metric, MIN_CURVATURE) * self._metric_factors
        if (1 - mean.max(axis=0)) @ store.weights > MIN_SINGLE_UNCERTAINTY:
            mean = mean.astype(np.float32)
        return MultiQuadratic(gradient, metric, mean, self._unit)

    def _compute_state(self, quadratic: MultiQuadratic, step: Array) -> Array:
        p = quadratic.probabilities
        count, row_count = self._store.y.shape
        state = np.zeros((count + bool(p.size), row_count), dtype=p.dtype)
        entries = self._entries
        scaled_step = (step / self._unit).astype(np.float32)
        add_products(self._store.single, entries.slots, entries.outputs, scaled_step, state)
        if p.size:
            state[-1] = (p * state[:-1]).sum(axis=0)
        return state

    def _evaluate_model(
        self, quadratic: MultiQuadratic, origin: Array, coefs: Array, state: Array
    ) -> float:
        p = quadratic.probabilities
        changes = (state[:-1] - state[-1] if p.size else state).astype(float)
        curvature = np.vdot(changes, p * changes if p.size else changes) * self._unit**2
        linear = quadratic.gradient @ (coefs - origin)
        return float(linear + curvature / 2) + self._compute_penalty(coefs)

    def _make_row_problem(self, quadratic: MultiQuadratic, origin: Array) -> RowProblem:
        entries = self._entries
        rows = slice(None, None, self._data.shape[1])
        thresholds = np.repeat(entries.sizes, np.diff(entries.block_starts)) * entries.factors
        return RowProblem(
            entries.slots[rows].copy(),
            thresholds[rows].copy(),
            entries.inverse_thresholds[rows].copy(),
            quadratic.gradient,
            origin,
            self._unit,
        )

    def _minimize_model(
        self, quadratic: MultiQuadratic, origin: Array, target: float, deadline: float
    ) -> tuple[Array, bool]:
        """The model's approximate minimiser, and whether it solves the subproblem too."""
        is_exact = not self._data.is_multinomial
        forcing = 1e-5 if is_exact else 0.1
        coefs = origin.copy()
        state = self._compute_state(quadratic, np.zeros(len(origin)))
        if self._is_multitask:
            problem = self._make_row_problem(quadratic, origin)
            limit = 50 + MAX_KERNEL_PRODUCTS // (origin.size * state.shape[1])
            sweep_count = min(limit, MAX_CYCLES * SWEEPS_PER_CYCLE)
            return minimize_rows(self._store.single, problem, state, target, forcing, sweep_count)
        history = np.empty((SWEEPS_PER_CYCLE + 1, len(coefs)))
        start_value = None
        model_target = target
        for cycle in range(MAX_CYCLES):
            arguments = self._store.single, self._entries, quadratic, coefs, state, history
            violation, is_converged = run_sweeps(
                *arguments, model_target, 0.0 if cycle else forcing
            )
            if not cycle:
                model_target = max(target, violation * min(violation, forcing))
                # The multinomial model's error is of the second order in the violation.
                is_final = model_target == target and (is_exact or violation**2 <= target)
            if is_converged:
                return coefs, is_final
            start_value = start_value or self._compute_penalty(origin)
            value = self._evaluate_model(quadratic, origin, coefs, state)
            if not value <= start_value * (1 + 1e-12):  # The metric underestimates the Hessian.
                quadratic = quadratic._replace(metric=2 * quadratic.metric)
                coefs = origin.copy()
                state[:] = 0.0
            elif (trial := _extrapolate(history)) is not None:
                trial_state = self._compute_state(quadratic, trial - origin)
                if self._evaluate_model(quadratic, origin, trial, trial_state) < value:
                    coefs = trial
                    state = trial_state
            if is_past(deadline):
                break
        return coefs, False

    def _find_step_size(self, coefs: Array, step: Array, eta: Array, change: Array) -> float:
        data = self._data
        length = np.abs(change).max()
        if not data.is_multinomial or length <= SAFE_STEP:
            return 1.0

        def evaluate(size: float) -> float:
            loss = data.loss.value(eta + size * change, self._store.y) @ self._store.weights
            return float(loss) + self._compute_penalty(coefs + size * step)

        size = min(1.0, (MAX_STEP + np.abs(eta).max()) / length)
        value = evaluate(0.0)
        while size * length > SAFE_STEP and not evaluate(size) < value:
            size /= 2
        return size

    def solve(self, coefs: Array, target: float, deadline: float) -> Array:
        """From `coefs`, a point whose relative violations are about `target`."""
        eta = self._multiply(coefs) + self._store.eta_offset
        metric = None
        for _ in range(MAX_NEWTON_STEPS):
            if is_past(deadline):
                break
            quadratic = self._make_quadratic(eta, metric)
            trial, is_final = self._minimize_model(quadratic, coefs, target, deadline)
            is_bounded = not self._data.is_multinomial or np.abs(trial - coefs).max() <= MAX_STEP
            if is_final and is_bounded:
                return trial
            change = self._multiply(trial - coefs)
            size = self._find_step_size(coefs, trial - coefs, eta, change)
            coefs = trial if size == 1 else coefs + size * (trial - coefs)
            eta += size * change
            metric = quadratic.metric if np.abs(change).max() <= SAFE_STEP else None
        return coefs


def _extrapolate(history: Array) -> Array | None:
    """Anderson's combination of successive iterates, which keeps the last one's zeros."""
    steps = history[1:] - history[:-1]
    gram = steps @ steps.T
    if not 0 < (trace := gram.trace()) < np.inf:
        return None
    gram /= trace
    gram.flat[:: len(gram) + 1] += 1e-13
    weights = np.linalg.solve(gram, np.ones(len(gram)))
    trial = history[-1] + (weights / weights.sum()) @ (history[1:] - history[-1])
    return np.where(history[-1] == 0, 0.0, trial)
