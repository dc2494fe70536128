"""The quadratic step for group penalties: block descent, with Newton steps where it is slow."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.families.regression.kernels.coordinate import L1, LOWER, UPPER
from hdcvx.families.regression.kernels.group import GroupLayout
from hdcvx.families.regression.kernels.path_history import record_solution
from hdcvx.families.regression.solvers.quadratic import MAX_GRAM_SIDE, Quadratic, QuadraticTask
from hdcvx.linalg.cholesky import JITTER
from hdcvx.losses.regression import Regression
from hdcvx.penalties.groups import GroupNorms, get_group_curvature

MAX_ROUNDS = 60


class GroupQuadratic(Quadratic):
    """The working set holds whole groups, contiguously; the intercept is an unpenalised group."""

    model: Model[Regression, GroupNorms]

    def update_columns(self, retained_indices: Array | None = None) -> None:
        super().update_columns(retained_indices)
        penalty = self.model.penalty
        indices = self.columns.indices
        codes = np.append(-1, penalty.codes[indices])
        starts = np.flatnonzero(np.diff(codes, prepend=-2, append=-2))
        factors = np.append(0.0, penalty.factors[indices])
        sizes = np.append(0.0, penalty.sizes[codes[starts[1:-1]]])
        counts = np.diff(starts)
        self._codes = np.repeat(np.arange(len(sizes)), counts)
        self.terms = np.zeros((4, len(factors)))
        # The norm of a single coefficient is one more ℓ1 term.
        self.terms[L1] = factors * (penalty.l1_ratio + (sizes * (counts == 1))[self._codes])
        self.terms[LOWER] = -np.inf
        self.terms[UPPER] = np.inf
        self.groups = GroupLayout(starts, np.where(factors > 0, factors, 1.0), sizes * (counts > 1))
        self._max_group_size = int(counts.max())

    @property
    def max_group_size(self) -> int:
        return self._max_group_size

    def minimize(self, lams: Array, task: QuadraticTask) -> Array:
        coef = task.coef
        out = np.empty((len(lams), len(coef)))
        completed_count = 0
        while completed_count < len(lams):
            work = self._estimate_newton_cost(max(int(np.count_nonzero(coef)), len(coef) // 2))
            completed_count += self._run_descent(
                lams[completed_count:],
                task,
                out[completed_count:],
                work + self._estimate_gram_cost(),
            )
            if completed_count < len(lams):
                if len(coef) <= MAX_GRAM_SIDE:
                    self._alternate_steps(
                        lams[completed_count : completed_count + 1], task, out[completed_count:]
                    )
                out[completed_count] = coef
                completed_count += 1
                self.shift = None
        return out

    @staticmethod
    def _estimate_newton_cost(active: int) -> float:
        """The multiplications, in a sweep's terms, of a few Newton steps."""
        return active**2 * (300 + active / 5) + 2e6

    def _alternate_steps(self, lams: Array, task: QuadraticTask, out: Array) -> None:
        """Alternate Newton steps and descent, for one λ where descent alone is slow."""
        coef, negative_gradient, rtol, rounding_scale, history = task
        lam = float(lams[0])
        stall_count = 0
        for _ in range(MAX_ROUNDS // 10 if self.is_reweighted else MAX_ROUNDS):
            violation = self.get_violation(lam, coef, negative_gradient, rtol, rounding_scale)
            for _ in range(30):
                if self.request.expired:
                    return
                if not self._take_newton_step(lam, coef, negative_gradient):
                    break
            stall_count += (
                violation < 1e3
                and self.get_violation(lam, coef, negative_gradient, rtol, rounding_scale)
                > violation / 2
            )
            if stall_count > 3:
                break
            if self._run_descent(
                lams, task, out, self._estimate_newton_cost(int(np.count_nonzero(coef))) / 4
            ):
                return
        record_solution(history, lam, coef)

    def _try_step(
        self, lam: float, coef: Array, negative_gradient: Array, step: Array, gram_step: Array
    ) -> bool:
        """Take a step, where `gram_step` is the Gram matrix times it, if the objective falls."""
        old = self.evaluate_penalty(coef)
        new = self.evaluate_penalty(coef + step)
        if not lam * (new - old) - step @ (negative_gradient - gram_step / 2) <= 1e-15 * lam * old:
            return False
        coef += step
        negative_gradient -= gram_step
        return True

    def _take_newton_step(self, lam: float, coef: Array, negative_gradient: Array) -> bool:
        """A step on the coordinates where the penalty is smooth; True if another should follow."""
        _, factors, sizes = self.groups
        l1 = self.terms[L1] / factors
        codes = self._codes
        count = len(coef)
        gram = self.get_gram()[:count, :count]
        norms = np.sqrt(np.bincount(codes, (factors * coef) ** 2))
        smooth_mask = (coef != 0) | ((lam * l1 == 0) & ((norms > 0) | (lam * sizes == 0))[codes])
        active = np.flatnonzero(smooth_mask & (gram.diagonal() > 0))
        if not active.size:
            return False
        codes = codes[active]
        factors = factors[active]
        values = factors * coef[active]
        subgradient = l1[active] * np.sign(values) + sizes[codes] * values / np.maximum(
            norms[codes], 1e-300
        )
        rows = gram[active]
        hessian = get_group_curvature(values, codes, lam * sizes)
        hessian += rows[:, active] / np.outer(factors, factors)
        hessian[np.diag_indices(len(active))] *= 1 + JITTER
        rhs = negative_gradient[active] / factors - lam * subgradient
        try:
            move = self.factorize(np.linalg.solve, hessian, rhs)
        except np.linalg.LinAlgError:
            return False

        # The step stops where a coefficient changes sign or a group reverses, and zeroes it.
        radial_moves = np.bincount(codes, values * move, len(norms))
        with np.errstate(divide="ignore", invalid="ignore"):
            stops = np.where(
                (radial_moves < 0) & (lam * sizes > 0), -(norms**2) / radial_moves, np.inf
            )[codes]
            crossing = (values * move < 0) & (lam * l1[active] > 0)
            stops = np.where(crossing, np.minimum(stops, -values / move), stops)
        max_length = min(float(stops.min()), 1.0)
        for length in max_length * 0.5 ** np.arange(12):
            active_step = np.where(stops <= length, -coef[active], length * move / factors)
            step = np.zeros(count)
            step[active] = active_step
            if self._try_step(lam, coef, negative_gradient, step, active_step @ rows):
                return length < 1 or np.abs(move).max() > 1e-5 * np.abs(values).max()
        return False
