"""Choosing λ by the loss on held-out data."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Coefficients
from hdcvx.core.dispatch import find_best_solution
from hdcvx.core.model import Model
from hdcvx.core.path import as_lams
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.tuning import grids
from hdcvx.tuning.folds import Fold
from hdcvx.tuning.jobs import get_default_thread_count, run_jobs
from hdcvx.tuning.options import Options, find_worst_unconverged
from hdcvx.tuning.relaxation import relax_fit, relax_path
from hdcvx.tuning.results import CrossValidation, Procedure, get_best_index
from hdcvx.tuning.scoring import Scoring
from hdcvx.tuning.settings import Settings

MAX_BATCH_ENTRIES = 4_000_000
"""A fold scores and drops its fits once they hold this many coefficients."""
NEGLIGIBLE_GAIN = 1e-3
"""The grid is not extended after a decade of λ that gains less than this fraction of the standard
deviation between folds."""


@dataclass
class FoldPath:
    """The result of one fold: small enough to send between machines."""

    losses: Array
    last_coef: Coefficients | None
    last_size: float
    unconverged: list[Solution]
    expired: bool


def score_fold(
    model: Model,
    reference: Model,
    lams: Array,
    options: Options,
    scoring: Scoring | None,
    fold: Fold,
    start: Coefficients | None,
    required: bool,
) -> FoldPath:
    """Fit the decreasing `lams` to a fold's training samples, and score them on the rest.

    The score is the loss of `reference`, so that it is comparable between settings of `model`,
    or minus that of `scoring`.
    """
    if options.expired and not required:
        return FoldPath(np.empty(0), None, 0.0, [], True)
    tuning = get_family(model).tuning
    train, test = fold
    try:
        training = tuning.make_training_model(model, train)
    except ValueError as error:
        raise ValueError(f"a fold of cv cannot be fitted: {error}") from error
    fits = options.solve_path(training, lams * tuning.get_lam_factor(model, train), start)
    if options.relax:
        fits = relax_path(fits, options)
    batch_size = max(1, MAX_BATCH_ENTRIES // math.prod(model.data.shape))
    compute_losses: Callable[..., Array] = get_family(reference).tuning.get_held_out_loss
    if scoring is not None:
        compute_losses = scoring.compute_losses
    losses: list[Array] = []
    unconverged: list[Solution] = []
    while batch := list(itertools.islice(fits, batch_size)):
        losses.append(compute_losses(reference, batch, test))
        unconverged = find_worst_unconverged([*unconverged, *batch])
        last = batch[-1]
        if unconverged and options.extending:
            break
    if not losses:
        return FoldPath(np.empty(0), None, 0.0, [], options.expired)
    size = grids.get_selected_size(last)
    return FoldPath(np.concatenate(losses), last.point.coef, size, unconverged, options.expired)


class Curve:
    """The held-out losses of one model on every fold, for decreasing λ."""

    def __init__(
        self,
        model: Model,
        folds: Sequence[Fold],
        lams: ArrayLike | None,
        options: Options,
        n_jobs: int | None,
        reference: Model,
        scoring: Scoring | None = None,
    ) -> None:
        self.scoring = scoring
        self.reference = reference
        self.model = model
        self.folds = folds
        self.options = options
        self.n_jobs = n_jobs
        tuning = get_family(model).tuning
        tuning.check_scales(model)
        weights = np.array([tuning.get_held_out_weight(model, test) for _, test in folds])
        grid = as_lams(model, lams, options.seconds_left)
        order = np.argsort(-grid, kind="stable")
        self.lams = grid[order]
        self.extension_failed = False
        paths = self._score_folds(self.lams, [None] * len(folds), options.for_grid(lams))
        # The grid ends at the first λ for which some fold has no minimiser.
        length = min((len(path.losses) for path in paths if not path.expired), default=len(grid))
        # After a timeout, only the folds with the most values of λ are retained.
        counts = np.array([min(len(path.losses), length) for path in paths])
        count = counts.max()
        retained = np.flatnonzero(counts == count)
        self.weights = weights[retained] / weights[retained].sum()
        self.lams = self.lams[:count]
        self.losses = np.array([paths[k].losses[:count] for k in retained])
        self.retained_folds = [folds[k] for k in retained.tolist()]
        if scoring is not None and np.isposinf(self.losses).any(axis=0).all():
            raise ValueError(
                f"scoring={scoring.name!r} is NaN on some fold at every lam, as it is on a fold "
                "with one class or no event; pass fewer folds as cv, or a stratified splitter"
            )
        self.unconverged = [fit for k in retained for fit in paths[k].unconverged]
        self.timeout_progress = ""
        if counts.min() < length:
            self.timeout_progress = (
                f"{len(retained)} of {len(folds)} folds and {count} of {len(grid)} lams"
            )
        if lams is not None:
            self._retain_lams(np.argsort(order[:count]))
        elif count == len(grid) and not (self.unconverged or self.timeout_progress):
            self._retain_lams(np.arange(self._extend(paths)))

    def _retain_lams(self, indices: Array) -> None:
        self.lams = self.lams[indices]
        self.losses = self.losses.take(indices, axis=1)

    @property
    def scores(self) -> Array:
        """The mean over folds."""
        return self.weights @ self.losses

    def _score_folds(
        self, lams: Array, starts: Sequence[Coefficients | None], options: Options
    ) -> list[FoldPath]:
        job: Callable[..., FoldPath] = functools.partial(
            score_fold, self.model, self.reference, lams, options, self.scoring
        )
        tasks = [(fold, starts[k], k == 0) for k, fold in enumerate(self.folds)]
        return run_jobs(job, tasks, self.n_jobs, get_default_thread_count(self.model), "folds")

    def _extend(self, paths: list[FoldPath]) -> int:
        """Add decades of λ while the last scores best, and return how many values to keep."""
        extension = grids.Extension(self.model, self.lams)
        while (next_lams := extension.get_next_lams(self.lams, self.scores)).size:
            size = sum(path.last_size for path in paths)
            starts = [path.last_coef for path in paths]
            paths = self._score_folds(next_lams, starts, self.options.for_extension())
            if any(path.unconverged or len(path.losses) < len(next_lams) for path in paths):
                self.extension_failed = not (
                    extension.size_is_stable or extension.is_separable(self.scores)
                )
                break
            self.lams = np.concatenate([self.lams, next_lams])
            self.losses = np.hstack([self.losses, [path.losses for path in paths]])
            with np.errstate(invalid="ignore"):
                tolerance = NEGLIGIBLE_GAIN * float(self.losses[:, -1].std())
            new_size = sum(path.last_size for path in paths)
            extension.record_decade(size, new_size, self.scores, tolerance)
        return extension.count_useful_lams(self.lams, self.scores)

    def make_result(self, options: Options, settings: Settings) -> CrossValidation:
        """Fit all the data at the best λ."""
        lam = float(self.lams[get_best_index(self.lams, self.scores)])
        model = self.model.replace(lam=lam)
        best = find_best_solution(model, options.solver, options.make_request(model))
        if options.relax:
            best = relax_fit(best, options)
        options.warn_if_incomplete(
            find_worst_unconverged([*self.unconverged, best]), self.timeout_progress
        )
        if self.extension_failed:
            limit = "time_limit" if self.options.expired else "tol"
            grids.warn_at_edge(lam, f"smaller ones could not be solved within {limit}")
        return CrossValidation(
            self.lams,
            self.losses,
            self.weights,
            best,
            settings,
            Procedure(model, self.retained_folds, options),
            None if self.scoring is None else self.scoring.name,
        )
