"""`change_points` with a named or a user's cost, against enumeration and literal formulas."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import xlogy

import hdcvx as hd

COSTS = ["mean", "variance", "meanvar", "linear", "poisson", "bernoulli", "robust"]


def draw_series(rng, cost, levels, column_count=1):
    levels = np.repeat(np.asarray(levels, float)[:, None], column_count, axis=1)
    if cost == "poisson":
        return rng.poisson(2 * np.exp(levels / 2)).astype(float)
    if cost == "bernoulli":
        return (rng.random(levels.shape) < 1 / (1 + np.exp(1 - 1.5 * levels))).astype(float)
    noise = rng.normal(size=levels.shape)
    if cost in ("variance", "meanvar"):
        noise *= np.exp(levels / 2)
    trend = 0.1 * np.arange(len(levels))[:, None] * (cost == "linear")
    return noise + trend + levels * (cost != "variance")


def compute_literal_cost(cost, column, start, end, scale):
    rows = start + np.flatnonzero(~np.isnan(column[start:end]))
    y = column[rows]
    if not y.size:
        return 0.0
    mean = y.mean()
    match cost:
        case "mean":
            return np.sum((y - mean) ** 2) / (2 * scale**2)
        case "variance":
            return y.size / 2 * np.log(np.mean((y - np.nanmean(column)) ** 2))
        case "meanvar":
            return y.size / 2 * np.log(y.var())
        case "linear":
            design = np.column_stack([np.ones(y.size), rows])
            return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) / (2 * scale**2)
        case "poisson":
            return np.sum(mean - xlogy(y, mean))
        case "bernoulli":
            return -np.sum(xlogy(y, mean) + xlogy(1 - y, 1 - mean))
    return np.abs(y - np.median(y)).sum() / scale


def enumerate_partitions(compute_cost, rows, min_size):
    """The least cost for each number of changes."""
    bounds = [*rows, rows[-1] + 1]
    pairs = itertools.combinations(range(len(bounds)), 2)
    costs = {(a, b): compute_cost(bounds[a], bounds[b]) for a, b in pairs if b - a >= min_size}
    best = {}
    for count in range(len(rows) // min_size):
        for inner in itertools.combinations(range(1, len(rows)), count):
            segments = itertools.pairwise([0, *inner, len(rows)])
            total = sum(costs.get(segment, np.inf) for segment in segments)
            best[count] = min(best.get(count, np.inf), total)
    return best


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize(("min_size", "column_count"), [(1, 1), (2, 2), (3, 1), (3, 2)])
def test_matches_enumeration(cost, min_size, column_count):
    rng = np.random.default_rng([min_size, column_count])
    min_size = max(min_size, 2) if cost == "meanvar" else min_size
    y = draw_series(rng, cost, np.repeat([0, 3, 1], 4), column_count)
    if column_count > 1:
        y[5] = np.nan
        y[2, 0] = np.nan if min_size > 2 else y[2, 0]
    scales = hd.change_points(y, 1, cost, min_size=min_size).solve().scales

    def compute_cost(start, end):
        pairs = zip(y.T, scales, strict=True)
        return sum(compute_literal_cost(cost, column, start, end, scale) for column, scale in pairs)

    best = enumerate_partitions(compute_cost, np.flatnonzero(~np.isnan(y).all(axis=1)), min_size)
    for solver in ("native", "dp"):
        for lam in (0, 0.3, 1.5, 1e12):
            fit = hd.change_points(y, lam, cost, min_size=min_size).solve(solver)
            expected = min(total + lam * count for count, total in best.items())
            assert fit.status == "optimal" and fit.objective == pytest.approx(expected, abs=1e-9)
        for count, expected in best.items():
            fit = hd.change_points(y, cost=cost, min_size=min_size, n_changes=count).solve(solver)
            assert len(fit.change_points) == count and fit.status == "optimal"
            assert fit.objective == pytest.approx(expected, abs=1e-9)
    path = hd.change_points(y, cost=cost, min_size=min_size).path(lam_range=(0.05, 100))
    assert path.losses == pytest.approx([best[count] for count in path.counts], abs=1e-9)


@pytest.mark.parametrize("cost", COSTS)
def test_pruning_keeps_the_optimum(cost):
    rng = np.random.default_rng(1)
    for min_size, lam, column_count in itertools.product((2, 7, 40), (0.5, 3, 9), (1, 2)):
        levels = np.repeat(rng.normal(size=6), rng.integers(2, 130, 6))
        y = draw_series(rng, cost, levels, column_count)
        y[rng.random(y.shape) < 0.05] = np.nan
        for options in ({"lam": lam}, {"n_changes": 2}):
            problem = hd.change_points(y, cost=cost, min_size=min_size, **options)
            fit = problem.solve("native")
            assert fit.status == "optimal"
            assert fit.objective == pytest.approx(problem.solve("dp").objective, abs=1e-8)


@pytest.mark.parametrize("cost", ["mean", "variance", "meanvar", "linear", "robust", "auto"])
def test_units_of_columns_do_not_matter(cost):
    y = draw_series(np.random.default_rng(2), cost, np.repeat([0, 2, 0], 100), 2)
    expected = hd.change_points(y, cost=cost).solve()
    actual = hd.change_points(y * [1e-9, -1e6] + [1e-3, 1e11], cost=cost).solve()
    assert actual.change_points.tolist() == expected.change_points.tolist()
    assert hd.metrics.hausdorff(actual, [100, 200]) <= 5


def test_large_jumps_and_outliers_lose_no_precision():
    y = np.random.default_rng(3).normal(size=300) + np.repeat([0, 4, 0], 100)
    jumped = y + 1e10 * (np.arange(300) >= 250)
    for cost in ("mean", "meanvar", "linear", "robust"):
        fit = hd.change_points(jumped, cost=cost).solve()
        assert fit.change_points.tolist() == [100, 200, 250]
    y[[20, 60, 150, 240, 280]] = [1e30, -50, 1e6, 30, -1e15]
    assert hd.change_points(y, cost="robust").solve().change_points.tolist() == [100, 200]


@pytest.mark.parametrize("cost", ["variance", "meanvar"])
def test_constant_segment_is_one_segment(cost):
    noise = np.random.default_rng(4).normal(size=50)
    fit = hd.change_points(np.r_[noise, np.zeros(40), -noise], cost=cost).solve()
    assert fit.change_points.tolist() == [50, 90] and np.isfinite(fit.objective)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, -2, 3], {"cost": "poisson"}, "negative value -2"),
        ([1, 2.5, 3], {"cost": "poisson"}, "fractional value 2.5"),
        (pd.DataFrame({"a": [0, 1], "b": [1, 2]}), {"cost": "bernoulli"}, "column 'b'"),
        ([0.1] * 9, {"cost": "variance"}, "constant"),
        ([0.1] * 9, {"cost": "meanvar"}, "constant"),
        ([1, 2, 4], {"cost": "meanvar", "min_size": 1}, "min_size ≥ 2"),
        ([1, 2, 4], {"cost": "median"}, "'robust'"),
        ([1, 2, 4], {"lam": 1, "n_changes": 1}, "both"),
        ([1, 2, 4], {"n_changes": 3}, "allow only 2"),
        ([1, 2, 4], {"min_size": 4}, "lower min_size"),
        (np.zeros((2, 2, 2)), {}, "shape"),
    ],
)
def test_invalid_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        hd.change_points(y, **options)


class ExponentialCost(hd.SegmentCost):
    is_superadditive = True

    def prepare_data(self, y):
        return np.append(0, np.cumsum(y))

    def compute_costs(self, sums, starts, end):
        return (end - starts) * np.log((sums[end] - sums[starts]) / (end - starts))


class ShrunkenCost(hd.SegmentCost):
    """Splitting can raise it, so pruning would lose the optimum."""

    def compute_costs(self, y, starts, end):
        return [np.sum(y[s:end] ** 2) - y[s:end].sum() ** 2 / (end - s + 3) for s in starts]


@pytest.mark.parametrize("cost", [ExponentialCost(), ShrunkenCost()])
@pytest.mark.parametrize("min_size", [1, 2, 3])
def test_user_cost_matches_enumeration(cost, min_size):
    rng = np.random.default_rng(5)
    for _ in range(15):
        y = rng.exponential(size=10) ** 2
        data = cost.prepare_data(y)
        best = enumerate_partitions(
            lambda a, b, data=data: cost.compute_costs(data, np.array([a]), b)[0],
            range(10),
            min_size,
        )
        fit = hd.change_points(y, 0.2, cost, min_size=min_size).solve()
        assert fit.status == "optimal"
        assert fit.objective == pytest.approx(min(v + 0.2 * k for k, v in best.items()))
        fit = hd.change_points(y, cost=cost, min_size=min_size, n_changes=2).solve()
        assert fit.objective == pytest.approx(best[2])


def test_user_cost_has_defaults_and_is_checked():
    y = np.random.default_rng(6).exponential(np.repeat([1, 9], 100))
    fit = hd.change_points(y, cost=ExponentialCost()).solve()
    [[lower, upper]] = fit.conf_int()
    assert lower <= 100 <= upper < lower + 15 and len(fit.segments()) == 2
    with np.errstate(divide="ignore"), pytest.raises(ValueError, match="returned -inf"):
        hd.change_points([0, 1, 2], 1, ExponentialCost()).solve()
    with pytest.raises(TypeError, match="instance"):
        hd.change_points(y, cost=ExponentialCost)


@pytest.mark.parametrize("cost", COSTS)
def test_labelled_results(cost):
    y = draw_series(np.random.default_rng(7), cost, np.repeat([-1, 4], 60), 2)
    y[55:60] = np.nan
    table = pd.DataFrame(y, pd.date_range("2020-01-01", periods=120), ["a", "b"])
    problem = hd.change_points(table, cost=cost)
    fit = pickle.loads(pickle.dumps(problem.solve()))
    assert fit.change_labels.tolist() == [table.index[60]] == fit.segments()["start"].tolist()[1:]
    assert fit.conf_int()[0, 0] <= 55 and cost in repr(fit) and fit.plot().lines
    assert problem.objective(fit.coef) == pytest.approx(fit.objective)
    expected = {
        "variance": np.nanmean(y, axis=0),
        "robust": np.median(y[60:], axis=0),
        "linear": np.polyfit(np.arange(-59, 1), y[60:], 1)[1],
    }.get(cost, y[60:].mean(axis=0))
    assert fit.predict()[-1] == pytest.approx(expected)
    assert not len(problem.with_lam(problem.lam_max).solve().change_points)
    assert len(problem.with_lam(0.999 * problem.lam_max).solve().change_points)


def test_verify_diagnoses_other_conventions():
    y = draw_series(np.random.default_rng(8), "meanvar", np.repeat([0, 3, 0], 100))[:, 0]
    problem = hd.change_points(y, 4, "meanvar")
    optimum = problem.solve().change_points
    halved = problem.with_lam(2).solve().change_points
    report = hd.verify(problem, {"same": [*optimum, 300], "halved": halved, "last": optimum - 1})
    assert report["same"].ok and not report["halved"].ok
    assert "factor of 2" in report["halved"].diagnosis
    assert "last sample" in report["last"].diagnosis


def test_timeout_is_not_optimal():
    y = np.random.default_rng(9).normal(size=400_000)
    with pytest.warns(hd.ConvergenceWarning):
        assert hd.change_points(y, 20, "meanvar").solve(time_limit=0).status == "inaccurate"


@pytest.mark.parametrize(("cost", "correlation"), [*((cost, 0) for cost in COSTS), ("mean", 0.5)])
def test_intervals_cover_the_location(cost, correlation):
    rng = np.random.default_rng(10)
    levels = np.repeat([0, 1 + correlation], [140, 160])
    intervals = []
    for _ in range(200):
        y = draw_series(rng, cost, levels)[:, 0]
        if correlation:
            y = levels + lfilter([1], [1, -correlation], y - levels)
        intervals += hd.change_points(y, cost=cost, n_changes=1).solve().conf_int().tolist()
    lower, upper = np.transpose(intervals)
    assert np.mean((lower <= 140) & (upper >= 140)) >= 0.9
    assert np.median(upper - lower) < 60
