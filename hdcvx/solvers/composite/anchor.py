"""Stationary duals that lie well inside their domains, towards which other duals can shrink."""

import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Function
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.stationarity import (
    Projector,
    find_absorbers,
    get_absorbing_change,
    get_residual_tolerances,
)


def _is_constraint(function: Function) -> bool:
    return not (function.is_smooth or function.is_finite)


def _is_stationary(problem: CompositeProblem, duals: Sequence[Array]) -> bool:
    residual = problem.get_residual(duals)
    return bool((np.abs(residual) <= get_residual_tolerances(problem, duals)).all())


def _get_columns(problem: CompositeProblem, indices: Sequence[int]) -> Array:
    mask = np.zeros(problem.size, dtype=bool)
    for index in indices:
        mask |= problem.terms[index].argument.column_norms > 0
    return mask


def _project(
    problem: CompositeProblem, duals: list[Array], mask: Array, indices: Sequence[int]
) -> None:
    """Cancel the residual on `mask` by the least change in the duals at `indices`."""
    residual = problem.get_residual(duals)
    if residual[mask].any():
        projector = Projector(problem, mask, indices)
        metrics = [Curvature(np.ones(len(duals[k]))) for k in projector.indices]
        projector.project(duals, residual, metrics)


def _share_cost(
    problem: CompositeProblem, tilts: Sequence[Array], indices: Sequence[int]
) -> list[Array] | None:
    """A cone takes a linear cost as a shifted vertex, and the terms at `indices` as a tilt."""
    absorbers = find_absorbers(problem)
    cones = [k for k in absorbers if _is_constraint(problem.terms[k].function)]
    anchor = list(tilts)
    _project(
        problem, anchor, _get_columns(problem, indices) & ~_get_columns(problem, cones), indices
    )
    for index in [*cones, *absorbers]:
        residual = problem.get_residual(anchor)
        anchor[index] = anchor[index] + get_absorbing_change(problem.terms[index], residual)
    return anchor if _is_stationary(problem, anchor) else None


def _move_inside_cones(problem: CompositeProblem, anchor: list[Array]) -> list[Array]:
    """The anchor, moved strictly inside the cones if other constraints can balance that move."""
    functions = problem.functions
    interiors = [function.get_dual_interior() for function in functions]
    cones = [k for k, interior in enumerate(interiors) if interior is not None]
    excess = max((functions[k].get_dual_excess(anchor[k]).max() for k in cones), default=-1.0)
    if not 0 <= excess < math.inf:
        return anchor
    size = max(np.abs(dual).max() for dual in anchor)
    if not size:
        return anchor
    moved = [
        dual if interior is None else dual + (excess + size) * interior
        for dual, interior in zip(anchor, interiors, strict=True)
    ]
    unrestricted = [
        k
        for k, function in enumerate(functions)
        if _is_constraint(function) and np.min(function.get_dual_margin(anchor[k])) >= 1e100
    ]
    _project(problem, moved, _get_columns(problem, unrestricted), unrestricted)
    return moved if _is_stationary(problem, moved) else anchor


def find_anchor(problem: CompositeProblem) -> list[Array] | None:
    """−tilt for each term, with the `linear` cost shared out; None if that fails."""
    tilts = [np.zeros(t.function.size) if t.tilt is None else -t.tilt for t in problem.terms]
    if not problem.linear.any():
        return tilts
    smooth = {k for k, function in enumerate(problem.functions) if function.is_smooth}
    losses = {
        k for k, t in enumerate(problem.terms) if t.argument.products and t.function.is_finite
    }
    try:
        anchor = _share_cost(problem, tilts, sorted(smooth or losses))
        if anchor is None and smooth and losses - smooth:
            anchor = _share_cost(problem, tilts, sorted(smooth | losses))
        return anchor and _move_inside_cones(problem, anchor)
    except MemoryError, np.linalg.LinAlgError:
        return None
