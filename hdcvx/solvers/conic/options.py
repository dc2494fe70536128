"""Checking the name and the options that a user gives for a conic solver."""

import math
import re

from hdcvx._utils.errors import SolverError
from hdcvx.symbolic import backend
from hdcvx.symbolic.expressions import CVXPY_LOCK

ITERATION_LIMIT_OPTIONS = {"CLARABEL": "max_iter", "SCS": "max_iters", "OSQP": "max_iter"}
_STOPPING_OPTION = re.compile(r"^eps|tol(_|$|erance)|max_iter|iteration_limit|time_?limit", re.I)


def has_stopping_option(options: backend.SolverOptions) -> bool:
    """Whether an option sets a tolerance, an iteration limit or a time limit."""
    return any(map(_STOPPING_OPTION.search, options))


def require_installed(name: str) -> None:
    """Raise `SolverError` unless cvxpy has a solver with this lower-case name."""
    if name in ("clarabel", "scs"):  # Both are dependencies, and importing cvxpy is slow.
        return
    import cvxpy as cp

    installed = [each.lower() for each in cp.installed_solvers()]
    if name not in installed:
        raise SolverError(f"conic solver {name!r} is unknown; choose from {', '.join(installed)}")


def validate_options(solver: str, options: backend.SolverOptions) -> None:
    """Raise `ValueError` for the first option that the solver rejects on a one-variable program."""
    checked = {name: value for name, value in options.items() if name != "verbose"}
    if not checked:
        return
    import cvxpy as cp

    with CVXPY_LOCK:
        variable = cp.Variable()
        problem = cp.Problem(cp.Minimize(variable), [variable >= 1])
    data, chain, _ = backend.compile_problem(problem, solver)
    accepted: dict[str, object] = {}
    for name, value in checked.items():
        accepted[name] = value
        try:
            backend.call_solver(data, chain, 1e-3, math.inf, accepted)
        except Exception as error:  # Clarabel raises the base class for an invalid value.
            raise ValueError(
                f"solver {solver.lower()!r} rejects the option {name}={value!r} ({error}); "
                "see that solver's documentation for its option names and values"
            ) from error
