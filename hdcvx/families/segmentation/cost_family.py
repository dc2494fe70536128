"""The family of `change_points`: any segment cost, with a penalty on each change."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.search_family import ROUNDING_RTOL, SearchFamily
from hdcvx.core.solver import Request
from hdcvx.core.verifier import Candidate
from hdcvx.families.segmentation.change_point_hooks import ChangePointVerifier
from hdcvx.families.segmentation.cost_solution import ChangePointSolution
from hdcvx.families.segmentation.costs.series import SegmentedSeries, UserCostSeries
from hdcvx.families.segmentation.dispersion import compute_base_lam, fit_default_lam
from hdcvx.families.segmentation.solvers.costs import CostModel, PrunedCosts, ReferenceCosts
from hdcvx.operators.piecewise import find_change_points
from hdcvx.penalties.changes import CostChanges


class CostVerifier(ChangePointVerifier[SegmentedSeries, CostChanges]):
    def fit_segments(self, model: CostModel, change_points: Array) -> Coefficients:
        return model.data.fit_segments(model.data.get_edges(change_points))

    def read(
        self, model: CostModel, candidate: Candidate, name: str = "the candidate"
    ) -> Coefficients:
        values: Candidate = getattr(candidate, "change_points", candidate)
        if np.shape(values) == model.data.shape and np.asarray(values).dtype.kind == "f":
            # The parameters of a column with nothing observed in a segment are NaN.
            values = np.nan_to_num(values)
        return self.fit_segments(model, find_change_points(super().read(model, values, name)))

    def get_lam_factors(self, model: CostModel) -> dict[str, float]:
        return {
            "the penalty is off by a factor of 2: packages whose cost is twice the negative "
            "log-likelihood, such as changepoint and skchange, need a penalty of 2λ": 0.5,
            "λ is too large by a factor of 2": 2.0,
        }


class CostFamily(SearchFamily[SegmentedSeries, CostChanges]):
    solvers = (PrunedCosts(), ReferenceCosts())
    solution_type = ChangePointSolution
    verifier = CostVerifier()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is CostChanges

    def apply_defaults(self, model: CostModel, deadline: float = math.inf) -> Model:
        if model.lam is not None:
            return model
        if isinstance(model.data, UserCostSeries):
            return model.replace(lam=compute_base_lam(model.data))
        request = Request(0.0, deadline=deadline)
        return model.replace(lam=fit_default_lam(model.data, model.penalty.min_size, request).lam)

    def get_null_loss(self, model: CostModel) -> float:
        return model.data.sum_costs(np.array([0, len(model.data.values)])) + model.data.offset

    def get_loss_scale(self, model: CostModel) -> float:
        return self._get_scale(model.data, self.get_null_loss(model) - model.data.offset)

    def _get_scale(self, data: SegmentedSeries, cost: float) -> float:
        # A log-likelihood can be 0, and its terms are of order 1; a user's cost has any units.
        return abs(cost) if isinstance(data, UserCostSeries) else max(abs(cost), data.values.size)

    def certify(self, model: CostModel, point: Point) -> Certificate:
        data = model.data
        bound = (point if point.search_lam == model.lam else self.search(model)).bound
        cost = data.sum_costs(data.get_edges(find_change_points(point.coef)))
        total = cost + model.penalty.total(point.coef, model.lam)
        scale = self._get_scale(data, cost) + model.lam * model.penalty.value(point.coef)
        gap = abs(total - bound)
        return Certificate(total + data.offset, gap if gap > ROUNDING_RTOL * scale else 0.0, scale)

    def lam_max(self, model: CostModel) -> float:
        if model.penalty.n_changes is not None:
            raise ValueError("n_changes is set, so λ has no effect; leave it out to vary λ")
        return super().lam_max(model)

    def get_default_lams(self, model: CostModel, lam_max: float) -> Array:
        return make_log_grid(lam_max, min(compute_base_lam(model.data) / 2 / lam_max, 0.5), 50)
