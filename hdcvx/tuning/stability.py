"""Stability selection (Meinshausen and Bühlmann, 2010) on complementary halves of the data."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import Columns, Tabulated
from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array, as_count, as_number
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.core.candidates import Candidates
from hdcvx.core.model import Model
from hdcvx.core.path import as_lams
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.tuning.budget import compute_default_budget
from hdcvx.tuning.jobs import get_default_thread_count, run_jobs
from hdcvx.tuning.options import Options, find_worst_unconverged
from hdcvx.tuning.plots import plot_frequencies

STRIDE = 10
"""Values of λ solved at a time, since a resample seldom needs the whole grid."""


class Stability(Tabulated):
    """How often each column, edge or change is selected on half of the data.

    Attributes:
        probabilities: For each candidate, the fraction of resamples that selected it.
        threshold: The fraction from which a candidate counts as stable.
        support: The indices of the stable candidates.
        selected: Their names; pairs of names for edges.
        expected_false: The bound q²/((2·threshold − 1)·p) on the expected number of stable
            candidates that are noise, where a resample selects on average q of the p penalised
            candidates.
    """

    def __init__(
        self, name: str, candidates: Candidates, probabilities: Array, threshold: float
    ) -> None:
        self._name = name
        self._candidates = candidates
        self.probabilities = probabilities
        self.threshold = threshold
        self.support = np.flatnonzero(probabilities >= threshold)
        self.selected = candidates.get_labels(self.support)
        penalized = probabilities[candidates.penalized_mask]
        denominator = (2 * threshold - 1) * max(penalized.size, 1)
        self.expected_false = (
            float(penalized.sum() ** 2 / denominator) if denominator > 0 else math.inf
        )

    def _get_top_ranked(self, count: int) -> tuple[list[str], Array]:
        top = np.argsort(-self.probabilities, kind="stable")[:count]
        return self._candidates.format_labels(top), self.probabilities[top]

    def to_frame(self) -> DataFrame:
        """Each candidate's probability and whether it is stable, indexed by name."""
        stable = self.probabilities >= self.threshold
        return self._candidates.make_frame({"probability": self.probabilities, "selected": stable})

    @property
    def _title(self) -> str:
        total = f"{self._candidates.count} {self._candidates.kind}s"
        return f"{self._name}: {len(self.support)} of {total} are stable"

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the largest probabilities against the threshold, and return the matplotlib axes."""
        labels, probabilities = self._get_top_ranked(min(max(len(self.support) + 8, 15), 40))
        return plot_frequencies(probabilities, labels, self.threshold, self._title, ax)

    def _get_table(self) -> tuple[str, Columns]:
        labels, probabilities = self._get_top_ranked(len(self.support))
        caption = self._title
        if self.expected_false < math.inf:
            caption += f"; at most {self.expected_false:.2g} are expected to be noise"
        return caption, {self._candidates.kind: labels, "probability": probabilities}


def draw_halves(model: Model, count: int, seed: int) -> list[Array]:
    """`count` halves of the samples, in complementary pairs, each with half of every class."""
    tuning = get_family(model).tuning
    rng = np.random.default_rng(seed)
    labels = tuning.assign_folds(model, 2)
    strata = tuning.get_strata(model)
    eligible = np.flatnonzero(labels >= 0)
    never_held_out = np.flatnonzero(labels < 0)
    if eligible.size < 2:
        raise ValueError("stability selection halves the data; pass at least two observations")
    halves: list[Array] = []
    while len(halves) < count:
        order = rng.permutation(eligible)
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        halves += [np.union1d(order[side::2], never_held_out) for side in (0, 1)]
    return halves[:count]


class Resample(NamedTuple):
    """The indices that one half selects, and its worst unconverged fit, if any."""

    selected_indices: Array
    unconverged: list[Solution]


def select_on_half(
    model: Model, lams: Array, budget: float, options: Options, train: Array, required: bool
) -> Resample | None:
    """What the path on `train` selects, up to `budget` penalised candidates.

    None after a timeout, unless even a partial result is `required`.
    """
    if options.expired and not required:
        return None
    tuning = get_family(model).tuning
    candidates = tuning.get_candidates(model)
    try:
        training = tuning.make_training_model(model, train)
    except ValueError as error:
        raise ValueError(f"a half of the data cannot be fitted: {error}") from error
    lams = lams * tuning.get_lam_factor(model, train)
    selected_mask = np.zeros(candidates.count, dtype=bool)
    start = None
    unconverged: list[Solution] = []
    for first in range(0, len(lams), STRIDE):
        try:
            for fit in options.solve_path(training, lams[first : first + STRIDE], start):
                selected_mask |= candidates.get_selected_mask(fit, train)
                unconverged = find_worst_unconverged([*unconverged, fit])
                start = fit.point.coef
                if np.count_nonzero(selected_mask & candidates.penalized_mask) >= budget:
                    return Resample(np.flatnonzero(selected_mask), unconverged)
        except UnboundedError:
            if not (first and options.default_grid):
                raise
            break
        if options.expired:
            if not required:
                return None
            break
    return Resample(np.flatnonzero(selected_mask), unconverged)


def run_stability_selection(
    model: Model,
    lams: ArrayLike | None,
    n_resamples: int,
    threshold: float,
    max_selected: int | None,
    seed: int,
    options: Options,
    n_jobs: int | None,
) -> Stability:
    """Count the selections on each half."""
    tuning = get_family(model).tuning
    candidates = tuning.get_candidates(model)
    tuning.check_scales(model)
    threshold = as_number(threshold, "threshold", high=1.0)
    budget = math.inf
    if max_selected is not None:
        budget = as_count(max_selected, "max_selected")
    halves = draw_halves(model, as_count(n_resamples, "n_resamples"), as_count(seed, "seed", low=0))
    grid = -np.sort(-as_lams(model, lams, options.seconds_left))
    options = options.for_grid(lams)
    if lams is None and max_selected is None:
        budget = compute_default_budget(model, candidates, grid, options)
    job = functools.partial(select_on_half, model, grid, budget, options)
    tasks = [(half, index == 0) for index, half in enumerate(halves)]
    results = run_jobs(job, tasks, n_jobs, get_default_thread_count(model), "resamples")
    resamples = [result for result in results if result is not None]
    progress = f"{len(resamples)} of {len(halves)} resamples" if None in results else ""
    unconverged = [fit for resample in resamples for fit in resample.unconverged]
    options.warn_if_incomplete(find_worst_unconverged(unconverged), progress)
    indices = np.concatenate([resample.selected_indices for resample in resamples])
    counts = np.bincount(indices, minlength=candidates.count)
    return Stability(model.name, candidates, counts / len(resamples), threshold)
