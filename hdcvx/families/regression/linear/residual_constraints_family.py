"""The Dantzig selector and basis pursuit: the least ℓ1 norm under constraints from the data."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import require_comparable_scales
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information
from hdcvx.core.verifier import Convention, Verifier
from hdcvx.families.regression.linear.least_squares_family import make_no_lam_error
from hdcvx.families.regression.linear.recognition import recognize_residual_constraints
from hdcvx.families.regression.linear.residual_constraints_certificate import (
    FEASIBILITY_TOLERANCE,
    certify_residual_constraints,
)
from hdcvx.families.regression.linear.residual_constraints_solver import (
    ResidualConstraintsSimplex,
    iter_vertices,
)
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.residual_constraints import Correlations, ResidualConstraints
from hdcvx.penalties import ConstrainedL1
from hdcvx.penalties.l1 import L1
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Resolve, Scaling
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.solvers.patterns import SortedTerms

type ConstrainedModel = Model[ResidualConstraints, ConstrainedL1]

GRID_SIZE = 50
MAX_ORDINARY_SCALE_RATIO = 10.0
"""A column within this factor of the median scale does not lengthen the default grid."""


def _solve_dual(model: ConstrainedModel, request: Request) -> Array:
    """Run the simplex method, since sparse coefficients do not determine their multipliers."""
    dual = next(iter_vertices(model.data, [model.lam], request)).dual
    assert dual is not None
    return dual


class ResidualConstraintsForm(ConicForm[ResidualConstraints, ConstrainedL1]):
    def get_scaling(self, model: ConstrainedModel) -> Scaling:
        coef_scales = model.data.response_scale / model.data.column_scales
        return Scaling(coef_scales, float(np.median(coef_scales * model.data.coef_weights)))

    def is_feasible(self, model: ConstrainedModel) -> bool:
        # Least squares meets the Dantzig selector's constraint at every λ.
        return model.custom is None and isinstance(model.data, Correlations)

    def iter_polished_points(
        self, model: ConstrainedModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        data = model.data
        lam = model.lam
        if model.custom is not None:
            if not model.custom.terms:
                # The fit without the user's constraints is optimal if it satisfies them.
                unconstrained = next(iter_vertices(data, [lam], request))
                assert unconstrained.dual is not None
                certificate = certify_residual_constraints(
                    data, unconstrained.coef, unconstrained.dual, lam
                )
                if certificate.meets(request.tol):
                    bound = certificate.objective - certificate.gap
                    yield replace(result.point, coef=unconstrained.coef, bound=bound)
            points = super().iter_polished_points(model, result, resolve, request)
            yield from (
                point
                for point in points
                if data.is_feasible(point.coef, lam, 10 * FEASIBILITY_TOLERANCE)
            )
            return
        dual = _solve_dual(model, request)
        magnitudes = np.abs(result.point.coef) / result.scaling.scale
        for threshold in (1e-6, 1e-10):
            vertex = next(
                iter_vertices(data, [lam], request, magnitudes > threshold * magnitudes.max())
            )
            yield replace(vertex, dual=dual)


class ResidualConstraintsVerifier(RegressionVerifier[ResidualConstraints, ConstrainedL1]):
    def list_conventions(self, model: ConstrainedModel, coef: Array) -> Iterator[Convention]:
        return iter(())

    def get_lam_factors(self, model: ConstrainedModel) -> dict[str, float]:
        unscaled = {"it bounds Xᵀ(y − Xb) without dividing by n": 1 / len(model.data.y)}
        return Verifier.get_lam_factors(self, model) | unscaled

    def get_violation(self, model: ConstrainedModel, coef: Array) -> tuple[float, str] | None:
        data = model.data
        violations = np.abs(data.compute_constraint_residual(coef)) - data.get_slack(model.lam)
        worst_index = int(violations.argmax())
        location = f"row {worst_index}"
        if isinstance(data, Correlations):
            location = (
                f"column {worst_index}" if data.labels is None else str(data.labels[worst_index])
            )
        return max(float(violations[worst_index]), 0.0), location

    def get_implied_lam(self, model: ConstrainedModel, coef: Array) -> float | None:
        if not isinstance(model.data, Correlations) or not coef.any():
            return None
        return float(model.data.compute_required_lams(coef).max())


class ResidualConstraintsTuning(RegressionTuning[ResidualConstraints, ConstrainedL1]):
    """Criteria and refits use the squared loss."""

    def check_scales(self, model: ConstrainedModel) -> None:
        data = model.data
        if data.standardize is None and not data.design.sparse:
            require_comparable_scales(
                data.get_column_stds(), np.full(data.shape, True), data.labels
            )

    def get_information(self, fit: Solution[ResidualConstraints, ConstrainedL1]) -> Information:
        return super().get_information(_convert_to_squared_loss(fit))

    def make_refit_model(self, fit: Solution[ResidualConstraints, ConstrainedL1]) -> Model:
        return super().make_refit_model(_convert_to_squared_loss(fit))


def _convert_to_squared_loss(
    fit: Solution[ResidualConstraints, ConstrainedL1],
) -> Solution[ResidualConstraints, ConstrainedL1]:
    model = fit.problem.replace(data=fit.problem.data.as_regression(), penalty=L1())
    return Solution(model, fit.point, fit.certificate, fit.tol, fit.solver, fit.time)


class ResidualConstraintsFamily(ConvexFamily[ResidualConstraints, ConstrainedL1]):
    solvers = (ResidualConstraintsSimplex(),)
    conic = ResidualConstraintsForm()
    solution_type = RegressionSolution
    verifier = ResidualConstraintsVerifier()
    tuning = ResidualConstraintsTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, ResidualConstraints) and isinstance(
            model.penalty, ConstrainedL1
        )

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        return recognize_residual_constraints(terms)

    def certify(self, model: ConstrainedModel, point: Point) -> Certificate | None:
        if model.custom is not None:
            return None
        dual = point.dual
        if dual is None:
            dual = _solve_dual(model, Request(0.0))
        return certify_residual_constraints(model.data, point.coef, dual, model.lam)

    def lam_max(self, model: ConstrainedModel) -> float:
        if not isinstance(model.data, Correlations):
            raise make_no_lam_error(model)
        return float(model.data.compute_required_lams(np.zeros(model.data.shape)).max())

    def get_default_lams(self, model: ConstrainedModel, lam_max: float) -> Array:
        data = model.data
        assert isinstance(data, Correlations)  # `lam_max` rejects the others.
        n, p = data.design.shape
        ratio = 1e-2 if n <= p else 1e-3
        # A column's entry λ grows with its scale; the grid must reach those of smaller columns.
        scales = data.column_scales / data.coef_weights
        shrinkage = np.minimum(MAX_ORDINARY_SCALE_RATIO * np.median(scales) / scales, 1.0)
        entry_lams = data.compute_required_lams(np.zeros(data.shape))
        if not entry_lams.any():
            return make_log_grid(lam_max, ratio, GRID_SIZE)
        grid_ratio = ratio * float((entry_lams * shrinkage).max() / entry_lams.max())
        return make_log_grid(lam_max, grid_ratio, round(GRID_SIZE * math.log(grid_ratio, ratio)))
