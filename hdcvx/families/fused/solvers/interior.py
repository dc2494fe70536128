"""An interior-point method for any D, design and affine constraints, with active-set polishing.

It takes Mehrotra's (1992) predictor-corrector steps on the box-constrained dual, the problem that
Kim et al. (2009) solve for trend filtering.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.solver import Request, Solver
from hdcvx.families.fused.solvers.polishing import Iterate, PolishResult, polish_active_set
from hdcvx.families.fused.solvers.systems import FREE_DIAGONAL, make_system
from hdcvx.families.fused.stacked_operator import StackedOperator
from hdcvx.families.fused.types import FusedData, FusedModel
from hdcvx.linalg import barrier
from hdcvx.losses.summed_squares import as_squares
from hdcvx.penalties.fused import Fused
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import Scaling

MAX_STEPS = 150
MAX_STALLS = 12
FIRST_POLISH_GAP = 1e-8
LAST_POLISH_GAP = 1e-15
MAX_POLISH_ROUNDS = 5
WARM_START_BLEND = 1e-5


class CentralPath:
    """The dual's slack to each bound of its box, and that bound's multiplier; see `barrier`."""

    def __init__(self, operator: StackedOperator, iterate: Iterate | None = None) -> None:
        """Start from the middle of the box, or just inside it from a nearly optimal `iterate`."""
        self.operator = operator
        self.system = make_system(operator)
        count = operator.lower.size
        self.unpenalized = operator.upper == operator.lower
        self.scale = _compute_objective_scale(operator)
        dual = np.zeros(count)
        if operator.model.affine is not None:
            unbounded_side = np.isinf(operator.upper).astype(float) - np.isinf(operator.lower)
            dual = unbounded_side * np.sqrt(self.scale / count / operator.dual_scale)
            if iterate is None:
                # The multiplier of a k-th difference is a k-fold running sum of residuals.
                orders = np.clip(np.diff(operator.matrix.indptr) - 1, 0, 2)
                dual *= operator.origin.size ** (0.7 * orders)
        self.current = Iterate(
            np.zeros(operator.origin.size), dual, operator.squares.residual(operator.origin)
        )
        self.complementarity = self.scale
        self.infeasibility = 1.0
        steps = np.zeros(count)
        if iterate is not None:
            dual = iterate.dual + WARM_START_BLEND * (dual - iterate.dual)
            self.current = Iterate(iterate.shift, dual, iterate.residual)
            steps = operator.get_row_values(iterate.shift)
            self.complementarity = WARM_START_BLEND * self.scale
            self.infeasibility = WARM_START_BLEND
        self.slack = np.array([operator.upper - dual, dual - operator.lower])
        self.slack[:, self.unpenalized] = np.inf
        is_bounded = np.isfinite(self.slack)
        self.bound_count = max(int(is_bounded.sum()), 1)
        self.multiplier = self.complementarity / self.bound_count / self.slack
        if iterate is not None:
            self.multiplier += is_bounded * np.maximum([steps, -steps], 0.0)
        self.dual_diagonal = (self.multiplier / self.slack).sum(axis=0)
        self.multiplier_step = np.zeros((2, count))
        self.target = np.zeros((2, count))
        self.dual_step = np.zeros(count)
        self.length = 0.0

    def advance(self) -> None:
        """One predictor-corrector step."""
        operator = self.operator
        self.dual_diagonal[self.unpenalized] = FREE_DIAGONAL
        solve = self.system.factor(self.dual_diagonal)
        primal_rhs = self.current.get_stationarity_residual(operator)
        dual_rhs = -operator.get_row_values(self.current.shift)
        self.target.fill(0.0)
        step = solve(primal_rhs, dual_rhs)[1]
        _, predicted = self._find_step_length(step, 1.0)
        center = 0.0
        if predicted > 0:
            reduction = predicted / self.complementarity
            center = reduction**3 * self.complementarity / self.bound_count
        barrier.set_targets(self.slack, step, self.multiplier_step, center, self.target, dual_rhs)
        shift, step = solve(primal_rhs, dual_rhs)
        if not math.isfinite(shift.sum() + step.sum()):
            raise np.linalg.LinAlgError("the Newton step is not finite")
        length, self.complementarity = self._find_step_length(step, 0.99)
        self.current = self.current.take_step(operator, length * shift, length * step)
        barrier.advance(
            self.slack, self.multiplier, step, self.multiplier_step, length, self.dual_diagonal
        )
        self.dual_step = step
        self.length = length
        self.infeasibility *= 1.0 - length

    def _find_step_length(self, dual_step: Array, fraction: float) -> tuple[float, float]:
        """`fraction` of the step to the boundary, at most 1, and the complementarity after it."""
        max_length = barrier.compute_multiplier_step(
            self.slack, self.multiplier, self.target, dual_step, self.multiplier_step
        )
        length = min(1.0, fraction * max_length)
        return length, barrier.get_complementarity(
            self.slack, self.multiplier, dual_step, self.multiplier_step, length
        )

    def estimate_gap(self) -> float:
        """Roughly the relative gap."""
        current = self.current
        penalty = abs(float(current.dual @ self.operator.get_row_values(current.shift)))
        objective = float(current.residual @ current.residual) / 2 + penalty
        return max(
            self.complementarity / (objective + 1e-15 * self.scale), self.infeasibility / 100
        )

    def estimate_signs(self) -> Array:
        """±1 for a dual whose slack to that bound falls faster than its multiplier, or else 0."""
        slack_change = np.array([-self.dual_step, self.dual_step]) / self.slack
        with np.errstate(invalid="ignore", divide="ignore"):
            is_approaching = (self.multiplier_step / self.multiplier > slack_change) & (
                self.slack < 0.01 * self.slack[::-1]
            )
        return is_approaching[0].astype(np.int8) - is_approaching[1]


def compute_scaling(model: FusedModel) -> Scaling:
    """The typical sizes of θ and of one sample's part of the objective."""
    squares = as_squares(model.data)
    shape = model.data.shape
    residual = squares.residual(np.full(math.prod(shape), squares.center))
    squared_norm = float(residual @ residual) or residual.size * squares.center**2 or 1.0
    scale = np.sqrt(squared_norm / squares.curvature.size / squares.curvature).reshape(shape)
    return Scaling(scale, squared_norm / residual.size, squares.center)


