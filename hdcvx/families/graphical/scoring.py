"""Tuning for estimators whose precision matrix is derived from the coefficients."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, Tuning
from hdcvx.families.graphical.precision_certificate import invert_definite
from hdcvx.families.graphical.precision_tuning import PrecisionTuning, compute_held_out_losses
from hdcvx.families.graphical.solution import PrecisionSolution
from hdcvx.losses.gaussian import compute_log_det

NO_SAMPLE_COUNT = "an information criterion needs n; pass n_samples along with cov"


def match_variances(precision: Array, S: Array) -> Array:
    """A definite `precision` rescaled to the variances of `S`, which shrinkage has inflated."""
    if compute_log_det(precision) == -math.inf:
        return precision
    fitted = invert_definite(precision).diagonal()
    factors = np.sqrt(fitted / np.where(S.diagonal() > 0, S.diagonal(), fitted))
    return precision * factors * factors[:, None]


def get_scored_precision(fit: Solution) -> Array:
    """The precision matrix by which a fit is scored."""
    assert isinstance(fit, PrecisionSolution)
    return match_variances(fit.precision, fit.problem.data.S)


class DerivedPrecisionTuning(PrecisionTuning):
    """Holds out rows as the graphical lasso does, and scores `fit.precision`."""

    def get_held_out_loss(
        self, model: Model[Any, Any], fits: Sequence[Solution[Any, Any]], test: Array
    ) -> Array:
        return compute_held_out_losses(
            model, fits[0].problem, map(get_scored_precision, fits), test
        )

    def compute_information(self, fit: Solution[Any, Any], deadline: float) -> Information:
        raise NotImplementedError

    def make_refit_model(self, fit: Solution[Any, Any]) -> Model[Any, Any]:
        return Tuning.make_refit_model(cast("Tuning", self), fit)
