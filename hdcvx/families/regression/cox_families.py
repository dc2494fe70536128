"""The Cox model with MCP, SCAD and SLOPE: their solvers, with its tuning and survival curves."""

from hdcvx.core.model import Model
from hdcvx.families.regression.concave.family import ConcaveFamily, ConcaveTuning
from hdcvx.families.regression.sorted.family import SlopeFamily, SlopeTuning
from hdcvx.families.regression.survival.family import CoxFamily
from hdcvx.families.regression.survival.tuning import CoxTuning
from hdcvx.losses.cox_regression import CoxRegression


class CoxConcaveTuning(CoxTuning, ConcaveTuning):  # type: ignore[misc]
    """Cox's folds and criteria, with the degrees of freedom of MCP and SCAD."""


class CoxSlopeTuning(CoxTuning, SlopeTuning):  # type: ignore[misc]
    """Cox's folds and criteria, with the degrees of freedom of SLOPE."""


class CoxConcaveFamily(ConcaveFamily):
    """MCP or SCAD on survival times."""

    solution_type = CoxFamily.solution_type  # type: ignore[assignment]
    tuning = CoxConcaveTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, CoxRegression) and super().matches(model)


class CoxSlopeFamily(SlopeFamily, CoxFamily):  # type: ignore[misc]
    """SLOPE on survival times."""

    tuning = CoxSlopeTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, CoxRegression) and super().matches(model)
