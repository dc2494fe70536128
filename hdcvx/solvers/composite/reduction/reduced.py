"""Applying every reduction in turn, and mapping a solution back through them."""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.functions.smooth import Smooth
from hdcvx.functions.spectral import NegativeLogDet, SemidefiniteCone
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.duals import DualRepair
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.reduction.definitions import eliminate_active, eliminate_defined
from hdcvx.solvers.composite.reduction.epigraphs import (
    eliminate_budget,
    eliminate_cone_heads,
    eliminate_maximum,
    eliminate_slacks,
)
from hdcvx.solvers.composite.reduction.step import Part, Step, is_inequality, take_part
from hdcvx.solvers.composite.rows import find_multiples, find_ratio

MAX_STEPS = 40


def _find_implied_rows(term: Term, others: Sequence[Term]) -> Array:
    """The rows of a constraint that the domain of a logarithm, entropy or power enforces."""
    is_implied = np.zeros(term.function.size, dtype=bool)
    for other in others:
        function = other.function
        if isinstance(term.function, SemidefiniteCone) and isinstance(function, NegativeLogDet):
            is_implied |= (find_ratio(term.argument, other.argument) or 0.0) > 0
        elif is_inequality(term.function) and isinstance(function, Smooth):
            leaders, ratios, _ = find_multiples([other.argument, term.argument])
            is_implied |= ((leaders < function.size) & (ratios < 0))[function.size :]
    return is_implied


def drop_implied(problem: CompositeProblem) -> Step | None:
    """Remove the constraints that a function's domain implies. Their duals are 0."""
    barriers = [t for t in problem.terms if t.function.is_smooth and not t.function.is_finite]
    if not barriers:
        return None
    masks = [~_find_implied_rows(t, barriers if t.tilt is None else []) for t in problem.terms]
    if all(mask.all() for mask in masks):
        return None
    parts: list[Part] = []
    for index, (term, mask) in enumerate(zip(problem.terms, masks, strict=True)):
        parts += take_part(term, index, mask)
    return Step(problem, parts, np.zeros(0, int), problem.linear, problem.constant, lambda *_: None)


REDUCTIONS = (
    drop_implied,
    eliminate_defined,
    eliminate_active,
    eliminate_slacks,
    eliminate_budget,
    eliminate_maximum,
    eliminate_cone_heads,
)


def _find_step(problem: CompositeProblem) -> Step | None:
    if all(function.is_finite for function in problem.functions):
        return None
    steps = (reduce(problem) for reduce in REDUCTIONS)
    return next((step for step in steps if step and step.problem.size and step.parts), None)


class Reduced:
    """`problem` has the original's optimum, in the variables at `kept`."""

    def __init__(self, original: CompositeProblem) -> None:
        self.problem = original
        self.kept = np.arange(original.size)
        self.steps: list[Step] = []
        while len(self.steps) < MAX_STEPS and (step := _find_step(self.problem)):
            self.steps.append(step)
            self.problem = step.problem
            self.kept = self.kept[step.kept]

    def restore(self, iterate: Iterate) -> Iterate:
        """An iterate of `problem`, as one of the original with the same gap."""
        if self.steps and all(function.has_conjugate for function in self.problem.functions):
            # The eliminated constraints leave the original's duals no slack for a later repair.
            with np.errstate(all="ignore"):
                arguments = self.problem.evaluate_arguments(iterate.x)
                values = self.problem.get_values(iterate.x, arguments)
                if np.isfinite(np.concatenate([values, *iterate.duals])).all():
                    scale = Certifier(self.problem).get_scale(arguments, values) or 1.0
                    duals = DualRepair(self.problem).repair(arguments, iterate.duals, scale)
                    iterate = Iterate(iterate.x, duals or iterate.duals)
        for step in reversed(self.steps):
            iterate = step.restore(iterate)
        return iterate
