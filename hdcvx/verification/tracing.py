"""`trace_convergence`: run solvers or read iterates, and check each against the optimum."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from hdcvx._utils.inputs import as_number
from hdcvx._utils.types import MatrixLike
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify, find_best_solution, make_request, warn_if_inaccurate
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, Solver
from hdcvx.core.solver_selection import find_compatible_solvers
from hdcvx.solvers.conic.evaluation import evaluate_objective
from hdcvx.solvers.conic.options import ITERATION_LIMIT_OPTIONS
from hdcvx.solvers.conic.solver import ConicSolver
from hdcvx.verification.diagnosis import get_suboptimality
from hdcvx.verification.trace import ConvergenceTrace, Curve

type Iterates = Iterable[MatrixLike]
type Source = str | Solver | Iterates | Callable[[Model], Iterates]

ITERATION_GROWTH = 1.5


class _Step(NamedTuple):
    """A point, and the iterations and seconds that reaching it took."""

    iteration: int
    seconds: float
    point: Point | None
    """None if the iterate has a non-finite entry."""


class _Errors(NamedTuple):
    objective: float = math.inf
    suboptimality: float = math.inf
    gap: float = math.inf
    violation: float = 0.0


def trace_convergence(
    problem: Model,
    solvers: Mapping[Hashable, Source],
    tol: float = 1e-8,
    *,
    max_iterations: int = 10_000,
    time_limit: float = 60.0,
) -> ConvergenceTrace:
    """Measure suboptimality and certified gap against iteration and time.

    Args:
        problem: The problem, with `lam` set.
        solvers: By name, any of: a sequence of coefficient arrays; a generator of them, or a
            function of the problem that returns one, which is timed without the checks; a
            solver's name or a `Solver`. Clarabel, SCS and OSQP are run with growing iteration
            limits. Any other solver is run once for each tolerance 10⁻ᵏ, and k is its iteration.
        tol: A curve ends when its relative gap meets this.
        max_iterations: A curve also ends after this many iterations.
        time_limit: Or after this many seconds, checks included.

    Returns:
        A curve for each name, with a summary table, `to_frame()` and `plot()`.

    Raises:
        TypeError: If `problem` is not a problem, or `solvers` is not a dict of the kinds above.
        ValueError: If a limit is invalid, a source is empty, or an iterate has the wrong shape.
        SolverError: If a named solver cannot take the problem.

    Example:
        >>> import hdcvx as hd
        >>> problem = hd.lasso([[0.0], [1.0], [2.0]], [0.0, 1.0, 3.0], lam=0.1)
        >>> trace = hd.trace_convergence(problem, {"mine": [[0.0], [1.0], [1.35]]})
        >>> trace["mine"].suboptimality.round(2).tolist()
        [3.57, 0.24, 0.0]
    """
    if not isinstance(problem, Model):
        raise TypeError(
            f"problem is a {type(problem).__name__}; pass a problem, such as hd.lasso(...)"
        )
    if not isinstance(solvers, Mapping):
        raise TypeError(f"solvers is a {type(solvers).__name__}; pass a dict like {{'a': 'scs'}}")
    if not solvers:
        raise ValueError("solvers is empty; name at least one solver or sequence of iterates")
    tol = as_number(tol, "tol", open_ends=True)
    if not isinstance(max_iterations, (int, np.integer)) or max_iterations < 1:
        raise ValueError(f"max_iterations is {max_iterations!r}; pass a positive integer")
    time_limit = make_request(problem, tol, time_limit=time_limit).seconds_left
    model = problem.capture_parameters()
    model = get_family(model).apply_defaults(model)
    reference = find_best_solution(model, "auto", make_request(model, tol / 100))
    if not reference.certificate.meets(tol):
        warn_if_inaccurate([reference], Request(tol))
    curves = {}
    for name, source in solvers.items():
        request = make_request(model, tol, time_limit=max(time_limit, 0.0))
        steps = _iter_steps(model, name, source, request, max_iterations)
        curves[name] = _make_curve(reference, name, steps, request)
    return ConvergenceTrace(curves, reference.title, reference.certificate.relative_gap)


def _iter_steps(
    model: Model, name: Hashable, source: Source, request: Request, max_iterations: int
) -> Iterator[_Step]:
    if isinstance(source, (str, Solver)):
        solver = next(find_compatible_solvers(model, source))
        if type(solver) is ConicSolver and solver.program in ITERATION_LIMIT_OPTIONS:
            return _iter_limited_solves(model, solver, request, max_iterations)
        return itertools.islice(_iter_tolerance_solves(model, source, request), max_iterations)
    start_time = time.perf_counter()
    iterates = source(model) if callable(source) else source
    if not isinstance(iterates, Iterable):
        raise TypeError(
            f"solvers[{name!r}] gives a {type(iterates).__name__}; pass a solver's name, or a "
            "sequence or generator of coefficient arrays"
        )
    # A stored sequence does not record when its iterates were computed.
    seconds = time.perf_counter() - start_time if isinstance(iterates, Iterator) else math.nan
    return itertools.islice(_iter_user_steps(model, name, iter(iterates), seconds), max_iterations)


def _iter_user_steps(
    model: Model, name: Hashable, iterates: Iterator[MatrixLike], seconds: float
) -> Iterator[_Step]:
    verifier = get_family(model).verifier
    start_time = time.perf_counter()
    for iteration, iterate in enumerate(iterates, start=1):
        seconds += time.perf_counter() - start_time
        point = None
        if isinstance(iterate, Solution):
            iterate = iterate.coef
        if not isinstance(iterate, (np.ndarray, list)) or np.isfinite(iterate).all():
            point = Point(verifier.read(model, iterate, f"iterate {iteration} of {name!r}"))
        yield _Step(iteration, seconds, point)
        start_time = time.perf_counter()


def _iter_limited_solves(
    model: Model, solver: ConicSolver, request: Request, max_iterations: int
) -> Iterator[_Step]:
    """A conic solver exposes no iterates, so each comes from a new solve that stops there."""
    option = ITERATION_LIMIT_OPTIONS[solver.program]
    max_iterations = min(max_iterations, cast("int", solver.options.get(option, max_iterations)))
    limit = 0
    while limit < max_iterations and not request.expired:
        limit = min(math.ceil(ITERATION_GROWTH * limit) or 1, max_iterations)
        limited = copy.copy(solver)
        limited.options = solver.options | {option: limit}
        start_time = time.perf_counter()
        result = limited.solve_unpolished(model, request)
        seconds = time.perf_counter() - start_time
        if result is not None:
            iteration_count = result.iteration_count or limit
            yield _Step(iteration_count, seconds, result.point)
            if iteration_count < limit:
                return


def _iter_tolerance_solves(model: Model, solver: str | Solver, request: Request) -> Iterator[_Step]:
    for exponent in range(1, max(math.ceil(-math.log10(request.tol)), 1) + 1):
        # An empty cache makes each run pay for its own parsing.
        fresh_model = model.replace(name=model.name)
        fit = find_best_solution(fresh_model, solver, replace(request, tol=10.0**-exponent))
        yield _Step(exponent, fit.time, fit.point)


def _measure_errors(reference: Solution, point: Point | None, request: Request) -> _Errors:
    if point is None:
        return _Errors()
    model = reference.problem
    objective, violation = evaluate_objective(model, point.coef)
    if not math.isfinite(objective):
        return _Errors(violation=violation)
    gap = get_suboptimality(reference, objective)
    suboptimality = abs(gap - get_suboptimality(reference, reference.certificate.objective))
    # Without a certificate of the family's own, the best bound is that of the reference.
    if point.checked or (reference.certificate.iterate is None and model.custom is None):
        gap = certify(model, point, request).relative_gap
    elif violation > request.tol * np.abs(point.coef).max():
        gap = math.inf
    return _Errors(reference.objective_sign * objective, suboptimality, abs(gap), violation)


def _make_curve(
    reference: Solution, name: Hashable, steps: Iterator[_Step], request: Request
) -> Curve:
    rows = []
    for step in steps:
        with np.errstate(all="ignore"):
            errors = _measure_errors(reference, step.point, request)
        rows.append((step.iteration, step.seconds, *errors))
        if step.point is None or errors.gap <= request.tol or request.expired:
            break
    if not rows:
        raise ValueError(
            f"solvers[{name!r}] gave no iterate; pass a new generator, or raise max_iterations "
            "or time_limit"
        )
    return Curve(*map(np.array, zip(*rows, strict=True)))
