"""The certificate and the exact structure of any solver's point on a decomposable model."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.core.certificate import Certificate, Iterate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.structure import Face, find_structures
from hdcvx.solvers.composite_model import (
    find_obstacle,
    get_own_iterate,
    read_x,
    solve_lowered,
    write_x,
)
from hdcvx.solvers.parser.lowering import lower_model

REFERENCE_TOL = 1e-9
REFERENCE_TOL_FRACTION = 0.1
"""The part of `tol` that the lower bound may use, for a point that has no duals of its own."""
STRICT_SNAP_FACTOR = 1e-3
"""The last face tried has only the kinks within this fraction of the usual distance."""
MAX_SNAP_ERROR = 1e-2
"""A point with a larger relative gap and distance is wrong, and snapping would replace it."""


class _Reference(NamedTuple):
    lam: float
    tol: float
    deadline: float
    """The deadline that interrupted the solve; inf if none did."""
    bound: Certificate


def _certify_iterate(model: Model, iterate: Iterate) -> Certificate:
    return replace(Certifier(lower_model(model).problem).certify(iterate), iterate=iterate)


def _solve_for_bound(model: Model, start: Point | None, tol: float, deadline: float) -> Certificate:
    iterate = solve_lowered(model, tol, deadline, start).iterate
    assert iterate is not None
    return _certify_iterate(model, iterate)


def _get_reference_bound(
    model: Model, start: Point | None, tol: float, deadline: float
) -> Certificate:
    """The certificate of the generic solver's own point. The last one is cached."""
    cached = model.cache.get("reference")
    if cached is None or cached.lam != model.lam or cached.tol > tol or cached.deadline < deadline:
        bound = _solve_for_bound(model, start, tol, deadline)
        if start is not None and not (
            bound.meets(tol / REFERENCE_TOL_FRACTION) or is_past(deadline)
        ):
            # The start is another solver's point, and the bound must not depend on its quality.
            other = _solve_for_bound(model, None, tol, deadline)
            bound = min(bound, other, key=lambda each: each.relative_gap)
        interruption = deadline if is_past(deadline) else math.inf
        cached = _Reference(model.lam, tol, interruption, bound)
        model.cache["reference"] = cached
    return cached.bound


def get_reference(
    model: Model, start: Point | None, deadline: float = math.inf, tol: float = REFERENCE_TOL
) -> Iterate:
    """An iterate whose duals bound the optimum to `tol`, unless `deadline` comes first."""
    iterate = _get_reference_bound(model, start, tol, deadline).iterate
    assert iterate is not None
    return iterate


def certify_composite(
    model: Model, point: Point, limits: Request, scale_floor: float = 0.0
) -> Certificate | None:
    """The user's own objective at a point, against the bound of the decomposed problem."""
    if find_obstacle(model):
        return None
    problem = lower_model(model).problem
    objective = model.get_objective(point)
    own_iterate = get_own_iterate(problem, point)
    if own_iterate is None:
        tol = REFERENCE_TOL_FRACTION * limits.tol
        bound = _get_reference_bound(model, point, tol, limits.deadline)
    else:
        bound = _certify_iterate(model, own_iterate)
    # A point below the bound is slightly infeasible, and the difference is the uncertainty.
    gap = abs(objective - bound.objective + bound.gap)
    if not math.isfinite(gap):
        gap = math.inf
    if abs(objective - point.bound) < 0.1 * gap and not bound.gap <= limits.tol * bound.scale:
        return None  # The duals failed, and the conic solver has a bound of its own.
    violation, is_feasible = model.penalty.measure_violation(point.coef, model.lam)
    has_natural_scale = any(function.natural_scale for function in problem.functions)
    return replace(
        bound,
        objective=objective,
        gap=gap,
        scale=bound.scale if has_natural_scale else max(bound.scale, scale_floor),
        intercept=model.data.best_intercept(point.coef),
        violation=max(violation, 0.0 if own_iterate is None else bound.violation),
        feasible=is_feasible and (own_iterate is None or bound.feasible),
    )


def _iter_faces(
    problem: CompositeProblem, x: Array, reference: Iterate, scale: float
) -> Iterator[Face]:
    """The reference's face, and then those of x itself, in case the minimiser is not unique."""
    find = np.errstate(all="ignore")(functools.partial(find_structures, problem))
    own = find(Iterate(x, reference.duals), scale)
    # The structure of a function that couples all its rows, such as a rank, holds values of x.
    triples = zip(problem.functions, find(reference, scale), own, strict=True)
    yield Face(problem, [a if f.is_separable or f.groups else b for f, a, b in triples])
    yield Face(problem, own)
    yield Face(problem, find(Iterate(x, reference.duals), STRICT_SNAP_FACTOR * scale))


def iter_snapped_points(model: Model, point: Point, certificate: Certificate) -> Iterator[Point]:
    """`point` on the kinks that the duals of its generic certificate identify, most kinks first."""
    reference = certificate.iterate
    assert reference is not None
    if not 0 < certificate.scale < math.inf:
        return
    lowered = lower_model(model)
    x = read_x(lowered, point, reference.x)
    is_nearly_optimal = certificate.gap <= MAX_SNAP_ERROR * certificate.scale
    for face in _iter_faces(lowered.problem, x, reference, certificate.scale):
        with np.errstate(all="ignore"):
            snapped = face.project(x)
        distance = np.abs(snapped - x).max()
        is_near = distance <= MAX_SNAP_ERROR * np.abs(snapped).max()
        if math.isfinite(distance) and (is_near or is_nearly_optimal):
            yield write_x(model, snapped, point)
