"""Every optimal fit over a range of λ, for penalties that count.

Each fit's objective is a line in λ, and the optimum is their lower envelope. Solving where two
known lines cross either finds a new one or shows that there is none between them. This is CROPS
(Haynes, Eckley and Fearnhead 2017).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import make_frame
from hdcvx._utils.inputs import as_vector
from hdcvx._utils.plots.base import get_axes
from hdcvx._utils.plots.paths import format_lam_axis
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.core.dispatch import find_best_solution, make_request, warn_if_inaccurate
from hdcvx.core.lam_max import get_default_lams
from hdcvx.core.path import Path
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Solver
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.problem import Problem

DEFAULT_FITS = 100
"""Without a range, the path stops after this many fits."""


@dataclass(frozen=True)
class Line[S: Solution]:
    """A fit, whose objective is loss + λ·count."""

    fit: S
    loss: float
    count: float

    def get_crossing_lam(self, larger: Line[S]) -> float:
        """The λ at which it ties with a fit that counts more."""
        return (self.loss - larger.loss) / (larger.count - self.count)


class CompletePath[S: Solution = Solution](Path[S]):
    """One fit for each optimal structure. Fit i is optimal for λ within `lam_ranges[i]`."""

    def __init__(self, lines: Sequence[Line[S]], low: float, high: float) -> None:
        super().__init__([line.fit for line in lines])
        self.counts = np.array([line.count for line in lines], dtype=np.int64)
        self.losses = np.array([line.loss for line in lines])
        ties = np.clip(-np.diff(self.losses) / np.diff(self.counts), low, high)
        self.lam_ranges = np.column_stack([np.append(ties, low), np.append(high, ties)])

    def summary(self) -> DataFrame:
        """A data frame with a row for each fit: its range of λ, its count and its loss."""
        low, high = self.lam_ranges.T
        return make_frame(
            {"lam_from": low, "lam_to": high, "count": self.counts, "loss": self.losses}
        )

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the count against λ; a long plateau marks a fit that is stable."""
        ax = get_axes(ax)
        lams = self.lam_ranges[:, ::-1].ravel()
        ax.plot(lams, np.repeat(self.counts, 2), linewidth=2)
        format_lam_axis(ax, lams)
        ax.yaxis.get_major_locator().set_params(integer=True)
        counted = self.fits[0].describe_structure()[0].replace("support", "non-zero coefficients")
        ax.set(ylabel=counted, title=f"{self.problem.name} path")
        return ax


class CountingProblem[S: Solution = Solution, D: DataFit = DataFit, P: Penalty = Penalty](
    Problem[S, D, P]
):
    """A problem whose penalty counts, so that its whole path is a finite list of fits."""

    def path(
        self,
        lams: ArrayLike | None = None,
        *,
        lam_range: ArrayLike | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> Path[S]:
        """Every optimal fit for λ in `lam_range` = (low, high), or one fit for each of `lams`.

        With neither, the range runs down from `lam_max`, and ends after 100 fits at the latest.

        Args:
            lams: As for `Problem.path`.
            lam_range: The ends of the range of λ.
            solver: As for `solve`.
            tol: As for `solve`.
            time_limit: Seconds for all the searches together.

        Returns:
            A `CompletePath`, unless `lams` is given.

        Raises:
            ValueError: If both `lams` and `lam_range` are given, or either is invalid.
        """
        if lams is not None:
            if lam_range is not None:
                raise ValueError("lams and lam_range are both given; pass one of them")
            return super().path(lams, solver=solver, tol=tol, time_limit=time_limit)
        request = make_request(self, tol, None, time_limit)
        if lam_range is None:
            grid = get_default_lams(self)
            max_fit_count = DEFAULT_FITS
        else:
            grid = as_vector(lam_range, "lam_range", 2, "end")
            max_fit_count = np.iinfo(int).max
            if not 0 <= grid[0] <= grid[1]:
                raise ValueError(f"lam_range is {grid.tolist()}; pass (low, high), 0 ≤ low ≤ high")
        low = float(grid.min())
        high = float(grid.max())
        unconverged = []

        def solve_line(lam: float) -> Line[S]:
            # A family's default budget is for each search; the user's limit is for them all.
            search_request = make_request(self, tol) if time_limit is None else request
            fit = cast("S", find_best_solution(self.replace(lam=lam), solver, search_request))
            if fit.status != "optimal":
                unconverged.append(fit)
            return Line(fit, self.data.value(fit.point.coef), self.penalty.value(fit.point.coef))

        lines = [solve_line(high)]
        pending: list[Line[S]] = []
        # Small λ is the expensive end, so it is approached in steps.
        lowest_lam = high
        while len(lines) <= max_fit_count and not unconverged and (pending or lowest_lam > low):
            if not pending:
                lowest_lam = max(lowest_lam / 2, low) if lowest_lam > 1e-12 * high else low
                if (line := solve_line(lowest_lam)).count > lines[-1].count:
                    pending.append(line)
                continue
            above = lines[-1]
            below = pending[-1]
            if below.count > above.count + 1:
                line = solve_line(
                    min(max(above.get_crossing_lam(below), below.fit.lam), above.fit.lam)
                )
                if above.count < line.count < below.count:
                    pending.append(line)
                    continue
            lines.append(pending.pop())
        if len(lines) > max_fit_count:
            next_line = lines.pop()
            low = lines[-1].get_crossing_lam(next_line)
        elif unconverged:
            low = lines[-1].fit.lam
        warn_if_inaccurate(unconverged, request)
        path = CompletePath(lines, low, high)
        path.status = "inaccurate" if unconverged else "optimal"
        return path
