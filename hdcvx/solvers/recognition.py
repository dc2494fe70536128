"""Solving a composed model with the specialised solver of the family whose pattern it has."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint
from hdcvx.core.certificate import Certificate, Iterate, Point
from hdcvx.core.dispatch import certify
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition, are_close
from hdcvx.core.registry import get_family, iter_recognizing_families
from hdcvx.core.solver import Request, Solver
from hdcvx.functions.collector import UnknownTermError
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.reduction.reduced import Reduced
from hdcvx.solvers.composite_model import MAX_COEFFICIENTS, get_own_iterate, read_x, write_x
from hdcvx.solvers.composite_solver import CompositeSolver
from hdcvx.solvers.linear_constraints import get_row_signs, is_linear_constraint
from hdcvx.solvers.parser.lowering import lower_model
from hdcvx.solvers.patterns import SortedTerms
from hdcvx.symbolic.affine import AffineConstraints
from hdcvx.symbolic.customization import Customization


class _AffineCustomization(Customization):
    """Constraints that are given as matrices; their cvxpy form is made on first use."""

    def __init__(self, model: Model, affine: AffineConstraints) -> None:
        self._model = model
        self._affine = affine
        self.terms = ()
        self.parameters = []
        self.auxiliary_variables = []
        self.given_auxiliary_variables = []

    affine = property(lambda self: self._affine)
    general = property(lambda self: ())
    variable = property(lambda self: self._model.variable)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)

    @functools.cached_property
    def constraints(self) -> tuple[Constraint, ...]:  # type: ignore[override]
        affine, flat = self._affine, self.variable.flatten(order="C")
        lower, upper = (np.flatnonzero(np.isfinite(end)) for end in (affine.lower, affine.upper))
        count = affine.equality_count
        constraints = [flat[lower] >= affine.lower[lower]] if lower.size else []
        constraints += [flat[upper] <= affine.upper[upper]] if upper.size else []
        constraints += [affine.rows[:count] @ flat == affine.rhs[:count]] if count else []
        if count < affine.rhs.size:
            constraints.append(affine.rows[count:] @ flat <= affine.rhs[count:])
        return tuple(constraints)


class Route(NamedTuple):
    """A recognised `problem`, its catalogue `model`, and the family's solver for that."""

    problem: CompositeProblem
    recognition: Recognition
    model: Model
    solver: Solver
    reduced: Reduced | None = None
    """What was recognised, if `problem` has auxiliary variables that hide the pattern."""

    def get_coef(self, x: Array) -> Array:
        """The catalogue model's coefficients in the problem's x."""
        return (x if self.reduced is None else x[self.reduced.kept])[self.recognition.columns]

    def make_iterate(self, point: Point) -> Iterate:
        """A point of the catalogue model as one of the problem."""
        with np.errstate(all="ignore"):
            iterate = self.recognition.make_iterate(self.model, point)
            return iterate if self.reduced is None else self.reduced.restore(iterate)

    def shares_terms(self, other: Self) -> bool:
        """Whether the two catalogue models differ only in λ."""
        return self.model.cache is other.model.cache


@dataclass(frozen=True, slots=True, eq=False)
class RecognizedPoint(Point):
    """A point that is checked against the lower bound of the family's own certificate."""

    family_point: Point | None = None


def _have_equal_keys(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a.shape == b.shape and (np.array_equal(a, b) or are_close(a, b)))
        for a, b in zip(first, second, strict=True)
    )


def _get_model_key(recognition: Recognition) -> list[Array]:
    if (affine := recognition.affine) is None:
        return list(recognition.penalty_key)
    rows = affine.rows
    constraints = [affine.lower, affine.upper, affine.rhs, rows.data, rows.indices, rows.indptr]
    return [*recognition.penalty_key, *constraints, np.array(affine.equality_count)]


def _make_model(recognition: Recognition, previous: Route | None) -> Model:
    """The catalogue model, which shares what it can with that of the `previous` λ."""
    data = None
    if previous is not None and type(old := previous.recognition) is type(recognition):
        if _have_equal_keys(old.data_key, recognition.data_key):
            data = previous.model.data
        if data and _have_equal_keys(_get_model_key(old), _get_model_key(recognition)):
            return previous.model.replace(lam=recognition.lam)
    data = data or recognition.make_data()
    model = Model(data, recognition.make_penalty(), recognition.lam, name=recognition.name)
    if recognition.affine is None:
        return model
    return model.replace(custom=_AffineCustomization(model, recognition.affine))


def _find_own_solver(model: Model) -> Solver | None:
    return next((each for each in get_family(model).solvers if each.declines(model) is None), None)


def _match_families(problem: CompositeProblem, previous: Route | None) -> Route | None:
    terms = SortedTerms(problem)
    for family in iter_recognizing_families():
        if (recognition := family.recognize(terms)) is None:
            continue
        try:
            model = _make_model(recognition, previous)
        except ValueError, MemoryError:  # Such as a logistic loss with one class.
            continue
        if (solver := _find_own_solver(model)) is not None:
            return Route(problem, recognition, model, solver)
    return None


def make_route(problem: CompositeProblem, previous: Route | None = None) -> Route | None:
    """The route of the first family that recognises the problem and has a solver for it."""
    if (route := _match_families(problem, previous)) is not None:
        return route
    # An auxiliary variable is defined by an equation, or is a bound with a linear cost.
    has_equation = any(
        is_linear_constraint(term) and not get_row_signs(term).all() for term in problem.terms
    )
    if not (has_equation or problem.linear.any()) or not (reduced := Reduced(problem)).steps:
        return None
    route = _match_families(reduced.problem, previous)
    return None if route is None else route._replace(problem=problem, reduced=reduced)


