"""Following the local minimiser of MCP or SCAD down from `lam_max`."""

import functools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.concave.kernels import (
    END,
    START,
    UNIT,
    descend_along_line,
    run_coordinate_sweeps,
)
from hdcvx.families.regression.concave.stationarity import (
    MIN_RELATIVE_LAM,
    ConcaveModel,
    compute_units,
)
from hdcvx.families.regression.descent.quadratic import Quadratic, solve_definite_system
from hdcvx.families.regression.descent.search import Search, check_smoothness
from hdcvx.families.regression.scales import compute_grid_ratio
from hdcvx.families.regression.tuning import GRID_LENGTH
from hdcvx.losses.regression import Regression
from hdcvx.penalties.concave import FoldedConcave, Spline

MAX_NEWTON_DROPS = 5
"""A Newton step is repeated this often while it ends by setting a coefficient to zero."""


def get_grid_ratio(data: Regression) -> float:
    """The last λ of a default path over the first, for columns of one scale, as in ncvreg."""
    return 0.05 if np.count_nonzero(data.weights) <= data.shape[0] else 1e-3


def make_continuation_grid(data: Regression, lam_max: float) -> Array:
    """The values of λ that every solve passes through. The default grid is a prefix of them."""
    ratio = get_grid_ratio(data)
    repeat_count = int(np.ceil(np.log(MIN_RELATIVE_LAM) / np.log(ratio)))
    return make_log_grid(lam_max, ratio**repeat_count, (GRID_LENGTH - 1) * repeat_count + 1)


def make_default_grid(data: Regression, penalty: FoldedConcave, lam_max: float) -> Array:
    """Columns on a smaller scale lengthen the grid as they do the lasso's."""
    lasso_ratio = compute_grid_ratio(data, penalty, 1e-2, lambda: None)
    ratio = min(get_grid_ratio(data), 1.0 if lasso_ratio == 1e-2 else lasso_ratio)
    grid = make_continuation_grid(data, lam_max)
    return grid[grid >= lam_max * ratio * (1 - 1e-9)]


class RestrictedSpline:
    """The `RestrictedPenalty` of MCP and SCAD."""

    factorization_count = 1

    def __init__(self, model: ConcaveModel, lam: float, columns: Array) -> None:
        design = model.data.design
        self.terms = np.zeros((4, len(columns) + 1))
        self.terms[:UNIT, 1:] = model.penalty.make_spline(lam, columns)
        self.terms[UNIT, 1:] = units = compute_units(model, lam, columns)
        # An error in the intercept changes each gradient in proportion to its column's size.
        sizes = design.norms[columns] + design.sparse * np.abs(design.means[columns])
        self.terms[UNIT, 0] = (units / sizes).min(initial=np.inf)
        self.spline = Spline(*self.terms[:UNIT])

    def compute_value(self, coef: Array) -> float:
        return self.spline.compute_value(coef)

    def measure_violation(self, coef: Array, negative_gradient: Array) -> float:
        residuals = self.spline.compute_residuals(coef, negative_gradient)
        return float((residuals / np.maximum(self.terms[UNIT], np.finfo(float).tiny)).max())

    def run_sweeps(self, quadratic: Quadratic, rtol: float, count: int) -> bool:
        derivatives = quadratic.hessian, quadratic.diagonal, quadratic.negative_gradient
        state = quadratic.coef, quadratic.shift
        return run_coordinate_sweeps(*derivatives, self.terms, *state, rtol, count)

    def take_newton_step(self, quadratic: Quadratic) -> None:
        for _ in range(MAX_NEWTON_DROPS):
            active = np.flatnonzero(quadratic.coef)
            if not (active.size and self._descend_on(quadratic, active)):
                return

    def _descend_on(self, quadratic: Quadratic, active: Array) -> bool:
        """One Newton step, which returns whether it set a coefficient to zero."""
        terms = self.terms.take(active, axis=1)
        coef = quadratic.coef[active]
        sizes = np.abs(coef)
        concavity = Spline(*terms[:UNIT]).get_concavity()
        derivatives = concavity * np.maximum(terms[END] - np.maximum(sizes, terms[START]), 0.0)
        negative_gradient = quadratic.compute_negative_gradient()[active]
        residuals = negative_gradient - np.sign(coef) * derivatives
        block = quadratic.compute_block(active)
        concavity *= (sizes > terms[START]) & (sizes < terms[END])
        direction = solve_definite_system(block - np.diag(concavity), residuals)
        if direction is None:  # The tangent of the penalty majorises it.
            direction = solve_definite_system(block, residuals)
        if direction is None:
            return False
        curvature = direction @ block @ direction
        is_blocked = descend_along_line(
            terms, coef, direction, float(negative_gradient @ direction), curvature
        )
        quadratic.set_coefficients(active, coef)
        return is_blocked


class Continuation(Solver[Regression, FoldedConcave]):
    """Each λ starts from the next larger one of a fixed grid, so a fit depends on its λ alone."""

    method = "coordinate descent and Newton steps, along the path from lam_max"

    def declines(self, model: ConcaveModel) -> str | None:
        return check_smoothness(model)

    def solve(self, model: ConcaveModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: ConcaveModel, lams: Array, request: Request) -> Iterator[Point]:
        restrict = functools.partial(RestrictedSpline, model)
        search = Search(model, request, model.penalty.l1, restrict)
        return follow_grid(search, model.data, get_lam_max(model), lams, request)


class LocalSearch(Protocol):
    """What `follow_grid` needs of a `Search`."""

    state: Any
    negative_gradient: Array

    def solve(self, lam: float, rtol: float, screening_lam: float) -> None:
        """Descend to a stationary point."""

    def get_coefficients(self) -> Array:
        """The current point."""

    def restore(self, state: Any, negative_gradient: Array) -> None:
        """Return to an earlier point."""


def follow_grid(
    search: LocalSearch, data: Regression, lam_max: float, lams: Array, request: Request
) -> Iterator[Point]:
    """Solve each of `lams` from the next larger value of the continuation grid."""
    rtol = min(request.tol, 1e-6) / 4
    previous_lam = lam_max
    pending = make_continuation_grid(data, previous_lam)[::-1].tolist()

    def descend_to(lam: float) -> None:
        # The sequential strong rule (Tibshirani et al., 2012).
        search.solve(lam, rtol, lam**2 / previous_lam if lam < previous_lam else lam)

    for lam in lams.tolist():
        while pending and pending[-1] >= lam and pending[-1] > 0 and not request.expired:
            descend_to(pending[-1])
            previous_lam = pending.pop()
        if 0 < lam == previous_lam:
            yield Point(search.get_coefficients())
            continue
        checkpoint = search.state, search.negative_gradient
        descend_to(lam)
        yield Point(search.get_coefficients())
        search.restore(*checkpoint)
