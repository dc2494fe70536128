"""Growing and pruning the working set of columns, along a path of λ."""

import itertools
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.core.stacks import Points
from hdcvx.families.regression.gradients import (
    DualBlock,
    absorb_bounds,
    subtract_constraint_gradients,
)
from hdcvx.families.regression.models import RegressionModel, SparsityModel
from hdcvx.families.regression.solvers.cox_newton import CoxSubproblem
from hdcvx.families.regression.solvers.existence import check_separation
from hdcvx.families.regression.solvers.initialization import FIRST_COLUMNS, choose_rtol, make_start
from hdcvx.families.regression.solvers.newton_path import NewtonSubproblem
from hdcvx.families.regression.solvers.subproblem import SolutionBlock, Subproblem
from hdcvx.linalg.working_set import select_top_violators
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.squared import Squared
from hdcvx.penalties.l1 import L1
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import Scaling

BLOCK_LENGTH = 7
"""Values of λ checked in one matrix product."""
RUN_ENTRIES = 1_000_000
"""With no column left to check, a run of λ ends when its arrays are this large."""
STAGE_FACTOR = 0.15
"""The factor by which λ falls on the way to a small one."""
ROUGH_RTOL = 1e-2
PRUNING_ROUNDS = 30
"""After these the working set only grows, so the search must end."""
SMALL_GRAM_COST = 1_500_000


def _has_constraint_rows(model: RegressionModel) -> bool:
    """Whether a constraint is beyond what the quadratic step takes itself."""
    affine = model.affine
    return affine is not None and (affine.rhs.size > 0 or not isinstance(model.penalty, L1))


def is_quadratic_model(model: RegressionModel) -> bool:
    return type(model.data.loss) is Squared and not _has_constraint_rows(model)


