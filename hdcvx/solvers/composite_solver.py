"""The native solver of any model that decomposes into known functions."""

import contextlib
import math
import time

from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solve_log import is_logged
from hdcvx.core.solver import Request, Solver
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite.methods import find_methods
from hdcvx.solvers.composite.progress import observe_progress
from hdcvx.solvers.composite_model import find_obstacle, lower_for_any_lam, solve_lowered
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import get_conic_form
from hdcvx.solvers.conic.recession import require_bounded
from hdcvx.solvers.conic.solver import MAX_TRUSTED_GAP, ConicSolver
from hdcvx.solvers.parser.lowering import lower_model

MAX_LARGE_GAPS = 20
"""A first-order method submits this many iterates in about 300 iterations."""
MAX_CONSTANT_GAPS = 4
CONSTANT_GAP_RTOL = 1e-2
MIN_EXISTENCE_SECONDS = 2.0


def _require_solution(model: Model, deadline: float) -> None:
    """Raise if a verified ray shows that the model is infeasible or unbounded."""
    problem = lower_model(model).problem
    has_domain = not all(function.is_finite for function in problem.functions)
    form = get_conic_form(model)
    with contextlib.suppress(NotImplementedError):  # A term may have no cvxpy form.
        if ConicSolver("scs").declines(model):
            return
        if has_domain and not form.is_feasible(model):
            find_feasible_point(model, form.get_scaling(model), deadline - time.perf_counter())
        require_bounded(model, form, deadline)


class _ProgressObserver:
    """Logs a solve, and checks once that a solution exists if the solve stalls."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self._request = request
        self._start_time = time.perf_counter()
        self._count = 0
        self._large_count = 0
        self._constant_count = 0
        self._last_gap = math.inf
        self._is_checked = False

    def __call__(self, estimated_gap: float) -> None:
        now = time.perf_counter()
        seconds = now - self._start_time
        self._count += 1
        if self._request.verbose and is_logged(self._count):
            self._request.log(
                f"iterate {self._count}: estimated gap {estimated_gap:.1e}, {seconds:.3g} s"
            )
        # Infeasibility leaves the gap large, or constant if the constraints barely affect it.
        is_constant = abs(estimated_gap - self._last_gap) < CONSTANT_GAP_RTOL * estimated_gap
        self._last_gap = estimated_gap
        self._constant_count = self._constant_count + 1 if is_constant else 0
        self._large_count = 0 if estimated_gap <= MAX_TRUSTED_GAP else self._large_count + 1
        is_stalled = (
            self._large_count >= MAX_LARGE_GAPS or self._constant_count >= MAX_CONSTANT_GAPS
        )
        if is_stalled and not (self._is_checked or self._request.expired):
            self._is_checked = True
            self._request.log("the solve has stalled; checking that a solution exists")
            deadline = min(self._request.deadline, now + max(MIN_EXISTENCE_SECONDS, seconds))
            _require_solution(self._model, deadline)


class CompositeSolver[D: DataFit = DataFit, P: Penalty = Penalty](Solver[D, P]):
    """Chooses among first-order and interior-point methods by the terms' capabilities."""

    method = "the generic solver"
    # A specialised solver misses through rounding, which limits these methods at least as much.
    retries = False

    def describe(self, model: Model[D, P]) -> str:
        first, *others = (each.name for each in find_methods(lower_for_any_lam(model).problem))
        fallbacks = f", then {' or '.join(others)} if that is slow" if others else ""
        return f"{self.method}: {first}{fallbacks}"

    def declines(self, model: Model[D, P]) -> str | None:
        return find_obstacle(model)

    def solve(self, model: Model[D, P], request: Request) -> Point:
        get_conic_form(model).require_minimizer(model, request)
        with observe_progress(_ProgressObserver(model, request)):
            point = solve_lowered(model, request.tol / 2, request.deadline, request.start)
        certificate = request.certify(model, point)
        if not (certificate.meets(max(request.tol, MAX_TRUSTED_GAP)) or request.expired):
            _require_solution(model, request.deadline)
        return point
