"""A regression with a sorted ℓ1 penalty."""

from collections.abc import Iterator, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.gradients import get_loss_negative_gradients
from hdcvx.families.regression.solvers.conic import RegressionForm
from hdcvx.families.regression.solvers.unpenalized import Unpenalized
from hdcvx.families.regression.sorted.penalty import Slope
from hdcvx.families.regression.sorted.solver import ClusterNewton, SlopeModel
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.regression import Regression
from hdcvx.solvers.composite_tuning import CompositeTuning
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Resolve
from hdcvx.solvers.convex_family import ConvexFamily


class SlopeForm(RegressionForm[Regression, Slope]):
    """The lasso's polishing does not apply to clusters."""

    def iter_polished_points(
        self, model: SlopeModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        return ConicForm.iter_polished_points(self, model, result, resolve, request)


class SlopeTuning(RegressionTuning[Regression, Slope]):
    """The degrees of freedom count clusters."""

    def compute_degrees_of_freedom(self, fit: Solution[Regression, Slope]) -> float:
        model = fit.problem
        if model.custom is not None:
            return CompositeTuning.compute_degrees_of_freedom(self, fit)
        return model.penalty.count_degrees_of_freedom(fit.coef) + model.data.intercept


class SlopeVerifier(RegressionVerifier[Regression, Slope]):
    """The optimality conditions are not separable, so no column is named."""

    def _compute_conditions(self, model: SlopeModel, coef: Array) -> None:
        return None

    def get_implied_lam(self, model: SlopeModel, coef: Array) -> float | None:
        """A norm's subgradient times the coefficients is the norm."""
        data = model.data
        value = model.penalty.value(coef)
        if model.custom is not None or not (value and data.loss.provides("gradient")):
            return None
        eta, _ = data.get_predictors(coef[None])
        duals = data.loss.total_gradient(eta, data.y, data.weights)
        lam = float(get_loss_negative_gradients(data, duals)[0] @ coef) / value
        return lam if lam > 0 else None


class SlopeFamily(RegressionFamily[Regression, Slope]):
    """Constraints and non-smooth losses go to the generic solver and certificate."""

    solvers = (ClusterNewton(), Unpenalized())
    conic = SlopeForm()
    verifier = SlopeVerifier()
    tuning = SlopeTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, Regression) and isinstance(model.penalty, Slope)

    def iter_conic_solvers(self) -> Iterator[Solver[Regression, Slope]]:
        return ConvexFamily.iter_conic_solvers(self)

    def certify_path(
        self, model: SlopeModel, lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate | None]:
        is_plain = model.custom is None and model.data.loss.provides("gradient")
        if is_plain and all(point.bound == -np.inf for point in points):
            return super().certify_path(model, lams, points)
        return [None] * len(points)
