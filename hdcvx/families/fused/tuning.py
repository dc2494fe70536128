"""Cross-validation, information criteria and refits for the fused lasso."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.candidates import Candidates, ChangeCandidates, make_no_candidates_error
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import (
    Information,
    assign_shuffled_folds,
    get_gaussian_deviance,
)
from hdcvx.families.fused.certificate import find_nonzero_rows
from hdcvx.families.fused.degrees_of_freedom import count_degrees_of_freedom
from hdcvx.families.fused.serial_correlation import (
    SerialNoise,
    estimate_serial_noise,
    is_interleaved,
)
from hdcvx.families.fused.types import DesignModel, FusedData, SignalModel
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import SummedSquares, as_squares
from hdcvx.operators.differences import Chain, Differences, Graph
from hdcvx.penalties.fused import Fused
from hdcvx.solvers.composite_tuning import CompositeTuning, is_decomposable


class SerialInformation(Information):
    """The inputs of a criterion under correlated noise, whose variance is not profiled out."""


def is_saturated(information: Information) -> bool:
    """Whether a fit has too many degrees of freedom for a profiled variance."""
    is_profiled = not isinstance(information, SerialInformation)
    return is_profiled and information.df > information.samples / 2


def replace_values(data: Signal, y: Array) -> Signal:
    """Other values under the same row labels."""
    other = Signal(y)
    other.index = data.index
    other.x = data.x
    return other


def assign_node_folds(
    observed: Array, shape: tuple[int, ...], differences: Differences | None, folds: int
) -> Array:
    """The default fold of each node, or −1 for none."""
    labels = np.full(observed.size, -1)
    if len(shape) > 1:
        # Strides that differ by axis keep an entry's neighbours out of its fold.
        strides = 1 + np.arange(len(shape)) % (folds - 1)
        diagonals = np.tensordot(strides, np.indices(shape), 1).ravel()
        labels[observed] = diagonals[observed] % folds
    elif isinstance(differences, Graph) and not isinstance(differences, Chain):
        labels[observed] = assign_shuffled_folds(int(observed.sum()), folds)
    else:
        # The two ends always train, so that nothing is extrapolated.
        inner = np.flatnonzero(observed)[1:-1]
        labels[inner] = np.arange(inner.size) % folds
    return labels


def get_serial_noise(model: Model, y: Array) -> SerialNoise | None:
    """The correlated noise of the model's sequence `y`, estimated once; None if there is none."""
    if "serial_noise" not in model.cache:
        differences = getattr(model.penalty, "differences", None)
        model.cache["serial_noise"] = estimate_serial_noise(y, differences)
    return model.cache["serial_noise"]


def count_effective_df(noise: SerialNoise, observed: Array, jump_mask: Array) -> tuple[float, int]:
    """A fit's degrees of freedom under `noise`, and under white noise."""
    ranks = np.cumsum(observed)
    knots = ranks[: jump_mask.size][jump_mask]
    # A grid over `order` varies the degree, so it is read from the number of rows of D.
    degree = observed.size - jump_mask.size - 1
    return noise.count_effective_df(knots, int(ranks[-1]), degree), knots.size + degree + 1


def compute_optimism(
    model: Model, y: Array, test_nodes: Array, jump_masks: Iterable[Array]
) -> tuple[SerialNoise, Array] | None:
    """The noise, and each fit's mean covariance with a held-out sample over the noise variance.

    None if the noise is white, or the fold is not a default one.
    """
    differences = getattr(model.penalty, "differences", None)
    if differences is None:
        return None
    observed = ~np.isnan(y).reshape(differences.size, -1).all(axis=1)
    if not (is_interleaved(test_nodes, observed) and (noise := get_serial_noise(model, y))):
        return None
    effective, plain = np.array([count_effective_df(noise, observed, m) for m in jump_masks]).T
    # Holding a sample out removes the part of its noise that its neighbours do not share.
    return noise, (effective - (1 - noise.correlation) * plain) / observed.sum()


