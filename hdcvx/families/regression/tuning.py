"""Holding out rows of a regression, and counting its degrees of freedom."""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.candidates import Candidates
from hdcvx.core.model import Model
from hdcvx.core.pairing import get_source
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, assign_shuffled_folds
from hdcvx.families.regression.degrees_of_freedom import count_degrees_of_freedom
from hdcvx.families.regression.information import (
    compute_dispersed_information,
    count_samples,
    has_unknown_dispersion,
)
from hdcvx.families.regression.models import RegressionModel, has_sparsity
from hdcvx.families.regression.scales import check_column_scales
from hdcvx.families.regression.sufficient_statistics import summarize_for_path, summarize_rows
from hdcvx.losses.deviance import compute_saturated_losses
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.l1_ball import L1Ball
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.solvers.composite_tuning import CompositeTuning, is_decomposable
from hdcvx.solvers.selection.refit import make_refit_model

GRID_LENGTH = 100


def _get_compact_data(model: RegressionModel) -> Regression:
    """The sufficient statistics that a default path is solved on, or else the data."""
    if isinstance(model.penalty, Sparsity):
        return summarize_for_path(model.data, GRID_LENGTH) or model.data
    return model.data


def _has_own_count(model: RegressionModel) -> bool:
    """Whether the penalty's own count of degrees of freedom is used, and not the generic one."""
    if not model.penalty.convex or get_source(model.penalty).provides("count_degrees_of_freedom"):
        return True
    is_sparsity = isinstance(model.penalty, Sparsity)
    return is_sparsity and not (model.has_general_terms and is_decomposable(model))


class RegressionTuning[D: Regression = Regression, P: Penalty = Penalty](CompositeTuning[D, P]):
    """The samples are rows."""

    is_exact_at_small_lam = True

    def check_scales(self, model: Model[D, P]) -> None:
        if isinstance(model.penalty, Sparsity):
            check_column_scales(model.data, model.penalty)

    def get_sample_count(self, model: Model[D, P]) -> int:
        return len(model.data.y)

    def get_strata(self, model: Model[D, P]) -> Array | None:
        return model.data.y if self.is_classifier(model) else None

    def is_classifier(self, model: Model[D, P]) -> bool:
        return model.data.classes is not None

    def get_splitter_data(self, model: Model[D, P]) -> tuple[MatrixLike, Array]:
        data = model.data
        y = data.response if data.classes is None else data.classes[data.y.astype(int)]
        return data.design.get_original(), y

    def get_candidates(self, model: Model[D, P]) -> Candidates:
        count = model.data.shape[0]
        mask = model.penalty.get_penalized_mask(count) if has_sparsity(model) else None
        return Candidates(count, model.data.labels, mask)

    def get_min_threaded_size(self, model: Model[D, P]) -> int:
        return 200_000 if isinstance(model.penalty, L1) else super().get_min_threaded_size(model)

    def assign_folds(self, model: Model[D, P], folds: int) -> Array:
        weighted_mask = model.data.weights > 0
        strata = self.get_strata(model)
        labels = np.full(len(weighted_mask), -1)
        labels[weighted_mask] = assign_shuffled_folds(
            int(weighted_mask.sum()), folds, None if strata is None else strata[weighted_mask]
        )
        return labels

    def make_training_model(self, model: Model[D, P], train: Array) -> Model:
        summary = summarize_rows(model.data, train) if isinstance(model.penalty, Sparsity) else None
        return model.replace(data=summary or model.data.take_rows(train))

    def get_held_out_weight(self, model: Model[D, P], test: Array) -> float:
        return float(model.data.weights[test].sum())

    def get_held_out_loss(
        self, model: Model[D, P], fits: Sequence[Solution[D, P]], test: Array
    ) -> Array:
        data = model.data
        trained = fits[0].problem.data
        coefs = np.array([fit.coef for fit in fits])
        used_indices = np.flatnonzero(coefs.any(axis=0))
        rows = data.design.matrix[test]
        offsets = data.design.offsets
        if 2 * used_indices.size < len(offsets):
            coefs = coefs[:, used_indices]
            rows = rows[:, used_indices]
            offsets = offsets[used_indices]
        intercepts = np.array([fit.intercept for fit in fits]) + (data.offset_mean - data.y_offset)
        eta = coefs @ rows.T
        eta += (intercepts + coefs @ offsets)[:, None]
        weights = data.weights[test] / data.weights[test].sum()
        # A fold has its own default parameter, but fits under another loss are scored by this one.
        loss = data.get_row_loss(
            test, trained.loss if trained.given_loss is data.given_loss else None
        )
        scores = loss.score(eta, data.y[test], weights)
        if loss.residual_based or loss.provides("score"):
            return scores
        # A per-row constant differs between folds, and would inflate the standard errors.
        null_eta = data.get_predictors(np.zeros((1, *data.shape)))[0][0, test]
        return scores - compute_saturated_losses(loss, data.y[test], null_eta) @ weights

    def compute_degrees_of_freedom(self, fit: Solution[D, P]) -> float:
        model = fit.problem
        if not _has_own_count(model):
            return super().compute_degrees_of_freedom(fit)
        # The penalty's count, less the coefficients on bounds and the binding constraints.
        affine = model.affine
        active = fit.coef != 0
        if affine is not None:
            active &= affine.is_within_bounds(fit.coef)
        if isinstance(model.penalty, Sparsity):
            data = _get_compact_data(model)
            df = count_degrees_of_freedom(data, model.penalty, fit.lam, fit.coef, active)
        elif model.penalty.convex:
            df = model.penalty.count_degrees_of_freedom(fit.coef)
        else:  # A penalty that counts coefficients does not shrink them.
            df = float(np.count_nonzero(active))
        if affine is not None and affine.rhs.size and active.any():
            rows = affine.get_binding_rows(fit.coef, 1e-9)[:, np.flatnonzero(active)]
            df -= np.linalg.matrix_rank(rows.toarray()) if rows.shape[0] else 0
        return max(df, 0.0) + model.data.intercept

    def get_information(self, fit: Solution[D, P]) -> Information:
        data = fit.problem.data
        df = self.compute_degrees_of_freedom(fit)
        if has_unknown_dispersion(data):
            return compute_dispersed_information(data, fit.coef, df)
        samples = count_samples(data)
        total = _get_compact_data(fit.problem).value(fit.coef)
        return Information(data.loss.deviance(total, samples), df, samples, data.shape[0])

    def is_saturated(self, information: Information) -> bool:
        """Whether a fit approaches interpolation, where the deviance falls without limit."""
        samples = information.samples
        return information.candidates >= 0.9 * samples and information.df > samples / 2

    def make_refit_model(self, fit: Solution[D, P]) -> Model:
        model = fit.problem
        on_support = L1(np.where(fit.coef != 0, 0.0, np.inf))
        if isinstance(model.penalty, (Sparsity, L1Ball)) or not is_decomposable(model):
            return model.replace(penalty=on_support, lam=0.0, name=f"{model.name} refit")
        return make_refit_model(fit, on_support)
