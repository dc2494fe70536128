"""The fused lasso and trend filtering under any loss, which the generic solvers take."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.fused.loss_solution import FusedLossRegressionSolution, SignalLossSolution
from hdcvx.families.fused.loss_tuning import LossModel, LossPenalty, SignalLossTuning
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.losses.huber import Huber
from hdcvx.losses.quantile import Quantile
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal_loss import SignalLoss
from hdcvx.losses.squared import Squared
from hdcvx.operators.differences import Graph, Trend
from hdcvx.penalties.fused import Fused
from hdcvx.penalties.group_fused import GroupFused
from hdcvx.solvers.composite_model import solve_lowered
from hdcvx.solvers.composite_solver import CompositeSolver
from hdcvx.solvers.convex_family import ConvexFamily

GRID_SIZE = 30
MAX_OFFSET_RATIO = 100.0
"""A mean further than this many ranges from 0 costs the generic solver too many digits."""
LAM_MAX_MARGIN = 1e-5
"""The null fit's duals are inexact, so `lam_max` is raised by this fraction."""


def _require_minimizer(model: LossModel) -> None:
    """Raise if the loss falls for ever along a polynomial, which a trend does not penalise."""
    trend = model.penalty.differences
    data = model.data
    if model.custom or model.penalty.sparsity or data.multivariate or not isinstance(trend, Trend):
        return
    nodes, y, _ = data.samples
    if (signs := data.loss.get_recession_signs(y)) is None:
        return
    # The polynomial is 0 at a node whose observations disagree, and has at most `degree` roots.
    counts = np.bincount(nodes)
    observed = np.flatnonzero(counts)
    signs = np.trunc(np.bincount(nodes, signs)[observed] / counts[observed])
    is_free = signs != 0
    root_count = max(np.count_nonzero(~is_free), np.count_nonzero(np.diff(signs[is_free])))
    if root_count > trend.degree or not is_free.any():
        return
    from scipy.optimize import linprog

    positions = observed if trend.positions is None else trend.positions[observed]
    powers = np.vander(positions / (positions[-1] or 1), trend.degree + 1)
    rows = (signs[:, None] * powers)[is_free]
    fixed = powers[~is_free]
    result = linprog(-rows.sum(axis=0), -rows, 0 * rows[:, 0], fixed, 0 * fixed[:, 0], (-1, 1))
    if result.success and result.fun < -1e-6:
        cause = "separates the classes" if data.loss.binary else "is negative only at zero counts"
        raise UnboundedError(
            f"there is no minimiser: a polynomial of degree {trend.degree} {cause} in y, and lam "
            "does not penalise it; pass a lower order"
        )


def _shift_point(point: Point, offsets: Array) -> Point:
    iterate = point.iterate and point.iterate._replace(x=point.iterate.x + offsets.ravel())
    return replace(point, coef=point.coef + offsets, iterate=iterate)


def _center_model(model: LossModel) -> tuple[LossModel, Array] | None:
    """The model without y's column means, and those means, if they only shift the fit."""
    data = model.data
    penalty = model.penalty
    is_invariant = isinstance(penalty.differences, (Graph, Trend)) and not penalty.sparsity
    if model.custom or not (is_invariant and isinstance(data.loss, (Squared, Huber, Quantile))):
        return None
    indices, y, _ = data.samples
    columns = indices % data.column_count
    counts = np.bincount(columns, minlength=data.column_count)
    means = np.bincount(columns, y, data.column_count) / np.maximum(counts, 1)
    if np.abs(means).max() <= MAX_OFFSET_RATIO * np.abs(y - means[columns]).max():
        return None
    centered = copy.copy(data)
    centered.y = data.y - means
    return model.replace(data=centered.with_weights(data.weights)), np.broadcast_to(
        means, data.shape
    )


class NullFitSolver(CompositeSolver[SignalLoss, LossPenalty]):
    """At `lam_max` a dual is on its bound, where an interior point would leave a tiny knot."""

    def solve(self, model: LossModel, request: Request) -> Point:
        _require_minimizer(model)
        if centering := _center_model(model):
            centered, offsets = centering
            point = solve_lowered(centered, request.tol / 10, request.deadline, None)
            return _shift_point(point, offsets)
        lam_max = vars(model).get("_lam_max", math.inf)
        if model.custom is None and lam_max <= model.lam < 1.01 * lam_max:
            point = super().solve(model.replace(lam=2 * model.lam), request)
            if request.certify(model, point).meets(request.tol):
                return point
        return super().solve(model, request)


class SignalLossFamily(ConvexFamily[SignalLoss, LossPenalty]):
    """A signal observed directly."""

    solution_type = SignalLossSolution
    tuning = SignalLossTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is SignalLoss and type(model.penalty) in (Fused, GroupFused)

    def iter_generic_solvers(self) -> Iterator[Solver[SignalLoss, LossPenalty]]:
        for solver in super().iter_generic_solvers():
            yield NullFitSolver() if type(solver) is CompositeSolver else solver

    def lam_max(self, model: LossModel) -> float | None:
        _require_minimizer(model)
        if centering := _center_model(model):
            return get_lam_max(centering[0])
        penalty = model.penalty
        has_unique_duals = penalty.differences.independent_rows and not penalty.sparsity
        if not (has_unique_duals and model.data.loss.provides("gradient")):
            return None
        estimate = self.tuning.estimate_lam_max(model, math.inf)
        return None if estimate is None else estimate.lam * (1 + LAM_MAX_MARGIN)

    def get_default_lams(self, model: LossModel, lam_max: float) -> Array:
        # λ_max grows as a power of n, while the fit reaches y at the noise of the loss's gradient.
        data = model.data
        differences = model.penalty.differences
        noise = data.estimate_noise_scale()
        if data.loss.residual_based:
            noise = float(data.loss.value(np.array([-noise, noise]), np.zeros(2)).sum()) / noise
        noise *= math.sqrt(np.sum(data.samples.weights**2) / data.observed.sum())
        row_scales = np.atleast_1d(differences.weight * differences.row_sizes / 2)
        if not row_scales.any():
            return super().get_default_lams(model, lam_max)
        min_lam = noise / (2 * np.median(row_scales[row_scales > 0]))
        return make_log_grid(lam_max, float(np.clip(min_lam / lam_max, 1e-12, 0.05)), GRID_SIZE)


class FusedLossRegressionFamily(RegressionFamily):
    """A regression on a design X, under a loss other than the squared one."""

    solution_type = FusedLossRegressionSolution

    def matches(self, model: Model) -> bool:
        is_fused = type(model.penalty) is Fused and isinstance(model.data, Regression)
        return is_fused and super().matches(model)
