"""A quadratic plus the penalty on a working set: the step of every native regression solve."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx.core.solver import Request
from hdcvx.families.regression.kernels.active_set import BUDGET
from hdcvx.families.regression.kernels.coordinate import L1, ROUNDING
from hdcvx.families.regression.kernels.descent import DescentWorkspace, descend_path
from hdcvx.families.regression.kernels.group import GroupLayout, evaluate_penalty, mark_violations
from hdcvx.families.regression.kernels.newton import Workspace
from hdcvx.families.regression.kernels.path_history import PathHistory
from hdcvx.families.regression.kernels.storage import GramHessian, Hessian
from hdcvx.families.regression.models import SparsityModel
from hdcvx.families.regression.solvers.columns import DenseColumns

MAX_GRAM_SIDE = 16_000
"""A Gram matrix and its factor of this side take 4 GB."""
SMALL_GRAM_SIDE = 250
GRAM_BUDGET = 3e10
"""The multiplications in BLAS between checks of the deadline and of Ctrl-C."""

type HessianTerm = Callable[[int], Array]
"""The rows, from a given one on, of a term to add to the Gram matrix."""


class QuadraticTask(NamedTuple):
    """The state and the tolerance of a minimisation.

    `coef` and `negative_gradient` are always updated in place together.
    """

    coef: Array
    negative_gradient: Array
    rtol: float
    rounding_scale: float
    history: PathHistory


class Quadratic:
    """Its Hessian is the columns' Gram matrix under some row weights, formed only if faster.

    `terms` and `groups` are the penalty, as `kernels.group` reads it.
    """

    takes_bounds = False
    is_on_path = False
    """Whether many λ follow, so that each is worth no more steps than its gap needs."""
    terms: Array
    groups: GroupLayout

    def __init__(self, model: SparsityModel, columns: DenseColumns, request: Request) -> None:
        self.model = model
        self.columns = columns
        self.request = request
        self.weights: Array = model.data.weights
        self.hessian_term: HessianTerm | None = None
        self.is_reweighted = False
        self.shift: Array | None = None
        """The columns times the last change in `coef`, if descent computed it."""
        self._gram = np.empty((0, 0))
        self._gram_size = 0
        self._blocks: Array | None = None
        self._norms: Array | None = None
        self._min_penalty_ratio: float | None = None
        self._gram_reuse_count = 0

    def reweight(self, weights: Array, hessian_term: HessianTerm | None = None) -> None:
        """Change the Hessian."""
        self.weights = weights
        self.hessian_term = hessian_term
        self.is_reweighted = True
        self._gram_size = 0
        self._blocks = None
        self._norms = None
        self._min_penalty_ratio = None
        self._gram_reuse_count -= 1

    def update_columns(self, retained_indices: Array | None = None) -> None:
        """Update the caches after columns were added, or restricted to `retained_indices`."""
        self._blocks = self._norms = self._min_penalty_ratio = None
        if not self.prefers_gram():
            self._gram_size = 0
        elif retained_indices is not None:
            cached = retained_indices[retained_indices < self._gram_size]
            self._gram_size = len(cached)
            self._gram[: len(cached), : len(cached)] = self._gram[cached][:, cached]

    def prefers_gram(self) -> bool:
        """Whether to go straight to the Gram matrix, rather than first sweep the columns."""
        if self.hessian_term is not None or (self._gram_reuse_count > 0 and self.is_reweighted):
            return True
        count, rows = self.columns.matrix.shape
        if self.columns.factored is not None:
            return count < max(min(4 * rows, MAX_GRAM_SIDE // 2), SMALL_GRAM_SIDE)
        if self.model.data.design.sparse:
            return self.is_on_path and count**2 < SMALL_GRAM_SIDE**2 + self.columns.matrix.size / 2
        return count < max(rows * (1 + self.is_reweighted), SMALL_GRAM_SIDE)

    def get_gram(self) -> Array:
        """A buffer whose leading block is the Gram matrix. A large one can raise `TimeoutError`."""
        known_count = self._gram_size
        count = len(self.columns.indices) + 1
        if known_count == count:
            return self._gram
        if count > MAX_GRAM_SIDE:
            raise SolverError(
                f"the fit needs {count:,} columns at once, past the native solver's limit of "
                f"{MAX_GRAM_SIDE:,}; raise lam"
            )
        step = max(SMALL_GRAM_SIDE, int(GRAM_BUDGET / (count * self.columns.visit_cost)))
        for first in range(known_count, count, step):
            stop = min(first + step, count)
            if count - known_count > step and self.request.expired:
                raise TimeoutError
            block = self.columns.compute_gram(self.weights, first, stop)
            if self.hessian_term is not None:
                block += self.hessian_term(first)[: stop - first, :stop]
            if first == 0 and stop == count > len(self._gram):
                self._gram = block
            else:
                self._gram = enlarge_buffer(self._gram, first, count, self.model.data.shape[0] + 1)
                self._gram[first:stop, :stop] = block
                self._gram[:first, first:stop] = block[:, :first].T
            self._gram_size = stop
        return self._gram

    def factorize(self, routine: Callable[..., Array], matrix: Array, *args: Array) -> Array:
        """A LAPACK routine's result, or `TimeoutError` if a large one outlasts the time limit."""
        if len(matrix) ** 3 < GRAM_BUDGET:
            return routine(matrix, *args)
        return wait_for(lambda: routine(matrix, *args), self.request.seconds_left)

    def get_norms(self) -> Array:
        """About the square roots of the Hessian's diagonal, which set the size of rounding."""
        if self._norms is None and self.hessian_term is not None:
            self._norms = np.sqrt(np.abs(self.get_gram().diagonal()[: self._gram_size]))
        elif self._norms is None:
            self._norms = self.columns.norms * self.weights.sum() ** 0.5
        return self._norms

    def add_tolerance(self, rounding_scale: float, lam: float, rtol: float) -> float:
        """`rounding_scale`, raised so that unpenalised coordinates need no extra accuracy."""
        if self._min_penalty_ratio is None:
            starts, factors, sizes = self.groups
            penalty_weights = self.terms[L1] + factors * np.repeat(sizes, np.diff(starts))
            ratios = penalty_weights / np.maximum(
                self.get_norms(), 1e-300 + 1e-200 * penalty_weights
            )
            self._min_penalty_ratio = (
                float(ratios[penalty_weights > 0].min()) if penalty_weights.any() else 0.0
            )
        return rounding_scale and rounding_scale + min(
            0.1 * rtol * lam * self._min_penalty_ratio / ROUNDING, rtol * rounding_scale / ROUNDING
        )

    def evaluate_penalty(self, coef: Array) -> float:
        """The penalty, without λ."""
        return evaluate_penalty(self.terms, self.groups, coef)

    def get_violation(
        self, lam: float, coef: Array, negative_gradient: Array, rtol: float, rounding_scale: float
    ) -> float:
        """The largest violation of optimality, which is at most 1 at a solution."""
        active_mask = np.empty(len(coef), dtype=bool)
        rounding_scale = self.add_tolerance(rounding_scale, lam, rtol)
        return mark_violations(
            self.terms, self.groups, lam, coef, negative_gradient, self.get_norms(), rtol,
            rounding_scale, active_mask,
        )  # fmt: skip

    def minimize(self, lams: Array, task: QuadraticTask) -> Array:
        """The solution at each of `lams`, as rows."""
        raise NotImplementedError

    def get_workspace(self) -> Workspace:
        """What the kernel that minimises on the Gram matrix keeps from call to call."""
        return DescentWorkspace(self._get_block_cache())

    def _get_block_cache(self) -> Array:
        if self._blocks is None:
            self._blocks = np.full((len(self.columns.indices) + 1, self.max_group_size + 1), np.nan)
        return self._blocks

    def _run_descent(self, lams: Array, task: QuadraticTask, out: Array, work: float) -> int:
        """Sweep until some λ takes about `work` multiplications; return the number completed."""
        coef, negative_gradient, rtol, rounding_scale, history = task
        count = len(coef)
        moving_count = max(int(np.count_nonzero(coef)), count // 3) + 1
        hessian: Hessian
        if self._gram_size == count or self.prefers_gram():
            hessian = GramHessian(self.get_gram())
            length = count
            cost = moving_count * (count + 100.0)
        else:
            hessian = self.columns.make_hessian(self.weights)
            assert not isinstance(hessian, GramHessian)
            length = len(hessian.weights)
            cost = moving_count * (self.columns.visit_cost + 100.0) + 2 * length
        rounding_scale = self.add_tolerance(rounding_scale, lams[-1], rtol)
        budget = 2 * BUDGET / cost
        shift = np.empty(length)
        has_predictor_shift = not isinstance(hessian, GramHessian) and self.columns.factored is None
        completed_count = 0
        sweep_count = 0
        while (
            completed_count < len(lams) and sweep_count * cost <= work and not self.request.expired
        ):
            self.shift = shift if has_predictor_shift and not sweep_count else None
            batch = int(max(13, min(work / cost - sweep_count, budget)))
            solved_count, is_unconverged = descend_path(
                hessian, self.terms, self.groups, self._get_block_cache(), self.get_norms(),
                history, lams[completed_count:], coef, negative_gradient, out[completed_count:],
                shift, rtol, rounding_scale, batch, budget,
            )  # fmt: skip
            completed_count += solved_count
            sweep_count = (0 if solved_count else sweep_count) + batch * is_unconverged
        if completed_count < len(lams):
            self._gram_reuse_count = 8
            self.shift = None
        return completed_count

    def _estimate_gram_cost(self) -> float:
        """What it would cost, in a sweep's multiplications, to form the Gram matrix."""
        count, rows = self.columns.matrix.shape
        if count > MAX_GRAM_SIDE:
            return 1e13
        per_entry = 30 if self.model.data.design.sparse else 30 + rows / 8
        return (self._gram_size < count) * count**2 * per_entry

    @property
    def max_group_size(self) -> int:
        """The size of the largest group."""
        return 1


def enlarge_buffer(buffer: Array, used: int, needed: int, max_side: int) -> Array:
    """A square buffer of side at least `needed`, with the same leading block of side `used`."""
    if needed <= len(buffer):
        return buffer
    # An odd number of cache lines to a row keeps a column's entries out of each other's sets.
    side = 8 * (min(needed + needed // 2 + 64, max_side) // 8 + 1 | 1)
    memory = np.empty(side * side + 8)
    aligned = -memory.ctypes.data % 64 // 8
    larger = memory[aligned : aligned + side * side].reshape(side, side)
    larger[:used, :used] = buffer[:used, :used]
    return larger
