"""The duality gap of a composite problem: a sum of one Fenchel–Young gap for each term."""

import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Iterate
from hdcvx.solvers.composite.duals import DualRepair
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.symbolic.affine import get_feasibility_tolerance

ROUNDING = 8 * float(np.finfo(float).eps)
CANCELLATION_FLOOR = 1e-4
"""Where summands cancel, the gap is relative to this fraction of their size."""
PERFECT_FIT_PERTURBATION = 1e-13
"""Where a fit is perfect, the gap is relative to 10⁶ times the effect of this error in the data."""


class Certifier:
    """Checks points of one problem."""

    def __init__(self, problem: CompositeProblem) -> None:
        self.problem = problem
        self._repair = DualRepair(problem)

    def get_scale(self, arguments: Sequence[Array], values: Sequence[float]) -> float:
        """What `tol` is relative to, given the summands of the objective."""
        if natural := sum(function.natural_scale for function in self.problem.functions):
            return natural
        floor = 0.0
        for term, z in zip(self.problem.terms, arguments, strict=True):
            if term.function.is_finite and term.tilt is None and term.argument.offset.any():
                error = PERFECT_FIT_PERTURBATION * term.argument.offset
                floor += abs(term.function.value(error) - term.function.value(0 * z))
        return max(abs(sum(values)), CANCELLATION_FLOOR * sum(map(abs, values)), 1e6 * floor)

    def get_violation(self, x: Array, arguments: Sequence[Array]) -> tuple[float, bool]:
        """The largest violation of a constraint, and whether all hold closely enough."""
        worst = 0.0
        is_feasible = True
        for term, z in zip(self.problem.terms, arguments, strict=True):
            if violation := term.function.get_violation(z):
                norms = term.argument.column_norms
                size = np.abs(term.argument.offset).max()
                size += norms.max() * np.abs(x).max(where=norms > 0, initial=0.0)
                worst = max(worst, violation)
                is_feasible &= bool(violation <= get_feasibility_tolerance(size))
        return worst, is_feasible

    def _sum_gaps(self, arguments: Sequence[Array], duals: Sequence[Array] | None) -> float:
        if duals is None:
            return math.inf
        triples = zip(self.problem.functions, arguments, duals, strict=True)
        gap = sum(function.get_gap(z, dual) for function, z, dual in triples)
        return gap if gap >= 0 else math.inf

    def estimate_gap(self, iterate: Iterate, arguments: Sequence[Array]) -> float:
        """The gap if the residual were small beside x. It is cheap, and it is not a bound."""
        residual = self.problem.get_residual(iterate.duals)
        triples = zip(self.problem.functions, arguments, iterate.duals, strict=True)
        gap = sum(function.get_gap(z, u) for function, z, u in triples if function.has_conjugate)
        return gap + float(np.abs(residual) @ np.abs(iterate.x))

    def certify(self, iterate: Iterate) -> Certificate:
        """The objective at x, and the gap that its duals prove."""
        problem, x = self.problem, iterate.x
        with np.errstate(over="ignore", invalid="ignore"):
            arguments = problem.evaluate_arguments(x)
            values = problem.get_values(x, arguments) if np.isfinite(x).all() else [math.inf]
            if not math.isfinite(objective := sum(values)):
                return Certificate(math.inf, math.inf)
            scale = self.get_scale(arguments, values)
            violation, is_feasible = self.get_violation(x, arguments)
            is_certified = all(function.has_conjugate for function in problem.functions)
            gap = math.inf
            if all(np.isfinite(dual).all() for dual in iterate.duals):
                if is_certified:
                    duals = self._repair.repair(arguments, iterate.duals, scale or 1.0)
                    gap = self._sum_gaps(arguments, duals)
                else:
                    gap = 10 * self.estimate_gap(iterate, arguments)
            if is_certified and gap >= abs(objective - problem.constant) and not problem.cost.any():
                # Zero duals prove a perfect fit, or any point of a problem with no objective.
                gap = min(gap, self._sum_gaps(arguments, [0 * z for z in arguments]))
        gap += ROUNDING * sum(map(abs, values))
        return Certificate(objective, gap, scale, 0.0, is_certified, violation, is_feasible)
