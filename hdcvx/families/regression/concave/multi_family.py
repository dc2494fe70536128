"""MCP and SCAD with several responses or classes."""

import math

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.family import Family
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.families.regression.concave.multi_solver import (
    MultiConcaveModel,
    MultiContinuation,
    compute_violations,
    get_lasso_model,
)
from hdcvx.families.regression.concave.solver import make_default_grid
from hdcvx.families.regression.multi.derivatives import evaluate_loss
from hdcvx.families.regression.multi.existence import require_overlap
from hdcvx.families.regression.multi.solution import MultiSolution
from hdcvx.families.regression.multi.tuning import MultiTuning
from hdcvx.families.regression.multi.verifier import MultiVerifier
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.concave import FoldedConcave
from hdcvx.penalties.row_sparsity import RowSparsity

MIN_OVERLAP_PROBABILITY = 1e-4
"""A stationary point of separated classes has a smaller probability; others skip the check."""


class MultiConcaveSolution(MultiSolution):
    """A stationary point."""

    def describe_divergence(self) -> str | None:
        """The entries at which the penalty is constant diverge if they separate two classes."""
        data = self.problem.data
        if not data.is_multinomial or np.nanmin(self.predict()) > MIN_OVERLAP_PROBABILITY:
            return None
        assert isinstance(self.problem.penalty, RowSparsity)
        ends = self.problem.penalty.flat.make_spline(self.lam).end  # type: ignore[attr-defined]
        is_free = np.abs(self.coef) > ends.reshape(data.shape)
        cache = self.problem.cache
        if (key := f"divergence_{np.flatnonzero(is_free).tolist()}") not in cache:
            try:
                require_overlap(data, is_free)
                cache[key] = None
            except UnboundedError:
                cache[key] = "the selected columns separate two classes"
        return cache[key]


class MultiConcaveFamily(Family[MultiRegression, RowSparsity[FoldedConcave]]):
    """First-order conditions, with no bound on the optimum."""

    solvers = (MultiContinuation(),)
    solution_type = MultiConcaveSolution
    verifier = MultiVerifier()  # type: ignore[assignment]
    tuning = MultiTuning()  # type: ignore[assignment]

    def matches(self, model: Model) -> bool:
        penalty = model.penalty
        return isinstance(penalty, RowSparsity) and isinstance(penalty.by_column, FoldedConcave)

    def certify(self, model: MultiConcaveModel, point: Point) -> Certificate:
        coef = point.coef
        loss, intercepts, negative_gradient, _ = evaluate_loss(model.data, coef)
        violations = compute_violations(model, model.lam, coef.ravel(), negative_gradient)
        return Certificate(
            loss + model.penalty.total(coef, model.lam),
            math.inf,
            intercept=model.data.get_intercepts(coef, intercepts),  # type: ignore[arg-type]
            certified=False,
            stationarity=float(violations.max()),
        )

    def lam_max(self, model: MultiConcaveModel) -> float:
        return get_lam_max(get_lasso_model(model))

    def get_selected_size(self, model: MultiConcaveModel, coef: Coefficients) -> float:
        return float(np.abs(coef).ravel() @ model.penalty.flat.l1)

    def get_default_lams(self, model: MultiConcaveModel, lam_max: float) -> Array:
        return make_default_grid(model.data.base, model.penalty.by_column, lam_max)
