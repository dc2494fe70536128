"""A regression with a folded concave penalty."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.family import Family
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.verifier import Convention
from hdcvx.families.regression.concave.solver import (
    Continuation,
    make_default_grid,
)
from hdcvx.families.regression.concave.stationarity import ConcaveModel, evaluate_conditions
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.regression import Regression
from hdcvx.penalties.concave import MCP, SCAD, FoldedConcave
from hdcvx.penalties.l1 import L1


class ConcaveSolution(RegressionSolution[Regression, FoldedConcave]):
    """A stationary point."""

    def describe_divergence(self) -> str | None:
        """Scaling up separating coefficients lowers the loss, where the penalty is constant."""
        model = self.problem
        data = model.data
        support = self.support
        if not (data.loss.binary and support.size):
            return None
        if (np.abs(self.coef[support]) < model.penalty.make_spline(self.lam, support).end).any():
            return None
        signs = data.loss.get_recession_signs(data.y)
        if signs is None:
            return None
        margins = signs * data.get_predictors(self.coef[None])[0][0]
        is_separated = (margins[data.weights > 0] > 0).all()
        return "the selected columns separate the classes" if is_separated else None


class ConcaveTuning(RegressionTuning[Regression, FoldedConcave]):
    """The degrees of freedom are the non-zero coefficients, as in ncvreg."""

    def compute_degrees_of_freedom(self, fit: Solution[Regression, FoldedConcave]) -> float:
        return float(np.count_nonzero(fit.coef) + fit.problem.data.intercept)


class ConcaveVerifier(RegressionVerifier[Regression, FoldedConcave]):
    """Checks the first-order conditions, relative to λ."""

    def list_conventions(self, model: ConcaveModel, coef: Array) -> Iterator[Convention]:
        yield from super().list_conventions(model, coef)
        for penalty_type in (MCP, SCAD):
            other = penalty_type(
                weights=model.penalty.weights, standardize=model.penalty.standardize
            )
            diagnosis = f"the penalty is {penalty_type.__name__} with γ = {other.gamma:g}"
            yield Convention(diagnosis, model.replace(penalty=other), coef)

    def get_violation(self, model: ConcaveModel, coef: Array) -> tuple[float, str]:
        residuals = evaluate_conditions(model, np.array([model.lam]), coef[None]).residuals[0]
        worst = int(residuals.argmax())
        labels = model.data.labels
        return float(residuals[worst]), f"column {worst}" if labels is None else str(labels[worst])


class ConcaveFamily(Family[Regression, FoldedConcave]):
    """MCP and SCAD, which have first-order conditions but no bound on the optimum."""

    solvers = (Continuation(),)
    solution_type = ConcaveSolution
    verifier = ConcaveVerifier()
    tuning = ConcaveTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, Regression) and isinstance(model.penalty, FoldedConcave)

    def certify(self, model: ConcaveModel, point: Point) -> Certificate:
        return self.certify_path(model, np.array([model.lam]), [point])[0]

    def certify_path(
        self, model: ConcaveModel, lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate]:
        coefs = np.array([point.coef for point in points])
        objectives, intercepts, residuals = evaluate_conditions(model, lams, coefs)
        rows = np.column_stack([objectives, intercepts, residuals.max(axis=1)]).tolist()
        return [
            Certificate(objective, math.inf, 0.0, intercept, False, stationarity=residual)
            for objective, intercept, residual in rows
        ]

    def lam_max(self, model: ConcaveModel) -> float:
        """That of the lasso, which has the same slope at zero."""
        penalty = L1(model.penalty.weights, standardize=model.penalty.standardize)
        return get_lam_max(model.replace(penalty=penalty))

    def get_selected_size(self, model: ConcaveModel, coef: Coefficients) -> float:
        return float(np.abs(coef) @ model.penalty.l1)

    def get_default_lams(self, model: ConcaveModel, lam_max: float) -> Array:
        return make_default_grid(model.data, model.penalty, lam_max)
