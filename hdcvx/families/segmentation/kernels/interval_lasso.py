"""Lassos on intervals of rows, and a bound that avoids fitting most intervals.

Rows s to t minimise ‖y − b0 − Xb‖² + λ√max(t − s, shortest)·‖b‖₁, and cost their residual sum of
squares. A longer interval can cost less, so the pruning of PELT is not valid here.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel
from hdcvx.families.regression.kernels.active_set import solve_weighted_lasso
from hdcvx.linalg.cholesky import subtract_multiple


class IntervalLassos(NamedTuple):
    """The data, and for each start the last lasso that was fitted to rows of its interval."""

    X: np.ndarray
    X_by_column: np.ndarray
    y: np.ndarray
    lam: float
    min_length: float
    intercept: bool
    coefs: np.ndarray
    intercepts: np.ndarray
    costs: np.ndarray
    weights: np.ndarray  # The factor on λ.
    outside_errors: np.ndarray  # The squared prediction error on the interval's other rows.
    failed_mask: np.ndarray  # Whether any lasso from this start violated its KKT conditions.


def make_lassos(X: np.ndarray, y: np.ndarray, lam: float, intercept: bool) -> IntervalLassos:
    """The state with no fits. `X` and `y` are private C-ordered arrays."""
    n = len(y)
    return IntervalLassos(
        X=X,
        X_by_column=X.T.copy(),
        y=y,
        lam=lam,
        min_length=math.log(max(X.shape)),
        intercept=intercept,
        coefs=np.zeros(X.shape),
        intercepts=np.zeros(n),
        costs=np.zeros(n),
        weights=np.ones(n),
        outside_errors=np.zeros(n),
        failed_mask=np.zeros(n, np.bool_),
    )


@vector_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vector_kernel
def _center_values(values: np.ndarray, intercept: bool, out: np.ndarray) -> float:
    """Copy values less their mean, which is returned; a constant becomes exact zeros."""
    offset = values[0] if intercept else 0.0
    total = 0.0
    for i in range(len(out)):
        out[i] = values[i] - offset
        total += out[i]
    mean = total / len(out) if intercept else 0.0
    for i in range(len(out)):
        out[i] -= mean
    return offset + mean


@kernel
def _solve_working_set(
    lassos: IntervalLassos,
    s: int,
    t: int,
    working: np.ndarray,
    threshold: float,
    residual: np.ndarray,
) -> None:
    """Solve the lasso on the `working` columns, and store its residual and fit."""
    count = len(working)
    coef = lassos.coefs[s]
    centered_intercept = _center_values(lassos.y[s:t], lassos.intercept, residual)
    rounding_scale = math.sqrt(_dot(residual, residual))
    columns = np.empty((count, t - s))
    means = np.empty(count)
    start = np.empty(count)
    negative_gradient = np.empty(count)
    for k in range(count):
        means[k] = _center_values(lassos.X_by_column[working[k], s:t], lassos.intercept, columns[k])
        start[k] = coef[working[k]]
    if count:
        gram = np.dot(columns, columns.T)
        for k in range(count):
            negative_gradient[k] = _dot(columns[k], residual) - _dot(gram[k], start)
        weights = np.ones(count)
        solve_weighted_lasso(
            gram, weights, threshold, start, negative_gradient, 1e-12, rounding_scale, np.inf
        )
    for k in range(count):
        coef[working[k]] = start[k]
        centered_intercept -= means[k] * start[k]
        if start[k] != 0.0:
            subtract_multiple(residual, start[k], columns[k])
            rounding_scale += abs(start[k]) * math.sqrt(_dot(columns[k], columns[k]))
    for k in range(count):
        product = _dot(columns[k], residual)
        if start[k]:
            kkt_violation = abs(product - math.copysign(threshold, start[k]))
        else:
            kkt_violation = abs(product) - threshold
        column_norm = math.sqrt(_dot(columns[k], columns[k]))
        if kkt_violation > 1e-9 * threshold + 1e-13 * rounding_scale * column_norm:
            lassos.failed_mask[s] = True
    lassos.intercepts[s] = centered_intercept


@kernel
def fit_interval(lassos: IntervalLassos, s: int, t: int) -> float:
    """Solve the lasso on rows s to t from `coefs[s]`, on a growing working set; return its cost."""
    X = lassos.X_by_column
    coef = lassos.coefs[s]
    p = lassos.X.shape[1]
    weight = math.sqrt(max(t - s, lassos.min_length))
    threshold = lassos.lam * weight / 2
    residual = np.empty(t - s)
    scores = np.empty(p)
    working = np.empty(p, np.int64)
    count = 0
    for i in range(t - s):
        residual[i] = lassos.y[s + i]
    for j in range(p):
        scores[j] = 0.0
        if coef[j] != 0.0:
            subtract_multiple(residual, coef[j], X[j, s:t])
            working[count] = j
            scores[j] = -1.0  # A negative score marks a working column.
            count += 1
    _center_values(residual, lassos.intercept, residual)
    solved = False
    while True:
        max_score = 0.0
        for j in range(p):
            if scores[j] >= 0.0:
                scores[j] = abs(_dot(X[j, s:t], residual))
                max_score = max(max_score, scores[j])
        if solved and max_score <= threshold:
            break
        # Adding near-violators too saves an iteration.
        cutoff = max(0.85 * threshold, 0.3 * max_score)
        max_count = min(2 * count + 16, p)
        for j in range(p):
            if scores[j] > cutoff and (count < max_count or scores[j] == max_score):
                working[count] = j
                scores[j] = -1.0
                count += 1
        _solve_working_set(lassos, s, t, working[:count], threshold, residual)
        solved = True
    lassos.costs[s] = _dot(residual, residual)
    lassos.weights[s] = weight
    lassos.outside_errors[s] = 0.0
    return lassos.costs[s]


@kernel
def _bound_cost(cost: float, outside: float, growth: float) -> float:
    """A lower bound on an interval's cost, from the lasso on a subinterval.

    The interval's residual lies in the ball whose diameter joins the residual of that lasso on all
    the rows to its residual on the subinterval times `growth`, the ratio of the two penalties.
    """
    center_norm = math.sqrt((growth + 1.0) ** 2 * cost + outside)
    radius = math.sqrt((growth - 1.0) ** 2 * cost + outside)
    return (2.0 * growth * cost / (center_norm + radius)) ** 2 if cost > 0.0 else 0.0


@kernel
def add_row(lassos: IntervalLassos, row: int) -> None:
    """Add the squared error on `row` to each earlier start's `outside_errors`."""
    X = lassos.X
    coefs = lassos.coefs
    for s in range(row):
        lassos.outside_errors[s] += (
            lassos.y[row] - lassos.intercepts[s] - _dot(coefs[s], X[row])
        ) ** 2


