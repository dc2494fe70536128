"""Least squares by a decomposition, and over an ℓ1 ball by a search along the lasso's path."""

import functools
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.losses.least_squares import MAX_DENSE_ENTRIES, LeastSquares, try_cholesky
from hdcvx.penalties import L1Ball
from hdcvx.penalties.l1 import L1

type BallModel = Model[LeastSquares, L1Ball]

MAX_TRIALS = 80


class MinimumNorm(UnconstrainedSolver[LeastSquares]):
    method = "a decomposition of X, for the minimiser of least norm"

    def declines(self, model: Model[LeastSquares]) -> str | None:
        if not model.data.can_decompose:
            return f"its factor of the sparse X would exceed {MAX_DENSE_ENTRIES:,} entries"
        return super().declines(model)

    def solve(self, model: Model[LeastSquares], request: Request) -> Point:
        data = model.data
        try:
            coef = None
            if data.design.shape[0] <= data.shape[0]:
                fit = functools.partial(_solve_underdetermined, data)
                coef = fit() if data.space_is_cheap else wait_for(fit, request.seconds_left)
            if coef is None:
                coef = data.get_space(request.seconds_left).fit_minimum_norm()
        except TimeoutError:
            coef = np.zeros(data.shape)
        return Point(coef)


def _solve_underdetermined(data: LeastSquares) -> Array | None:
    """Xᵀ(XXᵀ)⁻¹y for a wide X; None unless its rows are far from dependent."""
    from scipy.linalg.lapack import dpotrs

    rows = data.design.centred()
    y = data.y
    if not data.weights.all():
        rows = rows[data.weights > 0]
        y = y[data.weights > 0]
    gram = rows @ rows.T
    if data.intercept:  # Centred rows sum to zero, and so does y, which makes this shift harmless.
        gram += gram.trace() / len(gram) ** 2
    factor = try_cholesky(gram)
    if factor is None:
        return None
    coef = dpotrs(factor, y)[0] @ rows
    return coef + dpotrs(factor, y - rows @ coef)[0] @ rows


class BallSearch(UnconstrainedSolver[LeastSquares, L1Ball]):
    method = "a secant search for the lasso whose ℓ1 norm is the radius"

    def solve(self, model: BallModel, request: Request) -> Point:
        return search_ball(model, request)


def search_ball(model: BallModel, request: Request, allowed_mask: Array | None = None) -> Point:
    """The lasso is piecewise linear in λ, so a secant through two fits on one piece is exact."""
    data = model.data
    ball = model.penalty
    weights = None if allowed_mask is None else np.where(allowed_mask, 1.0, np.inf)
    lasso = model.replace(penalty=L1(weights))
    lam_max = float(np.abs(data.design.apply_adjoint(data.weights * data.y)).max())
    best = Point(np.zeros(data.shape))
    if lam_max == 0 or ball.radius == 0:
        return best
    inner_request = replace(request, tol=max(request.tol * 1e-3, 1e-13))
    low = 0.0
    high = lam_max
    lam = lam_max / 2
    last_lam = lam_max
    last_coef = best.coef
    for trial in range(MAX_TRIALS):
        if low == 0 and lam < 1e-3 * lam_max and data.can_decompose:
            unconstrained = MinimumNorm().solve(model, request)
            if request.expired:
                break
            if np.abs(unconstrained.coef).sum() <= ball.radius:
                return unconstrained
        coef = (
            WorkingSet()
            .solve(lasso.replace(lam=lam), replace(inner_request, start=Point(last_coef)))
            .coef
        )
        norm = np.abs(coef).sum()
        last_norm = np.abs(last_coef).sum()
        low, high = (lam, high) if norm > ball.radius else (low, lam)
        secant_step = (ball.radius - norm) / (norm - last_norm) if norm != last_norm else 0.0
        root = max(lam + secant_step * (lam - last_lam), 0.0)
        is_same_piece = np.array_equal(np.sign(coef), np.sign(last_coef))
        extrapolated = (
            coef + (root - lam) / (lam - last_lam) * (coef - last_coef) if is_same_piece else coef
        )
        point = Point(ball.scale_into_ball(extrapolated))
        certificate = request.certify(model, point)
        if certificate.meets(request.tol) and (is_same_piece or abs(secant_step) < 1e-6):
            return point
        best = min(best, point, key=lambda each: request.certify(model, each).relative_gap)
        if request.expired or high - low < 1e-14 * high or high < 1e-14 * lam_max:
            break
        last_lam = lam
        last_coef = coef
        if low == 0:
            lam = min(max(root, high / 8), 0.99 * high)
        else:
            lam = root if low < root < high and trial % 5 < 4 else np.sqrt(low * high)
    return best
