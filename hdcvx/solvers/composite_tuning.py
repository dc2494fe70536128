"""Tuning for any convex model."""

from hdcvx.core.candidates import Candidates
from hdcvx.core.model import Model
from hdcvx.core.pairing import get_source
from hdcvx.core.protocols import Resampling
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import LamEstimate, Tuning
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite_solver import CompositeSolver
from hdcvx.solvers.selection.degrees_of_freedom import compute_degrees_of_freedom
from hdcvx.solvers.selection.kinks import ZeroPenalty
from hdcvx.solvers.selection.null_fit import estimate_lam_max
from hdcvx.solvers.selection.refit import make_refit_model


def is_decomposable(model: Model) -> bool:
    """Whether every term of the model is a known function, so that its structure can be read."""
    return CompositeSolver().declines(model) is None


class CompositeTuning[D: DataFit = DataFit, P: Penalty = Penalty](Tuning[D, P]):
    """Reads `lam_max`, degrees of freedom and refits from the model's decomposition."""

    def estimate_lam_max(self, model: Model[D, P], deadline: float) -> LamEstimate | None:
        return estimate_lam_max(model, deadline) if is_decomposable(model) else None

    def get_candidates(self, model: Model[D, P]) -> Candidates:
        if not isinstance(get_source(model.data), Resampling):
            return super().get_candidates(model)
        return Candidates(model.data.shape[0], model.data.labels)

    def compute_degrees_of_freedom(self, fit: Solution[D, P]) -> float:
        """The divergence of the fitted values, with any intercept."""
        if reason := CompositeSolver().declines(fit.problem):
            raise ValueError(
                f"the degrees of freedom of {fit.problem.name} are unknown, because {reason}; "
                "define the penalty's count_degrees_of_freedom(coef), or use cross_validate"
            )
        return compute_degrees_of_freedom(fit)

    def make_refit_model(self, fit: Solution[D, P]) -> Model:
        if fit.problem.data.exclusive_pair is not None:
            return super().make_refit_model(fit)
        return make_refit_model(fit, ZeroPenalty())