def _compute_objective_scale(operator: StackedOperator) -> float:
    """The size of the objective at the origin, plus the cost of reaching the constraints."""
    residual = operator.squares.residual(operator.origin)
    steps = operator.at_origin
    boxed = np.isfinite(operator.upper) & np.isfinite(operator.lower)
    scale = residual @ residual + operator.upper[boxed] @ np.abs(steps[boxed])
    if operator.model.affine is not None:
        violated = np.where(steps > 0, np.isinf(operator.upper), np.isinf(operator.lower))
        scale += np.sum(steps[violated] ** 2 / operator.dual_scale[violated])
    return float(scale) or 1.0


def _may_have_no_knots(path: CentralPath) -> bool:
    """Whether λ is of the order of `lam_max`, near which the dual barely reaches its bound."""
    trend = path.operator.trend
    if trend is None:
        return False
    noise = np.abs(path.current.residual).mean()
    return bool(path.operator.upper.min() > 1e-4 * noise * trend.size ** (trend.degree + 0.5))


def iter_polish_results(
    path: CentralPath, max_steps: int, request: Request
) -> Iterator[PolishResult]:
    """Points with exact fusions from successive iterates of the path, then the last iterate."""
    operator = path.operator
    polish_gap = FIRST_POLISH_GAP
    stall_count = 0

    def call_with_timeout[T](work: Callable[[], T]) -> T:
        return wait_for(work, request.seconds_left) if path.system.is_slow else work()

    def polish(signs: Array, max_rounds: int) -> PolishResult:
        return call_with_timeout(
            lambda: polish_active_set(
                operator, path.system, path.current, signs, max_rounds, request
            )
        )

    for remaining in reversed(range(max_steps)):
        if request.expired:
            break
        try:
            if remaining == max_steps - 1 and _may_have_no_knots(path):
                polynomial = polish(np.zeros(operator.lower.size, np.int8), 1)
                if polynomial.is_optimal:
                    yield polynomial
            call_with_timeout(path.advance)
            stall_count = stall_count + 1 if path.length < 1e-3 else 0
            is_last = (
                not remaining
                or stall_count == MAX_STALLS
                or path.complementarity > 1e30 * path.scale
            )
            estimated_gap = path.estimate_gap() if path.infeasibility < 1e-3 else 1.0
            if estimated_gap < polish_gap or is_last:
                yield polish(path.estimate_signs(), MAX_POLISH_ROUNDS)
                polish_gap = estimated_gap / 100
        except np.linalg.LinAlgError, TimeoutError:
            break
        if is_last or polish_gap < LAST_POLISH_GAP:
            break
    yield PolishResult([path.current.to_point(operator)], has_exact_fusions=False)


def select_best_point(
    model: FusedModel, attempts: Iterator[PolishResult], request: Request
) -> Point:
    """The first point with an optimal structure, or else the best of the first few."""
    best: tuple[Point, Certificate] | None = None
    with np.errstate(over="ignore", invalid="ignore"):
        for count, result in enumerate(attempts):
            if best and best[1].meets(request.tol) and (count > 2 or not result.has_exact_fusions):
                break
            for point in result.points:
                certificate = request.certify(model, point)
                if result.is_optimal and certificate.meets(request.tol):
                    return point
                if best is None or _get_sort_key(certificate) < _get_sort_key(best[1]):
                    best = point, certificate
            if result.points and result.points[0].structure is not None:
                # With the optimal knots, the remaining gap is rounding error that no step removes.
                return min(result.points, key=lambda each: request.certify(model, each).gap)
    assert best is not None
    return best[0]


class InteriorPoint(Solver[FusedData, Fused]):
    """O(n) for each step of a trend filter; a sparse or dense factorisation otherwise."""

    method = "an interior-point method with active-set polishing"

    def declines(self, model: FusedModel) -> str | None:
        if model.has_general_terms:
            return "it takes bounds and linear constraints, but no other cvxpy expression"
        return None

    def solve(self, model: FusedModel, request: Request) -> Point:
        attempts = iter_polish_results(CentralPath(StackedOperator(model)), MAX_STEPS, request)
        if math.isinf(model.lam):  # The null fit behind lam_max, which has no gap to check.
            final = next(each for each in attempts if each.is_optimal or not each.has_exact_fusions)
            return final.points[0]
        point = select_best_point(model, attempts, request)
        if model.affine is not None and not (
            model.affine.get_violation(point.coef)[1] or request.expired
        ):
            find_feasible_point(model, compute_scaling(model), request.seconds_left)
        return point


def _get_sort_key(certificate: Certificate) -> tuple[float, float, float]:
    return certificate.relative_gap, certificate.violation, certificate.objective
