"""The family of models that the user wrote in cvxpy."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.families.from_cvxpy.radius import find_min_radius, find_slack_radius
from hdcvx.families.from_cvxpy.solution import CvxpySolution
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.families.from_cvxpy.tuning import CvxpyModel, CvxpyTuning
from hdcvx.families.from_cvxpy.verifier import CvxpyVerifier
from hdcvx.solvers.convex_family import ConvexFamily


class CvxpyFamily(ConvexFamily[CvxpyLoss, CvxpyPenalty]):
    """The generic solvers, with results in the user's own variables."""

    solution_type = CvxpySolution
    verifier = CvxpyVerifier()
    tuning = CvxpyTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is CvxpyLoss

    def lam_max(self, model: CvxpyModel) -> float | None:
        source = model.data.source
        if source.lam is None:
            return 0.0
        if source.penalty_terms:
            return None
        if "radius" not in model.cache:
            is_setting = any(map(source.depends_on_lam, source.layout.variables))
            model.cache["radius"] = np.inf if is_setting else find_slack_radius(model)
        return model.cache["radius"]

    def get_default_lams(self, model: CvxpyModel, lam_max: float) -> Array:
        if model.data.source.lam is None:  # Cross-validation over other parameters alone.
            return np.zeros(1)
        lams = super().get_default_lams(model, lam_max)
        if model.data.source.penalty_terms:
            return lams
        floor = min(find_min_radius(model), lam_max)
        return lams if floor < lams[-1] / 2 else floor + lams * (1 - floor / lam_max)
