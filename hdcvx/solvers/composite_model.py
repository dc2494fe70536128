"""Solving a model as a composite problem, and converting points between the two."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.model import Model
from hdcvx.functions.collector import UnknownTermError
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.methods import find_methods, solve_composite
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.parser.lowering import LoweredModel, lower_model

MAX_COEFFICIENTS = 10_000_000


def lower_for_any_lam(model: Model) -> LoweredModel:
    """`lower_model` with the penalty's terms, which it omits at λ = 0."""
    return lower_model(model if model.lam != 0 else model.replace(lam=1.0))


def find_obstacle(model: Model) -> str | None:
    """Why the generic solver and certificate cannot take the model, or None if they can."""
    if not model.penalty.convex:
        return f"{model.name} is not convex"
    if (count := math.prod(model.data.shape)) > MAX_COEFFICIENTS:
        return f"it has {count:,} coefficients, past the limit of {MAX_COEFFICIENTS:,}"
    if "declines" not in model.cache:
        try:
            has_method = any(find_methods(lower_for_any_lam(model).problem))
            reason = None if has_method else "no method takes this combination of terms"
        except UnknownTermError as error:
            reason = f"it does not recognise {error}"
        model.cache["declines"] = reason
    return model.cache["declines"]


def read_x(lowered: LoweredModel, point: Point, default: Array | None = None) -> Array:
    """A point as the problem's x. Entries that a point lacks, such as intercepts, are `default`."""
    x = np.zeros(lowered.problem.size + 1) if default is None else np.append(default, 0.0)
    for indices, value in zip(lowered.auxiliary_indices, point.auxiliary_values, strict=False):
        x[indices] = value
    x[lowered.coef_indices] = np.asarray(point.coef)
    return x[:-1]


def write_x(model: Model, x: Array, point: Point) -> Point:
    """`point` with the coefficients and auxiliary values in x."""
    lowered = lower_model(model)
    padded = np.append(x, 0.0)
    coef = x[lowered.coef_indices]
    return replace(
        point,
        coef=coef if model.affine is None else model.affine.clip(coef),
        auxiliary_values=[np.asarray(padded[indices]) for indices in lowered.auxiliary_indices],
    )


def get_own_iterate(problem: CompositeProblem, point: Point) -> Iterate | None:
    """The point's iterate, if it has the problem's sizes."""
    iterate = point.iterate
    if iterate is None or len(iterate.x) != problem.size:
        return None
    sizes = [function.size for function in problem.functions]
    return iterate if sizes == list(map(len, iterate.duals)) else None


def _get_start(
    lowered: LoweredModel, point: Point | None
) -> tuple[Array | None, Sequence[Array] | None]:
    """The x and the duals of a point, as far as they fit the problem."""
    if point is None:
        return None, None
    if (iterate := get_own_iterate(lowered.problem, point)) is not None:
        return iterate
    if point.iterate is not None and len(point.iterate.x) == lowered.problem.size:
        return point.iterate.x, None
    x = read_x(lowered, point)
    return (x if np.isfinite(x).all() else None), None


def _find_zero_optimum(problem: CompositeProblem) -> Iterate | None:
    """x = 0, if it is optimal with an objective of 0, where no other point has a relative gap."""
    x = np.zeros(problem.size)
    if problem.cost.any() or any(
        term.function.is_finite and term.argument.offset.any() for term in problem.terms
    ):
        return None
    iterate = Iterate(x, [np.zeros(function.size) for function in problem.functions])
    certificate = Certifier(problem).certify(iterate)
    return iterate if certificate.meets(0.0) and not certificate.violation else None


def solve_lowered(model: Model, tol: float, deadline: float, start: Point | None) -> Point:
    """The generic solver's point. Raises `UnknownTermError`."""
    lowered = lower_model(model)
    iterate = _find_zero_optimum(lowered.problem) or solve_composite(
        lowered.problem, tol, deadline, *_get_start(lowered, start)
    )
    return write_x(model, iterate.x, Point(None, iterate=iterate))
