"""Running a solver and checking what it returns."""

import functools
import itertools
import math
import os
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hdcvx._utils.errors import ConvergenceWarning, SolverError
from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import MatrixLike
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import Family
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution, WarmStart
from hdcvx.core.solve_log import log_result, start_log
from hdcvx.core.solver import Request, Solver
from hdcvx.core.solver_selection import find_compatible_solvers
from hdcvx.core.stacks import Certificates, Points, join_runs

CHECK_BATCH_ENTRIES = 1_000_000
CHECK_BATCH_SECONDS = 0.3
PATH_GRACE_SECONDS = 0.2
MAX_FALLBACK_ENTRIES = 1_000_000
"""Above this size, `auto` reports a missed tolerance rather than start a slow conic solve."""
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_DEFAULT_LIMITS = Request(1e-8)


def _complete_certificate(
    family: Family, limits: Request, model: Model, point: Point, certificate: Certificate | None
) -> Certificate:
    """Add what a family's certificate leaves out: the user's terms and constraints."""
    custom = model.custom
    certificate = certificate or family.certify_generically(model, point, limits)
    if certificate is None:
        objective = model.get_objective(point)
        # A point below the bound is slightly infeasible, and the difference is the uncertainty.
        gap = abs(objective - point.bound) if math.isfinite(objective) else math.inf
        scale = family.get_gap_scale(model, objective)
        intercept = model.data.best_intercept(point.coef)
        violation, is_satisfied = model.penalty.measure_violation(point.coef, model.lam)
        certificate = Certificate(objective, gap, scale, intercept, False, violation, is_satisfied)
    if custom is not None:
        violation, is_satisfied = custom.get_violation(
            np.asarray(point.coef), point.auxiliary_values
        )
        feasible = is_satisfied and certificate.feasible
        violation = max(violation, certificate.violation)
        certificate = replace(certificate, violation=violation, feasible=feasible)
    return certificate


def _get_cache_key(model: Model) -> Hashable:
    return model.data, model.penalty, model.lam, model.custom, model.affine


def certify(model: Model, point: Point, limits: Request = _DEFAULT_LIMITS) -> Certificate:
    """The one check that every solver's result undergoes.

    A point without duals needs a reference solve, whose `tol` and deadline are in `limits`.
    """
    key = _get_cache_key(model)
    if key not in point.checked:
        family = get_family(model)
        is_generic = model.has_general_terms or point.iterate is not None
        certificate = None if is_generic else family.certify(model, point)
        point.checked.clear()
        point.checked[key] = _complete_certificate(family, limits, model, point, certificate)
    return point.checked[key]


def make_request(
    model: Model, tol: float = 1e-6, warm_start: WarmStart = None, time_limit: float | None = None
) -> Request:
    """Validate a user's arguments."""
    tol = as_number(tol, "tol", open_ends=True)
    seconds = get_family(model).default_time_limit if time_limit is None else time_limit
    if seconds != math.inf:
        seconds = as_number(seconds, "time_limit")
    deadline = time.perf_counter() + seconds
    check = functools.partial(certify, limits=Request(tol, deadline=deadline))
    return Request(tol, check, _read_warm_start(model, warm_start), deadline)


def _read_warm_start(model: Model, warm_start: WarmStart) -> Point | None:
    if warm_start is None:
        return None
    if isinstance(warm_start, Solution):
        other = warm_start.problem
        if other.data is model.data and other.penalty is model.penalty:
            return (
                warm_start.point if other.custom is model.custom else Point(warm_start.point.coef)
            )
        warm_start = warm_start.coef
    try:
        return get_family(model).make_start(model, warm_start)
    except (TypeError, ValueError) as error:
        raise ValueError(f"warm_start is unusable: {error}; pass an earlier fit") from error


def _as_point(model: Model, result: Point | MatrixLike) -> Point:
    """A user's solver may return bare coefficients."""
    return result if isinstance(result, Point) else get_family(model).make_start(model, result)


def _solve_with(solver: Solver, model: Model, request: Request, tightening: float) -> Solution:
    start_time = time.perf_counter()
    tightened = request if tightening == 1 else replace(request, tol=request.tol * tightening)
    if request.verbose:
        tightened = start_log(solver, model, tightened)
    point = _as_point(model, solver.solve(model, tightened))
    certificate = certify(model, point, request)
    seconds = time.perf_counter() - start_time
    solution_type = get_family(model).solution_type
    fit = solution_type(model, point, certificate, request.tol, solver.name, seconds)
    if request.verbose:
        log_result(fit, request)
    return fit


def find_best_solution(
    model: Model, solver: str | Solver, request: Request, unconverged: Solution | None = None
) -> Solution:
    """Solve, without warning. Only `auto` moves on to other solvers after a miss.

    `unconverged` is the first solver's result, if it has been tried already.
    """
    solvers = find_compatible_solvers(model, solver)
    first = next(solvers)
    best = unconverged
    failure = None
    attempts = [first] * ((unconverged is None) + first.refines)
    for candidate in itertools.chain(attempts, solvers if solver == "auto" else []):
        is_refinement = best is not None and candidate is first
        if best is not None:
            is_too_large = best.certificate.feasible and model.data.size > MAX_FALLBACK_ENTRIES
            is_final = not get_family(model).can_retry(best)
            if request.expired or is_final or (is_too_large and not is_refinement):
                break
            if not (is_refinement or candidate.retries):
                continue
            request = replace(request, start=best.point)
        try:
            fit = _solve_with(candidate, model, request, 1e-3 if is_refinement else 1.0)
        except SolverError as error:
            request.log(f"failed: {error}")
            failure = error
            continue
        if fit.converged:
            return fit
        if best is None or fit.certificate.relative_gap < best.certificate.relative_gap:
            best = fit
    if best is None:
        raise failure or SolverError("no solver returned a point")
    return best


