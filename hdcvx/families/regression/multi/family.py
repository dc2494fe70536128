"""A regression with several responses or classes, and any convex penalty."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.family import MIN_LAMS_PER_DECADE
from hdcvx.families.regression.multi.certificate import (
    can_certify,
    certify_fits,
    compute_null_gradient,
)
from hdcvx.families.regression.multi.existence import require_minimizer
from hdcvx.families.regression.multi.solution import MultiSolution
from hdcvx.families.regression.multi.solver import MultiWorkingSet
from hdcvx.families.regression.multi.tuning import MultiModel, MultiTuning
from hdcvx.families.regression.multi.verifier import MultiVerifier
from hdcvx.families.regression.scales import compute_grid_ratio, compute_ridge_range
from hdcvx.families.regression.sorted.multi_solver import MultiClusterNewton
from hdcvx.families.regression.tuning import GRID_LENGTH
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.solvers.conic.form import ConicForm, Scaling
from hdcvx.solvers.convex_family import ConvexFamily


class MultiForm(ConicForm[MultiRegression, Penalty]):
    """A coefficient's scale moves the predictor by its typical size."""

    def get_scaling(self, model: MultiModel) -> Scaling:
        data = model.data
        norms = data.design.norms
        scales = data.predictor_scale / np.where(norms > 0, norms, norms.max() or 1.0)
        return Scaling(np.outer(scales, np.ones(data.shape[1])), data.null_value or 1.0)

    def require_minimizer(self, model: MultiModel, request: Request) -> None:
        require_minimizer(model, request.deadline)


class MultiFamily(ConvexFamily[MultiRegression, Penalty]):
    """The sparsity penalties have their own solver and certificate; the rest are composed."""

    solvers: Sequence[Solver] = (MultiWorkingSet(), MultiClusterNewton())  # type: ignore[assignment]
    conic = MultiForm()
    solution_type = MultiSolution
    verifier = MultiVerifier()
    tuning = MultiTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, MultiRegression)

    def certify(self, model: Model[MultiRegression, Any], point: Point) -> Certificate | None:
        if not (model.lam and can_certify(model)):
            return None
        if point.cached_products:
            *key, certificate = point.cached_products.pop()
            if key == [model.data, model.penalty, model.lam]:
                return certificate
        return certify_fits(model, np.array([model.lam]), point.coef[None]).certificates[0]

    def get_gap_scale(self, model: MultiModel, objective: float) -> float:
        return get_gap_scale(objective, 1e9 * model.data.null_value)

    def lam_max(self, model: Model[MultiRegression, Any]) -> float | None:
        if not can_certify(model):
            return None
        require_minimizer(model.replace(lam=1.0), math.inf)
        gradient = compute_null_gradient(model)
        lam_max = float(model.penalty.flat.get_entry_lams(gradient).max())
        # The margin keeps rounding in the solver's own gradient from activating a coefficient.
        return lam_max * (1 + 1e-12) if lam_max <= 1e50 * np.abs(gradient).max() else np.inf

    def get_default_lams(self, model: MultiModel, lam_max: float) -> Array:
        if not isinstance(model.penalty, RowSparsity):
            return super().get_default_lams(model, lam_max)
        base = model.data.base
        penalty = model.penalty.by_column
        n, p = base.design.shape
        if isinstance(penalty, ElasticNet) and lam_max == np.inf:
            lam_max, ratio = compute_ridge_range(base, penalty)
        else:
            ratio = compute_grid_ratio(base, penalty, 1e-2 if n <= p else 1e-4, lambda: None)
        count = max(GRID_LENGTH, math.ceil(-MIN_LAMS_PER_DECADE * math.log10(ratio)))
        return make_log_grid(lam_max, ratio, count)