class FusedTuning[D: FusedData](CompositeTuning[D, Fused]):
    """What signals and regressions share."""

    def get_observed_mask(self, model: Model[D, Fused]) -> Array:
        """Whether each sample counts in the data fit."""
        raise NotImplementedError

    def get_candidate_count(self, model: Model[D, Fused]) -> int:
        """The number of rows that the penalty can set to 0."""
        return max(model.penalty.differences.rows, 1)

    def compute_degrees_of_freedom(self, fit: Solution[D, Fused]) -> float:
        model = fit.problem
        if model.has_general_terms and is_decomposable(model):
            return super().compute_degrees_of_freedom(fit)
        return count_degrees_of_freedom(model, fit.point)

    def get_information(self, fit: Solution[D, Fused]) -> Information:
        model = fit.problem
        residual = as_squares(model.data).residual(fit.coef.ravel())
        sample_count = int(self.get_observed_mask(model).sum())
        deviance = get_gaussian_deviance(float(residual @ residual), sample_count)
        df = self.compute_degrees_of_freedom(fit)
        return Information(deviance, df, sample_count, self.get_candidate_count(model))

    def is_saturated(self, information: Information) -> bool:
        return is_saturated(information)

    def make_refit_model(self, fit: Solution[D, Fused]) -> Model[D, Fused]:
        # Fused rows keep a penalty large enough to stay fused, and the others lose theirs.
        model = fit.problem
        theta = fit.coef.ravel()
        differences = copy.copy(model.penalty.differences)
        differences.weight = differences.weight * ~find_nonzero_rows(model, fit.point)
        refit = model.replace(penalty=Fused(differences))
        if model.penalty.sparsity and not theta.all():
            refit = refit.subject_to(model.variable[np.nonzero(fit.coef == 0)] == 0)
        return refit.with_lam(2 * refit.lam_max or 1.0)


class SignalTuning(FusedTuning[Signal]):
    """A sample is an entry of y in C order. Held-out entries become missing, and the fit fills
    them in from their neighbours."""

    def get_observed_mask(self, model: SignalModel) -> Array:
        return ~np.isnan(model.data.y.ravel())

    def get_candidates(self, model: SignalModel) -> Candidates:
        if self.get_sample_count(model) != len(model.data.y):
            raise make_no_candidates_error(model)
        return ChangeCandidates(model.data.shape[0], model.data.index)

    def get_sample_count(self, model: SignalModel) -> int:
        return model.data.y.size

    def get_splitter_data(self, model: SignalModel) -> tuple[Array, Array]:
        y = model.data.y.ravel()
        return np.arange(y.size)[:, None], y

    def get_held_out_weight(self, model: SignalModel, test: Array) -> float:
        return float(self.get_observed_mask(model)[test].sum())

    def assign_folds(self, model: SignalModel, folds: int) -> Array:
        get_serial_noise(model, model.data.y)  # Cached before the folds' threads start.
        differences = getattr(model.penalty, "differences", None)
        return assign_node_folds(
            self.get_observed_mask(model), model.data.shape, differences, folds
        )

    def get_information(self, fit: Solution[Signal, Fused]) -> Information:
        model = fit.problem
        if (noise := get_serial_noise(model, model.data.y)) is None:
            return super().get_information(fit)
        observed = self.get_observed_mask(model)
        df, _ = count_effective_df(noise, observed, find_nonzero_rows(model, fit.point))
        deviance = 2 * model.data.value(fit.coef) / noise.variance
        return SerialInformation(deviance, df, int(observed.sum()), self.get_candidate_count(model))

    def make_training_model(self, model: SignalModel, train: Array) -> Model:
        y = np.full(model.data.y.size, np.nan)
        y[train] = model.data.y.ravel()[train]
        return model.replace(data=replace_values(model.data, y.reshape(model.data.shape)))

    def get_lam_factor(self, model: SignalModel, train: Array) -> float:
        return self.get_held_out_weight(model, train) / self.get_observed_mask(model).sum()

    def get_held_out_loss(
        self, model: SignalModel, fits: Sequence[Solution[Signal, Fused]], test: Array
    ) -> Array:
        test = test[self.get_observed_mask(model)[test]]
        y = model.data.y.ravel()[test]
        errors = [np.sum((y - fit.coef.ravel()[test]) ** 2) for fit in fits]
        scores = np.array(errors) / max(test.size, 1)
        jumps = (find_nonzero_rows(fit.problem, fit.point) for fit in fits)
        if optimism := compute_optimism(model, model.data.y, test, jumps):
            noise, covariances = optimism
            return scores + 2 * noise.variance * covariances
        return scores


class ComposedSignalTuning(SignalTuning, CompositeTuning[Signal, Any]):
    """Holds out entries as the fused lasso does, under any convex penalty."""

    def get_candidate_count(self, model: SignalModel) -> int:
        return model.data.y.size

    def get_candidates(self, model: SignalModel) -> Candidates:
        raise make_no_candidates_error(model)

    def compute_degrees_of_freedom(self, fit: Solution[Signal, Any]) -> float:
        return CompositeTuning.compute_degrees_of_freedom(self, fit)

    def make_refit_model(self, fit: Solution[Signal, Any]) -> Model[Any, Any]:
        return CompositeTuning.make_refit_model(self, fit)


class DesignTuning(FusedTuning[Regression], RegressionTuning[Regression, Fused]):
    """A sample is a row of X."""

    def get_candidates(self, model: DesignModel) -> Candidates:
        raise make_no_candidates_error(model)

    def get_observed_mask(self, model: DesignModel) -> Array:
        return model.data.weights > 0

    def get_lam_factor(self, model: DesignModel, train: Array) -> float:
        summed = isinstance(model.data, SummedSquares)
        return float(model.data.weights[train].sum()) if summed else 1.0
