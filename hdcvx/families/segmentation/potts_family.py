"""The Potts family: a signal with a penalty on each change."""

import math
import time
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import MAX_LISTED_COLUMNS, MAX_SCALE_RATIO
from hdcvx.core.candidates import Candidates, ChangeCandidates
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.search_family import SearchFamily
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information
from hdcvx.core.verifier import Convention
from hdcvx.families.segmentation.change_point_hooks import ChangePointVerifier, InterleavedTuning
from hdcvx.families.segmentation.noise import (
    NoiseEstimate,
    estimate_initial_variances,
    estimate_noise,
)
from hdcvx.families.segmentation.potts_solution import PottsSolution
from hdcvx.families.segmentation.solvers.partition import get_piecewise
from hdcvx.families.segmentation.solvers.potts import PottsModel, PrunedPotts, ReferencePotts
from hdcvx.losses.scaled_signal import ScaledSignal, divide_by_scales
from hdcvx.losses.signal import Signal
from hdcvx.operators.piecewise import Piecewise, find_change_points, get_segment_means
from hdcvx.penalties import Changes

MAX_ERROR_RATIO = 20.0
"""A held-out squared error counts up to this multiple of the default λ, about (15σ)²."""
_NOISE_CACHE: weakref.WeakKeyDictionary[Signal, NoiseEstimate] = weakref.WeakKeyDictionary()


def get_noise_estimate(model: PottsModel, deadline: float = math.inf) -> NoiseEstimate:
    """The model's noise estimate, from a few exact solves that end by `deadline`."""
    if (cached := _NOISE_CACHE.get(model.data)) is not None:
        return cached
    y = _get_scaled_columns(model.data)
    # `min_size` would leave short segments and outliers in the residuals, to be counted as noise.
    model = model.replace(penalty=Changes())

    def solve_at(lam: float) -> Piecewise | None:
        point = PottsFamily().search(model.replace(lam=lam), deadline - time.perf_counter())
        if time.perf_counter() > deadline:
            return None
        fit = get_piecewise(point)
        return Piecewise(
            fit.change_points, divide_by_scales(model.data, fit.segment_values), fit.size
        )

    estimate = estimate_noise(y, model.penalty.row_count, solve_at)
    if time.perf_counter() <= deadline:
        _NOISE_CACHE[model.data] = estimate
    return estimate


