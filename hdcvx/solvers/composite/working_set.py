"""Solving on few variables, with the others held at the kink of a term that selects them."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Iterate
from hdcvx.solvers.composite.layers import SelectionLayer
from hdcvx.solvers.composite.monitor import Candidate, Monitor
from hdcvx.solvers.composite.problem import CompositeProblem, estimate_duals
from hdcvx.solvers.composite.prox_sum import ProxSum
from hdcvx.solvers.composite.restriction import Restriction

MIN_SELECTABLE_COUNT = 200
MIN_COLUMN_LENGTH = 15
FIRST_COUNT = 160
MAX_FRACTION = 0.6
MAX_ROUNDS = 40
PRUNING_ROUNDS = 4
"""Variables can leave the set in this many rounds; later it only grows, which rules out cycles."""
MAX_SWEEPS = 30
ROUGH_TOL = 2e-2
STEP_FRACTION = 0.1
"""The trial step is short beside x, since sweeps over a constraint converge faster then."""
NEAR_VIOLATION = 1.15
"""Variables that would enter under a gradient this much larger enter too, which saves rounds."""


class _RoughMonitor(Monitor):
    """Accepts an estimated gap, for an iterate that only serves to choose variables."""

    def _record(self, iterate: Iterate) -> bool:
        if self.estimate > self.tol:
            return super()._record(iterate)
        self.best = Candidate(iterate, Certificate(0.0, self.estimate, 1.0))
        return True


class WorkingSet:
    """Grows a set of variables until a proximal gradient step on all of them moves no other."""

    def __init__(self, problem: CompositeProblem, prox: ProxSum) -> None:
        self.problem = problem
        self._prox = prox
        self._coupling = [k for k in range(len(problem.terms)) if k not in prox.indices]
        self._origin = np.zeros(problem.size)
        self._is_selectable = np.zeros(problem.size, dtype=bool)
        self._grouped = []
        for index, layer in reversed(list(zip(prox.indices, prox.layers, strict=True))):
            function, argument = problem.terms[index].function, problem.terms[index].argument
            if function.is_sparsifying and argument.selection is not None:
                columns, scales = argument.selection
                self._origin[columns] = -argument.offset / scales + 0.0
                self._is_selectable[columns] = True
                if function.groups is not None and isinstance(layer, SelectionLayer):
                    self._grouped.append((layer.columns, function.groups))
        count = np.count_nonzero(self._is_selectable)
        coupling = [problem.terms[k] for k in self._coupling]
        self.is_applicable = (
            count >= max(MIN_SELECTABLE_COUNT, problem.size / 2)
            and sum(term.argument.entry_count for term in coupling) >= MIN_COLUMN_LENGTH * count
            and all(term.function.is_finite or not term.function.is_smooth for term in coupling)
        )

    def _expand_to_groups(self, mask: Array) -> Array:
        expanded = mask.copy()
        for columns, groups in self._grouped:
            expanded[columns] |= groups.expand(groups.sum(mask[columns]) > 0)
        return expanded

    def _get_moves(self, iterate: Iterate, gradient: Array, rtol: float) -> Array:
        """How far a proximal gradient step moves each variable, relative to the step's size."""
        selectable = self._is_selectable
        distance = np.abs(iterate.x - self._origin)[selectable].max() or np.abs(iterate.x).max()
        distance = STEP_FRACTION * (distance or 1.0)
        step = distance / (np.abs(gradient[selectable]).max() or 1.0)
        self._prox.set_duals(iterate.duals)
        self._prox.set_gap_tol(rtol * distance**2 / step)
        moved = self._prox.solve(iterate.x - step * gradient, step, rtol * distance, MAX_SWEEPS)
        return np.abs(moved - iterate.x) / distance

    def _grow(self, mask: Array, scores: Array, count: int) -> Array:
        scores = np.where(mask, 0.0, scores)
        entering = np.flatnonzero(scores > 0)
        if len(entering) > count:
            entering = entering[np.argpartition(scores[entering], -count)[-count:]]
        mask = mask.copy()
        mask[entering] = True
        return self._expand_to_groups(mask)

    def _get_cold_start(self, start: Iterate) -> Iterate:
        """The origin, moved into any constraints that the layers hold."""
        x = np.where(self._is_selectable, self._origin, start.x)
        constraints = [self.problem.terms[k] for k in self._prox.indices]
        for term in [term for term in constraints if not term.function.is_finite]:
            assert term.argument.selection is not None
            if term.function.get_violation(z := term.argument.evaluate(x)):
                columns, scales = term.argument.selection
                x[columns] += (term.function.prox(z, 1.0) - z) / scales
        return start if np.array_equal(x, start.x) else Iterate(x, estimate_duals(self.problem, x))

    def run(
        self, monitor: Monitor, start: Iterate, solve: Callable[[Monitor, Iterate], None]
    ) -> Iterate:
        """Use `solve` on each restricted problem. Returns the last converged iterate."""
        problem = self.problem
        self._prox.set_steps(np.ones(problem.size))
        is_warm = start.x[self._is_selectable].any()
        iterate = start = start if is_warm else self._get_cold_start(start)
        mask = ~self._is_selectable | (iterate.x != self._origin)
        defaults = start.duals
        tol = max(monitor.tol / 2, ROUGH_TOL)
        has_converged = False
        for round_index in range(MAX_ROUNDS):
            gradient = problem.get_residual(iterate.duals, self._coupling)
            moves = self._get_moves(iterate, gradient, tol / 100)
            violator_count = np.count_nonzero(moves[~mask] > monitor.tol / 100)
            is_last = monitor.is_expired
            is_fine = tol < monitor.tol
            if is_last or (has_converged and is_fine and violator_count <= 0.02 * mask.sum()):
                duals = list(iterate.duals)
                self._prox.write_duals(duals)
                if monitor.submit(Iterate(iterate.x, duals), is_exact=True, is_last=is_last):
                    break
                if is_last or (not violator_count and tol < monitor.tol / 500):
                    break
            size = int(np.count_nonzero(mask & self._is_selectable))
            if violator_count <= 0.25 * size:
                tol = tol / 30 if is_fine and not violator_count else min(tol, monitor.tol / 2)
            if violator_count or not (has_converged and is_fine):
                scores = self._get_moves(iterate, NEAR_VIOLATION * gradient, 1e-3) + 1e6 * moves
                if round_index and not has_converged:  # The set may admit no feasible point.
                    scores += 1e-12 * (np.abs(gradient) + 1e-300)
                elif round_index < PRUNING_ROUNDS:
                    mask &= ~self._is_selectable | (iterate.x != self._origin) | (scores > 0)
                mask = self._grow(mask, scores, max(min(FIRST_COUNT, problem.size // 4), size))
            if not mask.any():
                mask[0] = True
            if mask.mean() > MAX_FRACTION:
                break
            restriction = Restriction(problem, np.flatnonzero(mask), self._origin)
            monitor_type = Monitor if tol < monitor.tol else _RoughMonitor
            inner = monitor_type(restriction.problem, tol, monitor.deadline)
            solve(inner, restriction.restrict(start))
            has_converged = inner.is_converged
            result = inner.best.iterate if inner.best and has_converged else inner.last
            if result is None or not np.isfinite(np.concatenate([result.x, *result.duals])).all():
                break
            if not round_index and (is_warm or not np.array_equal(start.x, self._origin)):
                defaults = estimate_duals(problem, self._origin)
            iterate = restriction.extend(result, defaults)
            # The duals of an infeasible problem diverge: they rank variables, but are no start.
            if has_converged:
                start = iterate
        return start