class WorkingSetSearch:
    """The working set of one solve or path. A column enters below its entry λ."""

    _last_entry_lams: Array
    _trend: Array

    def __init__(
        self, model: SparsityModel, request: Request, count: int, columns: Array | None = None
    ) -> None:
        self.model = model
        self.request = request
        self.penalty = model.penalty
        data = model.data
        self.n, self.p = data.design.shape
        is_quadratic = is_quadratic_model(model)
        self.rtol = choose_rtol(model, request.tol, count)
        start = make_start(model, request.start, columns is None)
        if columns is None and self._prefers_all_columns(count, is_quadratic):
            columns = self.penalty.expand_to_groups(np.arange(self.p))
        else:
            selected_mask = start != 0
            selected_mask[self.penalty.unpenalized_indices] = True
            selected_mask[columns if columns is not None else []] = True
            columns = self.penalty.expand_to_groups(np.flatnonzero(selected_mask))
        if self.penalty.fixed_zero_indices.size:
            columns = columns[~np.isin(columns, self.penalty.fixed_zero_indices)]
        newton_type = CoxSubproblem if isinstance(data, CoxRegression) else NewtonSubproblem
        self.subproblem = (Subproblem if is_quadratic else newton_type)(
            model, request, columns, start
        )
        self.subproblem.quadratic.is_on_path = count > 1

    def _prefers_all_columns(self, count: int, is_quadratic: bool) -> bool:
        """Whether one Gram matrix costs less than the passes over X that it would save."""
        passes = min(count, 20 if is_quadratic else 4)
        if self.model.data.design.sparse:
            return self.p <= FIRST_COLUMNS
        return self.p <= 40 * passes or (self.n + 50) * self.p**2 <= SMALL_GRAM_COST * passes

    @property
    def is_complete(self) -> bool:
        """Whether the working set holds every column that may be non-zero."""
        return len(self.subproblem.columns.indices) + self.penalty.fixed_zero_indices.size == self.p

    def _scatter_coefs(self, block: SolutionBlock, count: int) -> Array:
        coefs = np.zeros((count, self.p))
        coefs[:, self.subproblem.columns.indices] = block.coefs[:count, 1:]
        return coefs

    def make_points(self, block: SolutionBlock, count: int) -> Points:
        """The first `count` solutions of a block."""
        coefs = self._scatter_coefs(block, count)
        affine = self.model.affine
        multipliers = None
        if affine is not None:
            if affine.has_bounds and not self.subproblem.quadratic.takes_bounds:
                # Bounds that were met as rows are met only to rounding.
                atol = 1e-12 * np.abs(coefs).max(axis=1, keepdims=True)
                coefs = np.where(coefs < affine.lower + atol, affine.lower, coefs)
                coefs = np.where(coefs > affine.upper - atol, affine.upper, coefs)
            coefs = np.clip(coefs, affine.lower, affine.upper)
            if block.multipliers is not None:
                multipliers = block.multipliers[:count, : affine.rhs.size]
        duals = None if block.duals is None else block.duals[:count]
        return Points(
            coefs,
            duals,
            multipliers,
            [block.dual_block.take_first(count)] if block.dual_block else [],
        )

    def _compute_entry_lams(self, block: SolutionBlock, lams: Array) -> Array:
        """The λ at which each column would enter, given each of a block's solutions."""
        affine = self.model.affine
        multipliers = block.multipliers
        if affine is not None and multipliers is not None:
            multipliers = multipliers[:, : affine.rhs.size]
        block.dual_block = DualBlock(self.model.data, self.subproblem.compute_duals(block))
        negative_gradients = block.dual_block.negative_gradients
        if affine is not None or self.penalty.fixed_zero_indices.size:
            negative_gradients = subtract_constraint_gradients(
                self.model, negative_gradients.copy(), multipliers
            )
            absorb_bounds(
                self.model, self._scatter_coefs(block, len(lams)), negative_gradients, lams
            )
        return self.penalty.get_entry_lams(negative_gradients)

    def _get_max_additions(self) -> int:
        """How many columns may enter at once."""
        # Their Gram matrix should cost about as much as the pass over X that finds them.
        max_additions = max(
            FIRST_COLUMNS * 3 // 4,
            min(int(1.5 * self.p**0.5), self.n // 2),
            int(np.count_nonzero(self.subproblem.coef)),
        )
        return 8 * max_additions if self.model.data.design.sparse else max_additions

    def _add_to_working_set(self, entry_lams: Array, threshold: float, count: int) -> None:
        entry_lams[self.subproblem.columns.indices] = 0.0
        columns = self.penalty.expand_to_groups(select_top_violators(entry_lams, threshold, count))
        if len(columns):
            self.subproblem.add(columns)

    def _prune(self, entry_lams: Array, threshold: float) -> None:
        """Drop the zero coefficients whose entry λ is below `threshold`, if they are many."""
        indices = self.subproblem.columns.indices
        selected_mask = np.zeros(self.p, dtype=bool)
        selected_mask[
            indices[(self.subproblem.coef[1:] != 0) | (entry_lams[indices] > threshold)]
        ] = True
        selected_mask[self.penalty.unpenalized_indices] = True
        selected_mask[self.penalty.expand_to_groups(np.flatnonzero(selected_mask))] = True
        retained_indices = np.flatnonzero(selected_mask[indices])
        if len(retained_indices) < 0.75 * len(indices) - 20:
            self.subproblem.retain(np.concatenate([[0], retained_indices + 1]))

    def _solve_by_continuation(self, lam: float) -> tuple[SolutionBlock, Array]:
        """Solve at one λ, through larger ones while many columns violate their conditions."""
        block = self.subproblem.get_current_block()
        stage_lam = np.inf
        is_rough = True
        for round_index in itertools.count():
            entry_lams = self._compute_entry_lams(block, np.array([lam]))[0]
            outside = entry_lams.copy()
            outside[self.subproblem.columns.indices] = 0.0
            violator_count = int(np.count_nonzero(outside > lam * (1 + self.rtol)))
            if not is_rough and (not violator_count or self.request.expired):
                break
            max_additions = self._get_max_additions()
            max_entry_lam = outside.max()
            if round_index < PRUNING_ROUNDS:
                self._prune(entry_lams, 0.95 * (lam if stage_lam == np.inf else stage_lam))
            # Near-violators enter too, since they would otherwise cost another pass over X.
            extra_count = min(violator_count + 20, 4 * self.p // (len(self.subproblem.coef) + 30))
            self._add_to_working_set(
                outside, 0.8 * lam, min(max_additions, violator_count + extra_count)
            )
            # With few columns left to choose from, passes cost more than continuation saves.
            is_staged = (
                violator_count > max_additions
                and max_entry_lam < 1e50
                and self.p > 6 * max_additions
            )
            is_staged &= not (self.request.expired or self.is_complete)
            stage_lam = max(lam, min(stage_lam, max_entry_lam) * STAGE_FACTOR) if is_staged else lam
            # A large support that is still growing is not yet worth solving for exactly.
            support_size = int(np.count_nonzero(self.subproblem.coef))
            is_growing = support_size + violator_count > 400 and violator_count > support_size / 30
            is_rough = stage_lam > lam or (
                is_growing and not (self.request.expired or self.is_complete)
            )
            known_gradients = (
                None if block.dual_block is None else block.dual_block.negative_gradients[0]
            )
            block = self.subproblem.solve(
                np.array([stage_lam]), ROUGH_RTOL if is_rough else self.rtol, known_gradients
            )
            if self.is_complete:
                break
        return block, entry_lams

    def _make_checked_points(self, block: SolutionBlock, lams: Array) -> Points:
        if not block.feasible and not self.request.expired:
            scale = float(np.abs(block.coefs[:, 1:]).max(initial=0.0)) or 1.0
            find_feasible_point(
                self.model.replace(lam=0.0), Scaling(scale), self.request.seconds_left
            )
        points = self.make_points(block, len(lams))
        check_separation(self.model.replace(lam=float(lams[-1])), points.coefs[-1])
        return points

    def solve_path(self, lams: Array) -> Iterator[Points]:
        """The solutions at the decreasing `lams`, in runs."""
        completed_count = 0
        while completed_count < len(lams):
            block_lams = lams[completed_count : completed_count + BLOCK_LENGTH]
            if self.is_complete:
                run_length = (
                    1
                    if self.request.expired
                    else max(BLOCK_LENGTH, RUN_ENTRIES // max(self.n, self.p))
                )
                block_lams = lams[completed_count : completed_count + run_length]
                yield self._make_checked_points(
                    self.subproblem.solve(block_lams, self.rtol), block_lams
                )
            elif completed_count and block_lams[0] > 0.5 * lams[completed_count - 1]:
                block_lams = block_lams[block_lams > 0.5 * lams[completed_count - 1]]
                yield from self._solve_block(lams[completed_count - 1], block_lams)
            else:
                block_lams = block_lams[:1]
                block, self._last_entry_lams = self._solve_by_continuation(block_lams[0])
                self._trend = np.zeros(1)
                yield self._make_checked_points(block, block_lams)
            completed_count += len(block_lams)

    def _solve_block(self, last_lam: float, lams: Array) -> Iterator[Points]:
        """Solve at a few λ just below `last_lam`, and check them together."""
        # Each entry λ is extrapolated along its trend, to predict which columns will enter.
        predicted = self._last_entry_lams + self._trend * (lams[-1] - last_lam)
        lam_ratio = lams[-1] / last_lam
        self._prune(
            np.maximum(predicted, self._last_entry_lams * lam_ratio), lam_ratio**0.7 * lams[-1]
        )
        self._add_to_working_set(
            predicted, lam_ratio**0.3 * lams[-1], 2 * self._get_max_additions()
        )
        while len(lams):
            block = self.subproblem.solve(lams, self.rtol)
            entry_lams = self._compute_entry_lams(block, lams)
            earlier = max(0, len(lams) - 5)
            if lams[earlier] > lams[-1]:
                self._trend = (entry_lams[-1] - entry_lams[earlier]) / (lams[-1] - lams[earlier])
            self._last_entry_lams = entry_lams[-1].copy()
            entry_lams[:, self.subproblem.columns.indices] = 0.0
            violated_mask = entry_lams.max(axis=1) > lams * (1 + self.rtol)
            accepted_count = (
                int(violated_mask.argmax())
                if violated_mask.any() and not self.request.expired
                else len(lams)
            )
            if accepted_count:
                yield self._make_checked_points(block, lams[:accepted_count])
            lams = lams[accepted_count:]
            if len(lams):
                self.subproblem.rewind(block, accepted_count)
                self._add_to_working_set(
                    (entry_lams[accepted_count:] / lams[:, None]).max(axis=0),
                    0.95,
                    2 * self._get_max_additions(),
                )
