"""MCP and SCAD on each entry of B, by local linear approximation (Zou and Li, 2008)."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.concave.solver import follow_grid
from hdcvx.families.regression.concave.stationarity import MIN_RELATIVE_LAM
from hdcvx.families.regression.multi.certificate import SparseModel
from hdcvx.families.regression.multi.derivatives import evaluate_loss
from hdcvx.families.regression.multi.newton import Subproblem
from hdcvx.families.regression.multi.working_set import Fit, WorkingSetBuilder
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.concave import FoldedConcave
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.penalties.sparsity import get_reciprocal

type MultiConcaveModel = Model[MultiRegression, RowSparsity[FoldedConcave]]

MAX_WORKING_SETS = 50
MAX_REWEIGHTINGS = 200
"""For one working set."""


def get_lasso_model(model: MultiConcaveModel) -> SparseModel:
    """The lasso that has the same slope at zero."""
    if "lasso_model" not in model.cache:
        penalty = model.penalty.by_column
        lasso = L1(penalty.weights, standardize=penalty.standardize)
        model.cache["lasso_model"] = model.replace(penalty=lasso)
    return model.cache["lasso_model"]


def compute_inverse_units(model: MultiConcaveModel, lam: float) -> Array:
    """What makes each entry's violation relative to λ, as for one response."""
    data = model.data
    floors = MIN_RELATIVE_LAM * data.predictor_scale * data.design.norms
    units = np.maximum(lam * model.penalty.by_column.scales, floors)
    return np.repeat(get_reciprocal(units), data.shape[1])


def compute_violations(
    model: MultiConcaveModel, lam: float, coef: Array, negative_gradient: Array
) -> Array:
    """The relative violation of the first-order conditions in each entry of the flat `coef`."""
    penalty = model.penalty.flat
    violations = penalty.make_spline(lam).compute_residuals(coef, negative_gradient)
    violations *= compute_inverse_units(model, lam)
    fixed = penalty.fixed_zero_indices
    violations[fixed] = np.where(coef[fixed] == 0, 0.0, np.inf)
    return violations


class ReweightedSearch:
    """A `LocalSearch` that minimises the penalty's tangent, a weighted lasso, repeatedly."""

    def __init__(self, model: MultiConcaveModel, request: Request) -> None:
        self._model = model
        self._request = request
        self._builder = WorkingSetBuilder(get_lasso_model(model))
        coef = np.zeros(model.data.shape)
        self._set_point(Fit(np.inf, coef.ravel(), np.zeros(coef.shape[1])))

    def _set_point(self, fit: Fit) -> None:
        data = self._model.data
        evaluation = evaluate_loss(data, fit.coef.reshape(data.shape), fit.intercepts)
        self.restore(fit._replace(intercepts=evaluation.intercepts), evaluation.negative_gradient)

    def restore(self, state: Fit, negative_gradient: Array) -> None:
        self.state = state
        self.negative_gradient = negative_gradient

    def get_coefficients(self) -> Array:
        return self.state.coef.reshape(self._model.data.shape).copy()

    def solve(self, lam: float, rtol: float, screening_lam: float) -> None:
        for _ in range(MAX_WORKING_SETS):
            coef = self.state.coef
            violations = compute_violations(self._model, lam, coef, self.negative_gradient)
            if violations.max() <= rtol or self._request.expired:
                return
            self._solve_on((coef != 0) | (violations > rtol), lam, rtol / 2, violations.max())

    def _solve_on(self, mask: Array, lam: float, rtol: float, violation: float) -> None:
        model = self._model
        working_set = self._builder.build(mask)
        indices, scales, entries, _ = working_set
        count = len(indices)
        spline = model.penalty.flat.make_spline(lam, indices)
        inverse_units = compute_inverse_units(model, lam)[indices]
        entries.inverse_thresholds[:count] = inverse_units * scales
        coefs = self._builder.pack(working_set, self.state)
        slopes = spline.compute_slopes(coefs[:count] / scales)
        for _ in range(MAX_REWEIGHTINGS):
            entries.l1[:count] = slopes / scales
            subproblem = Subproblem(model.data, self._builder.store, working_set, 1.0)
            target = max(min(violation, 1.0) / 10, rtol / 2)
            coefs = subproblem.solve(coefs, target, self._request.deadline)
            previous_slopes = slopes
            slopes = spline.compute_slopes(coefs[:count] / scales)
            violation = float((np.abs(slopes - previous_slopes) * inverse_units).max())
            if max(violation, target) <= rtol or self._request.expired:
                break
        self._set_point(self._builder.unpack(working_set, lam, coefs))


class MultiContinuation(Solver[MultiRegression, RowSparsity[FoldedConcave]]):
    """Each λ starts from the next larger one of a fixed grid, so a fit depends on its λ alone."""

    method = "reweighted lassos, along the path from lam_max"

    def declines(self, model: MultiConcaveModel) -> str | None:
        return None

    def solve(self, model: MultiConcaveModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(
        self, model: MultiConcaveModel, lams: Array, request: Request
    ) -> Iterator[Point]:
        search = ReweightedSearch(model, request)
        return follow_grid(search, model.data.base, get_lam_max(model), lams, request)
