"""One call to a cvxpy solver, with its options, its limits and its own estimate of the gap."""

import contextlib
import enum
import functools
import math
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_cancelled, wait_for
from hdcvx._utils.types import CvxpyProblem
from hdcvx.symbolic.expressions import CVXPY_LOCK
from hdcvx.symbolic.isolation import ProblemData, call_in_child, get_memory_limit, needs_isolation
from hdcvx.symbolic.semidefinite import MAX_SIDE, check_cone_side, combine_sides

if TYPE_CHECKING:
    from cvxpy.reductions.inverse_data import InverseData
    from cvxpy.reductions.solvers.solver import Solver
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

type RawResult = Any
"""A solver's native result, whose type depends on the solver."""
type SolverOptions = Mapping[str, object]
"""Options in the solver's own names, and "verbose". They override those that hdcvx sets."""

MAX_ENTRIES = 30_000_000
BYTES_PER_ENTRY = 400
"""What cvxpy and the solvers need for each entry of the model."""
MAX_INLINE_ENTRIES = 20_000
"""Clarabel solves a smaller model before Ctrl-C could matter."""

_FARKAS_OPTIONS = {
    "CLARABEL": {"tol_infeas_abs": 1e-12, "tol_infeas_rel": 1e-12},
    "SCS": {"eps_infeas": 1e-10},
}
"""A solve with no objective looks for a Farkas vector, which must be precise enough to verify."""

_IMPORTING_PROCESS = os.getpid()
_OSQP_LOCK = threading.Lock()
"""OSQP swaps the handler of Ctrl-C in and out, and loses it if two threads do so at once."""


def get_max_entries() -> int:
    """The most entries of a model that memory allows."""
    return int(min(MAX_ENTRIES, get_memory_limit() / BYTES_PER_ENTRY))


class SolverTimeoutError(SolverError):
    """A solver was stopped at the time limit, before it had any point."""


class Status(enum.StrEnum):
    """Why a solver stopped. This is the solver's claim, which hdcvx has not verified."""

    OPTIMAL = enum.auto()
    INACCURATE = enum.auto()
    INFEASIBLE = enum.auto()
    UNBOUNDED = enum.auto()
    USER_LIMIT = enum.auto()
    SOLVER_ERROR = enum.auto()


_CVXPY_STATUSES = {
    "optimal": Status.OPTIMAL,
    "optimal_inaccurate": Status.INACCURATE,
    "infeasible": Status.INFEASIBLE,
    "infeasible_inaccurate": Status.INFEASIBLE,
    "infeasible_or_unbounded": Status.INFEASIBLE,
    "unbounded": Status.UNBOUNDED,
    "unbounded_inaccurate": Status.UNBOUNDED,
    "user_limit": Status.USER_LIMIT,
}


class CompiledProblem(NamedTuple):
    """A solver's input, and what cvxpy needs to map its result back."""

    data: ProblemData
    chain: SolvingChain
    inverse: list[InverseData]


@dataclass(frozen=True)
class BackendResult:
    """The status; values and duals by cvxpy id; and the solver's lower bound, if it has one."""

    status: Status
    values: dict[int, Array]
    duals: dict[int, Array]
    bound: float = -math.inf
    iteration_count: int | None = None


def _make_options(solver: str, accuracy: float, timeout: float) -> dict[str, float]:
    timeout = max(timeout, 1e-3)
    if solver == "CLARABEL":
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        # Its pool of threads does not survive a fork, and a child that used it would hang.
        thread_count = 0 if os.getpid() == _IMPORTING_PROCESS else 1
        return {**tolerances, "time_limit": timeout, "max_threads": thread_count}
    has_timeout = math.isfinite(timeout)
    if solver in ("SCS", "OSQP"):
        tolerances = dict.fromkeys(("eps_abs", "eps_rel"), accuracy)
        if solver == "SCS":
            return {
                **tolerances,
                "max_iters": 50_000,
                "time_limit_secs": timeout if has_timeout else 0,
            }
        return {**tolerances, "max_iter": 50_000} | ({"time_limit": timeout} if has_timeout else {})
    return {"time_limit": timeout} if solver == "HIGHS" and has_timeout else {}


def choose_canon_backend(problem: CvxpyProblem) -> str | None:
    """SciPy's for an expression with over two axes, where cvxpy's default warns and falls back."""
    return "SCIPY" if problem._max_ndim() > 2 else None


def compile_problem(problem: CvxpyProblem, solver: str) -> CompiledProblem:
    """Compile `problem` for `solver`, or raise `SolverError` if it is unsupported."""
    import cvxpy as cp

    try:
        with CVXPY_LOCK:
            options = {"accept_unknown": True} if solver == "CLARABEL" else {}
            backend = choose_canon_backend(problem)
            return CompiledProblem(
                *problem.get_problem_data(solver, canon_backend=backend, solver_opts=options)
            )
    except cp.SolverError as error:
        raise SolverError(f"solver {solver.lower()!r} cannot take this problem: {error}") from error


def solve_problem(
    problem: CvxpyProblem,
    solver: str,
    accuracy: float,
    timeout: float,
    options: SolverOptions | None = None,
) -> BackendResult:
    """Solve without writing to any variable, so that problems can share them across threads."""
    deadline = time.perf_counter() + timeout
    data, chain, inverse = compile_problem(problem, solver)
    raw_result = call_solver(data, chain, accuracy, deadline - time.perf_counter(), options)
    return read_result(raw_result, chain, inverse)


