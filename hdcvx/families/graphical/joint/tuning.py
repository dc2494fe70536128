"""How cross-validation and information criteria score a joint graphical lasso."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import require_comparable_scales
from hdcvx._utils.threads import is_past
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information, Tuning, assign_shuffled_folds
from hdcvx.families.graphical.candidates import EdgeCandidates
from hdcvx.families.graphical.joint.data import JointLikelihood
from hdcvx.families.graphical.joint.penalty import CoupledL1
from hdcvx.families.graphical.joint.solution import JointSolution
from hdcvx.families.graphical.precision_tuning import (
    REFIT_DEVIANCE_ERROR,
    SINGULAR_REFIT_LAM,
    PrecisionTuning,
    compute_held_out_losses,
    compute_marginal_loss,
)
from hdcvx.families.graphical.scoring import NO_SAMPLE_COUNT, match_variances
from hdcvx.families.graphical.stacked.scaled import CoupledNorm, ScaledProblem, is_singular
from hdcvx.families.graphical.stacked.solver import minimize
from hdcvx.families.graphical.tuning import get_table
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.penalties import EdgeL1

type JointModel = Model[JointLikelihood, CoupledL1]
type Fit = Solution[JointLikelihood, CoupledL1]


class RefitProblem(ScaledProblem):
    """The likelihood of all the rows, over the matrices with a fit's zeros and ties."""

    def __init__(self, fit: JointSolution, counts: Array) -> None:
        parts = fit.problem.data.parts
        S = np.array(
            [p.S if p.dependence.definite is None else p.dependence.definite for p in parts]
        )
        side = S.shape[1]
        S += np.eye(side) * (S == 0)  # Constant columns are not scored, so any variance is valid.
        zeros = np.zeros((side, side))
        super().__init__(S, fit.problem.penalty.unit_factors, CoupledNorm(zeros, zeros))
        if any(map(is_singular, self.S)):
            self.norm = CoupledNorm(SINGULAR_REFIT_LAM * (1 - np.eye(side)), zeros)
        self.group_weights = (counts / counts.mean())[:, None, None]
        self.indices = np.flatnonzero(fit.coef)
        keys = fit.find_tie_leaders().ravel()[self.indices] * side**2 + self.indices % side**2
        _, self.classes, self.sizes = np.unique(keys, return_inverse=True, return_counts=True)

    def prox(self, v: Array, step: float) -> Array:
        means = np.bincount(self.classes, v.ravel()[self.indices]) / self.sizes
        projected = np.zeros(v.size)
        projected[self.indices] = means[self.classes]
        return super().prox(projected.reshape(v.shape), step)


class JointEdgeCandidates(EdgeCandidates):
    """An edge is selected if some group has it."""

    supports_refit = False

    def get_selected_mask(self, fit: Solution, train: Array) -> Array:
        return fit.coef.any(axis=0)[~np.tri(self.node_count, dtype=bool)]


def _list_group_models(model: JointModel) -> list[PrecisionModel]:
    return [Model(part, EdgeL1()) for part in model.data.parts]


def _list_row_counts(model: JointModel) -> list[int]:
    return [get_table(group).count for group in _list_group_models(model)]


def _split_rows(model: JointModel, rows: Array) -> list[Array]:
    """The indices within each group of some of the concatenated rows."""
    ends = np.cumsum([0, *_list_row_counts(model)])
    return [rows[(rows >= a) & (rows < b)] - a for a, b in itertools.pairwise(ends)]


class JointTuning(Tuning[JointLikelihood, CoupledL1]):
    """Folds balance the groups. Criteria refit each graph with its zeros and ties."""

    def check_scales(self, model: JointModel) -> None:
        if model.penalty.standardize is None:
            for stds in np.sqrt(model.data.S.diagonal(0, 1, 2)):
                require_comparable_scales(stds, np.ones(len(stds), dtype=bool), model.data.labels)

    def get_sample_count(self, model: JointModel) -> int:
        return sum(_list_row_counts(model))

    def get_strata(self, model: JointModel) -> Array:
        return np.repeat(np.arange(len(model.data.parts)), _list_row_counts(model))

    def assign_folds(self, model: JointModel, folds: int) -> Array:
        groups = _list_group_models(model)
        labels = np.concatenate([PrecisionTuning().assign_folds(each, folds) for each in groups])
        used = np.flatnonzero(labels >= 0)
        labels[used] = assign_shuffled_folds(len(used), folds, self.get_strata(model)[used])
        return labels

    def get_candidates(self, model: JointModel) -> EdgeCandidates:
        p = model.data.shape[1]
        return JointEdgeCandidates(p, model.data.labels, np.ones(p * (p - 1) // 2, dtype=bool))

    def make_training_model(self, model: JointModel, train: Array) -> JointModel:
        parts = []
        for name, group, rows in zip(
            model.data.names, _list_group_models(model), _split_rows(model, train), strict=True
        ):
            if len(rows) < 2:
                raise ValueError(f"group {name!r} has {len(rows)} training rows; stratify by group")
            parts.append(PrecisionTuning().make_training_model(group, rows).data)
        return model.replace(data=model.data.with_parts(parts))

    def get_held_out_loss(self, model: JointModel, fits: Sequence[Fit], test: Array) -> Array:
        trainings = _list_group_models(fits[0].problem)
        tests = _split_rows(model, test)
        total = np.zeros(len(fits))
        row_count = 0.0
        for k, group in enumerate(_list_group_models(model)):
            if weight := PrecisionTuning().get_held_out_weight(group, tests[k]):
                thetas = [match_variances(fit.coef[k], trainings[k].data.S) for fit in fits]
                total += weight * compute_held_out_losses(group, trainings[k], thetas, tests[k])
                row_count += weight
        return total / max(row_count, 1.0)

    def get_information(self, fit: Fit) -> Information:
        return self.compute_information(fit, math.inf)

    def compute_information(self, fit: Fit, deadline: float) -> Information:
        assert isinstance(fit, JointSolution)
        data = fit.problem.data
        if data.n is None:
            raise ValueError(NO_SAMPLE_COUNT)
        counts = np.array([part.n for part in data.parts])
        problem = RefitProblem(fit, counts)
        start = problem.prox(problem.read_coef(fit.coef), 0.0)
        request = Request(0.0, deadline=deadline)
        best = minimize(problem, start, REFIT_DEVIANCE_ERROR / counts.mean(), request)
        thetas = problem.make_coef(best.Z)
        losses = [
            compute_marginal_loss(theta, S, part.dependence.basis)
            for theta, S, part in zip(thetas, problem.S * problem.factors, data.parts, strict=True)
        ]
        count, p, _ = data.shape
        df = (len(problem.sizes) - count * p) / 2
        return Information(
            float(counts @ losses), df, int(counts.sum()), p * p, timed_out=is_past(deadline)
        )

    def is_saturated(self, information: Information) -> bool:
        """Whether there are more free entries than a quarter of the observed values."""
        return information.df > information.samples * math.isqrt(information.candidates) / 4
