"""A primal–dual interior-point method with Mehrotra's (1992) predictor and corrector."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Lifting, Term
from hdcvx.solvers.composite.blocks import Block, has_block, make_block
from hdcvx.solvers.composite.central_path import CentralPath, make_newton_system
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.newton_system import NewtonSystem
from hdcvx.solvers.composite.problem import (
    CompositeProblem,
    estimate_dual_size,
    get_interior_point,
)

MAX_ITERATIONS = 120
MAX_STALLED_ITERATIONS = 8
ACCURACY_EXPONENT = 1.5
"""The structure of a point is read at a relative complementarity of `tol` to this power."""
MAX_LIFTED_GROWTH = 50
"""A lifting may have this many rows for each variable and row of the problem."""


class _Source(NamedTuple):
    """The lifted terms that stand for one term of the problem."""

    first: int
    lifting: Lifting | None


class LiftedProblem:
    """A problem with auxiliary variables, in which every function has a block."""

    def __init__(self, original: CompositeProblem, liftings: Sequence[Lifting | None]) -> None:
        self.original = original
        linear = np.concatenate([original.linear, *(each.cost for each in liftings if each)])
        terms: list[Term] = []
        self._sources: list[_Source] = []
        first_auxiliary = original.size
        for term, lifting in zip(original.terms, liftings, strict=True):
            self._sources.append(_Source(len(terms), lifting))
            if lifting is None:
                terms.append(Term(term.function, term.argument.resize(len(linear)), term.tilt))
                continue
            terms += lifting.bind(term.argument, first_auxiliary, len(linear))
            first_auxiliary += len(lifting.cost)
            if term.tilt is not None:
                linear[: original.size] += term.argument.apply_adjoint(term.tilt)
        self.problem = CompositeProblem(terms, linear, original.constant)

    def restore(self, x: Array, duals: Sequence[Array]) -> Iterate:
        """The iterate of the original problem."""
        restored = []
        for function, (first, lifting) in zip(self.original.functions, self._sources, strict=True):
            if lifting is None:
                restored.append(duals[first])
            else:
                parts = zip(lifting.terms, duals[first:], strict=False)
                total = sum(term.argument.apply_adjoint(dual) for term, dual in parts)
                restored.append(np.asarray(total)[: function.size])
        return Iterate(x[: self.original.size], restored)


class InteriorPoint:
    """For piecewise linear and quadratic functions, cones, and smooth functions."""

    name = "an interior-point method"

    def __init__(self, problem: CompositeProblem) -> None:
        self._liftings = [None if has_block(f) else f.lift() for f in problem.functions]
        self._original = problem
        pairs = zip(problem.functions, self._liftings, strict=True)
        added = sum(t.function.size for each in self._liftings if each for t in each.terms)
        budget = MAX_LIFTED_GROWTH * (problem.size + sum(f.size for f in problem.functions))
        self.is_applicable = (
            bool(problem.terms)
            and all(has_block(f) or lifting for f, lifting in pairs)
            and added <= budget
        )

    @functools.cached_property
    def lifted(self) -> LiftedProblem:
        """The problem that the method works on."""
        return LiftedProblem(self._original, self._liftings)

    @functools.cached_property
    def system(self) -> NewtonSystem:
        """Its Newton system. Raises `MemoryError` if that is too large."""
        return make_newton_system(self.lifted.problem)

    def _initialize(self, arguments: Sequence[Array]) -> tuple[list[Block], float]:
        """The blocks, and the size of the objective on the way to a feasible point."""
        problem = self.lifted.problem
        pairs = list(zip(problem.functions, arguments, strict=True))
        scales = problem.get_dual_scales([estimate_dual_size(*pair) for pair in pairs])
        size = 0.0
        for (function, z), scale in zip(pairs, scales, strict=True):
            if function.is_smooth:
                size += abs(function.value(get_interior_point(function, z)))
            elif function.is_finite:
                size += abs(function.value(z))
            else:
                size += float(scale @ np.abs(z - function.prox(z, 1.0)))
        size = size or sum(float(s @ np.abs(z)) for s, z in zip(scales, arguments, strict=True))
        size = size or 1.0
        mu = size / sum(function.size for function in problem.functions)
        blocks = [make_block(*pair, scale, mu) for pair, scale in zip(pairs, scales, strict=True)]
        return blocks, size

    def run(self, monitor: Monitor, start: Iterate) -> None:
        """Iterate from the x of `start` until the monitor stops it, or progress ends."""
        problem = self.lifted.problem
        x = np.pad(start.x, (0, problem.size - len(start.x)))
        blocks, initial_size = self._initialize(problem.evaluate_arguments(x))
        path = CentralPath(problem, self.system, blocks, x)
        goal = min(max(monitor.tol**ACCURACY_EXPONENT, 1e-9), monitor.tol / 10)
        size = initial_size
        total = math.inf
        next_measurement = initial_size / 100
        stall_count = 0
        submitted_count = 0
        point = x, [block.dual for block in blocks]
        for _ in range(MAX_ITERATIONS):
            try:
                length = wait_for(path.step, monitor.seconds_left) if path.is_slow else path.step()
            except np.linalg.LinAlgError, MemoryError, TimeoutError:
                break
            # The last accurate point may be close enough, and the next ones may be worse.
            if not path.is_accurate and total <= monitor.tol * size:
                submitted_count += 1
                if monitor.submit(self.lifted.restore(*point), is_last=True):
                    return
            total = path.complementarity
            if not total < 1e30 * initial_size:
                break
            point = path.x, [block.dual for block in blocks]
            stall_count = stall_count + 1 if length < 1e-2 else 0
            if total <= max(next_measurement, goal * size):
                objective = abs(sum(problem.get_values(path.x, path.arguments)))
                size = objective + 1e-8 * initial_size if objective < math.inf else initial_size
                next_measurement = total / 1000
            total += sum(block.decrement**2 / size for block in path.smooth_blocks)
            if total <= goal * size and path.infeasibility < max(goal, 1e-5):
                submitted_count += 1
                if monitor.submit(self.lifted.restore(*point), is_last=True):
                    return
            if stall_count >= MAX_STALLED_ITERATIONS or monitor.is_expired:
                break
            if submitted_count >= MAX_STALLED_ITERATIONS:
                return
        monitor.submit(self.lifted.restore(*point), is_last=True)
