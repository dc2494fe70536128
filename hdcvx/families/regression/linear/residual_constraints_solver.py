"""The Dantzig selector and basis pursuit by the simplex method on their duals."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.errors import InfeasibleError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.regression.linear.residual_constraints_certificate import FEASIBILITY_TOLERANCE
from hdcvx.families.regression.linear.simplex import Simplex
from hdcvx.losses.residual_constraints import Equations, ResidualConstraints
from hdcvx.solvers.conic.rays import BACKWARD_ERROR


class ResidualConstraintsSimplex(UnconstrainedSolver[ResidualConstraints]):
    method = "the dual simplex method on a working set of constraints"

    def solve(self, model: Model[ResidualConstraints], request: Request) -> Point:
        return next(iter_vertices(model.data, [model.lam], request))

    def solve_path(
        self, model: Model[ResidualConstraints], lams: Array, request: Request
    ) -> Iterator[Point]:
        return iter_vertices(model.data, lams.tolist(), request)


def iter_vertices(
    data: ResidualConstraints,
    lams: list[float],
    request: Request,
    allowed_mask: Array | None = None,
) -> Iterator[Point]:
    """A primal and dual point for each λ, warm-started, on the columns in `allowed_mask`."""
    column_scales = data.column_scales
    row_scales = data.row_scales
    weights = data.coef_weights / column_scales
    costs = weights if allowed_mask is None else np.where(allowed_mask, weights, np.inf)
    # The dual: minimise slack·‖u‖₁ − targetᵀu subject to |Aᵀu| ≤ costs, whose multipliers are b.
    simplex = Simplex(
        lambda indices: (
            data.get_constraint_rows(indices) / row_scales[indices, None] / column_scales
        ),
        lambda values: (
            data.apply_to_residual(data.design.apply(values / column_scales)) / row_scales
        ),
        variable_count=row_scales.size,
        lower=-costs,
        upper=costs,
        scales=weights,
    )
    target = data.apply_to_residual(data.y) / row_scales
    column_count = column_scales.size
    slopes = np.tile([-np.inf, 0.0, np.inf], (column_count + row_scales.size, 1))
    tolerances = np.append(np.zeros(column_count), _get_tolerances(data))
    for lam in lams:
        slack = data.get_slack(lam) / row_scales
        slopes[column_count:, 0] = -slack - target
        slopes[column_count:, 1] = slack - target
        dual, values = simplex.solve(slopes, tolerances, request)
        # A degenerate basis holds coefficients that are zero but for rounding.
        coef = np.where(np.abs(values) > 1e-13 * np.abs(values).max(), values / column_scales, 0.0)
        if isinstance(data, Equations) and simplex.is_unbounded and allowed_mask is None:
            worst_row = int(np.abs(data.compute_constraint_residual(coef)).argmax())
            if not data.is_feasible(coef, lam, FEASIBILITY_TOLERANCE) and _is_farkas_vector(
                data, simplex.get_edge(worst_row, slopes)
            ):
                raise InfeasibleError(
                    "y is not a linear function of the columns of X, so basis pursuit has no "
                    "solution; for noisy data use lasso or dantzig_selector"
                )
        yield Point(coef, dual / row_scales)


def _is_farkas_vector(data: Equations, multipliers: Array) -> bool:
    """Whether this combination of the equations cancels every column of X, but not y."""
    magnitudes = np.abs(multipliers)
    residual = np.abs(data.apply_adjoint(multipliers) / data.column_scales).max()
    contradicts = abs(multipliers @ data.y) > magnitudes @ data.get_tolerance(BACKWARD_ERROR)
    return bool(contradicts and residual <= BACKWARD_ERROR * magnitudes.sum())


def _get_tolerances(data: ResidualConstraints) -> Array:
    """The violation of each scaled constraint that the simplex method ignores."""
    if not isinstance(data, Equations):
        return np.full(data.row_scales.size, FEASIBILITY_TOLERANCE / 1000 * data.response_scale)
    # Rounding in y must not make an equation unsolvable.
    tolerances = data.get_tolerance(FEASIBILITY_TOLERANCE / 1000)
    if data.intercept:  # The centred equations sum to zero, so one could add only rounding.
        tolerances[0] = np.inf
    return tolerances