def call_solver(
    data: ProblemData,
    chain: SolvingChain,
    accuracy: float,
    timeout: float,
    options: SolverOptions | None = None,
) -> RawResult:
    """Run the solver on compiled `data`. Raises `SolverTimeoutError` if it was killed."""
    interface = type(chain.solver)
    options = options or {}
    deadline = time.time() + timeout
    name = chain.solver.name()
    if name in MAX_SIDE:  # Some cones appear only on compiling.
        reason = check_cone_side(combine_sides(data["dims"].psd, name), MAX_SIDE[name])
        if reason is not None:
            raise SolverError(f"solver {name.lower()!r} cannot take this problem: {reason}")
    if name in ("CLARABEL", "SCS") and needs_isolation(data, name):
        arrays = {key: data[key] for key in ("A", "b", "c", "P", "dims") if key in data}
        raw_result = call_in_child(
            _call_interface,
            (interface, arrays, accuracy, deadline, options),
            timeout,
            echo=bool(options.get("verbose")),
        )
        if raw_result is None:
            raise SolverTimeoutError(
                f"solver {name.lower()!r} found no point in time; raise time_limit"
            )
        return raw_result
    call = functools.partial(_call_interface, interface, data, accuracy, deadline, options)
    if name == "CLARABEL" and (data["A"].nnz > MAX_INLINE_ENTRIES or data["dims"].psd):
        return wait_for(call)
    return call()


def _call_interface(
    interface: type[Solver],
    data: ProblemData,
    accuracy: float,
    deadline: float,
    overrides: SolverOptions,
) -> RawResult:
    import cvxpy as cp

    solver = interface()
    options: dict[str, object] = {**_make_options(solver.name(), accuracy, deadline - time.time())}
    if solver.name() in _FARKAS_OPTIONS and "P" not in data and not data["c"].any():
        options |= _FARKAS_OPTIONS[solver.name()]
    options |= overrides
    verbose = bool(options.pop("verbose", False))
    if solver.name() == "CLARABEL":
        return _call_clarabel(solver, data, options, verbose)
    with _OSQP_LOCK if solver.name() == "OSQP" else contextlib.nullcontext():
        try:
            raw_result = solver.solve_via_data(data, False, verbose, options, {})
        except cp.SolverError as error:
            raise SolverError(f"solver {solver.name().lower()!r} failed: {error}") from error
    # These two catch Ctrl-C themselves, and cvxpy would report it as a failure.
    if solver.name() == "SCS" and raw_result["info"]["status"] == "interrupted":
        raise KeyboardInterrupt
    if solver.name() == "OSQP" and raw_result.info.status == "interrupted":
        raise KeyboardInterrupt
    return raw_result


def _call_clarabel(
    interface: Solver, data: ProblemData, options: SolverOptions, verbose: bool
) -> RawResult:
    """cvxpy's own call does not accept the callback that stops a cancelled solve."""
    import clarabel
    import scipy.sparse as sp
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

    size = data["c"].size
    quadratic = (
        sp.triu(sp.csc_array(data["P"]), format="csc")
        if "P" in data
        else sp.csc_array((size, size))
    )
    cones = dims_to_solver_cones(data["dims"])
    settings = interface.parse_solver_opts(verbose, options)
    solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, settings)
    if threading.current_thread() is not threading.main_thread():
        solver.set_termination_callback(lambda _: is_cancelled())
    raw_result = solver.solve()
    names = ("obj_val", "obj_val_dual", "r_dual", "solve_time", "iterations")
    fields = {name: getattr(raw_result, name) for name in names}
    return SimpleNamespace(
        x=np.array(raw_result.x), z=np.array(raw_result.z), status=str(raw_result.status), **fields
    )


def read_result(
    raw_result: RawResult, chain: SolvingChain, inverse: list[InverseData]
) -> BackendResult:
    """Map a solver's result back to cvxpy's variables and constraints."""
    with CVXPY_LOCK:
        solution = chain.invert(raw_result, inverse)
    status = _CVXPY_STATUSES.get(solution.status, Status.SOLVER_ERROR)
    if not solution.primal_vars:
        return BackendResult(status, {}, {})
    gap = math.inf
    if chain.solver.name() == "CLARABEL":
        gap = _estimate_gap(raw_result.obj_val, raw_result.obj_val_dual, raw_result.r_dual)
    elif chain.solver.name() == "SCS":
        gap = _estimate_gap(
            raw_result["info"]["pobj"], raw_result["info"]["dobj"], raw_result["info"]["res_dual"]
        )
    bound = solution.opt_val - gap if math.isfinite(gap) else -math.inf
    iteration_count = solution.attr.get("num_iters")
    return BackendResult(status, solution.primal_vars, solution.dual_vars, bound, iteration_count)


def _estimate_gap(primal: float, dual: float, dual_residual: float) -> float:
    # The dual objective is a bound only at a feasible dual point, so allow for its residual.
    return max(primal - dual, 0.0) + 10 * (dual_residual + 1e-15) * max(1.0, abs(primal))
