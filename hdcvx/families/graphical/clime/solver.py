"""CLIME by the simplex method on the dual of each column, and its duality gap."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.errors import InfeasibleError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.graphical.clime.terms import Covariance, InverseL1
from hdcvx.families.regression.linear.simplex import Simplex
from hdcvx.solvers.conic.rays import BACKWARD_ERROR

type ClimeModel = Model[Covariance, InverseL1]

MAX_WARM_NODES = 300
"""Up to this size, a path keeps every column's tableau as the start for the next λ."""
PIVOT_TOLERANCE = 1e-12


class ColumnPrograms:
    """For column j: minimise λ‖u‖₁ − u_j subject to ‖Su‖∞ ≤ 1, scaled to correlations."""

    def __init__(self, model: ClimeModel) -> None:
        variances = model.penalty.S.diagonal()
        self.stds = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
        self.correlation = model.penalty.S / np.outer(self.stds, self.stds)
        self.nodes = model.data.labels or range(len(variances))
        self.simplexes: dict[int, Simplex] = {}

    def solve_column(self, column: int, lam: float, request: Request) -> tuple[Array, Array]:
        """One column of the primal and of the dual."""
        R = self.correlation
        p = len(R)
        ratios = self.stds[column] / self.stds
        simplex = self.simplexes.get(column) or Simplex(
            R.__getitem__, R.__matmul__, p, -ratios, ratios, ratios
        )
        if p <= MAX_WARM_NODES:
            self.simplexes[column] = simplex
        slopes = np.tile([-np.inf, 0.0, np.inf], (2 * p, 1))
        slopes[p:, :2] = np.outer(lam * ratios, [-1.0, 1.0])
        slopes[p + column, :2] -= 1.0
        tolerances = np.append(np.zeros(p), PIVOT_TOLERANCE * ratios)
        dual, values = simplex.solve(slopes, tolerances, request)
        if simplex.is_unbounded:
            violations = np.abs(R @ values - (np.arange(p) == column)) - lam * ratios
            for row in np.flatnonzero(violations > PIVOT_TOLERANCE * ratios).tolist():
                self._reject_infeasible(column, lam, simplex.get_edge(row, slopes))
        # A degenerate basis holds coefficients that are zero but for rounding.
        values = np.where(np.abs(values) > 1e-13 * np.abs(values).max(), values, 0.0)
        scales = self.stds * self.stds[column]
        return values / scales, dual / scales

    def _reject_infeasible(self, column: int, lam: float, ray: Array) -> None:
        """Raise if `ray` is a null vector of S that the constraint of `column` contradicts."""
        is_null = np.abs(self.correlation @ ray).max() <= BACKWARD_ERROR * np.abs(ray).sum()
        magnitudes = np.abs(ray) / self.stds
        if is_null and magnitudes[column] > lam * magnitudes.sum():
            raise InfeasibleError(
                f"no Ω has ‖SΩ − I‖∞ ≤ {lam:.3g}, because S is singular: column "
                f"{self.nodes[column]!r} needs lam ≥ {magnitudes[column] / magnitudes.sum():.3g}; "
                "raise lam, or drop constant and collinear columns"
            )


class ColumnSimplex(UnconstrainedSolver[Covariance, InverseL1]):
    """Its point's `dual` holds the multipliers of the constraint."""

    method = "the dual simplex method, one column at a time"

    def solve(self, model: ClimeModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: ClimeModel, lams: Array, request: Request) -> Iterator[Point]:
        programs = ColumnPrograms(model)
        Z, dual = np.zeros((2, *model.data.shape))
        for lam in lams.tolist():
            for column in range(len(Z)):
                if request.expired:
                    break
                Z[:, column], dual[:, column] = programs.solve_column(column, lam, request)
            yield Point(Z / model.penalty.unit_factors, dual.copy())


def certify_clime(model: ClimeModel, coef: Array, dual: Array) -> Certificate:
    """Any U whose columns are shrunk until ‖SU‖∞ ≤ 1 bounds the optimum by tr U − λ‖U‖₁."""
    penalty = model.penalty
    feasible = dual / np.maximum(np.abs(penalty.S @ dual).max(axis=0), 1.0)
    bound = max(float(feasible.trace() - model.lam * np.abs(feasible).sum()), 0.0)
    objective = penalty.value(coef)
    violation, is_feasible = penalty.measure_violation(coef, model.lam)
    gap = abs(objective - bound) + 4 * np.finfo(float).eps * objective
    return Certificate(objective, gap, violation=violation, feasible=is_feasible)
