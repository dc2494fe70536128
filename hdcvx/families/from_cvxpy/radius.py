"""The range of λ where it is only in constraints, which it relaxes as it grows."""

import math
from typing import cast

from hdcvx._utils.errors import InfeasibleError, UnboundedError
from hdcvx.core.dispatch import find_best_solution, make_request
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.families.from_cvxpy.problem import ImportedProblem
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.symbolic.expressions import CVXPY_LOCK, substitute

LOG_RADIUS_LIMIT = 230.0
"""Radii are searched for between about 1e-100 and 1e100."""
OBJECTIVE_RTOL = 1e-7
"""An objective this close to that of the relaxed problem has stopped changing."""
SOLVE_COUNT = 10


def _solve(model: Model) -> Solution:
    return find_best_solution(model, "auto", make_request(model, OBJECTIVE_RTOL / 10))


def find_slack_radius(model: Model[CvxpyLoss, CvxpyPenalty]) -> float:
    """The smallest λ at which the constraints with λ cease to bind; inf if they never do."""
    source = model.data.source
    statement = source.statement
    others = tuple(each for each in statement.constraints if not source.depends_on_lam(each))
    with CVXPY_LOCK:
        # The relaxed problem keeps every variable, so its point is one of `model`.
        variables = source.layout.variables
        relaxed = source.with_statement(
            statement._replace(constraints=others, lam=None, variables=variables)
        )
    try:
        fit = _solve(cast("ImportedProblem", model).with_source(relaxed).replace(lam=0.0))
    except UnboundedError:
        return math.inf
    high = _find_feasible_radius(model, fit)
    if not 0 < high < math.inf:
        return high

    def is_slack(lam: float) -> bool:
        try:
            certificate = _solve(model.replace(lam=lam)).certificate
        except InfeasibleError:
            return False
        scale = max(fit.certificate.scale, abs(certificate.objective))
        excess = certificate.objective - certificate.gap - fit.certificate.objective
        return excess <= OBJECTIVE_RTOL * scale

    if not is_slack(0.9 * high):
        return high
    # The relaxed problem has other minimisers, as with more columns than rows.
    low = 0.0
    for _ in range(SOLVE_COUNT):
        middle = (low + high) / 2
        low, high = (low, middle) if is_slack(middle) else (middle, high)
    return high


def _find_feasible_radius(model: Model[CvxpyLoss, CvxpyPenalty], fit: Solution) -> float:
    """The smallest λ at which `fit` satisfies the constraints of `model`; inf if none does."""

    def is_feasible(lam: float) -> bool:
        return model.penalty.measure_violation(fit.point.coef, lam)[1]

    if is_feasible(0.0):
        return math.inf if not is_feasible(math.exp(LOG_RADIUS_LIMIT)) else 0.0
    low = -LOG_RADIUS_LIMIT
    high = LOG_RADIUS_LIMIT
    if not is_feasible(math.exp(high)):
        return math.inf
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (low, middle) if is_feasible(math.exp(middle)) else (middle, high)
    return math.exp(high)


def find_min_radius(model: Model[CvxpyLoss, CvxpyPenalty]) -> float:
    """The smallest λ with a feasible point; 0 if the constraints are not convex in λ."""
    import cvxpy as cp

    source = model.data.source
    if source.lam is None or source.has_parametrized_settings or source.expansions:
        return 0.0
    with CVXPY_LOCK:
        radius = cp.Variable(source.lam.shape, nonneg=True)
        replacements = {id(each): each for each in source.parameters} | {id(source.lam): radius}
        constraints = tuple(substitute(each, replacements) for each in source.constraints)
        if not all(each.is_dcp() for each in constraints):
            return 0.0
        statement = source.statement._replace(
            objective=cp.sum(radius), constraints=constraints, lam=None
        )
        problem = cast("ImportedProblem", model).with_source(source.with_statement(statement))
    fit = find_best_solution(problem.replace(lam=0.0), "auto", make_request(problem, 1e-5))
    return fit.certificate.objective if fit.status == "optimal" else 0.0
