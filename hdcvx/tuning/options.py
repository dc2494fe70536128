"""How each fit of a tuning run is solved."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from hdcvx._utils.errors import ConvergenceWarning
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import raise_if_cancelled
from hdcvx.core.certificate import Coefficients, Point
from hdcvx.core.dispatch import make_request, solve_path, warn_if_inaccurate
from hdcvx.core.model import Model
from hdcvx.core.path import solve_default_grid
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, Solver
from hdcvx.core.solver_selection import find_compatible_solvers
from hdcvx.tuning.grids import PACKAGE_DIRECTORY

GRACE_SECONDS = 0.3
"""Fits are checked in batches, so some that were solved in time arrive this late."""


@dataclass(frozen=True)
class Options:
    """The solver's options. The deadline is on the wall clock, which other machines share."""

    solver: str | Solver
    tol: float
    deadline: float
    has_time_limit: bool
    """If not, each fold and the final fit get the family's `default_time_limit`."""
    default_grid: bool = False
    """Whether the grid ends, instead of raising, at a λ with no minimiser."""
    extending: bool = False
    """Whether the fits are optional: no fallback solver runs, and none need be returned."""
    relax: bool = False
    """Whether cross-validation replaces each fit by its unpenalised refit."""

    @classmethod
    def from_arguments(
        cls, model: Model, solver: str | Solver, tol: float, time_limit: float | None
    ) -> Options:
        """Validate a user's arguments."""
        request = make_request(model, tol, None, math.inf if time_limit is None else time_limit)
        return cls(solver, request.tol, time.time() + request.seconds_left, time_limit is not None)

    @property
    def expired(self) -> bool:
        return time.time() > self.deadline

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.time(), 0.0)

    def for_grid(self, lams: ArrayLike | None) -> Options:
        """The options for the user's `lams`, or for the default grid if that is None."""
        return replace(self, default_grid=lams is None)

    def for_extension(self) -> Options:
        """The options for values of λ below the default grid."""
        return replace(self, default_grid=True, extending=True)

    def with_time_fraction(self, fraction: float) -> Options:
        """The options with only `fraction` of the remaining time."""
        return replace(self, deadline=time.time() + fraction * (self.deadline - time.time()))

    def make_request(self, model: Model, start: Coefficients | None = None) -> Request:
        """The request for a solve that begins now; `start` is the `coef` of an earlier point."""
        seconds = self.seconds_left if self.has_time_limit else None
        request = make_request(model, self.tol, None, seconds)
        return request if start is None else replace(request, start=Point(start))

    def solve_path(
        self, model: Model, lams: Array, start: Coefficients | None = None
    ) -> Iterator[Solution]:
        """Checked fits at the decreasing `lams`, until the time or a default grid ends.

        There is at least one, unless `extending`.
        """
        request = self.make_request(model, start)
        if self.extending:
            solver = next(find_compatible_solvers(model.replace(lam=float(lams[0])), self.solver))
            fits = solve_default_grid(model, lams, solver, request, optional=True)
        else:
            solve = solve_default_grid if self.default_grid else solve_path
            fits = solve(model, lams, self.solver, request)
        for index, fit in enumerate(fits):
            raise_if_cancelled()
            grace = GRACE_SECONDS if fit.converged else 0.0
            if index and time.time() > self.deadline + grace:
                return
            yield fit

    def warn_if_incomplete(self, unconverged: list[Solution], timeout_progress: str) -> None:
        """One warning: for a timeout after `timeout_progress`, or for fits that missed `tol`."""
        if timeout_progress:
            message = f"time ran out, so the result rests on {timeout_progress}; raise time_limit"
            warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))
        elif unconverged:
            warn_if_inaccurate(unconverged, self.make_request(unconverged[0].problem))


def find_worst_unconverged(fits: Sequence[Solution]) -> list[Solution]:
    """The fit that is furthest from its tolerance, or none if all meet it."""
    unconverged = [fit for fit in fits if not fit.converged]
    return sorted(unconverged, key=lambda fit: fit.certificate.relative_gap)[-1:]
