"""Choosing λ together with a grid of other settings."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from numpy.typing import ArrayLike

from hdcvx._utils.inputs import as_flag
from hdcvx._utils.types import MatrixLike
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solver import Solver
from hdcvx.tuning.criteria import Scan, compute_scores
from hdcvx.tuning.cross_validation import Curve
from hdcvx.tuning.folds import FoldSpec, as_folds
from hdcvx.tuning.options import Options
from hdcvx.tuning.results import CrossValidation, Selection
from hdcvx.tuning.scoring import ScoringSpec, as_scoring
from hdcvx.tuning.settings import Grid, SettingGrid, Settings, apply_settings, get_key_name

MIN_RELATIVE_GAIN = 1e-4
"""The search takes a step that lowers the score by this fraction."""
MAX_FLAT_STEPS = 3
"""The score is flat where a setting is far too small or large, so this many steps are tried."""
FOLD_TIME_FRACTION = 0.8
"""The rest of `time_limit` is kept for the final fit."""
type Values = tuple[float, ...]


class Limits(NamedTuple):
    """A user's arguments for the solver, not yet validated."""

    solver: str | Solver
    tol: float
    time_limit: float | None


class _Trial(NamedTuple):
    score: float
    curve: Curve
    settings: Settings


def _format_progress(count: int, settings: Settings) -> str:
    return f"the first {count} settings of {' and '.join(map(get_key_name, settings))}"


def cross_validate(
    model: Model,
    cv: FoldSpec,
    lams: ArrayLike | None,
    n_jobs: int | None,
    groups: MatrixLike | None,
    grid: Grid | None,
    keywords: Mapping[str, object],
    limits: Limits,
    scoring: ScoringSpec = None,
    relax: bool = False,
) -> CrossValidation:
    """The best curve among the settings in `grid` and, without `lams`, the family's own."""
    setting_grid = SettingGrid(model, grid, keywords)
    reference = setting_grid.reference
    options = replace(Options.from_arguments(reference, *limits), relax=as_flag(relax, "relax"))
    fold_options = options.with_time_fraction(FOLD_TIME_FRACTION)
    folds = as_folds(reference, cv, groups)
    scorer = as_scoring(scoring, reference)
    defaults = get_family(reference).tuning.get_settings(reference)
    unlisted = [name for name in defaults if name not in setting_grid.axes]
    scores: dict[tuple[int, Values], float] = {}
    best: _Trial | None = None

    def is_expired() -> bool:
        return best is not None and fold_options.expired

    for index, listed in enumerate(setting_grid.iter_combinations()):

        def get_score(values: Values, index: int = index, listed: Settings = listed) -> float:
            nonlocal best
            values = tuple(float(f"{value:.12g}") for value in values)
            if (index, values) not in scores:
                settings: Settings = {**defaults, **dict(zip(unlisted, values, strict=True))}
                settings |= listed
                candidate = apply_settings(model, settings) if settings else reference
                curve = Curve(candidate, folds, lams, fold_options, n_jobs, reference, scorer)
                score = math.inf if curve.timeout_progress else float(curve.scores.min())
                scores[index, values] = score
                if best is None or score < best.score or math.isnan(best.score):
                    best = _Trial(score, curve, settings)
            return scores[index, values]

        if is_expired():
            break
        start = tuple(defaults[name] for name in unlisted)
        _search_coordinates(get_score, start, range(len(start) if lams is None else 0), is_expired)
    assert best is not None
    if best.settings and is_expired() and not best.curve.timeout_progress:
        best.curve.timeout_progress = _format_progress(len(scores), best.settings)
    return best.curve.make_result(options, best.settings)


def select(
    model: Model,
    criterion: str,
    lams: ArrayLike | None,
    gamma: float,
    grid: Grid | None,
    limits: Limits,
) -> Selection:
    """The path with the lowest criterion among the settings in `grid`."""
    setting_grid = SettingGrid(model, grid, {})
    if keys := setting_grid.find_loss_keys():
        raise ValueError(
            f"grid has the key {get_key_name(keys[0])!r}, which changes the loss, so that the "
            "criteria are not comparable; use cross_validate"
        )
    options = Options.from_arguments(setting_grid.reference, *limits)
    best: tuple[Scan, Settings] | None = None
    for count, settings in enumerate(setting_grid.iter_combinations()):
        if best is not None and options.expired:
            best[0].timeout_progress = _format_progress(count, settings)
            break
        scan = Scan(apply_settings(model, settings), criterion, gamma, lams, options)
        if best is not None:
            # Scored together, the two fits share one dispersion.
            informations = [each.best_information for each in (best[0], scan)]
            if compute_scores(scan.criterion, informations, scan.gamma).argmin() == 0:
                best[0].timeout_progress = best[0].timeout_progress or scan.timeout_progress
                continue
        best = scan, settings
    assert best is not None
    return best[0].make_result(best[1])


def _search_coordinates(
    get_score: Callable[[Values], float],
    values: Values,
    free_indices: Sequence[int],
    is_expired: Callable[[], bool],
) -> None:
    """Move each free setting by factors of ten while the score decreases."""
    best_score = get_score(values)
    improved = True
    while improved:
        improved = False
        for index, factor in itertools.product(free_indices, (10.0, 0.1)):
            trial = list(values)
            flat_count = 0
            while flat_count < MAX_FLAT_STEPS and not is_expired():
                trial[index] = (trial[index] or 1e-6) * factor
                score = get_score(tuple(trial))
                if score < best_score * (1 - MIN_RELATIVE_GAIN) and 1e-30 < trial[index] < 1e30:
                    values = tuple(trial)
                    best_score = score
                    improved = True
                    flat_count = 0
                elif score < best_score * (1 + 10 * MIN_RELATIVE_GAIN):
                    flat_count += 1
                else:
                    break
