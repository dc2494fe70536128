import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdcvx as hd

SOLVERS = ["native", "dp"]


def iter_partitions(y, min_size=1):
    """The loss and change points of every allowed partition, by enumeration."""
    y = np.asarray(y, dtype=float).reshape(len(y), -1)
    rows = np.flatnonzero(~np.isnan(y).all(axis=1))
    for count in range(len(rows)):
        for change_points in itertools.combinations(range(1, len(rows)), count):
            segments = np.split(y[rows], change_points)
            if min(map(len, segments)) >= min_size:
                columns = [c[~np.isnan(c)] for segment in segments for c in segment.T]
                yield (
                    sum(c.size * c.var() for c in columns if c.size) / 2,
                    rows[list(change_points)],
                )


def enumerate_optimum(y, lam, min_size=1):
    return min(
        loss + lam * len(change_points) for loss, change_points in iter_partitions(y, min_size)
    )


def simulate_series(seed, n, d, shape, noise, missing):
    rng = np.random.default_rng(seed)
    t = np.arange(n)[:, None]
    signal = {
        "flat": 0 * t,
        "ramp": 3 * t / n,
        "wave": np.sin(t / 40 + np.arange(d)),
        "steps": rng.normal(size=(n // 70 + 1, d)).repeat(70, axis=0)[:n],
    }[shape]
    y = signal + noise * rng.normal(size=(n, d))
    if missing:
        y[1:][rng.random((n - 1, d)) < 0.3] = np.nan
        y[1 + n // 3 : n // 2, 0] = np.nan
    return y


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("y", "lam", "min_size", "expected", "objective"),
    [
        ([0, 2, 0], 1, 1, [], 4 / 3),
        ([0, 3, 0], 2, 1, [], 3),
        (1e9 + np.repeat([0, 1], 10), 0.5, 1, [10], 0.5),
        ([8, 2, 1, 8, 3, 2, 8], 0.5, 2, [3], 43 / 3 + 15.375 + 0.5),
        ([0] * 7 + [4] * 6, 0.5, 1, [7], 0.5),
        ([0, 0, 0, np.nan] + [0] * 6 + [4] * 10, 0.5, 1, [10], 0.5),
        ([np.nan, 0, 0, np.nan, np.nan, 4, 4, np.nan], 0.5, 2, [5], 0.5),
        ([0, 0, 2, 2], 2, 1, [], 2),  # An exact tie goes to the fewer changes.
        ([1, 1, 2, 2, 2, 0], 0, 1, [2, 5], 0),
        ([1, 1, 1, 1, 2, 2], 0, 2, [4], 0),
        ([1e9 + 0.1] * 70, None, 1, [], 0),
        ([3], None, 1, [], 0),
        ([[0, np.nan], [0, np.nan], [5, np.nan]], 1, 1, [2], 1),
    ],
)
def test_known_solutions(solver, y, lam, min_size, expected, objective):
    fit = hd.potts(y, lam, min_size=min_size).solve(solver=solver)
    assert fit.change_points.tolist() == expected
    assert fit.objective == pytest.approx(objective, rel=1e-12)
    assert (fit.status, fit.certified, fit.gap) == ("optimal", True, 0)
    assert fit.coef.shape == np.shape(y) and np.isfinite(fit.coef).all()


@pytest.mark.parametrize(
    ("name", "solver"), [("nile_short", "native"), ("nile_short", "dp"), ("hc1_long", "native")]
)
def test_reference(reference, name, solver):
    case = reference(f"potts__{name}")
    fit = hd.potts(case["y"], case["lam"]).solve(solver=solver, tol=1e-10)
    assert fit.objective == pytest.approx(case["objective"], rel=1e-12)
    np.testing.assert_array_equal(fit.change_points, case["change_points"])


@given(
    st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 5, np.nan])] * 2), min_size=1, max_size=6),
    st.sampled_from([0, 0.25, 1, 3]),
    st.integers(1, 2),
)
def test_both_solvers_match_enumeration_despite_ties_and_gaps(rows, lam, min_size):
    y = np.array([(1, np.nan), *rows, (np.nan, 2)])
    best = enumerate_optimum(y, lam, min_size)
    for solver in SOLVERS:
        fit = hd.potts(y, lam, min_size=min_size).solve(solver=solver)
        assert fit.objective == pytest.approx(best, abs=1e-12)