def find_route(model: Model) -> Route | None:
    """The route of a model at its λ. The last one is cached."""
    try:
        problem = lower_model(model).problem
    except UnknownTermError:
        return None
    cached_problem, route = model.cache.get("route", (None, None))
    if cached_problem is not problem:
        route = make_route(problem, route)
        model.cache["route"] = problem, route
    return route


def certify_recognized(model: Model, point: Point) -> Certificate | None:
    """The user's own objective at a `RecognizedPoint`, against the family's lower bound."""
    if not isinstance(point, RecognizedPoint) or point.family_point is None:
        return None
    if (route := find_route(model)) is None:
        return None
    own = certify(route.model, point.family_point)
    factor = route.recognition.factor
    objective = model.get_objective(point)
    mismatch = abs(objective - route.recognition.constant - factor * own.objective)
    gap = factor * own.gap + mismatch
    violation, is_feasible = model.penalty.measure_violation(point.coef, model.lam)
    return Certificate(
        objective,
        gap if math.isfinite(gap) else math.inf,
        factor * (own.scale or abs(own.objective)),
        model.data.best_intercept(point.coef),
        own.certified,
        max(violation, own.violation),
        is_feasible and own.feasible,
        point.iterate,
    )


def _make_family_request(model: Model, route: Route, request: Request) -> Request:
    start = None
    if request.start is not None:
        iterate = get_own_iterate(route.problem, request.start)
        x = read_x(lower_model(model), request.start) if iterate is None else iterate.x
        start = Point(route.get_coef(x)) if np.isfinite(x).all() else None
    return replace(request, tol=request.tol / 2, certify=certify, start=start)


def _make_point(model: Model, route: Route, family_point: Point, request: Request) -> Point:
    """The family's point as one of the user's model, with the certificate that suits it."""
    iterate = route.make_iterate(family_point)
    if not route.recognition.prefers_family_certificate:
        point = write_x(model, iterate.x, Point(None, iterate=iterate))
        if request.certify(model, point).meets(request.tol):
            return point
    recognized = RecognizedPoint(None, iterate=iterate, family_point=family_point)
    return write_x(model, iterate.x, recognized)


class RecognitionSolver[D: DataFit = DataFit, P: Penalty = Penalty](CompositeSolver[D, P]):
    """A family's solver; the generic solver continues from a point that misses the tolerance."""

    method = "the specialised solver of a recognised catalogue problem"

    def declines(self, model: Model[D, P]) -> str | None:
        if not model.penalty.convex or math.prod(model.data.shape) > MAX_COEFFICIENTS:
            return super().declines(model)
        if _find_own_solver(model) is not None:
            return "the problem is in the catalogue as it is"
        if find_route(model) is None:
            return super().declines(model) or "the terms are not those of a catalogue problem"
        return None

    def describe(self, model: Model[D, P]) -> str:
        if self.declines(model) or (route := find_route(model)) is None:
            return self.method
        return f"recognised as {route.recognition.name}: {route.solver.method}"

    def _finish(
        self, model: Model[D, P], route: Route, family_point: Point, request: Request
    ) -> Point:
        point = _make_point(model, route, family_point, request)
        certificate = request.certify(model, point)
        if certificate.meets(request.tol) or request.expired or super().declines(model):
            return point
        try:
            other = super().solve(model, replace(request, start=point))
        except SolverError:
            return point
        is_better = request.certify(model, other).relative_gap < certificate.relative_gap
        return other if is_better else point

    def solve(self, model: Model[D, P], request: Request) -> Point:
        if (route := find_route(model)) is None:
            return super().solve(model, request)
        try:
            family_point = route.solver.solve(
                route.model, _make_family_request(model, route, request)
            )
        except SolverError:
            return super().solve(model, request)
        return self._finish(model, route, family_point, request)

    def solve_path(self, model: Model[D, P], lams: Array, request: Request) -> Iterator[Point]:
        completed_count = 0
        try:
            for point in self._solve_family_path(model, lams, request):
                completed_count += 1
                request = replace(request, start=point)
                yield point
        except SolverError:
            pass
        yield from super().solve_path(model, lams[completed_count:], request)

    def _solve_family_path(
        self, model: Model[D, P], lams: Array, request: Request
    ) -> Iterator[Point]:
        """The family's own path, for as long as the catalogue model's λ is proportional to ours."""
        if len(lams) < 2 or not lams[0] > 0:
            return
        second = find_route(model.replace(lam=float(lams[1])))
        first_model = model.replace(lam=float(lams[0]))
        first = find_route(first_model)
        if first is None or second is None or not first.shares_terms(second):
            return
        family_lams = lams * (first.model.lam / lams[0])
        if not are_close(second.model.lam, family_lams[1]):
            return
        family_request = _make_family_request(first_model, first, request)
        points = first.solver.solve_path(first.model, family_lams, family_request)
        for lam, family_lam, point in zip(lams.tolist(), family_lams, points, strict=False):
            at_lam = model.replace(lam=lam)
            route = find_route(at_lam)
            if not (route and route.shares_terms(first) and are_close(route.model.lam, family_lam)):
                return
            yield self._finish(at_lam, route, point, request)
