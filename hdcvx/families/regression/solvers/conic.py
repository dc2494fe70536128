"""A regression for a conic solver: its scaling, and active-set polishing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.types import Expression
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.families.regression.models import has_sparsity
from hdcvx.families.regression.solvers.existence import require_minimizer
from hdcvx.families.regression.solvers.working_set import WorkingSet, solve_on
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.solvers.conic.form import ConicForm, ConicResult, DualCapture, Resolve, Scaling


class RegressionForm[D: Regression = Regression, P: Penalty = Penalty](ConicForm[D, P]):
    """A coefficient's scale moves the predictor by the standard deviation of the response."""

    def get_scaling(self, model: Model[D, P]) -> Scaling:
        data = model.data
        norms = data.design.norms
        norms = np.where(norms > 0, norms, norms.max() or 1.0)
        scale = model.data.predictor_scale / norms
        size = abs(data.null_value) or 1.0
        if model.lam and isinstance(model.penalty, Sparsity):
            # A column too small to enter must not make the penalty's factor huge.
            rates = model.penalty.get_entry_lams(np.ones((1, len(scale))))[0]
            scale = np.where(rates > 0, np.minimum(scale, 10 * size * rates / model.lam), scale)
        return Scaling(scale, size)

    def require_minimizer(self, model: Model[D, P], request: Request) -> None:
        require_minimizer(model, request.deadline)

    def make_objective(
        self, model: Model[D, P], coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        data = model.data
        eta = data.make_cvxpy_predictor(coef, model.data.predictor_scale)
        if not data.loss.provides("gradient"):
            eta = capture_dual("predictor", eta)
        loss = data.loss.cvxpy_total(eta, data.y, data.weights)
        return loss + model.penalty.cvxpy_total(coef, model.lam)

    def get_raw_point(self, model: Model[D, P], result: ConicResult) -> Point:
        if "predictor" not in result.captured_duals:
            return result.point
        weights = model.data.weights
        dual = np.divide(
            result.captured_duals["predictor"],
            weights,
            out=np.zeros_like(weights),
            where=weights > 0,
        )
        return replace(result.point, dual=dual)

    def iter_polished_points(
        self, model: Model[D, P], result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        """Newton's method on the columns that the solver left away from zero, and on no others."""
        point = self.get_raw_point(model, result)
        if has_sparsity(model) and WorkingSet().declines(model) is None:
            sizes = np.abs(point.coef) / result.scaling.scale
            for threshold in (1e-5, 1e-9):
                support = sizes > threshold * max(sizes.max(), 1e-2)
                start = replace(point, coef=np.where(support, point.coef, 0.0))
                polish_request = Request(
                    request.tol / 100, request.certify, start, request.deadline
                )
                polished = solve_on(model, polish_request, np.flatnonzero(support))
                yield polished
                if point.multipliers is not None or point.dual is not None:
                    # A dual point that is optimal on these columns need not be so on all.
                    yield replace(point, coef=polished.coef)
        yield from super().iter_polished_points(model, result, resolve, request)
