"""The dual values of the user's constraints, with cvxpy's signs and shapes."""

import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.types import Constraint
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Dual, Solution
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite_certificate import REFERENCE_TOL
from hdcvx.solvers.composite_model import find_obstacle, solve_lowered
from hdcvx.solvers.conic.compiled import choose_solver
from hdcvx.solvers.parser.lowering import WholeModelPenalty, lower_model
from hdcvx.symbolic import backend
from hdcvx.symbolic.balance import Balancer, draw_unit_samples, get_typical_size
from hdcvx.symbolic.expressions import CVXPY_LOCK, to_dense

MAX_RELATIVE_GAP = 1e-7
"""Native duals that leave a larger gap are replaced by a conic solver's."""


def get_constraints(model: Model) -> Sequence[Constraint]:
    """The constraint objects that the user passed, in order."""
    if isinstance(model.penalty, WholeModelPenalty):
        return model.penalty.given_constraints
    return () if model.custom is None else model.custom.given_constraints


def compute_duals(fit: Solution) -> list[Dual]:
    """The dual of each of `get_constraints(fit.problem)`."""
    duals = None if find_obstacle(fit.problem) else _read_native_duals(fit)
    return _solve_conic_duals(fit) if duals is None else duals


def _read_native_duals(fit: Solution) -> list[Dual] | None:
    model = fit.problem
    lowered = lower_model(model)
    certifier = Certifier(lowered.problem)
    iterate = fit.point.iterate
    # The error of a dual is about the square root of the gap, so a looser fit is refined.
    if iterate is None or not fit.certificate.meets(REFERENCE_TOL):
        iterate = solve_lowered(model, REFERENCE_TOL, math.inf, fit.point).iterate
    if iterate is None or not certifier.certify(iterate).meets(MAX_RELATIVE_GAP):
        return None
    # A constraint that was passed twice has one dual: the sum over its occurrences.
    duals: dict[int, Dual] = {}
    for parser in lowered.parsers:
        for parsed in parser.constraints:
            key = id(parsed.constraint)
            dual = parsed.read_dual(parser.get_parts(parsed, iterate.duals))
            duals[key] = _add_duals(duals[key], dual) if key in duals else dual
    return [duals[id(constraint)] for constraint in lowered.constraints]


def _add_duals(first: Dual, second: Dual) -> Dual:
    if isinstance(first, list):
        return list(map(np.add, first, second, strict=True))
    return first + second


def _make_balancer(model: Model, point: Point) -> Balancer:
    """A balancer whose variables are of order one at `point`."""
    import cvxpy as cp

    balancer = Balancer()
    data = model.data
    scale = get_typical_size(np.asarray(point.coef))
    samples = [scale * each for each in draw_unit_samples(data.shape, data.symmetric)]
    private = cp.Variable(data.shape, symmetric=data.symmetric)
    balancer.assign(model.variable, scale * private, samples)
    variables = [] if model.custom is None else model.custom.auxiliary_variables
    for variable, value in zip(variables, point.auxiliary_values, strict=True):
        balancer.rescale_variable(variable, max(get_typical_size(value), 1e-3 * scale))
    return balancer


def _solve_conic_duals(fit: Solution) -> list[Dual]:
    import cvxpy as cp

    model = fit.problem
    count = len(get_constraints(model))
    with CVXPY_LOCK:
        variable = model.variable
        terms = [model.data.cvxpy(variable), model.penalty.cvxpy_total(variable, model.lam)]
        constraints = list(model.penalty.constraints(variable, model.lam))
        if model.custom is not None:
            terms += model.custom.terms
            constraints = [*model.custom.constraints, *constraints]
        balancer = _make_balancer(model, fit.point)
        objective = cp.sum([cp.Expression.cast_to_const(term) for term in terms])
        size = max(fit.certificate.scale, abs(fit.objective), 1e-6 * balancer.get_size(objective))
        copies = {id(each): balancer.rewrite_constraint(each) for each in constraints}
        problem = cp.Problem(
            cp.Minimize(balancer.rewrite_expression(objective) / size), list(copies.values())
        )
    result = backend.solve_problem(problem, choose_solver(problem), 1e-10, math.inf)
    if not result.values:
        raise SolverError(f"no dual values were found (the conic solver reports {result.status})")
    duals: list[Dual] = []
    for constraint in constraints[:count]:
        copy = copies[id(constraint)]
        if copy.id not in result.duals:
            raise SolverError(f"cvxpy has no dual value for a {type(copy).__name__} constraint")
        copy.save_dual_value(result.duals[copy.id])
        # `rewrite_constraint` divides every argument by one number.
        factor = size / float(np.ravel(copy.args[0].args[1].value)[0])
        parts = [factor * to_dense(each.value) for each in copy.dual_variables]
        duals.append(parts if len(parts) > 1 else parts[0])
    return duals
