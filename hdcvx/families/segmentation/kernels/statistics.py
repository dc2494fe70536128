"""Sufficient statistics of a run of rows, and the built-in costs as functions of them.

Statistics are merged, never differenced from running sums, so large jumps lose no precision.
Every cost is the minimum over parameters of a sum over rows, so splitting a run never raises it.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.families.segmentation.kernels.medians import compute_absolute_deviation

POISSON, BERNOULLI, VARIANCE, ROBUST, MEAN, MEANVAR, LINEAR = range(7)


class CostTables(NamedTuple):
    """A series in the form that the kernels read."""

    kind: int
    y: np.ndarray  # (n, d), where NaN is missing.
    x: np.ndarray  # Each row's position, for LINEAR.
    constants: np.ndarray  # Each column's variance floor, or its overall rate for POISSON.
    zero_counts: np.ndarray  # With `sums`, the wavelet matrix for ROBUST.
    sums: np.ndarray


class RunStatistics(NamedTuple):
    """One column of a run. A table of them stores only the fields that its cost uses."""

    size: float
    mean: float
    squared_error: float
    x_mean: float
    x_squared_error: float
    slope: float


def make_statistics_table(tables: CostTables, row_count: int) -> np.ndarray:
    """Storage for `row_count` empty runs."""
    field_count = 6 if tables.kind == LINEAR else 3 if tables.kind >= MEAN else 2
    return np.zeros((row_count, tables.y.shape[1], field_count))


@inline_kernel
def load_run(kind: int, table: np.ndarray, row: int, j: int) -> RunStatistics:
    """Column j of a stored run."""
    size = table[row, j, 0]
    mean = table[row, j, 1]
    squared_error = table[row, j, 2] if kind >= MEAN else 0.0
    if kind == LINEAR:
        return RunStatistics(
            size, mean, squared_error, table[row, j, 3], table[row, j, 4], table[row, j, 5]
        )
    return RunStatistics(size, mean, squared_error, 0.0, 0.0, 0.0)


@inline_kernel
def store_run(kind: int, table: np.ndarray, row: int, j: int, run: RunStatistics) -> None:
    """Write column j of a run."""
    table[row, j, 0] = run.size
    table[row, j, 1] = run.mean
    if kind >= MEAN:
        table[row, j, 2] = run.squared_error
    if kind == LINEAR:
        table[row, j, 3] = run.x_mean
        table[row, j, 4] = run.x_squared_error
        table[row, j, 5] = run.slope


@inline_kernel
def make_empty_run() -> RunStatistics:
    """The statistics of no rows."""
    return RunStatistics(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@inline_kernel
def read_row(kind: int, y: np.ndarray, x: np.ndarray, row: int, j: int) -> RunStatistics:
    """The statistics of one entry."""
    value = y[row, j]
    size = 1.0 if value == value else 0.0
    position = x[row] if kind == LINEAR else 0.0
    return RunStatistics(size, value if size else 0.0, 0.0, size * position, 0.0, 0.0)


@inline_kernel
def merge_runs(kind: int, a: RunStatistics, b: RunStatistics) -> RunStatistics:
    """The statistics of two runs together."""
    size = a.size + b.size
    fraction = b.size / max(size, 1.0)
    step = b.mean - a.mean
    mean = a.mean + step * fraction
    weight = a.size * fraction
    squared_error = a.squared_error + b.squared_error
    if kind != LINEAR:
        return RunStatistics(size, mean, squared_error + weight * step * step, 0.0, 0.0, 0.0)
    # The joint slope is a weighted mean of three: each run's, and that between their centres.
    x_step = b.x_mean - a.x_mean
    x_squared_error = a.x_squared_error + b.x_squared_error + weight * x_step * x_step
    products = a.x_squared_error * a.slope + b.x_squared_error * b.slope + weight * x_step * step
    slope = products / max(x_squared_error, 0.25)  # Two rows already give 0.5.
    squared_error += (
        a.x_squared_error * (a.slope - slope) ** 2
        + b.x_squared_error * (b.slope - slope) ** 2
        + weight * (step - slope * x_step) ** 2
    )
    x_mean = a.x_mean + x_step * fraction
    return RunStatistics(size, mean, squared_error, x_mean, x_squared_error, slope)


@inline_kernel
def _multiply_log(factor: float, value: float) -> float:
    return factor * math.log(value) if value > 0.0 else 0.0


@inline_kernel
def compute_parametric_cost(kind: int, run: RunStatistics, constant: float) -> float:
    """The cost of one column of a run, for every kind but ROBUST."""
    if kind in (MEANVAR, VARIANCE):
        variance = run.mean if kind == VARIANCE else run.squared_error / max(run.size, 1.0)
        if variance >= constant:
            return 0.5 * run.size * math.log(variance)
        return 0.5 * run.size * (math.log(constant) + variance / constant - 1.0)
    if kind == POISSON:
        return run.size * (run.mean - constant - _multiply_log(run.mean, run.mean / constant))
    if kind == BERNOULLI:
        complement = 1.0 - run.mean
        entropy = -_multiply_log(run.mean, run.mean) - _multiply_log(complement, complement)
        return run.size * entropy
    return 0.5 * run.squared_error


@inline_kernel
def compute_run_cost(
    kind: int,
    constant: float,
    zero_counts: np.ndarray,
    sums: np.ndarray,
    run: RunStatistics,
    j: int,
    first: int,
    stop: int,
) -> float:
    """The cost of column j over the rows `first` to `stop`, whose statistics are `run`."""
    if kind != ROBUST:
        return compute_parametric_cost(kind, run, constant)
    if run.size < 2.0:
        return 0.0
    total = run.size * run.mean
    return compute_absolute_deviation(zero_counts, sums, j, first, stop, int(run.size), total)


@kernel
def compute_nested_costs(tables: CostTables, first: int, stop: int, fix_stop: bool) -> np.ndarray:
    """The costs of the first 1, 2, … rows from `first` to `stop`, or the last with `fix_stop`."""
    kind, y, x, constants, zero_counts, sums = tables
    costs = np.zeros(stop - first)
    for j in range(y.shape[1]):
        run = make_empty_run()
        for i in range(stop - first):
            row = stop - 1 - i if fix_stop else first + i
            run = merge_runs(kind, run, read_row(kind, y, x, row, j))
            low = row if fix_stop else first
            costs[i] += compute_run_cost(
                kind, constants[j], zero_counts, sums, run, j, low, low + i + 1
            )
    return costs


@kernel
def summarize_segments(tables: CostTables, edges: np.ndarray, table: np.ndarray) -> float:
    """Store each segment's statistics in `table`, and return the sum of their costs."""
    kind, y, x, constants, zero_counts, sums = tables
    total = 0.0
    for k in range(len(edges) - 1):
        first, stop = edges[k], edges[k + 1]
        for j in range(y.shape[1]):
            run = make_empty_run()
            for row in range(first, stop):
                run = merge_runs(kind, run, read_row(kind, y, x, row, j))
            store_run(kind, table, k, j, run)
            total += compute_run_cost(kind, constants[j], zero_counts, sums, run, j, first, stop)
    return total
