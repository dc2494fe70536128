"""Solutions along a grid of λ."""

import functools
import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import Columns, Tabulated, import_optional, show_progress
from hdcvx._utils.errors import InfeasibleError, SolverError, UnboundedError
from hdcvx._utils.inputs import Array, as_vector
from hdcvx._utils.plots.paths import plot_path
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import make_request, solve_path, warn_if_inaccurate
from hdcvx.core.lam_max import get_default_lams
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution, Status
from hdcvx.core.solver import Request, Solver

MAX_PATH_ENTRIES = 500_000_000
"""The most coefficients that a path stores: 4 GB."""


class Path[S: Solution = Solution](Tabulated):
    """One checked solution for each λ, in the order of `lams`; `path[i]` is one."""

    def __init__(self, fits: Sequence[S]) -> None:
        self.fits = list(fits)
        self.problem: Model = self.fits[0].problem
        self.lams = np.array([fit.lam for fit in fits])
        self.intercepts = np.array([fit.intercept for fit in fits])
        self.objectives = np.array([fit.objective for fit in fits])
        self.gaps = np.array([fit.gap for fit in fits])
        self.certified = all(fit.certified for fit in fits)
        is_converged = all(fit.converged for fit in fits)
        self.status: Status = self.fits[0].status if is_converged else "inaccurate"

    @functools.cached_property
    def coefs(self) -> Array:
        """The coefficients, one row for each λ."""
        require_storable(self.problem, len(self))
        return np.array([fit.coef for fit in self.fits])

    def __len__(self) -> int:
        return len(self.fits)

    def __iter__(self) -> Iterator[S]:
        return iter(self.fits)

    @overload
    def __getitem__(self, index: int | np.integer) -> S: ...
    @overload
    def __getitem__(self, index: slice) -> Path[S]: ...
    def __getitem__(self, index: int | np.integer | slice) -> S | Path[S]:
        return Path(self.fits[index]) if isinstance(index, slice) else self.fits[index]

    def _get_curves(self) -> tuple[Array, Sequence[Hashable] | None, str]:
        """What each fit reports to a path, as columns, with their labels and their meaning."""
        data = self.problem.data
        if data.symmetric:
            rows, columns = np.nonzero(np.triu(self.coefs.any(axis=0), 1))
            names = data.labels or range(data.shape[0])
            edges = [f"{names[i]} – {names[j]}" for i, j in zip(rows, columns, strict=True)]
            return self.coefs[:, rows, columns], edges, "entry of the matrix"
        reports = [fit.get_path_values() for fit in self.fits]
        longest, labels, meaning = max(reports, key=lambda report: len(report[0]))
        curves = np.zeros((len(self), len(longest)))
        for row, (values, _, _) in zip(curves, reports, strict=True):
            row[: len(values)] = values
        return curves, labels, meaning

    def to_frame(self) -> DataFrame:
        """The coefficients as a pandas data frame, with λ as its index."""
        curves, labels, _ = self._get_curves()
        columns = None if labels is None else list(labels)
        return (
            import_optional("pandas", "pandas")
            .DataFrame(curves, self.lams, columns)
            .rename_axis("lam")
        )

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each coefficient against λ, and return the matplotlib axes."""
        curves, labels, meaning = self._get_curves()
        scales = self.fits[0].compute_plot_scales()
        if scales is not None:
            is_symmetric = self.problem.data.symmetric
            scales = scales[np.triu(self.coefs.any(axis=0), 1)] if is_symmetric else scales.ravel()
        title = f"{self.problem.name} path"
        return plot_path(self.lams, curves, labels, title, ax, meaning, scales)

    def _get_table(self) -> tuple[str, Columns]:
        shown = [self.fits[i] for i in np.unique(np.linspace(0, len(self) - 1, 8).astype(int))]
        worst = max(fit.certificate.relative_gap for fit in self.fits)
        weakest = min(self.fits, key=lambda fit: fit.certified)
        caption = (
            f"{self.problem.name} path: {len(self)} values of λ, {self.status}, largest "
            f"{weakest.certificate.criterion} {worst:.1e} ({weakest.describe_bound()})"
        )
        return caption, {
            "λ": [fit.lam for fit in shown],
            shown[0].describe_structure()[0]: [fit.describe_structure()[1] for fit in shown],
            "objective": [fit.objective for fit in shown],
            weakest.describe_accuracy()[0]: [fit.describe_accuracy()[1] for fit in shown],
            "solver": [fit.solver for fit in shown],
        }


def require_storable(model: Model, count: int) -> None:
    """Refuse a path whose coefficients would not fit in memory."""
    entries = count * math.prod(model.data.shape)
    if entries > MAX_PATH_ENTRIES:
        raise MemoryError(
            f"a path of {count} fits would store {entries:,} coefficients, past the limit of "
            f"{MAX_PATH_ENTRIES:,}; pass fewer lams"
        )


def as_lams(model: Model, lams: ArrayLike | None, seconds: float = math.inf) -> Array:
    """A user's grid, checked, or the default one, whose search gets half of `seconds`."""
    if lams is None:
        return get_default_lams(model, seconds / 2)
    if isinstance(lams, numbers.Integral):
        raise TypeError(f"lams is {lams}; pass a list of the values of λ, not their number")
    grid = as_vector([lams] if np.isscalar(lams) else lams, "lams")
    if grid.min() < 0:
        raise ValueError(f"lams has a negative entry ({grid.min():g}); pass values ≥ 0")
    return grid


def solve_default_grid(
    model: Model, lams: Array, solver: str | Solver, request: Request, *, optional: bool = False
) -> Iterator[Solution]:
    """`solve_path`, ending above the first λ that has no minimiser.

    It raises if that is the first of `lams`. An `optional` grid never raises, and also ends at a
    solver's failure.
    """
    completed_count = 0
    last_fit = None
    try:
        for last_fit in solve_path(model, lams, solver, request):
            if (completed_count or optional) and last_fit.describe_divergence():
                return
            completed_count += 1
            yield last_fit
        return
    except UnboundedError, InfeasibleError:
        pass
    except SolverError:
        if not optional:
            raise
    # The error discarded a batch of fits, so the end of the grid is found one λ at a time.
    for index in range(completed_count, len(lams)):
        if last_fit is not None:
            request = replace(request, start=Point(last_fit.point.coef))
        try:
            (last_fit,) = solve_path(model, lams[[index]], solver, request)
        except UnboundedError, InfeasibleError, SolverError:
            if index or optional:
                return
            raise
        yield last_fit


def compute_path(
    model: Model,
    lams: ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> Path:
    """Solve from the largest λ down, each fit starting from the last."""
    model = model.capture_parameters()
    request = make_request(model, tol, None, time_limit)
    grid = as_lams(model, lams, request.seconds_left)
    if model.data.stores_coefficients:
        require_storable(model, len(grid))
    order = np.argsort(-grid, kind="stable")
    solve = solve_default_grid if lams is None else solve_path
    fits = list(show_progress(solve(model, grid[order], solver, request), len(grid), "path"))
    warn_if_inaccurate(fits, request)
    return Path([fits[i] for i in np.argsort(order[: len(fits)])])
