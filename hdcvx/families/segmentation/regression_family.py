"""Change points in a regression: a lasso on each segment, and a penalty for each segment."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import require_comparable_scales
from hdcvx.core.certificate import Coefficients
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.search_family import SearchFamily
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, get_gaussian_deviance
from hdcvx.families.segmentation.change_point_hooks import ChangePointVerifier, InterleavedTuning
from hdcvx.families.segmentation.regression_solution import RegressionSegments
from hdcvx.families.segmentation.solvers.partition import get_piecewise
from hdcvx.families.segmentation.solvers.regression_partition import (
    LassoPartition,
    SegmentsModel,
    fit_segment_lassos,
)
from hdcvx.losses.segmented import SegmentedRegression
from hdcvx.operators.piecewise import Piecewise, find_change_points
from hdcvx.penalties import LassoSegments

FULL_DATA_GAMMA_RATIO = 1.5
"""On all the rows a real change gains twice what it does on half, and a spurious one no more."""


def get_column_rms(data: SegmentedRegression) -> Array:
    """The positive root mean squares of the scaled columns, or [1] if every column is zero."""
    sizes = np.sqrt(np.mean(data.get_scaled_rows(data.observed) ** 2, axis=0))
    return sizes[sizes > 0] if sizes.any() else np.ones(1)


def _count_halvings(data: SegmentedRegression) -> int:
    """How often λ halves between the entry of the largest column and that of a median one."""
    sizes = get_column_rms(data)
    return round(math.log2(sizes.max() / np.quantile(sizes, 0.5, method="lower")))


class SegmentsVerifier(ChangePointVerifier[SegmentedRegression, LassoSegments]):
    """The objective is over partitions, so coefficients count only through their changes."""

    def fit_segments(self, model: SegmentsModel, change_points: Array) -> Piecewise:
        return fit_segment_lassos(SegmentsFamily().apply_defaults(model), change_points)

    def read(
        self, model: SegmentsModel, candidate: object, name: str = "the candidate"
    ) -> Coefficients:
        coef = super().read(model, candidate, name)
        if isinstance(coef, Piecewise):
            return coef
        zero_mask = ~coef.any(axis=1)
        if model.data.intercept and (zero_mask[1:] & zero_mask[:-1]).any():
            # Between zero rows the intercept alone may change, which coefficients cannot show.
            family = SegmentsFamily()
            best = family.search(family.apply_defaults(model), math.inf).coef
            if np.allclose(best, coef, rtol=1e-6, atol=0.0):
                return best
        return self.fit_segments(model, find_change_points(coef))

    def get_lam_factors(self, model: SegmentsModel) -> dict[str, float]:
        return {}


class SegmentsTuning(InterleavedTuning[SegmentedRegression, LassoSegments]):
    def check_scales(self, model: SegmentsModel) -> None:
        data = model.data
        if data.standardize is None:
            X = data.X[data.observed]
            stds = np.sqrt(np.mean(X**2, axis=0))
            require_comparable_scales(stds, data.dense_mask, data.columns)

    def get_splitter_data(self, model: SegmentsModel) -> tuple[Array, Array]:
        return model.data.X + model.data.x_means, model.data.y + model.data.y_mean

    def mask_rows(self, data: SegmentedRegression, hidden_mask: Array) -> SegmentedRegression:
        training = copy.copy(data)
        training.observed = data.observed & ~hidden_mask
        return training

    def get_held_out_weight(self, model: SegmentsModel, test: Array) -> float:
        return float(np.count_nonzero(model.data.observed[test]))

    def get_held_out_loss(
        self,
        model: SegmentsModel,
        fits: Sequence[Solution[SegmentedRegression, LassoSegments]],
        test: Array,
    ) -> Array:
        test = test[model.data.observed[test]]
        errors = [
            fit.problem.data.get_intercepts_and_residuals(fit.point.coef)[1][test] for fit in fits
        ]
        return np.sum(np.square(errors), axis=1) / max(len(test), 1)

    def get_information(self, fit: Solution[SegmentedRegression, LassoSegments]) -> Information:
        data = fit.problem.data
        pieces = get_piecewise(fit.point)
        n = fit.problem.penalty.row_count
        df = (
            int(np.count_nonzero(pieces.segment_values))
            + len(pieces.segment_values) * (1 + data.intercept)
            - 1
        )
        return Information(
            get_gaussian_deviance(data.value(fit.point.coef), n), df, n, data.shape[1]
        )


class Trial(NamedTuple):
    """A fit to the odd rows, with its squared errors on the even ones."""

    lam: float
    gamma: float
    coef: Piecewise
    errors: Array


def select_penalties(
    model: SegmentsModel, fit: Callable[[SegmentsModel], Piecewise]
) -> tuple[float, float]:
    """Choose λ and γ, where not set, by fitting the odd rows and predicting the even ones.

    λ halves until median columns can enter, and then until the error rises or stalls. At each λ,
    γ falls from far above the noise, as the least error so far estimates it.
    """
    data = model.data
    penalty = model.penalty
    rows = np.flatnonzero(data.observed)
    training_model = SegmentsTuning().make_training_model(model, rows[::2])
    test = rows[1::2]
    log_size = math.log(max(len(rows), data.shape[1], 3))
    noise_variance = variance = float(np.mean(data.y[rows] ** 2)) or 1.0
    max_lam = math.sqrt(2 * log_size * variance) * get_column_rms(data).max()
    halving_count = _count_halvings(data)
    lams = max_lam / 2.0 ** np.arange(20 + halving_count) if model.lam is None else [model.lam]
    if not test.size:
        return float(lams[0]), variance if penalty.gamma is None else penalty.gamma

    trials: list[Trial] = []

    def try_gammas(lam: float, multiples: Sequence[float]) -> float:
        """Lower γ until the error clearly rises, and return the least error."""
        gammas = [noise_variance * log_size * each for each in multiples]
        min_error = math.inf
        for gamma in gammas if penalty.gamma is None else [penalty.gamma / FULL_DATA_GAMMA_RATIO]:
            coef = fit(
                training_model.replace(
                    lam=lam, penalty=LassoSegments(gamma, training_model.penalty.min_size)
                )
            )
            errors = training_model.data.get_intercepts_and_residuals(coef)[1][test] ** 2
            trials.append(Trial(lam, gamma, coef, errors))
            min_error = min(min_error, errors.mean())
            if errors.mean() > 1.1 * min_error:
                break
        return min_error

    was_plateau = False
    for index, lam in enumerate(map(float, lams)):
        min_error = try_gammas(lam, (16, 4, 1))
        is_plateau = (
            min_error > 0.99 * noise_variance
            and bool(trials[-1].coef.segment_values.any())
            and index > halving_count
        )
        if is_plateau and (was_plateau or 1.05 * noise_variance < min(min_error, variance)):
            break
        was_plateau = is_plateau
        noise_variance = max(min(noise_variance, min_error), 1e-12 * variance)
    if penalty.gamma is None:
        try_gammas(_select_simplest_trial(trials).lam, (8, 2, 0.5))
    chosen = _select_simplest_trial(trials)
    return (
        chosen.lam,
        chosen.gamma * FULL_DATA_GAMMA_RATIO if penalty.gamma is None else penalty.gamma,
    )


def _select_simplest_trial(trials: Sequence[Trial]) -> Trial:
    """Of the fits within a standard error of the best, the best with the fewest changes."""
    best = min(trials, key=lambda trial: trial.errors.mean()).errors
    candidates = [
        trial
        for trial in trials
        if (trial.errors - best).mean() <= (trial.errors - best).std() / math.sqrt(len(best))
    ]
    return min(candidates, key=lambda trial: (len(trial.coef.change_points), trial.errors.mean()))


class SegmentsFamily(SearchFamily[SegmentedRegression, LassoSegments]):
    solvers = (LassoPartition(),)
    solution_type = RegressionSegments
    verifier = SegmentsVerifier()
    tuning = SegmentsTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is LassoSegments and type(model.data) is SegmentedRegression

    def apply_defaults(self, model: SegmentsModel, deadline: float = math.inf) -> SegmentsModel:
        if model.lam is not None and model.penalty.gamma is not None:
            return model
        if model.lam is None:
            self.tuning.check_scales(model)
        lam, gamma = select_penalties(
            model, lambda trial: get_piecewise(self.search(trial, deadline - time.perf_counter()))
        )
        return model.replace(lam=lam, penalty=LassoSegments(gamma, model.penalty.min_size))

    def get_item_penalty(self, model: SegmentsModel) -> float:
        assert model.penalty.gamma is not None
        return model.penalty.gamma

    def get_null_loss(self, model: SegmentsModel) -> float:
        return model.data.value(np.zeros(model.data.shape))

    def lam_max(self, model: SegmentsModel) -> float:
        """The smallest λ at which the lasso on every interval is zero."""
        data = model.data
        X = data.get_scaled_rows(data.observed)
        y = data.y[data.observed]
        lengths = np.arange(1, len(y) + 1)
        min_length = math.log(max(X.shape))
        sums = [
            np.vstack([0 * a[:1], np.cumsum(a, axis=0)]) for a in (X * y[:, None], X, y[:, None])
        ]
        max_lam = 0.0
        for m in lengths[model.penalty.min_size - 1 :]:
            products, x_sums, y_sums = (total[m:] - total[:-m] for total in sums)
            max_product = np.abs(products - data.intercept * x_sums * y_sums / m).max()
            max_lam = max(max_lam, 2 * max_product / math.sqrt(max(m, min_length)))
        return max_lam * (1 + 1e-10)

    def get_default_lams(self, model: SegmentsModel, lam_max: float) -> Array:
        halving_count = _count_halvings(model.data)
        return make_log_grid(lam_max, 1e-2 / 2**halving_count, 15 + 2 * halving_count)
