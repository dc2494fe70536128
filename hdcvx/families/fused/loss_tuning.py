"""Tuning a signal under any loss, with weights, repeats or grouped differences."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.candidates import Candidates, ChangeCandidates, make_no_candidates_error
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information
from hdcvx.families.fused.loss_solution import find_fitted_jumps
from hdcvx.families.fused.serial_correlation import SerialNoise
from hdcvx.families.fused.tuning import (
    SerialInformation,
    assign_node_folds,
    compute_optimism,
    count_effective_df,
    get_serial_noise,
    is_saturated,
)
from hdcvx.losses.signal_loss import SignalLoss
from hdcvx.losses.squared import Squared
from hdcvx.penalties.fused import Fused
from hdcvx.penalties.group_fused import GroupFused
from hdcvx.solvers.composite_tuning import CompositeTuning

type LossPenalty = Fused | GroupFused
type LossModel = Model[SignalLoss, LossPenalty]
type LossFit = Solution[SignalLoss, LossPenalty]


def _mask_weights(data: SignalLoss, samples: Array) -> Array:
    """The weights of `samples`, and 0 elsewhere."""
    weights = data.weights.reshape(-1, data.column_count)
    masked = np.zeros(weights.shape)
    masked[samples] = weights[samples]
    return masked.reshape(data.y.shape)


def _get_sample_nodes(data: SignalLoss) -> Array:
    return np.arange(math.prod(data.node_shape)) if data.nodes is None else data.nodes


def _convert_variance(data: SignalLoss, noise: SerialNoise) -> float:
    """The variance of the loss's gradient over its mean curvature, in the units of the score."""
    loss = data.loss
    _, y, weights = data.samples
    if isinstance(loss, Squared):
        return 2 * noise.variance
    if not loss.residual_based:
        eta: Array = np.zeros((1, y.size))
        eta += loss.best_intercept(eta, y, weights / weights.sum())
        return noise.variance / float(loss.curvature(eta[0], y).mean())
    # Wide differences give a loss with kinks the curvature of its expectation.
    residual = noise.residual
    step = float(np.abs(residual).mean()) / 2
    uniform = np.full(residual.size, 1 / residual.size)
    eta = np.full(residual.size, loss.best_intercept(0 * residual[None], residual, uniform)[0])
    below, center, above = (loss.value(eta + shift, residual) for shift in (-step, 0.0, step))
    curvature = np.mean(below - 2 * center + above) / step**2
    inflation = noise.variance / np.mean(residual**2)
    return float(math.sqrt(inflation) * np.var((above - below) / (2 * step)) / curvature)


class SignalLossTuning(CompositeTuning[SignalLoss, LossPenalty]):
    """A sample is an entry of y in C order, or a row of entries if y has several columns."""

    def get_sample_count(self, model: LossModel) -> int:
        return model.data.y.size // model.data.column_count

    def get_splitter_data(self, model: LossModel) -> tuple[Array, Array]:
        data = model.data
        y = data.y.reshape(-1, data.column_count) if data.multivariate else data.y.ravel()
        return _get_sample_nodes(data)[:, None], y

    def get_candidates(self, model: LossModel) -> Candidates:
        data = model.data
        if len(data.shape) > 1 or data.nodes is not None:
            raise make_no_candidates_error(model)
        return ChangeCandidates(data.shape[0], data.index)

    def get_held_out_weight(self, model: LossModel, test: Array) -> float:
        return float(_mask_weights(model.data, test).sum())

    def assign_folds(self, model: LossModel, folds: int) -> Array:
        data = model.data
        get_serial_noise(model, data.node_means)  # Cached before the folds' threads start.
        labels = assign_node_folds(data.observed, data.node_shape, model.penalty.differences, folds)
        return labels[_get_sample_nodes(data)]

    def make_training_model(self, model: LossModel, train: Array) -> Model:
        return model.replace(data=model.data.with_weights(_mask_weights(model.data, train)))

    def get_lam_factor(self, model: LossModel, train: Array) -> float:
        return self.get_held_out_weight(model, train) / float(model.data.weights.sum())

    def get_held_out_loss(self, model: LossModel, fits: Sequence[LossFit], test: Array) -> Array:
        data = model.data
        indices, y, weights = data.select_samples(_mask_weights(data, test))
        eta = np.array([fit.coef.ravel()[indices] for fit in fits])
        scores = data.loss.score(eta, y, weights / weights.sum())
        nodes = np.unique(indices // data.column_count)
        jumps = (find_fitted_jumps(fit.problem.penalty.differences, fit.coef) for fit in fits)
        if optimism := compute_optimism(model, data.node_means, nodes, jumps):
            noise, covariances = optimism
            return scores + _convert_variance(data, noise) * covariances
        return scores

    def compute_degrees_of_freedom(self, fit: LossFit) -> float:
        model = fit.problem
        differences = model.penalty.differences
        is_plain = isinstance(model.penalty, Fused) and not (model.custom or model.penalty.sparsity)
        if not (is_plain and differences.independent_rows):
            return super().compute_degrees_of_freedom(fit)
        is_fused = ~find_fitted_jumps(differences, fit.coef) & (differences.weight > 0)
        return min(differences.size - int(is_fused.sum()), int(model.data.observed.sum()))

    def get_information(self, fit: LossFit) -> Information:
        model = fit.problem
        data = model.data
        loss = data.loss
        indices, y, weights = data.samples
        total = data.value(fit.coef)
        differences = model.penalty.differences
        candidate_count = max(differences.rows, 1)
        if (noise := get_serial_noise(model, data.node_means)) is None:
            df = self.compute_degrees_of_freedom(fit)
            return Information(loss.deviance(total / y.size, y.size), df, y.size, candidate_count)
        df, _ = count_effective_df(noise, data.observed, find_fitted_jumps(differences, fit.coef))
        eta = fit.coef.ravel()[indices]
        score = float(loss.score(eta, y, weights / weights.sum()))
        node_count = int(data.observed.sum())
        deviance = 2 * node_count * score / _convert_variance(data, noise)
        return SerialInformation(deviance, df, node_count, candidate_count)

    def is_saturated(self, information: Information) -> bool:
        return is_saturated(information)

    def make_refit_model(self, fit: LossFit) -> Model:
        # Fused rows keep a penalty large enough to stay fused, and the others lose theirs.
        model = fit.problem
        penalty = model.penalty
        differences = copy.copy(penalty.differences)
        is_jump = find_fitted_jumps(differences, fit.coef)
        differences.weight = differences.weight * ~is_jump
        if not differences.weight.any():
            refit = model.replace(lam=0.0)
        elif isinstance(penalty, GroupFused):
            refit = model.replace(penalty=GroupFused(differences, penalty.column_count, False))
        else:
            refit = model.replace(penalty=Fused(differences))
        if penalty.sparsity:
            refit = refit.replace(penalty=Fused(differences))
            if not fit.coef.all():
                refit = refit.subject_to(model.variable[np.nonzero(fit.coef == 0)] == 0)
        return refit.with_lam(2 * refit.lam_max or 1.0) if differences.weight.any() else refit
