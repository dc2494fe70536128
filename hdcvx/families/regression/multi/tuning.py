"""Holding out rows, information criteria and refits, for several responses or classes."""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.candidates import Candidates
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, Rows, assign_shuffled_folds, get_gaussian_deviance
from hdcvx.families.regression.multi.degrees_of_freedom import count_degrees_of_freedom
from hdcvx.families.regression.multi.existence import require_overlap
from hdcvx.families.regression.scales import check_column_scales
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.solvers.composite_tuning import CompositeTuning

type MultiModel = Model[MultiRegression, Penalty]
type MultiFit = Solution[MultiRegression, Penalty]


class MultiTuning(CompositeTuning[MultiRegression, Penalty]):
    """The samples are rows, and the candidates the columns of X."""

    def check_scales(self, model: MultiModel) -> None:
        if isinstance(model.penalty, RowSparsity):
            check_column_scales(model.data.base, model.penalty.by_column)

    def get_sample_count(self, model: MultiModel) -> int:
        return len(model.data.weights)

    def get_strata(self, model: MultiModel) -> Array | None:
        return model.data.y.argmax(axis=0) if model.data.is_multinomial else None

    def is_classifier(self, model: MultiModel) -> bool:
        return model.data.is_multinomial

    def get_splitter_data(self, model: MultiModel) -> tuple[MatrixLike, Array]:
        data = model.data
        y = data.response.T if data.classes is None else data.classes[self.get_strata(model)]
        return data.design.get_original(), y

    def get_rows(self, model: MultiModel, indices: Array) -> Rows:
        data = model.data
        y = data.response.T[indices]
        has_labels = data.is_multinomial and data.response.max(axis=0).min() == 1
        return Rows(
            data.design.get_original(indices),
            y.argmax(axis=1) if has_labels else y,
            data.base.raw_weights[indices],
            None if data.offset is None else data.offset.T[indices],
            data.classes if has_labels else None,
        )

    def get_candidates(self, model: MultiModel) -> Candidates:
        count = model.data.shape[0]
        mask = None
        if isinstance(model.penalty, RowSparsity):
            mask = model.penalty.by_column.get_penalized_mask(count)
        return Candidates(count, model.data.labels, mask)

    def get_min_threaded_size(self, model: MultiModel) -> int:
        return 1_000_000

    def assign_folds(self, model: MultiModel, folds: int) -> Array:
        weighted_mask = model.data.weights > 0
        strata = self.get_strata(model)
        labels = np.full(len(weighted_mask), -1)
        labels[weighted_mask] = assign_shuffled_folds(
            int(weighted_mask.sum()), folds, None if strata is None else strata[weighted_mask]
        )
        return labels

    def make_training_model(self, model: MultiModel, train: Array) -> Model:
        return model.replace(data=model.data.take_rows(train))

    def get_held_out_weight(self, model: MultiModel, test: Array) -> float:
        return float(model.data.weights[test].sum())

    def get_held_out_loss(self, model: MultiModel, fits: Sequence[MultiFit], test: Array) -> Array:
        data = model.data
        coefs = np.array([fit.coef for fit in fits])
        eta = data.predict_rows(coefs, np.array([fit.intercept for fit in fits]), test)
        weights = data.weights[test]
        return data.loss.score(eta, data.y[:, test]) @ (weights / weights.sum())

    def compute_degrees_of_freedom(self, fit: MultiFit) -> float:
        model = fit.problem
        if isinstance(model.penalty, RowSparsity) and model.custom is None:
            return count_degrees_of_freedom(model.data, model.penalty, fit.lam, fit.coef)
        return super().compute_degrees_of_freedom(fit)

    def get_information(self, fit: MultiFit) -> Information:
        data = fit.problem.data
        eta = data.get_predictors(fit.coef[None])[0][0]
        score = float(data.loss.score(eta, data.y) @ data.weights)
        samples = int(np.count_nonzero(data.weights))
        if data.is_multinomial:
            samples = round(data.base.weight_total) if data.base.has_integer_weights else samples
            deviance = 2 * samples * score
        else:  # The responses share one variance, as they share one weight in the loss.
            deviance = get_gaussian_deviance(samples * score, samples * data.shape[1])
            samples *= data.shape[1]
        return Information(deviance, self.compute_degrees_of_freedom(fit), samples, fit.coef.size)

    def is_saturated(self, information: Information) -> bool:
        samples = information.samples
        return information.candidates >= 0.9 * samples and information.df > samples / 2

    def make_refit_model(self, fit: MultiFit) -> Model:
        model = fit.problem
        if not isinstance(model.penalty, RowSparsity):
            return super().make_refit_model(fit)
        is_free = fit.coef != 0
        if model.data.is_multinomial and model.custom is None:
            require_overlap(model.data, is_free)
        penalty = L1(np.where(is_free, 0.0, np.inf))
        return model.replace(penalty=penalty, lam=0.0, name=f"{model.name} refit")
