"""Choosing the methods for a composite problem, and running them in turn until one converges."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.solvers.composite.admm import Admm
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.elimination import find_elimination
from hdcvx.solvers.composite.interior_point import InteriorPoint
from hdcvx.solvers.composite.merging import find_merging
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.presolve import Presolved
from hdcvx.solvers.composite.problem import CompositeProblem, estimate_duals
from hdcvx.solvers.composite.prox_sum import ProxSum
from hdcvx.solvers.composite.proximal_gradient import MAX_ITERATIONS, ProximalGradient
from hdcvx.solvers.composite.reduction.reduced import Reduced
from hdcvx.solvers.composite.structure import snap_to_structure
from hdcvx.solvers.composite.working_set import WorkingSet

FIRST_ORDER_BUDGET = 300
"""The proximal gradient steps that cost about as much as a small interior-point solve."""
SECOND_BUDGET = 2000
"""The further steps before ADMM, whose linear solves make it insensitive to conditioning."""
VANISHING_FRACTION = 1e-32
"""An objective below this fraction of its functions' values at 0 counts as tending to 0."""


class Method(Protocol):
    """An algorithm for composite problems."""

    name: str
    is_applicable: bool

    def run(self, monitor: Monitor, start: Iterate) -> None:
        """Submit iterates to the monitor until it stops the method, or progress ends."""


def _get_gradient_budget(gradient: ProximalGradient) -> int:
    """The proximal gradient steps that cost about as much as an interior-point solve."""
    problem, layers = gradient.problem, gradient.prox.iterative
    dense_sizes = [term.function.size for term in problem.terms if term.argument.products]
    if layers and not dense_sizes:
        if all(layer.is_chain for layer in layers):  # A banded system is cheap to factor.
            return 0
        return FIRST_ORDER_BUDGET + 20 * math.isqrt(problem.size)
    row_count = max(dense_sizes or [function.size for function in problem.functions])
    return FIRST_ORDER_BUDGET + min(problem.size, row_count, 5000)


def find_methods(problem: CompositeProblem) -> Iterator[Method]:
    """The methods that take the problem, in the order in which they are tried."""
    gradient = ProximalGradient(problem)
    is_first = gradient.is_applicable and _get_gradient_budget(gradient) > 0
    if is_first:
        yield gradient
    if (interior := InteriorPoint(problem)).is_applicable:
        yield interior
    if gradient.is_applicable and not is_first:
        yield gradient
    if (admm := Admm(problem)).is_applicable:
        yield admm


def _try_method(method: Method, monitor: Monitor, start: Iterate) -> bool:
    """Whether the solve is over after running an applicable method."""
    with contextlib.suppress(MemoryError, np.linalg.LinAlgError):
        method.run(monitor, start)
    return monitor.is_converged or monitor.is_expired


def _is_vanishing(problem: CompositeProblem, x: Array) -> bool:
    """Whether x is far along a ray on which every summand tends to 0, as with separable classes."""
    values = problem.get_values(x, problem.evaluate_arguments(x))
    size = sum(abs(f.value(np.zeros(f.size))) for f in problem.functions if f.is_finite)
    return sum(map(abs, values)) < VANISHING_FRACTION * size


class _Sequence:
    """Runs methods in turn, on one problem or on the restrictions of a working set."""

    def __init__(self) -> None:
        self._prefers_interior = False
        """Whether a restriction was too ill-conditioned for proximal gradient; the next is too."""

    def run(self, monitor: Monitor, start: Iterate, prox: ProxSum | None = None) -> None:
        """Only the whole problem has a `prox` already, and gets the methods of last resort."""
        problem, is_whole = monitor.problem, prox is not None
        gradient = ProximalGradient(problem, prox)
        resumed = start
        if gradient.is_applicable and not self._prefers_interior:
            gradient.max_iterations = _get_gradient_budget(gradient)
            if gradient.max_iterations:
                if _try_method(gradient, monitor, start):
                    return
                resumed = monitor.last or start
        if (interior := InteriorPoint(problem)).is_applicable:
            last = monitor.last
            self._prefers_interior = _try_method(interior, monitor, start)
            if self._prefers_interior or (monitor.last is not last and not is_whole):
                return
        if gradient.is_applicable:
            gradient.max_iterations = SECOND_BUDGET
            if _try_method(gradient, monitor, resumed):
                return
            resumed = monitor.last or start
            if _is_vanishing(problem, resumed.x):
                return  # No point has a small relative gap, so further methods cannot converge.
        if (admm := Admm(problem)).is_applicable:
            if interior.is_applicable or gradient.is_applicable or not is_whole:
                admm.max_iterations //= 10
            if _try_method(admm, monitor, start):
                return
        if gradient.is_applicable and is_whole:
            gradient.max_iterations = MAX_ITERATIONS
            _try_method(gradient, monitor, resumed)


def _solve_presolved(
    problem: CompositeProblem, tol: float, deadline: float, start: Iterate
) -> Iterate:
    if rewrite := find_elimination(problem) or find_merging(problem):
        start = rewrite.restrict(start)
        return rewrite.extend(_solve_presolved(rewrite.problem, tol, deadline, start))
    monitor = Monitor(problem, tol, deadline)
    prox, sequence = ProxSum(problem), _Sequence()
    if (working_set := WorkingSet(problem, prox)).is_applicable:
        start = working_set.run(monitor, start, sequence.run)
    if not (monitor.is_converged or (monitor.is_expired and monitor.best)):
        sequence.run(monitor, start, prox)
    return start if monitor.best is None else monitor.best.iterate


def _snap_restored(problem: CompositeProblem, iterate: Iterate, tol: float) -> Iterate:
    """The iterate with exact structure in the variables that a reduction had eliminated."""
    certifier = Certifier(problem)
    certificate = certifier.certify(iterate)
    if not (certificate.meets(tol) and certificate.scale > 0):
        return iterate
    with np.errstate(all="ignore"):
        snapped = snap_to_structure(problem, iterate, certificate.scale)
    return snapped if certifier.certify(snapped).meets(tol) else iterate


def solve_composite(
    problem: CompositeProblem,
    tol: float,
    deadline: float = math.inf,
    x: Array | None = None,
    duals: Sequence[Array] | None = None,
) -> Iterate:
    """The best iterate from `x` and `duals` by `deadline`, a reading of `time.perf_counter`."""
    if (reduced := Reduced(problem)).steps:
        reduced_x = None if x is None else x[reduced.kept]
        iterate = reduced.restore(solve_composite(reduced.problem, tol, deadline, reduced_x))
        return _snap_restored(problem, iterate, tol)
    presolved = Presolved(problem)
    problem = presolved.problem
    x = np.zeros(problem.size) if x is None else presolved.transform_x(x)
    with np.errstate(all="ignore"):
        duals = estimate_duals(problem, x) if duals is None else presolved.transform_duals(duals)
        return presolved.restore(_solve_presolved(problem, tol, deadline, Iterate(x, duals)))
