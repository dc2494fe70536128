"""`problem.solve(method="hdcvx")`, which writes its results where cvxpy does."""

import functools
import math
import time
import weakref
from dataclasses import dataclass

from hdcvx._utils.errors import InfeasibleError, SolverError, UnboundedError
from hdcvx._utils.types import CvxpyProblem
from hdcvx.core.solver import Solver
from hdcvx.families.from_cvxpy.problem import ImportedProblem, from_cvxpy
from hdcvx.families.from_cvxpy.solution import CvxpySolution

UNSUPPORTED_MODES = ("gp", "nlp", "requires_grad")
"""The keywords of cvxpy's `solve` that change what it computes."""


@dataclass
class _Session:
    """What later solves of one cvxpy problem reuse."""

    problem: ImportedProblem
    last_fit: CvxpySolution | None = None


_sessions: weakref.WeakKeyDictionary[CvxpyProblem, _Session] = weakref.WeakKeyDictionary()


def register_cvxpy_method() -> None:
    """Make `problem.solve(method="hdcvx")` solve a `cvxpy.Problem` with hdcvx.

    That call fills in the variables' `.value`, the constraints' `.dual_value`, `problem.status`
    and `problem.value`, and returns the value. It takes `tol`, `time_limit`, `verbose` and
    `warm_start`. `solver` has an effect only if it is an `hd.Solver`, such as `hd.ConicSolver`;
    the names and options of cvxpy's solvers are accepted and unused.

    Example:
        >>> import cvxpy as cp, hdcvx as hd
        >>> hd.register_cvxpy_method()
        >>> x = cp.Variable()
        >>> round(cp.Problem(cp.Minimize((x - 3) ** 2), [x <= 1]).solve(method="hdcvx"), 4)
        4.0
    """
    import cvxpy as cp

    cp.Problem.register_solve("hdcvx", _solve_in_place)


@functools.cache
def _combine_errors(cvxpy_type: type[Exception], own_type: type[Exception]) -> type[Exception]:
    """An error that both an existing script's handlers and hdcvx's catch."""
    return type(cvxpy_type.__name__, (cvxpy_type, own_type), {})


def _solve_in_place(
    problem: CvxpyProblem,
    solver: str | Solver | None = None,
    warm_start: bool = True,
    verbose: bool = False,
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
    **cvxpy_options: object,
) -> float:
    import cvxpy as cp

    for mode in UNSUPPORTED_MODES:
        if cvxpy_options.get(mode):
            raise ValueError(f"method='hdcvx' does not support {mode}=True; leave out method")
    if not problem.variables():
        return problem.solve()
    start_time = time.perf_counter()
    session = _get_session(problem)
    solve = functools.partial(
        session.problem.solve, tol=tol, time_limit=time_limit, verbose=bool(verbose)
    )
    try:
        try:
            start = session.last_fit if warm_start else None
            fit = solve(solver if isinstance(solver, Solver) else "auto", warm_start=start)
        except UnboundedError:
            # hdcvx also raises this for a finite infimum that is not attained, as with separable
            # classes. cvxpy returns a distant point then, and a conic solver raises only on a ray.
            fit = solve("clarabel")
        duals = [fit.get_dual(constraint) for constraint in problem.constraints]
    except (InfeasibleError, UnboundedError) as error:
        is_infeasible = isinstance(error, InfeasibleError)
        is_maximization = isinstance(problem.objective, cp.Maximize)
        value = math.inf if is_infeasible != is_maximization else -math.inf
        _store_result(problem, cp.INFEASIBLE if is_infeasible else cp.UNBOUNDED, value, None)
    except SolverError as error:
        raise _combine_errors(cp.SolverError, SolverError)(str(error)) from error
    else:
        # A start that lacks the variables of an expanded atom would cost a conic solve.
        session.last_fit = None if fit.problem.data.source.expansions else fit
        status = cp.OPTIMAL if fit.status == "optimal" else cp.OPTIMAL_INACCURATE
        _store_result(problem, status, fit.objective, fit)
        for constraint, dual in zip(problem.constraints, duals, strict=True):
            parts = dual if isinstance(dual, list) else [dual]
            for variable, part in zip(constraint.dual_variables, parts, strict=True):
                variable.save_value(part if part.ndim else part[()])
    seconds = time.perf_counter() - start_time
    problem._solver_stats = cp.problems.problem.SolverStats("HDCVX", solve_time=seconds)
    return problem.value


def _get_session(problem: CvxpyProblem) -> _Session:
    import cvxpy as cp

    if (session := _sessions.get(problem)) is None:
        try:
            session = _sessions[problem] = _Session(from_cvxpy(problem))
        except ValueError as error:
            if problem.is_dcp():
                raise
            raise _combine_errors(cp.DCPError, ValueError)(str(error)) from None
    return session


def _store_result(
    problem: CvxpyProblem, status: str, value: float, fit: CvxpySolution | None
) -> None:
    import scipy.sparse as sp
    from cvxpy.reductions.solution import Solution

    primal = {}
    if fit is not None:
        values = fit.get_leaf_values()
        for variable in problem.variables():
            array = values[id(variable)].copy()
            is_diagonal = variable.attributes["diag"]
            primal[variable.id] = sp.diags_array(array.diagonal()) if is_diagonal else array
    problem.unpack(Solution(status, value, primal, {}, {}))
