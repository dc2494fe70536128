"""From a near-optimal point to exact fusions: solve the equations of an estimated active set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.families.fused.solvers.systems import (
    FREE_DIAGONAL,
    Solve,
    System,
    make_system,
    round_to_spline,
)
from hdcvx.families.fused.stacked_operator import StackedOperator

MAX_DISTORTION = 1e-5
"""The fraction of the squared error that making a trend's fusions exact may add."""


@dataclass
class Iterate:
    """θ − origin, the stacked dual, and the residual, which is updated rather than recomputed
    so that it satisfies Aᵀv = Rᵀu to its own precision."""

    shift: Array
    dual: Array
    residual: Array

    def get_stationarity_residual(self, operator: StackedOperator) -> Array:
        """Aᵀv − Rᵀu."""
        return operator.squares.apply_adjoint(self.residual) - operator.apply_adjoint(self.dual)

    def take_step(self, operator: StackedOperator, shift: Array, dual: Array) -> Iterate:
        """The iterate after a step."""
        residual = self.residual - operator.squares.apply(shift)
        return Iterate(self.shift + shift, self.dual + dual, residual)

    def to_point(
        self, operator: StackedOperator, theta: Array | None = None, fused: Array | None = None
    ) -> Point:
        """The iterate's dual with its own θ, or another on which some rows are `fused`."""
        theta = operator.origin + self.shift if theta is None else theta
        return operator.make_point(theta, self.dual, self.residual, fused)


class PolishResult(NamedTuple):
    """Candidate points, and what is known of them before they are checked."""

    points: list[Point]
    has_exact_fusions: bool = True
    """Whether their fusions are exact."""
    is_optimal: bool = False
    """Whether the structure meets every sign condition."""


def _get_fused_diagonal(operator: StackedOperator, iterate: Iterate) -> Array | float:
    """The dual diagonal of fused rows. Among dependent rows, duals with more slack move more."""
    if operator.is_banded:
        return 0.0
    slack = np.minimum(operator.upper - iterate.dual, iterate.dual - operator.lower)
    mean_square = float(iterate.residual @ iterate.residual) / max(slack.size, 1)
    return np.minimum(
        1e-13 * mean_square / np.maximum(slack, 1e-100) ** 2, 1e-7 * operator.dual_scale
    )


def _solve_active_set(
    operator: StackedOperator, system: System, iterate: Iterate, signs: Array
) -> Iterate:
    fused = signs == 0
    solve = system.factor(np.where(fused, _get_fused_diagonal(operator, iterate), FREE_DIAGONAL))
    dual = np.where(fused, iterate.dual, np.where(signs > 0, operator.upper, operator.lower))
    return _refine_solution(operator, solve, Iterate(iterate.shift, dual, iterate.residual), fused)


def _refine_solution(
    operator: StackedOperator, solve: Solve, current: Iterate, fused: Array
) -> Iterate:
    """Repeat the Newton step, to undo the system's damping and rounding."""
    last_length = np.inf
    is_complete = operator.is_banded and operator.observed is None
    for _ in range(1 if is_complete and current.dual.any() else 12):
        shift, dual = solve(
            current.get_stationarity_residual(operator),
            -operator.get_row_values(current.shift) * fused,
        )
        current = current.take_step(operator, shift, dual * fused)
        length = np.abs(shift).max()
        if not length < 0.7 * last_length or length < 1e-16 * np.abs(current.shift).max():
            break
        last_length = length
    if not is_complete:  # Rounding error in the row values must not disturb stationarity.
        shift, dual = solve(current.get_stationarity_residual(operator), np.zeros(fused.size))
        current = current.take_step(operator, shift, dual * fused)
    return current


def polish_active_set(
    operator: StackedOperator,
    system: System,
    iterate: Iterate,
    signs: Array,
    max_rounds: int,
    request: Request,
) -> PolishResult:
    """A θ with exact fusions, once with its own dual and once with that of `iterate`.

    `signs` estimates the sign of each row's step. In each round, rows whose step has the wrong
    sign are fused, and rows whose dual leaves its range are freed.
    """
    unpenalized = operator.upper == operator.lower
    signs = np.where(unpenalized, 1, signs)
    for remaining in reversed(range(max_rounds)):
        try:
            solution = _solve_active_set(operator, system, iterate, signs)
        except np.linalg.LinAlgError:  # A later iterate may give a nonsingular system.
            return PolishResult([])
        steps = operator.get_row_values(solution.shift)
        atol = operator.get_rounding_error(solution.shift)
        wrong_sign = (signs * steps < -atol) & ~unpenalized
        violation = np.maximum(solution.dual - operator.upper, operator.lower - solution.dual)
        violation[violation <= 1e-13 * np.abs(solution.dual)] = 0.0
        is_exact = not (wrong_sign.any() or violation.any())
        if is_exact or not remaining or request.expired:
            break
        # A smooth dual leaves its range along an interval, where one knot is enough.
        padded = np.pad(violation, 1)
        freed = (violation > 0) & (violation >= padded[2:]) & (violation >= padded[:-2])
        signs = np.where(
            wrong_sign, 0, np.where(freed, np.where(solution.dual > operator.upper, 1, -1), signs)
        )
    fused = (signs == 0) | (np.abs(steps) <= atol)
    if not np.isfinite(solution.shift).all():
        return PolishResult([])
    theta = _enforce_fusions(operator, solution, fused)
    points = [
        each.to_point(operator, theta, fused if is_exact else None) for each in (solution, iterate)
    ]
    return PolishResult(points, is_optimal=is_exact)


def project_onto_fused(operator: StackedOperator, fused: Array) -> Array:
    """The least-squares θ on which the `fused` rows are zero."""
    start = Iterate(
        np.zeros(operator.origin.size),
        np.zeros(fused.size),
        operator.squares.residual(operator.origin),
    )
    solve = make_system(operator).factor(np.where(fused, 0.0, FREE_DIAGONAL))
    return _enforce_fusions(operator, _refine_solution(operator, solve, start, fused), fused)


def _enforce_fusions(operator: StackedOperator, solution: Iterate, fused: Array) -> Array:
    theta = operator.origin + solution.shift
    if operator.trend is not None:
        radii = operator.trend.get_radii(operator.model.lam)
        spline = round_to_spline(operator.trend, operator.origin, solution.shift, fused, radii)
        # On long pieces the nearest exact spline in floating point can be a visibly worse fit.
        change = operator.squares.apply(spline - theta)
        total_variance = np.var(theta) * theta.size
        error = solution.residual @ solution.residual
        max_distortion = (
            MAX_DISTORTION * error if error > 1e-20 * total_variance else 1e-14 * total_variance
        )
        return spline if change @ change <= max_distortion else theta
    if theta**2 @ operator.squares.curvature < 1e-22 * (solution.residual @ solution.residual):
        theta = np.zeros(theta.size)  # Long rows can force θ = 0 as well.
    return operator.enforce_ties(theta, fused)