def solve(
    model: Model,
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    warm_start: WarmStart = None,
    time_limit: float | None = None,
    verbose: bool = False,
) -> Solution:
    """Solve a problem and check the result, with a warning if it misses `tol`."""
    model = model.capture_parameters()
    request = make_request(model, tol, warm_start, time_limit)
    if verbose:
        request = replace(request, verbose=True)
    halfway = request.deadline / 2 + time.perf_counter() / 2
    fit = find_best_solution(get_family(model).apply_defaults(model, halfway), solver, request)
    warn_if_inaccurate([fit], request)
    return fit


def solve_path(
    model: Model, lams: Array, solver: str | Solver, request: Request
) -> Iterator[Solution]:
    """Checked solutions for decreasing `lams`, without warning."""
    first = next(find_compatible_solvers(model.replace(lam=float(lams[0])), solver))
    runs = first.solve_runs(model, lams, request)
    completed_count = 0
    fit: Solution | None = None
    while completed_count < len(lams):
        start_time = time.perf_counter()
        if fit is not None and request.seconds_left < -PATH_GRACE_SECONDS:
            yield from _repeat_last_point(fit, lams[completed_count:])
            return
        points = _get_next_batch(model, runs)
        batch_lams = lams[completed_count : completed_count + len(points)]
        completed_count += len(points)
        for fit in _certify_batch(model, batch_lams, points, request, first.name, start_time):
            if not fit.converged and not request.expired:
                fit = find_best_solution(fit.problem, solver, request, fit)
            yield fit


def _get_next_batch(model: Model, runs: Iterator[Sequence[Point]]) -> Sequence[Point]:
    """The next points to check together, within the limits on entries and seconds."""
    remaining_entries = CHECK_BATCH_ENTRIES
    batch_deadline = time.perf_counter() + CHECK_BATCH_SECONDS
    batch = []
    for run in runs:
        if isinstance(run, Points):
            remaining_entries -= run.coefs.size + (0 if run.duals is None else run.duals.size)
        else:
            run = [_as_point(model, point) for point in run]
            remaining_entries -= len(run) * math.prod(model.data.shape)
        batch.append(run)
        if remaining_entries <= 0 or time.perf_counter() > batch_deadline:
            break
    if not batch:
        raise SolverError("the solver's path ended early; have it yield a point for each lam")
    return join_runs(batch)


def _certify_batch(
    model: Model,
    lams: Array,
    points: Sequence[Point],
    request: Request,
    solver: str,
    start_time: float,
) -> Sequence[Solution]:
    """The solution that each point makes at its λ."""
    family = get_family(model)
    tol = request.tol
    partial = None
    is_stacked = isinstance(points, Points)
    if not model.has_general_terms and (
        is_stacked or not any(p.checked or p.iterate for p in points)
    ):
        partial = family.certify_path(model, lams, points)
    if isinstance(points, Points) and isinstance(partial, Certificates) and model.custom is None:
        seconds = (time.perf_counter() - start_time) / len(lams)
        return family.solution_type.from_stack(model, lams, points, partial, tol, solver, seconds)
    models = [model.replace(lam=lam) for lam in lams.tolist()]
    points = list(points)
    if partial is None:
        certificates = [certify(*pair, request) for pair in zip(models, points, strict=True)]
    else:
        complete = functools.partial(_complete_certificate, family, request)
        certificates = list(map(complete, models, points, partial, strict=True))
    seconds = (time.perf_counter() - start_time) / len(lams)
    fits = zip(models, points, certificates, strict=True)
    return [family.solution_type(*fit, tol, solver, seconds) for fit in fits]


def _repeat_last_point(last: Solution, lams: Array) -> Iterator[Solution]:
    """The last point again, with no bound, since even checking it at each λ would take long."""
    penalty = last.problem.penalty
    coef = last.point.coef
    unpenalized_objective = last.certificate.objective - penalty.total(coef, last.lam)
    for lam in lams.tolist():
        objective = (
            unpenalized_objective + penalty.total(coef, lam)
            if math.isfinite(unpenalized_objective)
            else math.inf
        )
        certificate = replace(last.certificate, objective=objective, gap=math.inf)
        if certificate.stationarity is not None:
            certificate = replace(certificate, stationarity=math.inf)
        model = last.problem.replace(lam=lam)
        yield type(last)(model, last.point, certificate, last.tol, last.solver, 0.0)


def warn_if_inaccurate(fits: Sequence[Solution], request: Request) -> None:
    """One warning for all the fits that missed the tolerance, and one for those that diverge."""
    for fit in fits:
        if cause := fit.describe_divergence():
            message = f"there is no local minimiser at lam = {fit.lam:.3g}: {cause}; raise lam"
            warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
            break
    unconverged = [fit for fit in fits if not fit.converged]
    if not unconverged:
        return
    worst = max(unconverged, key=lambda fit: fit.certificate.relative_gap)
    certificate = worst.certificate
    reached = f"{certificate.criterion} of {certificate.relative_gap:.1e}"
    outcome = f"reached a {reached}, not tol = {request.tol:g}"
    if not certificate.feasible:
        outcome = f"left a constraint violated by {certificate.violation:.1e}"
    count = f" ({len(unconverged)} of {len(fits)} fits missed)" if len(fits) > 1 else ""
    advice = "raise time_limit" if request.expired else "raise tol or lam, or try another solver"
    message = f"solver {worst.solver!r} {outcome} at lam = {worst.lam:.3g}{count}; {advice}"
    warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
