"""Deciding whether the objective decreases without bound along a feasible direction."""

import math
import time
from collections.abc import Sequence

from hdcvx._utils.errors import SolverError, UnboundedError
from hdcvx._utils.types import Constraint, Expression
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.conic.compiled import CompiledProgram, choose_solver
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import ConicForm, Scaling
from hdcvx.solvers.conic.program import Program
from hdcvx.symbolic.expressions import CVXPY_LOCK


def has_descent_direction[D: DataFit, P: Penalty](
    model: Model[D, P],
    form: ConicForm[D, P],
    scaling: Scaling,
    deadline: float = math.inf,
    constraints: Sequence[Constraint] = (),
    progress: Expression | None = None,
) -> bool:
    """Whether a verified direction shows that no minimiser exists. Raises if infeasible.

    Without `progress`, the objective falls linearly along it. A term that falls more slowly is
    left out of `form`: it must fall wherever the affine `progress` grows under `constraints`.
    """
    import cvxpy as cp

    increasing = None
    if progress is not None:
        with CVXPY_LOCK:
            increasing = cp.Variable()
            constraints = [*constraints, increasing <= progress]
    problem = Program(model, form, scaling, constraints=constraints).problem
    try:
        compiled = CompiledProgram(problem, choose_solver(problem), deadline)
        if not compiled.has_recession_direction(increasing):
            return False
    except SolverError:  # A timeout or a refusal decides nothing.
        return False
    find_feasible_point(model, scaling, deadline - time.perf_counter())
    return True


def require_bounded[D: DataFit, P: Penalty](
    model: Model[D, P], form: ConicForm[D, P], deadline: float
) -> None:
    """Raise `UnboundedError` if the objective falls linearly along a verified direction."""
    if has_descent_direction(model, form, form.get_scaling(model), deadline):
        raise UnboundedError(
            "the objective falls without limit; raise lam, or add a constraint or a term "
            "that bounds the coefficients"
        )