@settings(max_examples=120)
@given(
    st.builds(
        simulate_series,
        st.integers(0, 999),
        st.integers(300, 900),
        st.integers(1, 3),
        st.sampled_from(["flat", "ramp", "wave", "steps"]),
        st.sampled_from([0, 0.01, 1]),
        st.booleans(),
    ),
    st.sampled_from([0, 0.01, 1, 3, 8, 50]),
    st.sampled_from([1, 1, 2, 7, 45]),
)
def test_pruning_changes_nothing(y, lam, min_size):
    problem = hd.potts(y, lam, min_size=min_size)
    fit = problem.solve()
    assert fit.objective == pytest.approx(problem.solve(solver="dp").objective, rel=1e-10)


@settings(max_examples=60)
@given(
    st.integers(0, 999),
    st.sampled_from(["flat", "ramp", "wave", "steps"]),
    st.sampled_from([0, 1]),
    st.booleans(),
    st.sampled_from([0.01, 3, 12]),
)
def test_two_threads_find_the_optimum(seed, shape, noise, missing, lam):
    problem = hd.potts(simulate_series(seed, 150 + seed, 1 + seed % 2, shape, noise, missing), lam)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hdcvx.families.segmentation.solvers.potts.THREADED_ENTRIES", 0)
        patch.setattr("hdcvx.families.segmentation.solvers.potts.WORK_BUDGET", 100)
        patch.setattr("hdcvx.families.segmentation.solvers.potts.get_thread_count", lambda: 2)
        fit = problem.solve()
    assert fit.objective == pytest.approx(problem.solve(solver="dp").objective, rel=1e-10)


def test_a_long_ramp_is_cut_into_equal_segments():
    n = 360_000
    lam = 1e-3
    fit = hd.potts(np.arange(n) / n, lam).solve()

    def compute_cost(k):
        size, longer = divmod(n, k)
        sizes = np.repeat([size + 1.0, size], [longer, k - longer])
        return np.sum(sizes**3 - sizes) / (24 * n**2) + lam * (k - 1)

    assert fit.objective == pytest.approx(min(map(compute_cost, range(1, 1000))), rel=1e-10)


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_units_and_offsets_do_not_matter(scale, offset):
    y = simulate_series(1, 2000, 2, "steps", 0.5, True)
    expected = hd.potts(y).solve()
    fit = hd.potts(np.asfortranarray(scale * y + offset)).solve()
    np.testing.assert_array_equal(fit.change_points, expected.change_points)
    assert fit.lam == pytest.approx(scale**2 * expected.lam, rel=1e-6)


def test_a_huge_jump_does_not_hide_small_ones():
    y = simulate_series(2, 3000, 1, "steps", 0.3, False)[:, 0]
    halves = [hd.potts(half, 1.0).solve().change_points for half in (y[:1501], y[1501:])]
    fit = hd.potts(y + 1e9 * (np.arange(3000) > 1500), 1.0).solve()
    assert fit.change_points.tolist() == [*halves[0], 1501, *(halves[1] + 1501)]


@pytest.mark.parametrize("shape", [(10,), (30,), (100,), (1000,), (100, 3)])
def test_the_default_penalty_rarely_finds_a_change_in_noise(shape):
    rng = np.random.default_rng(0)
    false_positives = [
        hd.potts(rng.normal(size=shape)).solve().change_points.size > 0 for _ in range(400)
    ]
    assert np.mean(false_positives) <= 0.05


@pytest.mark.parametrize("noise", [0, 0.5])
def test_the_default_penalty_finds_changes(noise):
    y = np.repeat([0, 2, 50, 48], 100) + noise * np.random.default_rng(0).normal(size=400)
    assert hd.metrics.hausdorff(hd.potts(y).solve(), [100, 200, 300]) <= 1


