"""The λ of the null fit, from the duals of one solve with the penalty held at its kinks."""

import math
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.core.model import Model
from hdcvx.core.tuning import LamEstimate
from hdcvx.functions.base import Function, Norm, Structure, Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.solvers.composite.methods import solve_composite
from hdcvx.solvers.composite.problem import CompositeProblem, estimate_dual_size, estimate_duals
from hdcvx.solvers.composite.structure import Face
from hdcvx.solvers.parser.lowering import lower_model
from hdcvx.solvers.selection.degrees_of_freedom import get_loss_curvature, sum_diagonals
from hdcvx.solvers.selection.kinks import FittedTerm

NULL_FIT_TOL = 1e-10
RIDGE_RATIO = 1e2
"""A smooth penalty's grid begins where its curvature is this many times the data term's."""


def _depends_on_lam(function: Function, doubled: Function) -> bool:
    probe = np.random.default_rng(0).uniform(0.5, 1.0, function.size)
    return any(function.value(z) != doubled.value(z) for z in (probe, -probe))


def _make_kink_constraint(term: Term) -> Term:
    """The constraint under which a norm or a hinge is 0."""
    function = term.function
    lower: Array | float = -math.inf
    upper: Array | float = math.inf
    if isinstance(function, PiecewiseLinear):
        lower = np.where(function.lower < 0, lower, 0.0)
        upper = np.where(function.upper > 0, upper, 0.0)
    return Term(PiecewiseLinear(function.size, lower, upper), term.argument)


def _get_dual_norm(function: Function, dual: Array) -> float:
    if isinstance(function, PiecewiseLinear):
        bounds = np.where(dual > 0, function.upper, function.lower)
        return float(np.divide(dual, bounds, out=np.zeros(len(dual)), where=bounds != 0).max())
    assert isinstance(function, Norm)
    return function.get_dual_norm(dual)


def _compare_curvatures(problem: CompositeProblem, x: Array, indices: list[int]) -> float:
    """The trace of the Hessian of the other terms over that of the terms at `indices`."""
    traces = np.zeros(len(problem.terms))
    rows = zip(
        problem.terms, problem.evaluate_arguments(x), estimate_duals(problem, x), strict=True
    )
    for index, (term, z, dual) in enumerate(rows):
        if term.function.is_finite or term.function.is_smooth:
            curvature = get_loss_curvature(FittedTerm(term, "data", z, dual, 1.0))
            traces[index] = sum_diagonals([(curvature, term.argument)], problem.size).sum()
    with np.errstate(all="ignore"):
        return float(np.delete(traces, indices).sum() / traces[indices].sum())


def estimate_lam_max(model: Model, deadline: float) -> LamEstimate | None:
    """An upper bound on `lam_max`, which is exact if the duals are unique.

    None after `deadline`, or if the kinks have no point in common. Raises `UnknownTermError`.
    """
    doubled = lower_model(model.replace(lam=2.0)).problem
    lowered = lower_model(model.replace(lam=1.0))
    problem = lowered.problem
    functions = problem.functions
    if [each.size for each in functions] != [each.size for each in doubled.functions]:
        return None
    pairs = enumerate(zip(functions, doubled.functions, strict=True))
    indices = [index for index, pair in pairs if _depends_on_lam(*pair)]
    smooth = [index for index in indices if functions[index].is_smooth]
    kinked = [index for index in indices if index not in smooth]
    if not indices or not all(isinstance(functions[i], (Norm, PiecewiseLinear)) for i in kinked):
        return None
    x = np.zeros(problem.size)
    if model.data.symmetric:
        x[np.diagonal(lowered.coef_indices, axis1=-2, axis2=-1)] = 1.0
    if not kinked:
        return _check(LamEstimate(RIDGE_RATIO * _compare_curvatures(problem, x, smooth), False))

    others = [term for index, term in enumerate(problem.terms) if index not in indices]
    constraints = [_make_kink_constraint(problem.terms[index]) for index in kinked]
    null_problem = replace(problem, terms=[*constraints, *others])
    x = _project_on_kinks(null_problem, len(constraints), x)
    arguments = null_problem.evaluate_arguments(x)
    if not math.isfinite(null_problem.get_objective(x)):  # The kinks are outside a domain.
        slope = max(estimate_dual_size(functions[i], np.zeros(functions[i].size)) for i in kinked)
        return _check(LamEstimate(float(np.abs(problem.cost).max()) / slope, False))
    for term, z in zip(null_problem.terms, arguments, strict=True):
        if term.function.get_violation(z) > 1e-9 * np.abs(term.argument.offset).max():
            return None
    iterate = solve_composite(null_problem, NULL_FIT_TOL, deadline, x)
    if is_past(deadline):
        return None
    duals = zip(kinked, iterate.duals, strict=False)
    lam = max(_get_dual_norm(functions[index], dual) for index, dual in duals)
    arguments = problem.evaluate_arguments(iterate.x)
    remainder = lam * sum(abs(functions[index].value(arguments[index])) for index in smooth)
    return _check(LamEstimate(lam, remainder <= 1e-12 * abs(null_problem.get_objective(iterate.x))))


def _project_on_kinks(problem: CompositeProblem, count: int, x: Array) -> Array:
    """A point near x that meets the equations among the first `count` terms."""
    structures: list[Structure | None] = [None] * len(problem.terms)
    for index, function in enumerate(problem.functions[:count]):
        assert isinstance(function, PiecewiseLinear)
        is_equation = np.isinf(function.lower) & np.isinf(function.upper)
        structures[index] = Structure(is_equation, np.zeros(function.size))
    return Face(problem, structures).project(x)


def _check(estimate: LamEstimate) -> LamEstimate | None:
    return estimate if 0 < estimate.lam < math.inf else None