@kernel
def sweep_starts(
    lassos: IntervalLassos, value: np.ndarray, t: int, s: int, best: float, costs: np.ndarray
) -> tuple[int, float]:
    """Set the cost to t of each start, from s down, unless value + cost provably exceeds `best`.

    It returns the next start, which is −1 unless it paused, and the least value + cost.
    """
    coefs = lassos.coefs
    work = 0
    while s >= 0 and work < 20_000_000:
        weight = math.sqrt(max(t - s, lassos.min_length))
        max_cost = best * (1.0 + 1e-9) - value[s]
        current_bound = _bound_cost(
            lassos.costs[s], lassos.outside_errors[s], weight / lassos.weights[s]
        )
        if value[s] < np.inf and costs[s] == np.inf and current_bound <= max_cost:
            # The next start's fit lies within this interval too, and may be more recent.
            neighbor_bound = -1.0
            outside = 0.0
            if s + 1 < t:
                error = lassos.y[s] - lassos.intercepts[s + 1] - _dot(coefs[s + 1], lassos.X[s])
                outside = lassos.outside_errors[s + 1] + error * error
                neighbor_bound = _bound_cost(
                    lassos.costs[s + 1], outside, weight / lassos.weights[s + 1]
                )
            if neighbor_bound > current_bound:
                for j in range(coefs.shape[1]):
                    coefs[s, j] = coefs[s + 1, j]
                lassos.intercepts[s] = lassos.intercepts[s + 1]
                lassos.costs[s] = lassos.costs[s + 1]
                lassos.weights[s] = lassos.weights[s + 1]
                lassos.outside_errors[s] = outside
            if neighbor_bound <= max_cost:
                costs[s] = fit_interval(lassos, s, t)
                best = min(best, value[s] + costs[s])
                work += (t - s) * coefs.shape[1] + 10_000
        s -= 1
    return s, best
