"""Choosing λ by an information criterion."""

import math
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import show_progress
from hdcvx._utils.inputs import Array, as_number
from hdcvx.core.model import Model
from hdcvx.core.path import as_lams
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information
from hdcvx.tuning import grids
from hdcvx.tuning.options import Options
from hdcvx.tuning.results import Selection
from hdcvx.tuning.settings import Settings

CRITERIA = ("aic", "bic", "ebic")
NEGLIGIBLE_DEVIANCE = 1e-2
"""The grid is not extended after a decade of λ that lowers the criterion by less than this."""


def compute_scores(criterion: str, informations: Sequence[Information], gamma: float) -> Array:
    """Each fit's deviance over the dispersion, plus the criterion's cost of its `df`."""
    deviances, df, samples, candidates = np.array(
        [(each.deviance, each.df, each.samples, each.candidates) for each in informations]
    ).T
    costs = 2.0 if criterion == "aic" else np.log(np.maximum(samples, 1))
    if criterion == "ebic":
        costs = costs + 2 * gamma * np.log(np.maximum(candidates, 1))
    if informations[0].dispersion is not None:
        # All fits share one dispersion: that of the best fit with the dispersion profiled out.
        profiled = samples * np.log(np.maximum(deviances, 1e-300)) + costs * df
        deviances = deviances / (informations[int(profiled.argmin())].dispersion or 1.0)
    return deviances + costs * df


class Scan:
    """Scores the fits of a path, keeping only those that can still be the best."""

    last_fit: Solution

    def __init__(
        self, model: Model, criterion: str, gamma: float, lams: ArrayLike | None, options: Options
    ) -> None:
        if not isinstance(criterion, str) or criterion.lower() not in CRITERIA:
            raise ValueError(f"criterion is {criterion!r}; pass 'aic', 'bic' or 'ebic'")
        get_family(model).tuning.check_scales(model)
        self.model = model
        self.criterion = criterion.lower()
        self.gamma = as_number(gamma, "gamma")
        self.options = options
        self.lams: list[float] = []
        self.informations: list[Information] = []
        self.fits: dict[int, Solution] = {}
        self.unconverged: list[Solution] = []
        self.best_score = math.inf
        self.timeout_progress = ""
        grid = as_lams(model, lams, options.seconds_left)
        order = np.argsort(-grid, kind="stable")
        is_complete = self._solve_path(grid[order], options.for_grid(lams))
        self.count = len(self.lams)
        if is_complete and lams is None and not self.unconverged:
            self.count = self._extend(options)
        self._rows = np.arange(self.count) if lams is None else np.argsort(order[: self.count])

    @property
    def scores(self) -> Array:
        return compute_scores(self.criterion, self.informations, self.gamma)

    def _solve_path(self, lams: Array, options: Options) -> bool:
        """Score the decreasing `lams`; False if the grid or the time ends before the last."""
        tuning = get_family(self.model).tuning
        expected_count = len(self.lams) + len(lams)
        start = self.last_fit.point.coef if self.lams else None
        fits = options.solve_path(self.model, lams, start)
        for fit in show_progress(fits, len(lams), self.criterion.upper()):
            if options.extending and not fit.converged:
                break
            information = tuning.compute_information(
                fit, time.perf_counter() + options.seconds_left
            )
            if information.timed_out and self.lams:
                break
            if options.default_grid and self.lams and tuning.is_saturated(information):
                return False
            self._record(fit, information)
        if len(self.lams) < expected_count and options.expired:
            self.timeout_progress = f"{len(self.lams)} of {expected_count} lams"
        return len(self.lams) == expected_count

    def _record(self, fit: Solution, information: Information) -> None:
        if information.dispersion is not None:  # Later fits can change the ranking.
            self.fits[len(self.lams)] = fit
        else:
            (score,) = compute_scores(self.criterion, [information], self.gamma)
            if not self.fits or score < self.best_score:
                self.fits = {len(self.lams): fit}
                self.best_score = score
        if not fit.converged:
            self.unconverged.append(fit)
        self.lams.append(fit.lam)
        self.informations.append(information)
        self.last_fit = fit

    def _extend(self, options: Options) -> int:
        """Add decades of λ while the last scores best, and return how many values to keep."""
        extension = grids.Extension(self.model, np.array(self.lams))
        while (next_lams := extension.get_next_lams(np.array(self.lams), self.scores)).size:
            size = grids.get_selected_size(self.last_fit)
            if not self._solve_path(next_lams, options.for_extension()):
                break
            extension.record_decade(
                size, grids.get_selected_size(self.last_fit), self.scores, NEGLIGIBLE_DEVIANCE
            )
        return extension.count_useful_lams(np.array(self.lams), self.scores)

    @property
    def best_information(self) -> Information:
        """That of the fit with the lowest criterion."""
        return self.informations[int(self.scores[: self.count].argmin())]

    def make_result(self, settings: Settings) -> Selection:
        """The criterion at each λ, and the fit at the best."""
        self.options.warn_if_incomplete(self.unconverged, self.timeout_progress)
        lams = np.array(self.lams[: self.count])
        scores = self.scores[: self.count]
        df = np.array([each.df for each in self.informations[: self.count]], dtype=float)
        index = int(scores.argmin())
        best = self.fits.get(index) or next(self.options.solve_path(self.model, lams[[index]]))
        rows = self._rows
        return Selection(self.criterion, lams[rows], scores[rows], df[rows], best, settings)
