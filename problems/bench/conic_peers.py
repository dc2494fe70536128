"""Clarabel and SCS on a literal cvxpy model."""

import math

import cvxpy as cp
import numpy as np

from problems.bench.harness import ACCURACY, TIMEOUT_SECONDS, Peer, list_tolerances, time_call


def get_solver_options(solver, tolerance):
    if solver == "SCS":
        return {"eps_abs": tolerance, "eps_rel": tolerance, "time_limit_secs": TIMEOUT_SECONDS}
    tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
    return tolerances | {"time_limit": TIMEOUT_SECONDS}


def create_conic_peers(build_model, solvers):
    """Return peers that time `solve` on a new `build_model()`, and return that cvxpy problem."""

    def create_peer(solver):
        def solve(tolerance):
            model = build_model()
            timed = time_call(lambda: model.solve(solver, **get_solver_options(solver, tolerance)))
            return timed._replace(result=model)

        initial_tolerance = 1e-5 if solver == "SCS" else 1e-6
        return Peer(solver, solve, list_tolerances(3, 10), initial_tolerance=initial_tolerance)

    return [create_peer(solver) for solver in solvers]


def evaluate_model(model: cp.Problem):
    """Return the objective at the variables' values, or infinity if they are infeasible."""
    variables = model.variables()
    if any(variable.value is None for variable in variables):
        return math.inf
    constraints = [*model.constraints, *(bound for v in variables for bound in v.domain)]
    if any(np.max(constraint.violation()) > ACCURACY for constraint in constraints):
        return math.inf
    return model.objective.value
