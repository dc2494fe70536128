"""Deciding whether constraints can hold, independently of the objective and its scale."""

import math
import time

import numpy as np

from hdcvx._utils.errors import InfeasibleError, SolverError
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.core.model import Model
from hdcvx.solvers.conic.compiled import CompiledProgram, choose_solver
from hdcvx.solvers.conic.form import ConicResult, Scaling
from hdcvx.solvers.conic.program import Program
from hdcvx.symbolic.expressions import CVXPY_LOCK, get_domain, get_magnitude, iter_nodes


def _get_constant_sizes(model: Model) -> list[float]:
    """The orders of magnitude of the constants in the user's constraints."""
    import cvxpy as cp

    with CVXPY_LOCK:
        constraints = [*model.penalty.constraints(model.variable, model.lam)]
    constraints += [] if model.custom is None else model.custom.constraints
    leaves = [n for n in iter_nodes(constraints) if isinstance(n, (cp.Constant, cp.Parameter))]
    powers = {round(math.log10(size) / 2) for size in map(get_magnitude, leaves) if size > 0}
    return [100.0**power for power in sorted(powers | {0}, key=abs)[:6]]


def _get_objective_terms(model: Model) -> list[Expression]:
    import cvxpy as cp

    terms = [model.data.cvxpy(model.variable)]
    if model.lam:
        terms.append(model.penalty.cvxpy_total(model.variable, model.lam))
    if model.custom is not None:
        terms += model.custom.terms
    return [term for term in terms if isinstance(term, cp.Expression)]


def _get_open_domain(
    terms: list[Expression], margin: Expression, scale: float | Array
) -> list[Constraint]:
    """Constraints that hold with `margin` > 0 if and only if the open-domain atoms are finite."""
    constraints = []
    for node in iter_nodes(terms):
        kind = type(node).__name__
        if kind in ("log_det", "tr_inv"):
            (matrix,) = node.args
            sizes = np.diag(scale) if np.shape(scale) == matrix.shape else np.median(scale)
            constraints.append(matrix >> margin * (sizes * np.eye(matrix.shape[0])))
        elif kind in ("log", "log1p") or (kind.lower().startswith("power") and node.p.value < 0):
            constraints.append(node.args[0] + (kind == "log1p") >= margin * np.median(scale))
    return [each for each in constraints if len(each.variables()) > 1 and each.is_dcp()]


def _solve_with_scaling(
    model: Model, scaling: Scaling, solver: str | None, deadline: float
) -> ConicResult | None:
    import cvxpy as cp

    with CVXPY_LOCK:
        terms = _get_objective_terms(model)
        margin = cp.Variable()
        open_domain = _get_open_domain(terms, margin, scaling.scale)
        domain = get_domain(terms)
    program = Program(model, None, scaling, constraints=domain + open_domain)
    solver = solver or choose_solver(program.problem)
    compiled = CompiledProgram(program.problem, solver, deadline)
    if open_domain and compiled.is_never_positive(margin):
        raise InfeasibleError(
            "no coefficients at which the objective is finite satisfy all the constraints "
            "(log needs a positive argument, and log det a positive definite one); relax or "
            "remove a constraint"
        )
    backend_result, is_infeasible = compiled.solve_constraints()
    if is_infeasible:
        raise InfeasibleError("no coefficients satisfy all the constraints; relax or remove one")
    return program.read_result(backend_result)


def find_feasible_point(model: Model, scaling: Scaling, seconds: float) -> ConicResult | None:
    """A point that meets the constraints, or None if undecided.

    Raises `InfeasibleError` only on a verified Farkas vector. A solver's success depends on the
    scaling, so it runs with that of the data and then with those of the constraints.
    """
    deadline = time.perf_counter() + seconds
    trials: list[tuple[Scaling, str | None]] = [
        (each, None) for each in [scaling, *map(Scaling, _get_constant_sizes(model))]
    ]
    for trial, solver in trials:
        if time.perf_counter() > deadline:
            break
        try:
            result = _solve_with_scaling(model, trial, solver, deadline)
        except SolverError:  # A timeout or a refusal decides nothing.
            break
        if result is None:
            # With no objective, Clarabel can stall. SCS comes last: it is slow at a wrong scaling.
            trials += [] if solver else [(trial, "SCS")]
            continue
        point = result.point
        if not model.penalty.measure_violation(point.coef, model.lam)[1]:
            continue
        if (
            model.custom is None
            or model.custom.get_violation(point.coef, point.auxiliary_values)[1]
        ):
            return result
        # Constraints with no interior, such as b = 0, are met only by an exact zero.
        zeros = [np.zeros_like(value) for value in point.auxiliary_values]
        if model.custom.get_violation(np.zeros_like(point.coef), zeros)[1]:
            break
    return None
