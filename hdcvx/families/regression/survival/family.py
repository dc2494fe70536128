"""A Cox model with any convex penalty."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.verifier import Convention
from hdcvx.families.regression.certificate import can_certify
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.gradients import get_negative_gradients
from hdcvx.families.regression.solvers.existence import get_free_columns
from hdcvx.families.regression.survival.solution import CoxSolution
from hdcvx.families.regression.survival.tuning import CoxModel, CoxTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.cox import Cox
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.sparsity import Sparsity


class CoxVerifier(RegressionVerifier[CoxRegression, Penalty]):
    """Adds the conventions in which packages for survival data differ."""

    def list_conventions(self, model: CoxModel, coef: Array) -> Iterator[Convention]:
        data = model.data
        given = data.given_loss
        ties = "breslow" if given.ties == "efron" else "efron"
        losses = {}
        if len(data.cox.risk_sets.times) < np.count_nonzero(data.weights * data.y):
            losses[f"ties are handled by {ties.title()}'s method"] = Cox(ties, given.strata)
        if given.strata is not None:
            losses["the strata are ignored"] = Cox(given.ties)
        for diagnosis, loss in losses.items():
            yield Convention(
                diagnosis, model.replace(data=data.with_settings({"loss": loss})), coef
            )
        for convention in super().list_conventions(model, coef):
            # Reversing `intercept` gives the same rows and weights, and so the same problem.
            other = cast("CoxRegression", convention.model.data)
            if other is data or not np.array_equal(other.weights, data.weights):
                yield convention


def _project_dual(model: CoxModel, point: Point) -> Point:
    """`point` with a dual that is orthogonal to the unpenalised columns.

    A change along the Hessian's range keeps the sum within each stratum at 0.
    """
    data = model.data
    affine = model.affine
    free = get_free_columns(model)
    if affine is not None:
        free = free[affine.is_within_bounds(point.coef)[free]]
    if not (free.size and np.isfinite(point.coef).all()):
        return point
    eta = data.add_offset(data.design.apply(point.coef))
    dual = data.cox.gradient(eta, data.y) if point.dual is None else point.dual
    multipliers = None if point.multipliers is None else point.multipliers[None]
    scales = data.design.scales[free]
    residual = get_negative_gradients(model, dual[None], multipliers)[0, free] / scales
    columns = data.design.get_columns(free).T / scales
    factor = data.cox.compute_hessian_factor(eta, columns)
    step = np.linalg.lstsq(factor.T @ factor, residual, rcond=1e-13)[0]
    change = data.cox.apply_hessian(eta, columns @ step) * data.cox.inverse_weights
    return replace(point, dual=dual + change)


class CoxFamily(RegressionFamily[CoxRegression, Penalty]):
    """The regression family's solvers and certificate, with survival curves and tuning."""

    solution_type = CoxSolution
    verifier = CoxVerifier()
    tuning = CoxTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, CoxRegression) and model.penalty.convex

    def certify_path(
        self, model: CoxModel, lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate | None]:
        if not (can_certify(model) and isinstance(model.penalty, Sparsity)):
            return [None] * len(points)
        if get_free_columns(model.replace(lam=float(lams.min()))).size:
            pairs = zip(lams.tolist(), points, strict=True)
            points = [_project_dual(model.replace(lam=lam), point) for lam, point in pairs]
        return super().certify_path(model, lams, points)
