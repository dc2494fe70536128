"""What every solver provides."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty


def _skip_check(model: Model, point: Point) -> Certificate:
    """For an inner solve, whose result is checked as part of something else."""
    return Certificate(math.inf, math.inf)


@dataclass(frozen=True, slots=True)
class Request:
    """The tolerance, warm start and deadline of a solve."""

    tol: float
    certify: Callable[[Model, Point], Certificate] = _skip_check
    """The check that the result will undergo, for solvers that want to stop on it."""
    start: Point | None = None
    deadline: float = math.inf
    """A reading of `time.perf_counter`."""
    verbose: bool = False

    def log(self, message: str) -> None:
        """Print one indented line of the solve's log, if `verbose` is set."""
        if self.verbose:
            print(f"  {message}", flush=True)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, which may be negative or inf."""
        return self.deadline - time.perf_counter()

    @property
    def expired(self) -> bool:
        """Whether the solver must return the best point that it has."""
        return is_past(self.deadline)


class Solver[D: DataFit = DataFit, P: Penalty = Penalty]:
    """An algorithm. Several may share a `name`; the first that takes the problem is used."""

    name = "native"
    method = "user-supplied"
    """A short description of the algorithm, for `explain`."""

    refines = False
    """Whether a second run, from its own result and with a tighter `tol`, can reach `tol`."""
    retries = True
    """Whether `auto` tries it after an earlier solver's point has missed `tol`."""

    def describe(self, model: Model[D, P]) -> str:
        """The algorithm that it uses for a model that it takes."""
        return self.method

    def declines(self, model: Model[D, P]) -> str | None:
        """Why it cannot take `model`, or None if it can."""
        return None

    def solve(self, model: Model[D, P], request: Request) -> Point:
        """Solve `model` at `model.lam`.

        Args:
            model: The problem.
            request: The tolerance, warm start and deadline.

        Returns:
            The best point found, or bare coefficients.

        Raises:
            SolverError: If there is no usable point.
        """
        raise NotImplementedError

    def solve_path(self, model: Model[D, P], lams: Array, request: Request) -> Iterator[Point]:
        """One point for each of the decreasing `lams`."""
        for lam in lams:
            point = self.solve(model.replace(lam=float(lam)), request)
            request = replace(request, start=point)
            yield point

    def solve_runs(
        self, model: Model[D, P], lams: Array, request: Request
    ) -> Iterator[Sequence[Point]]:
        """`solve_path` in runs of points, for solvers that find several at once."""
        return ([point] for point in self.solve_path(model, lams, request))


class UnconstrainedSolver[D: DataFit = DataFit, P: Penalty = Penalty](Solver[D, P]):
    """A solver for a family's own problem, with nothing added."""

    def declines(self, model: Model[D, P]) -> str | None:
        return None if model.custom is None else "it takes no constraints or added terms"
