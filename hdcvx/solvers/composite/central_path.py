"""One step along the central path, by Mehrotra's (1992) predictor and corrector."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature
from hdcvx.functions.epigraph import Epigraph
from hdcvx.linalg.factors import MAX_BLOCKING_SIZE
from hdcvx.solvers.composite.blocks import Block, SmoothBlock, get_block_groups
from hdcvx.solvers.composite.newton_system import NewtonSystem
from hdcvx.solvers.composite.problem import CompositeProblem

MAX_REFINEMENTS = 3
MAX_PIVOTED_SIZE = 2500
"""Past this many variables, only a banded system is worth pivoting."""
STEP_FRACTION = 0.99
SLOW_SIZE = 20_000
SLOW_OPERATION_COUNT = 4e9


def make_newton_system(problem: CompositeProblem, is_pivoted: bool = False) -> NewtonSystem:
    """The system for the terms of `problem`. Raises `MemoryError` if it is too large."""
    return NewtonSystem(
        [term.argument for term in problem.terms],
        [get_block_groups(function) for function in problem.functions],
        [not function.is_smooth for function in problem.functions],
        is_pivoted,
    )


class CentralPath:
    """The iterate of one run: x, and the blocks."""

    def __init__(
        self, problem: CompositeProblem, system: NewtonSystem, blocks: Sequence[Block], x: Array
    ) -> None:
        self._problem = problem
        self._system = system
        self._blocks = blocks
        self.smooth_blocks = [block for block in blocks if isinstance(block, SmoothBlock)]
        self._degree = sum(block.degree for block in blocks)
        self._negated_cost = -problem.cost
        self._offset = np.concatenate([term.argument.offset for term in problem.terms])
        # A smooth function ties its dual to its argument.
        self._has_one_length = any(
            f.is_smooth or isinstance(f, Epigraph) for f in problem.functions
        )
        self.infeasibility = 1.0
        """The fraction of the first residuals that remains."""
        self.is_accurate = True
        """Whether the last Newton system was solved closely enough to reduce the gap."""
        self._move_to(x)

    @property
    def is_slow(self) -> bool:
        """Whether one step can take long enough to need a timeout."""
        system = self._system
        if system.is_dense:
            return system.size**2 * system.slices[-1].stop > SLOW_OPERATION_COUNT
        return system.size > (SLOW_SIZE if system.is_banded else MAX_BLOCKING_SIZE)

    def _move_to(self, x: Array) -> None:
        self.x = x
        stacked = self._system.apply(x) + self._offset
        self.arguments = [stacked[rows] for rows in self._system.slices]
        self.complementarity = sum(block.get_complementarity(0.0, 0.0) for block in self._blocks)

    def _refine(
        self, rhs: Array, shift: Array, direction: tuple[Array, Array, Array], target: float
    ) -> float:
        """Refine until the residuals add little to a gap of `target`. Returns what they add."""
        dx, dz, du = direction
        sizes = np.abs(self.x) + np.abs(dx)
        previous = math.inf
        for count in range(MAX_REFINEMENTS + 1):
            residual = self._system.get_residual(rhs, du)
            error = float(np.abs(residual) @ sizes)
            shift_residual = self._system.get_shift_residual(shift, dz, du)
            if shift_residual is not None:
                error += float(np.abs(shift_residual) @ np.abs(self._duals + du))
            if count == MAX_REFINEMENTS or not target / 10 < error < previous / 4:
                break
            previous = error
            changes = self._system.solve(residual, shift_residual)
            dx += changes[0]
            dz += changes[1]
            du += changes[2]
        return error

    def _find_direction(self, rhs: Array, target: float | None) -> tuple[Array, float, float]:
        """dx and the longest primal and dual steps, for a complementarity of `target`."""
        product = None if target is None else target / self._degree
        pairs = zip(self._blocks, self.arguments, strict=True)
        shift = np.concatenate([block.get_shift(z, product) for block, z in pairs])
        dx, dz, du = direction = self._system.solve(rhs, shift)
        if target is not None or not self._degree:
            error = self._refine(rhs, shift, direction, target or 0.0)
            self.is_accurate = not self._degree or error <= self.complementarity
        if not math.isfinite(dx.sum()):
            raise np.linalg.LinAlgError("the Newton step is not finite")
        moves = zip(self._blocks, self._system.slices, strict=True)
        lengths = [block.set_direction(dz[rows], du[rows]) for block, rows in moves]
        primal, dual = map(min, zip(*lengths, strict=True))
        if self._has_one_length:
            primal = dual = min(primal, dual)
        return dx, primal, dual

    def _predict_and_correct(self, curvatures: Sequence[Curvature]) -> tuple[Array, float, float]:
        self._system.set_curvatures(curvatures)
        rhs = self._system.get_residual(self._negated_cost, self._duals)
        dx, primal, dual = self._find_direction(rhs, None)
        if not self._degree:
            return dx, primal, dual
        total = self.complementarity
        lengths = min(primal, 1.0), min(dual, 1.0)
        predicted = sum(block.get_complementarity(*lengths) for block in self._blocks)
        target = total * min(max(predicted, 0.0) / total, 1.0) ** 3
        # The barrier must not vanish while the smooth terms are still far from their models.
        decrement = sum(block.decrement for block in self.smooth_blocks)
        return self._find_direction(rhs, max(target, min(total / 2, decrement / 100)))

    def _find_accurate_direction(
        self, curvatures: Sequence[Curvature]
    ) -> tuple[Array, float, float]:
        """Switch to a pivoted system for good once the present one fails."""
        system = self._system
        if not system.is_pivoted and (system.is_banded or system.size <= MAX_PIVOTED_SIZE):
            with contextlib.suppress(np.linalg.LinAlgError):
                direction = self._predict_and_correct(curvatures)
                if self.is_accurate:
                    return direction
            self._system = make_newton_system(self._problem, is_pivoted=True)
        return self._predict_and_correct(curvatures)

    def step(self) -> float:
        """Take one step, and return the shorter of its primal and dual lengths."""
        blocks = self._blocks
        for smooth_block in self.smooth_blocks:
            smooth_block.allowed_error = self.complementarity / 100
        self._duals = np.concatenate([block.dual for block in blocks])
        dx, primal, dual = self._find_accurate_direction([block.linearize() for block in blocks])
        primal = min(1.0, STEP_FRACTION * primal)
        dual = min(1.0, STEP_FRACTION * dual)
        for block in blocks:
            block.advance(primal, dual)
        self._move_to(self.x + primal * dx)
        self.infeasibility *= 1 - min(primal, dual)
        return min(primal, dual)