@pytest.mark.parametrize("min_size", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_path_holds_every_optimal_segmentation(seed, min_size):
    y = np.random.default_rng(seed).normal(size=9).cumsum()
    lines = np.array(
        [(loss, len(change_points)) for loss, change_points in iter_partitions(y, min_size)]
    )
    problem = hd.potts(y, min_size=min_size)
    null = lines[0, 0]
    others = lines[1:]
    assert problem.lam_max == pytest.approx(np.max((null - others[:, 0]) / others[:, 1]))
    assert problem.with_lam(problem.lam_max).solve().change_points.size == 0

    path = problem.path(lam_range=(0, 100))
    assert path.lam_ranges[0, 1] == 100 and path.lam_ranges[-1, 0] == 0
    for fit, ends in zip(path, path.lam_ranges, strict=True):
        for lam in ends:
            best = np.min(lines[:, 0] + lam * lines[:, 1])
            assert problem.with_lam(lam).objective(fit.coef) == pytest.approx(best, abs=1e-12)


def test_the_default_path_is_capped_and_a_grid_keeps_its_order():
    problem = hd.potts(np.random.default_rng(0).normal(size=1500))
    path = problem.path()
    assert len(path) == 100 and path.counts[0] == 0 and (np.diff(path.counts) > 0).all()
    just_inside = problem.with_lam(path.lam_ranges[-1, 0] * (1 + 1e-9)).solve()
    assert len(just_inside.change_points) == path.summary()["count"].iloc[-1]
    assert path.plot().get_ylabel() == "changes"
    grid = problem.path([1.0, 3.0, 2.0])
    assert grid.coefs.shape == (3, 1500)
    assert grid[2].objective == problem.with_lam(2).solve().objective


@pytest.mark.parametrize(("solver", "n"), [("native", 4_000_000), ("dp", 500)])
@pytest.mark.parametrize("min_size", [1, 30])
def test_a_time_limit_leaves_a_valid_gap(solver, n, min_size):
    problem = hd.potts(simulate_series(0, n, 1, "steps", 1, False), 5, min_size=min_size)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        fit = problem.solve(solver=solver, time_limit=0)
    assert fit.objective - fit.gap <= problem.solve().objective < fit.objective < np.inf


def test_segments_carry_dates_and_column_names():
    dates = pd.date_range("2020-01-01", periods=8, name="day")
    table = pd.DataFrame({"a": pd.array([0, 0, 0, None, 4, 4, 4, 4]), "$b": [1.0] * 8}, dates)
    table.iloc[3, 1] = np.nan
    fit = pickle.loads(pickle.dumps(hd.potts(table, 0.5).solve()))
    assert fit.segments().to_dict("list") == {
        "start": [dates[0], dates[4]],
        "end": [dates[3], dates[7]],
        "length": [4, 4],
        "a": [0, 4],
        "$b": [1, 1],
    }
    assert fit.plot().get_xlabel() == "day"


def test_another_solver_is_certified_by_the_exact_search():
    class Flat(hd.Solver):
        def solve(self, model, request):
            return []

    with pytest.warns(hd.ConvergenceWarning):
        fit = hd.potts([0, 0, 4, 4], 1).solve(solver=Flat())
    assert (fit.objective, fit.gap) == pytest.approx((8, 7))


def test_objective_reads_change_points_and_respects_min_size():
    problem = hd.potts([0, 0, 0, 4, 4, 4], 1, min_size=2)
    assert [problem.objective(c) for c in ([3], [3, 6], [0, 3, 6], [], [6])] == [1, 1, 1, 12, 12]
    assert problem.objective([1]) == np.inf
    with pytest.raises(ValueError, match="whole change points from 0 to 6"):
        problem.objective([7])


def test_errors_name_the_cause():
    with pytest.raises(hd.SolverError, match="not convex"):
        hd.potts([0, 1], 1).solve(solver="scs")
    with pytest.raises(ValueError, match="2 observed rows"):
        hd.potts([0, np.nan, 1], 1, min_size=3)
    with pytest.raises(ValueError, match=r"\(n,\) or \(n, d\)"):
        hd.potts(np.zeros((2, 2, 2)), 1)
    with pytest.raises(ValueError, match="lam_range"):
        hd.potts([0, 1]).path(lam_range=(2, 1))


@given(*[st.lists(st.integers(0, 50), min_size=1, max_size=6)] * 2)
def test_hausdorff_matches_its_definition(a, b):
    distances = np.abs(np.subtract.outer(a, b))
    assert hd.metrics.hausdorff(a, b) == max(distances.min(0).max(), distances.min(1).max())


def test_hausdorff_of_empty_sets():
    assert hd.metrics.hausdorff([], []) == 0
    assert hd.metrics.hausdorff([], {3}) == np.inf


@pytest.mark.parametrize("solver", ["native", "dp"])
def test_a_very_large_lam_is_certified(solver):
    y = 1e-9 * np.random.default_rng(0).normal(size=50)
    fit = hd.potts(y, 1e3).solve(solver)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(y.var() * 25, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "make", [hd.potts, hd.fused_lasso, lambda y: hd.regression_change_points(y.to_frame(), y)]
)
def test_shuffled_dates_raise_a_warning(make):
    y = pd.Series(np.arange(9.0), pd.date_range("2024-01-01", periods=9))
    with pytest.warns(UserWarning, match="out of order"):
        make(y.sample(frac=1, random_state=0))