def estimate_column_scales(data: Signal) -> Array:
    """Each column's noise level, estimated from that column alone; 1 for a constant column."""
    scales = np.ones(data.y.size // len(data.y))
    for index, column in enumerate(_get_scaled_columns(data).T):
        if not np.isnan(column).all():
            variance = get_noise_estimate(Model(Signal(column), Changes())).variance
            scales[index] = math.sqrt(variance) or 1.0
    return scales


def _get_scaled_columns(data: Signal) -> Array:
    return divide_by_scales(data, data.y.reshape(len(data.y), -1))


def _estimate_local_variances(model: PottsModel) -> Array:
    return estimate_initial_variances(_get_scaled_columns(model.data), model.penalty.row_count)


class PottsVerifier(ChangePointVerifier[Signal, Changes]):
    def fit_segments(self, model: PottsModel, change_points: Array) -> Array:
        return np.asarray(get_segment_means(model.data.y, change_points))

    def get_lam_factors(self, model: PottsModel) -> dict[str, float]:
        return {
            "the penalty is off by a factor of 2: packages whose squared error has no ½, such as "
            "ruptures, skchange and changepoint, need a penalty of 2λ": 0.5,
            "λ is too large by a factor of 2": 2.0,
        }

    def list_conventions(self, model: PottsModel, coef: Array) -> Iterable[Convention]:
        yield from super().list_conventions(model, coef)
        for size in {1, min(2, model.penalty.row_count)} - {model.penalty.min_size}:
            diagnosis = f"it has min_size = {size}, not {model.penalty.min_size}"
            yield Convention(diagnosis, model.replace(penalty=Changes(size)), coef)


class PottsTuning(InterleavedTuning[Signal, Changes]):
    def check_scales(self, model: PottsModel) -> None:
        data = model.data
        if isinstance(data, ScaledSignal) or data.y.size == len(data.y):
            return
        stds = np.sqrt(_estimate_local_variances(model))
        # One noisy column hides the changes of any quiet one, so the median is no reference.
        smallest = int(np.where(stds > 0, stds, np.inf).argmin())
        indices = np.flatnonzero(stds > MAX_SCALE_RATIO * stds[smallest]).tolist()
        if not indices:
            return
        labels = data.columns or range(len(stds))
        names = ", ".join(
            f"{labels[index]!r} ({stds[index] / stds[smallest]:,.0f}×)"
            for index in indices[:MAX_LISTED_COLUMNS]
        )
        if len(indices) > MAX_LISTED_COLUMNS:
            names += f" and {len(indices) - MAX_LISTED_COLUMNS} more"
        raise ValueError(
            f"the noise level of column {names} is over {MAX_SCALE_RATIO:g} times that of column "
            f"{labels[smallest]!r}, so the units would decide the change points; pass "
            "standardize=True to weight the columns by their noise levels, or standardize=False "
            "to keep the units"
        )

    def get_candidates(self, model: PottsModel) -> Candidates:
        return ChangeCandidates(model.data.shape[0], model.data.index)

    def get_splitter_data(self, model: PottsModel) -> tuple[Array, Array]:
        return np.arange(len(model.data.y))[:, None], model.data.y.copy()

    def mask_rows(self, data: Signal, hidden_mask: Array) -> Signal:
        y = data.y.copy()
        y[hidden_mask] = np.nan
        return ScaledSignal(Signal(y), data.scales) if isinstance(data, ScaledSignal) else Signal(y)

    def get_held_out_loss(
        self, model: PottsModel, fits: Sequence[Solution[Signal, Changes]], test: Array
    ) -> Array:
        y = model.data.y[test]
        residuals = (y - np.asarray(fit.point.coef)[test] for fit in fits)
        # A row held out at a large jump is missed by every fit, and would outweigh all other rows.
        max_error = MAX_ERROR_RATIO * get_noise_estimate(model).lam
        squares = (divide_by_scales(model.data, each) ** 2 for each in residuals)
        errors = [np.nansum(np.minimum(each, max_error)) for each in squares]
        return np.array(errors) / max(self.get_held_out_weight(model, test), 1.0)

    def get_held_out_weight(self, model: PottsModel, test: Array) -> float:
        return float(np.count_nonzero(~np.isnan(model.data.y[test])))

    def get_information(self, fit: Solution[Signal, Changes]) -> Information:
        # Profiling the variance out would always favour a change at every row.
        model = fit.problem
        change_count = len(find_change_points(fit.point.coef))
        n = model.penalty.row_count
        column_count = model.data.y.size // len(model.data.y)
        deviance = 2 * model.data.value(fit.point.coef) / (get_noise_estimate(model).variance or 1)
        return Information(
            deviance, (change_count + 1) * column_count + change_count, n, max(n - 1, 1)
        )


class PottsFamily(SearchFamily[Signal, Changes]):
    solvers = (PrunedPotts(), ReferencePotts())
    solution_type = PottsSolution
    verifier = PottsVerifier()
    tuning = PottsTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is Changes and type(model.data) in (Signal, ScaledSignal)

    def apply_defaults(self, model: PottsModel, deadline: float = np.inf) -> Model:
        if model.lam is not None:
            return model
        self.tuning.check_scales(model)
        return model.replace(lam=get_noise_estimate(model, deadline).lam)

    def get_null_loss(self, model: PottsModel) -> float:
        means = get_segment_means(model.data.y, np.zeros(0, np.int64))
        return model.data.value(np.asarray(means))

    def get_default_lams(self, model: PottsModel, lam_max: float) -> Array:
        noise = _estimate_local_variances(model).sum()
        return make_log_grid(lam_max, min(noise / lam_max, 0.1) or 0.1, 50)
