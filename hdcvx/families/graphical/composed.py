"""The Gaussian likelihood under any convex penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information
from hdcvx.families.graphical.candidates import EdgeCandidates
from hdcvx.families.graphical.precision_tuning import PrecisionTuning, compute_held_out_losses
from hdcvx.families.graphical.tuning import get_table
from hdcvx.losses.gaussian import GaussianLikelihood, compute_log_det
from hdcvx.solvers.composite_tuning import CompositeTuning
from hdcvx.solvers.convex_family import ConvexFamily

type ComposedModel = Model[GaussianLikelihood, Any]
type Fit = Solution[GaussianLikelihood, Any]


class NonzeroCandidates(EdgeCandidates):
    """An edge is a non-zero entry of the precision matrix."""

    supports_refit = False

    def get_selected_mask(self, fit: Solution, train: Array) -> Array:
        return fit.coef[~np.tri(self.node_count, dtype=bool)] != 0


class ComposedPrecisionTuning(PrecisionTuning, CompositeTuning[GaussianLikelihood, Any]):
    """Holds out rows as the graphical lasso does, without reading the penalty."""

    def check_scales(self, model: ComposedModel) -> None:
        pass

    def get_candidates(self, model: ComposedModel) -> EdgeCandidates:
        p = get_table(model, "stability selection halves the rows").p
        return NonzeroCandidates(p, model.data.labels, np.ones(p * (p - 1) // 2, dtype=bool))

    def get_held_out_loss(self, model: ComposedModel, fits: Sequence[Fit], test: Array) -> Array:
        return compute_held_out_losses(model, fits[0].problem, [fit.coef for fit in fits], test)

    def compute_information(self, fit: Fit, deadline: float) -> Information:
        data = fit.problem.data
        p = len(fit.coef)
        if data.n is None:
            raise ValueError("an information criterion needs n; pass n_samples along with cov")
        # As for the graphical lasso, the diagonal is not counted.
        df = max(self.compute_degrees_of_freedom(fit) - p, 0.0)
        # Θ is scored at its best multiple, since a penalised diagonal shrinks all of it.
        loss = p * (1 + np.log(np.vdot(data.S, fit.coef) / p)) - compute_log_det(fit.coef)
        return Information(data.n * float(loss), df, data.n, p * p)

    def make_refit_model(self, fit: Fit) -> Model[Any, Any]:
        return CompositeTuning.make_refit_model(self, fit)


class ComposedPrecisionFamily(ConvexFamily[GaussianLikelihood, Any]):
    """Adds tuning to the generic solvers."""

    tuning = ComposedPrecisionTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is GaussianLikelihood and model.penalty.convex
