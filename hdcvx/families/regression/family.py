"""A regression with any convex penalty."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solver import Request, Solver
from hdcvx.core.stacks import Points
from hdcvx.families.regression.certificate import (
    can_certify,
    certify_on_statistics,
    certify_regression,
)
from hdcvx.families.regression.gradients import get_negative_gradients
from hdcvx.families.regression.models import RegressionModel, has_sparsity
from hdcvx.families.regression.recognition import recognize_regression
from hdcvx.families.regression.scales import compute_grid_ratio, compute_ridge_range
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.solvers.conic import RegressionForm
from hdcvx.families.regression.solvers.conic_working_set import ConicWorkingSet
from hdcvx.families.regression.solvers.ordered import OrderedLasso
from hdcvx.families.regression.solvers.ridge import WideRidge
from hdcvx.families.regression.solvers.unpenalized import Unpenalized
from hdcvx.families.regression.solvers.working_set import WorkingSet, solve_on
from hdcvx.families.regression.sufficient_statistics import summarize_for_path
from hdcvx.families.regression.tuning import GRID_LENGTH, RegressionTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.solvers.conic.form import ConicForm
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.solvers.patterns import SortedTerms

MIN_LAMS_PER_DECADE = 10


class RegressionFamily[D: Regression = Regression, P: Penalty = Penalty](ConvexFamily[D, P]):
    """The lasso and its relatives, and whatever users compose with `Regression`."""

    solvers: Sequence[Solver[D, P]] = (
        OrderedLasso(),
        WideRidge(),
        WorkingSet(),
        Unpenalized(),
    )
    conic: ConicForm[D, P] = RegressionForm()
    solution_type: type[RegressionSolution] = RegressionSolution
    verifier = RegressionVerifier()
    tuning = RegressionTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, Regression) and model.penalty.convex

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        return recognize_regression(terms)

    def iter_conic_solvers(self) -> Iterator[Solver[D, P]]:
        yield ConicWorkingSet()
        yield from super().iter_conic_solvers()

    def certify(self, model: Model[D, P], point: Point) -> Certificate | None:
        return self.certify_path(model, np.array([model.lam]), [point])[0]

    def certify_path(
        self, model: Model[D, P], lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate | None]:
        if not can_certify(model):
            return [None] * len(points)
        is_stacked = isinstance(points, Points) and points.duals is None
        if is_stacked and (summary := summarize_for_path(model.data, len(lams))):
            return certify_on_statistics(model, summary, lams, Points.from_points(points))
        certificates = certify_regression(model, lams, points)
        if isinstance(model.penalty, Sparsity):
            return certificates
        # Shrinking cannot repair a dual point for every penalty, such as one with a null space.
        return [
            None
            if abs(certificate.objective - point.bound) < 1e-3 * certificate.gap
            else certificate
            for certificate, point in zip(certificates, points, strict=True)
        ]

    def get_gap_scale(self, model: Model[D, P], objective: float) -> float:
        return get_gap_scale(objective, 1e9 * model.data.null_value)

    def lam_max(self, model: Model[D, P]) -> float | None:
        negative_gradients = _compute_null_gradients(model)
        if negative_gradients is None or not has_sparsity(model):
            return None
        lam_max = float(model.penalty.get_entry_lams(negative_gradients).max())
        return (
            lam_max if lam_max < 1e50 * np.abs(negative_gradients).max() or lam_max == 0 else np.inf
        )

    def get_default_lams(self, model: Model[D, P], lam_max: float) -> Array:
        data = model.data
        n, p = data.design.shape
        ratio = 1e-2 if n <= p else 1e-4
        if isinstance(model.penalty, ElasticNet) and lam_max == np.inf:
            # A ridge never gives the null fit, so begin where it nearly does.
            lam_max, ratio = compute_ridge_range(data, model.penalty)
        elif isinstance(model.penalty, Sparsity):
            ratio = compute_grid_ratio(
                data,
                model.penalty,
                ratio,
                lambda: _compute_null_gradients(model.replace(custom=None)),
            )
        count = max(GRID_LENGTH, math.ceil(-MIN_LAMS_PER_DECADE * math.log10(ratio)))
        return make_log_grid(lam_max, ratio, count)


def _compute_null_gradients(model: RegressionModel) -> Array | None:
    """The negative gradients at the null fit, as one row; None if the terms do not provide them."""
    if not has_sparsity(model) or not can_certify(model):
        return None
    data = model.data
    penalty = model.penalty
    null_point = Point(np.zeros(data.shape))
    if penalty.unpenalized_indices.size or not data.loss.provides("gradient"):
        null_point = solve_on(model.replace(lam=0.0), Request(1e-12), penalty.unpenalized_indices)
    eta, _ = data.get_predictors(null_point.coef[None])
    duals = (
        data.loss.total_gradient(eta, data.y, data.weights)
        if null_point.dual is None
        else null_point.dual[None]
    )
    negative_gradients = get_negative_gradients(model, duals, None)
    negative_gradients[:, penalty.fixed_zero_indices] = 0.0
    return negative_gradients
