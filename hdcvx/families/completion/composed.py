"""A partly observed matrix under any convex penalty."""

from typing import Any

from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, get_gaussian_deviance
from hdcvx.families.completion.family import CompletionTuning
from hdcvx.losses.observed import Observed
from hdcvx.solvers.composite_tuning import CompositeTuning
from hdcvx.solvers.convex_family import ConvexFamily


class ComposedCompletionTuning(CompletionTuning, CompositeTuning[Observed, Any]):
    """Holds out entries as matrix completion does, with the generic degrees of freedom."""

    def get_information(self, fit: Solution[Observed, Any]) -> Information:
        count = fit.problem.data.entries.values.size
        deviance = get_gaussian_deviance(2 * fit.problem.data.value(fit.coef), count)
        return Information(deviance, self.compute_degrees_of_freedom(fit), count, fit.coef.size)

    def make_refit_model(self, fit: Solution[Observed, Any]) -> Model:
        return CompositeTuning.make_refit_model(self, fit)


class ComposedCompletionFamily(ConvexFamily[Observed, Any]):
    """Adds tuning to the generic solvers."""

    tuning = ComposedCompletionTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is Observed and model.penalty.convex
