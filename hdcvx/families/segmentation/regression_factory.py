"""Change points in a high-dimensional regression, and their refinement."""

import math
import time
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import as_number
from hdcvx._utils.inputs.positions import warn_if_dates_are_unsorted
from hdcvx._utils.types import MatrixLike
from hdcvx.core import dispatch
from hdcvx.families.segmentation.refinement import estimate_zeta, find_best_split
from hdcvx.families.segmentation.regression_solution import RegressionSegments
from hdcvx.families.segmentation.solvers.partition import get_piecewise
from hdcvx.families.segmentation.solvers.regression_partition import fit_segment_lassos
from hdcvx.losses.segmented import SegmentedRegression
from hdcvx.penalties import LassoSegments
from hdcvx.problem import Problem

__all__ = ["regression_change_points"]


def regression_change_points(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    gamma: float | None = None,
    *,
    min_size: int = 1,
    intercept: bool = True,
    standardize: bool | None = None,
) -> SegmentsProblem:
    """Minimise Σ_I L(I) + γ·(number of segments) over partitions of the rows into intervals I.

    L(I) is the residual sum of squares of the lasso that minimises
    Σ_{t∈I} (y_t − b0 − x_tᵀb)² + λ √max(|I|, log max(n, p)) ‖b‖₁. The fit's `refine` then
    sharpens each change point. See Yu, APTS High-Dimensional Statistics (2021), §5.3.

    Args:
        X: n × p, with its rows in time order.
        y: n responses.
        lam: If omitted, `solve` chooses it by fitting odd rows and predicting even ones.
        gamma: The penalty per segment. If omitted, it is chosen in the same way.
        min_size: The fewest rows that a segment may have.
        intercept: Whether each segment has an unpenalised b0 of its own.
        standardize: True multiplies each |b_j| by its column's standard deviation over all rows,
            and False keeps the units. None keeps them too, but choosing λ then raises
            `ValueError` if a dense column's is over 100 times the median.

    Returns:
        The problem, whose `solve` returns a `RegressionSegments`.

    Raises:
        ValueError: If `X` or `y` is invalid, `X` has over 50 million entries, a penalty is
            negative, or `min_size` exceeds the observed rows.

    Example:
        >>> x = np.tile([1.0, -1.0], 10)
        >>> y = np.repeat([2.0, -2.0], 10) * x
        >>> regression_change_points(x[:, None], y, lam=0.1, gamma=1).solve().change_points
        array([10])
    """
    data = SegmentedRegression(X, y, intercept=intercept, standardize=standardize)
    penalty = LassoSegments(gamma, min_size)
    warn_if_dates_are_unsorted(data.index, "X")
    return SegmentsProblem(data, penalty, lam, name="regression change points")


class SegmentsProblem(Problem[RegressionSegments, SegmentedRegression, LassoSegments]):
    """The problem, with the refinement that its solutions delegate to."""

    def refine(self, fit: RegressionSegments, zeta: float | None = None) -> RegressionSegments:
        """The segments' lassos at refined change points; `gap` is their cost over the optimum."""
        start_time = time.perf_counter()
        data = self.data
        zeta = estimate_zeta(fit) if zeta is None else as_number(zeta, "zeta")
        rows = np.flatnonzero(data.observed)
        edges = np.searchsorted(rows, get_piecewise(fit.point).edges).tolist()
        refined_indices = []
        for before, change, after in zip(edges, edges[1:], edges[2:], strict=False):
            s = (2 * before + change) // 3
            e = math.ceil((change + 2 * after) / 3)
            X = data.get_scaled_rows(rows[s:e])
            y = data.y[rows[s:e]]
            refined_indices.append(s + find_best_split(X, y, zeta, data.intercept, change - s))
        model = self.replace(penalty=LassoSegments(fit.gamma))  # Refinement ignores `min_size`.
        point = replace(fit.point, coef=fit_segment_lassos(model, rows[refined_indices]))
        seconds = time.perf_counter() - start_time
        certificate = dispatch.certify(model, point)
        refined = RegressionSegments(model, point, certificate, fit.tol, fit.solver, seconds)
        refined.status = "refined"
        return refined
