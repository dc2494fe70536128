"""The graphical lasso as a max-det program, and the exact zeros of its conic solution."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.families.graphical.precision_certificate import get_entry_bounds
from hdcvx.families.graphical.solvers.covariance_ascent import (
    CovarianceAscent,
    has_minimizer,
    require_minimizer,
)
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.losses.gaussian import GaussianLikelihood, get_symmetric_part
from hdcvx.penalties import EdgeL1
from hdcvx.solvers.conic.form import (
    ConicForm,
    ConicResult,
    DualCapture,
    PenaltyForm,
    Resolve,
    Scaling,
)
from hdcvx.solvers.conic.recession import has_descent_direction
from hdcvx.symbolic.expressions import CVXPY_LOCK


def _get_covariance_scales(model: PrecisionModel) -> Array:
    """√(W_ii W_jj) at the optimum of the unconstrained problem: the scale of each covariance."""
    variances = model.data.S.diagonal() + model.lam * model.penalty.diagonal
    roots = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
    return np.outer(roots, roots)


def _get_entry_penalties(model: PrecisionModel) -> Array:
    """The penalty on each |Θ_ij|; constraints enforce the entries that are fixed at zero."""
    penalties = model.lam * np.nan_to_num(model.penalty.matrix, posinf=0.0)
    if model.custom is not None:
        return penalties
    # |W_ij| < √(W_ii W_jj), so a larger penalty changes nothing but the program's conditioning.
    return np.minimum(penalties, np.abs(model.data.S) + 2 * _get_covariance_scales(model))


class PrecisionForm(ConicForm[GaussianLikelihood, EdgeL1]):
    """Works on the scale of correlations, and reads zeros from complementary slackness."""

    def get_scaling(self, model: PrecisionModel) -> Scaling:
        return Scaling(scale=1 / _get_covariance_scales(model))

    def require_minimizer(self, model: PrecisionModel, request: Request) -> None:
        if CovarianceAscent().declines(model) is None:
            require_minimizer(model)
            return
        unconstrained = model.replace(custom=None)
        if model.custom is not None and not model.custom.terms and has_minimizer(unconstrained):
            return  # Constraints cannot remove the bound on the level sets.
        import cvxpy as cp

        # Along a non-zero D ⪰ 0 with SD = 0, −log det is unbounded below and tr(SΘ) is constant.
        scales = _get_covariance_scales(model)
        eigenvalues, eigenvectors = np.linalg.eigh(model.data.S / scales)
        range_basis = eigenvectors[:, np.abs(eigenvalues) > 1e-14 * np.abs(eigenvalues).max()]
        if range_basis.shape[1] == len(scales):
            return
        with CVXPY_LOCK:
            scaled = cp.multiply(scales, model.variable)
            constraints = [scaled >> 0, *([scaled @ range_basis == 0] if range_basis.size else [])]
            progress = cp.trace(scaled)
        if has_descent_direction(
            model, PenaltyForm(), self.get_scaling(model), request.deadline, constraints, progress
        ):
            raise UnboundedError(
                "no minimiser exists: Θ can grow without limit in a direction that the "
                "covariance, the penalty and the constraints leave free; raise lam, penalise the "
                "diagonal, or bound the diagonal from above"
            )

    def make_objective(
        self, model: PrecisionModel, coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        import cvxpy as cp

        magnitudes = cp.abs(capture_dual("penalty", coef))
        return model.data.cvxpy(coef) + cp.sum(cp.multiply(_get_entry_penalties(model), magnitudes))

    def get_raw_point(self, model: PrecisionModel, result: ConicResult) -> Point:
        theta = get_symmetric_part(result.point.coef)[0]
        theta[np.isinf(model.penalty.matrix)] = 0.0
        if model.affine is not None:
            theta = np.clip(theta, *get_entry_bounds(model))
        return replace(result.point, coef=theta)

    def iter_polished_points(
        self, model: PrecisionModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        point = self.get_raw_point(model, result)
        roots = np.sqrt(np.abs(point.coef.diagonal()))
        scales = np.outer(roots, roots)
        theta = point.coef
        penalty_dual = get_symmetric_part(result.captured_duals["penalty"])[0]
        margin = _get_entry_penalties(model) - np.abs(penalty_dual)
        if result.bound_multipliers is not None:
            bound_dual = get_symmetric_part(result.bound_multipliers.reshape(theta.shape))[0]
            for bound in get_entry_bounds(model):
                theta = np.where(np.abs(theta - bound) < 1e-7 * scales, bound, theta)
            margin += np.abs(bound_dual)
        magnitudes = np.abs(theta) / np.maximum(scales, 1e-300)
        # Of an entry and its dual's distance from the bound, the smaller is the one that vanishes.
        # Where both do, as at lam_max, the entry is set to zero.
        dual_support = magnitudes > np.clip(100 * margin * scales, 1e-9, 1e-3)
        for support in (dual_support, magnitudes > 1e-8):
            yield replace(point, coef=np.where(support, theta, 0.0))
