"""Any installed cvxpy solver, checked against the same tolerance as the native ones."""

import math
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.types import Node, SparseArray
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Scaling, get_conic_form
from hdcvx.solvers.conic.options import has_stopping_option, require_installed, validate_options
from hdcvx.solvers.conic.polishing import Candidate, choose_better, polish_result
from hdcvx.solvers.conic.program import Program
from hdcvx.solvers.conic.recession import require_bounded
from hdcvx.symbolic import backend
from hdcvx.symbolic.backend import Status
from hdcvx.symbolic.expressions import CVXPY_LOCK
from hdcvx.symbolic.semidefinite import MAX_SIDE, check_cone_side, get_semidefinite_side

MAX_ATTEMPTS = 4
SOLVE_TIME_FRACTION = 0.9
"""The rest of the time until the deadline is kept for the certificate."""
MAX_TRUSTED_GAP = 1e-2
"""A larger relative gap suggests that the problem is infeasible or unbounded."""


class ConicSolver[D: DataFit = DataFit, P: Penalty = Penalty](Solver[D, P]):
    """One of cvxpy's solvers with options of your own, to pass wherever a solver's name goes.

    It solves a rescaled model, restores exact structure and checks the gap. After a miss it solves
    again with tighter tolerances, unless an option sets a tolerance or a limit.

    Args:
        name: "clarabel", "scs", or any other installed cvxpy solver.
        **options: The solver's own options, which override those that hdcvx derives from `tol`
            and `time_limit`. Tolerances apply to the rescaled model.

    Raises:
        TypeError: If `name` is not a string.
        SolverError: If no such solver is installed.
        ValueError: If the solver rejects an option.

    Example:
        >>> import hdcvx as hd
        >>> problem = hd.lasso([[0.0], [1.0], [2.0]], [0.0, 1.0, 3.0], lam=0.1)
        >>> problem.solve(hd.ConicSolver("scs", max_iters=500)).status
        'optimal'
    """

    method = "a conic solver on the whole rescaled cvxpy model"

    def __init__(self, name: str, **options: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"name is a {type(name).__name__}; pass a name such as 'scs'")
        self.name = name.lower()
        self.program = name.upper()
        self.options = options
        self.max_side = MAX_SIDE.get(self.program, 110)
        require_installed(self.name)
        validate_options(self.program, options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"{type(self).__name__}({self.name!r}{options})"

    def _get_form(self, model: Model[D, P]) -> ConicForm[D, P]:
        return get_conic_form(model)

    def _get_options(self, request: Request) -> backend.SolverOptions:
        return {"verbose": request.verbose} | self.options

    def declines(self, model: Model[D, P]) -> str | None:
        if not model.penalty.convex:
            return f"{model.name} is not convex, so it has no conic form"
        if model.data.size > backend.get_max_entries():
            return (
                f"its cvxpy model would hold {model.data.size:,} entries, "
                f"past the limit of {backend.get_max_entries():,}"
            )
        with CVXPY_LOCK:
            problem = model.to_cvxpy()
        return self._check_cone_size([problem.objective, *problem.constraints])

    def _check_cone_size(self, roots: list[Node]) -> str | None:
        return check_cone_side(get_semidefinite_side(roots, self.program), self.max_side)

    def _solve_program(
        self,
        model: Model[D, P],
        scaling: Scaling,
        accuracy: float,
        request: Request,
        basis: SparseArray | None = None,
    ) -> tuple[Status, ConicResult | None]:
        program = Program(model, self._get_form(model), scaling, basis)
        timeout = SOLVE_TIME_FRACTION * request.seconds_left
        backend_result = backend.solve_problem(
            program.problem,
            self.program,
            accuracy,
            timeout,
            self._get_options(request),
        )
        return backend_result.status, program.read_result(backend_result)

    def _try_solve(
        self,
        model: Model[D, P],
        scaling: Scaling,
        accuracy: float,
        request: Request,
        basis: SparseArray | None = None,
    ) -> tuple[Status, ConicResult | None]:
        try:
            return self._solve_program(model, scaling, accuracy, request, basis)
        except backend.SolverTimeoutError:
            return Status.USER_LIMIT, None

    def solve_unpolished(self, model: Model[D, P], request: Request) -> ConicResult | None:
        """The result of one solve, to a hundredth of `request.tol`; None if it has no point."""
        form = self._get_form(model)
        accuracy = max(request.tol / 100, 1e-13)
        _, result = self._try_solve(model, form.get_scaling(model), accuracy, request)
        return result and replace(result, point=form.get_raw_point(model, result))

    def _check_result(
        self,
        model: Model[D, P],
        status: Status,
        result: ConicResult,
        accuracy: float,
        request: Request,
    ) -> Candidate:
        def resolve(basis: SparseArray) -> ConicResult | None:
            if request.expired:
                return None
            _, restricted = self._try_solve(model, result.scaling, accuracy, request, basis)
            return restricted and replace(
                restricted, point=replace(restricted.point, bound=result.point.bound)
            )

        form = self._get_form(model)
        if status != Status.OPTIMAL and has_stopping_option(self.options):
            # Polishing would continue a solve that the user's limit has stopped.
            point = form.get_raw_point(model, result)
            if not (certificate := request.certify(model, point)).meets(request.tol):
                return Candidate(point, certificate, False)
        return polish_result(model, form, result, resolve, request)

    def solve(self, model: Model[D, P], request: Request) -> Point:
        form = self._get_form(model)
        form.require_minimizer(model, request)
        scaling = form.get_scaling(model)
        is_first_order = self.program in ("SCS", "OSQP")
        accuracy = max(min(request.tol * (0.1 if is_first_order else 1e-3), 1e-7), 1e-12)
        best: Candidate | None = None
        feasibility_checked = form.is_feasible(model)
        boundedness_checked = False
        has_user_limits = has_stopping_option(self.options)
        for attempt in range(1, 2 if has_user_limits else MAX_ATTEMPTS + 1):
            status, result = self._try_solve(model, scaling, accuracy, request)
            request.log(f"conic solve {attempt}: the solver reports {status}")
            if result is not None:
                if not feasibility_checked and _is_far_from_feasible(model, result.point):
                    # This precedes the reference solve, which is slow on an infeasible problem.
                    feasibility_checked = True
                    find_feasible_point(model, scaling, request.seconds_left)
                if self.program not in ("CLARABEL", "SCS"):
                    result = self._add_lower_bound(model, result, accuracy, request)
                candidate = self._check_result(model, status, result, accuracy, request)
                if boundedness_checked and _is_bound_refuted(model, candidate, request):
                    point = replace(candidate.point, bound=-math.inf)
                    candidate = Candidate(point, request.certify(model, point), False)
                if candidate.certificate.meets(request.tol) and candidate.has_exact_structure:
                    return candidate.point
                best = choose_better(best, candidate)
                scaling = _get_scaling_at(result, candidate.certificate)
                accuracy = max(accuracy / 100, 1e-13)
            if request.expired:
                break
            if status == Status.UNBOUNDED:
                if not boundedness_checked:
                    require_bounded(model, form, request.deadline)
                boundedness_checked = True
                # A distant minimiser can be mistaken for a ray, so retry at a larger scale.
                scaling = replace(scaling, scale=scaling.scale * 1e4, size=scaling.size * 1e6)
            elif not feasibility_checked and not _meets_tolerance(best, MAX_TRUSTED_GAP):
                feasibility_checked = True
                feasible = find_feasible_point(model, scaling, request.seconds_left)
                if feasible is not None and result is None:
                    scaling = _get_scaling_at(feasible, request.certify(model, feasible.point))
            elif result is None:
                accuracy = min(accuracy * 100, 1e-5)
        if not request.expired and not _meets_tolerance(best, request.tol):
            if not feasibility_checked:
                find_feasible_point(model, form.get_scaling(model), request.seconds_left)
            if not boundedness_checked and not _meets_tolerance(best, MAX_TRUSTED_GAP):
                require_bounded(model, form, request.deadline)
        if best is None and (request.expired or has_user_limits):
            return _make_placeholder_point(model, scaling)
        if best is None:
            raise SolverError(
                f"solver {self.name!r} returned no point (status {status}); try another solver"
            )
        return best.point

    def _add_lower_bound(
        self, model: Model[D, P], result: ConicResult, accuracy: float, request: Request
    ) -> ConicResult:
        """cvxpy reports no dual objective for other solvers, so Clarabel supplies the bound."""
        if request.certify(model, self._get_form(model).get_raw_point(model, result)).certified:
            return result
        _, other = ConicSolver("clarabel")._try_solve(
            model, result.scaling, min(accuracy, 1e-9), request
        )
        bound = -math.inf if other is None else other.point.bound
        return replace(result, point=replace(result.point, bound=bound))


def _meets_tolerance(candidate: Candidate | None, tol: float) -> bool:
    return candidate is not None and candidate.certificate.meets(tol)


def _is_far_from_feasible(model: Model, point: Point) -> bool:
    """Whether a constraint's violation is comparable with the point itself."""
    coef = np.asarray(point.coef)
    checks = [model.penalty.measure_violation(coef, model.lam)]
    if model.custom is not None:
        checks.append(model.custom.get_violation(coef, point.auxiliary_values))
    limit = MAX_TRUSTED_GAP * np.abs(coef).max()
    return any(violation > limit and not is_satisfied for violation, is_satisfied in checks)


def _is_bound_refuted(model: Model, candidate: Candidate, request: Request) -> bool:
    """Whether a feasible point further out on the same ray refutes the solver's lower bound."""
    point, certificate, _ = candidate
    further = request.certify(
        model, Point(2 * point.coef, auxiliary_values=[2 * e for e in point.auxiliary_values])
    )
    floor = certificate.objective - certificate.gap - 1e-3 * abs(certificate.objective)
    return further.feasible and further.objective < floor


def _make_placeholder_point(model: Model, scaling: Scaling) -> Point:
    """The point to return after a limit with no result. It carries no lower bound."""
    shape = model.data.shape
    coef = scaling.offset + (scaling.scale * np.eye(shape[0]) if model.data.symmetric else 0.0)
    variables = [] if model.custom is None else model.custom.auxiliary_variables
    auxiliary_values = [np.zeros(variable.shape) for variable in variables]
    return Point(np.zeros(shape) + coef, auxiliary_values=auxiliary_values)


def _get_scaling_at(result: ConicResult, certificate: Certificate) -> Scaling:
    """The scaling in which the point of `result`, and its objective, are of order one."""
    scaling = result.scaling
    point = result.point
    radius = float(np.abs((point.coef - scaling.offset) / scaling.scale).max())
    size = certificate.scale or abs(certificate.objective)
    return Scaling(
        scaling.scale * (max(radius, 1e-6) if not 0.1 < radius < 10 else 1.0),
        size if 0 < size < math.inf else scaling.size,
        scaling.offset,
        [float(np.abs(value).max()) or 1.0 for value in point.auxiliary_values],
    )
