"""The quantile lasso by the simplex method."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.regression.gradients import get_loss_negative_gradients
from hdcvx.families.regression.linear.simplex import MAX_TABLEAU_ENTRIES, Simplex
from hdcvx.losses import Quantile
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1

SLOPE_TOLERANCE = 1e-13


class QuantileSimplex(UnconstrainedSolver[Regression, L1]):
    method = "the simplex method on a working set of columns"

    def declines(self, model: Model[Regression, L1]) -> str | None:
        n, p = model.data.design.shape
        if n * min(p + 1, 3 * n) > MAX_TABLEAU_ENTRIES:
            return f"its tableau could exceed {MAX_TABLEAU_ENTRIES:,} entries"
        return super().declines(model)

    def solve(self, model: Model[Regression, L1], request: Request) -> Point:
        return QuantileProgram(model).solve(model.lam, request)

    def solve_path(
        self, model: Model[Regression, L1], lams: Array, request: Request
    ) -> Iterator[Point]:
        program = QuantileProgram(model)
        return (program.solve(lam, request) for lam in lams.tolist())


class QuantileProgram:
    """The variables are the coefficients of the normalised columns, then the centred intercept."""

    def __init__(self, model: Model[Regression, L1]) -> None:
        self.data = model.data
        self.penalty = model.penalty
        design = self.data.design
        y = self.data.y
        weights = self.data.weights
        n, p = design.shape
        assert isinstance(self.data.loss, Quantile)
        quantile = self.data.loss.quantile
        scales = self.scales = np.where(design.norms > 0, design.norms, 1.0)

        def get_rows(indices: Array) -> Array:
            columns = np.minimum(indices, p - 1)
            block = design.get_columns(columns)
            block /= scales[columns, None]
            block[indices == p] = 1.0
            return block

        def multiply(weighted_dual: Array) -> Array:
            return np.append(design.apply_adjoint(weighted_dual) / scales, weighted_dual.sum())

        kink_scales = np.abs(y) + np.abs(y) @ weights
        self.simplex = Simplex(get_rows, multiply, p + 1, y, np.full(n, np.inf), kink_scales)
        self.slopes = np.zeros((n + p + 1, 3))
        self.slopes[:n, 0] = -quantile * weights
        self.slopes[:n, 1] = (1 - quantile) * weights

    def solve(self, lam: float, request: Request) -> Point:
        """The fit at one λ, warm-started from the previous vertex."""
        weights = self.data.weights
        slopes = self.slopes
        n = weights.size
        # Where a coefficient is about to enter, as at lam_max, the tie goes to the zero.
        costs = lam * (1 + 3 * SLOPE_TOLERANCE) * (self.penalty.l1 / self.scales)
        costs = np.append(costs, 0.0 if self.data.intercept else np.inf)
        costs[self.penalty.fixed_zero_indices] = np.inf
        slopes[n:, 0] = -costs
        slopes[n:, 1] = costs
        tolerances = SLOPE_TOLERANCE * np.minimum(slopes[:, 1], -slopes[:, 0]) + 1e-15 / n
        x, weighted_dual = self.simplex.solve(slopes, tolerances, request)
        # A degenerate basis holds coefficients that are zero but for rounding.
        x[np.abs(x) <= 1e-14 * np.abs(x).max()] = 0.0
        dual = np.divide(weighted_dual, weights, out=np.zeros(n), where=weights > 0)
        return Point(x[:-1] / self.scales, dual)

    def compute_lam_max(self) -> float:
        """Each dual point of the null fit gives a bound; ties in y leave many, so it bisects."""
        penalized_mask = self.penalty.l1 > 0
        request = Request(0.0)

        def get_entry_lam(dual: Array | None) -> float:
            assert dual is not None
            negative_gradients = get_loss_negative_gradients(self.data, dual)
            negative_gradients[self.penalty.fixed_zero_indices] = 0.0
            return float(self.penalty.get_entry_lams(negative_gradients).max())

        # No slope of this loss reaches a scaled column's cost of 2.
        upper_lam = 2 * float(self.penalty.get_entry_lams(self.scales).max())
        low = 0.0
        high = get_entry_lam(self.solve(upper_lam, request).dual)
        lam = 0.999 * high
        negligible = 1e-13 * high
        while low < 0.998 * high and high > negligible:
            point = self.solve(lam, request)
            if point.coef[penalized_mask].any():
                low = lam
            else:
                high = min(get_entry_lam(point.dual), lam)
            lam = (low + high) / 2
        return high if high > negligible else 0.0
