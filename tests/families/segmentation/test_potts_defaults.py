"""The choice of λ for Potts: dependent, tied and heteroscedastic noise, units, and real series."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import hdcvx as hd
from hdcvx.families.segmentation.potts_family import PottsFamily

ANNOTATED_SERIES = Path(__file__).resolve().parents[4] / "shared/reference/annotated_series.json"
RULES = {
    "solve": lambda problem: problem.solve(),
    "select": lambda problem: problem.select("bic").best,
    "cross_validate": lambda problem: problem.cross_validate(3, n_jobs=1).best,
}


def draw_ar1(rng, correlation, size):
    return lfilter([1], [1, -correlation], rng.normal(size=size), axis=0)


def mask_entries(rng, y):
    return np.where(rng.random(y.shape) < 0.15, np.nan, y)


SCENARIOS = {
    "weak AR(1)": (0, lambda rng: draw_ar1(rng, 0.35, 400)),
    "strong AR(1)": (0, lambda rng: draw_ar1(rng, 0.9, 600)),
    "moving average": (0, lambda rng: np.convolve(rng.normal(size=400), np.ones(6), "valid")),
    "AR(1) columns with gaps": (0, lambda rng: mask_entries(rng, draw_ar1(rng, 0.7, (400, 3)))),
    "steps in AR(1)": (2, lambda rng: np.repeat([0, 5, 1], 150) + draw_ar1(rng, 0.6, 450)),
    "rare events": (0, lambda rng: rng.random(600) < 0.01),
    "low counts": (0, lambda rng: rng.poisson(0.2, 400)),
    "count rates": (2, lambda rng: rng.poisson(np.repeat([1, 25, 2], 120))),
    "rounded": (2, lambda rng: np.round(np.repeat([5, 7, 400], 70) + rng.normal(0, 0.3, 210))),
    "noiseless": (3, lambda rng: np.repeat([0, 50, 100, 100.25], rng.integers(5, 40, 4))),
    "constant, then noise": (1, lambda rng: np.r_[np.ones(150), rng.normal(9, 1, 150)]),
}


@pytest.mark.parametrize(
    ("rule", "repeat_count"), [("solve", 30), ("select", 4), ("cross_validate", 4)]
)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_chosen_lam_finds_the_true_change_count(scenario, rule, repeat_count):
    expected_count, draw = SCENARIOS[scenario]
    rng = np.random.default_rng(1)
    counts = [len(RULES[rule](hd.potts(draw(rng))).change_points) for _ in range(repeat_count)]
    assert np.mean(np.equal(counts, expected_count)) >= 0.75


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_many_short_steps_in_white_noise_are_found(seed, rule):
    y = np.repeat([0, 4] * 15, 12) + np.random.default_rng(seed).normal(size=360)
    detected = RULES[rule](hd.potts(y)).change_points
    distances = np.abs(np.subtract.outer(np.arange(12, 360, 12), detected))
    assert distances.min(axis=1).max() <= 2 and len(detected) <= 1.2 * 29


@pytest.mark.parametrize(
    ("row_count", "length", "std", "correlation"),
    [(8000, 5, 5, 0), (8000, 20, 1, 0), (8000, 40, 2, 0), (8000, 100, 3, 0.6)],
)
def test_missed_steps_are_not_mistaken_for_autocorrelation(row_count, length, std, correlation):
    rng = np.random.default_rng(0)
    segment_means = rng.normal(0, std, row_count // length).repeat(length)
    y = segment_means + draw_ar1(rng, correlation, row_count)
    known_noise_lam = np.log(row_count) / (1 - correlation) ** 2
    expected_count = len(hd.potts(y, known_noise_lam).solve().change_points)
    assert len(hd.potts(y).solve().change_points) == pytest.approx(expected_count, rel=0.3)


def test_cross_validation_finds_steps_below_the_bic_threshold():
    y = np.repeat([0, 2] * 25, 10) + np.random.default_rng(0).normal(size=500)
    assert 40 <= len(hd.potts(y).cross_validate().best.change_points) <= 60


@pytest.mark.parametrize("scenario", ["steps in AR(1)", "rounded", "noiseless", "rare events"])
@pytest.mark.parametrize("min_size", [1, 4])
def test_default_lam_is_equivariant(scenario, min_size):
    y = SCENARIOS[scenario][1](np.random.default_rng(2))
    expected = hd.potts(y, min_size=min_size).solve()
    actual = hd.potts(7.7 - 1e-3 * y, min_size=min_size).solve()
    assert actual.change_points.tolist() == expected.change_points.tolist()
    assert actual.lam == pytest.approx(1e-6 * expected.lam, rel=1e-3)


def test_default_lam_needs_few_solves_on_a_long_series(monkeypatch):
    lams = []
    search = PottsFamily.search

    def record_search(family, model, *args):
        lams.append(model.lam)
        return search(family, model, *args)

    monkeypatch.setattr(PottsFamily, "search", record_search)
    y = np.repeat([0, 2] * 5, 10_000) + draw_ar1(np.random.default_rng(0), 0.7, 100_000)
    assert len(hd.potts(y).solve().change_points) == 9
    assert 1 <= len(lams) <= 5


def make_mixed_units():
    rng = np.random.default_rng(0)
    rate = np.repeat([0.0, 0.03], 100) + rng.normal(0, 0.01, 200)
    return pd.DataFrame({"rate": rate, "revenue": rng.normal(0, 500, 200), "constant": 1.0})


@pytest.mark.parametrize("rule", RULES)
def test_mixed_noise_levels_need_standardize(rule):
    table = make_mixed_units()
    with pytest.raises(ValueError, match=r"'revenue'.*'rate'.*standardize=True.*standardize=False"):
        RULES[rule](hd.potts(table))
    assert hd.metrics.hausdorff(RULES[rule](hd.potts(table, standardize=True)), [100]) <= 2
    assert RULES[rule](hd.potts(table, standardize=False)).change_points.size == 0


def test_explicit_lam_keeps_the_units():
    table = make_mixed_units()
    assert hd.potts(table, 1e9).solve().objective == pytest.approx(100 * table.var(ddof=0).sum())


@pytest.mark.parametrize("solver", ["native", "dp"])
def test_standardize_solves_the_rescaled_problem(solver):
    y = mask_entries(np.random.default_rng(0), make_mixed_units().to_numpy())
    problem = hd.potts(y, 2.0, min_size=2, standardize=True)
    scales = problem.data.scales
    np.testing.assert_allclose(scales, [0.01, 500, 1], rtol=0.25)
    actual = pickle.loads(pickle.dumps(problem.solve(solver)))
    expected = hd.potts(y / scales, 2.0, min_size=2).solve()
    assert actual.status == "optimal" and actual.objective == pytest.approx(expected.objective)
    np.testing.assert_allclose(actual.coef, expected.coef * scales)


def count_matches(marked, detected):
    """The marked points that have a distinct detected point within 5 rows."""
    unused = set(detected)
    for point in sorted(marked):
        nearest = min(unused, key=lambda other: abs(other - point), default=np.inf)
        if abs(nearest - point) <= 5:
            unused.remove(nearest)
    return len(detected) - len(unused)


def compute_scores(annotations, change_points, row_count):
    """F1 and covering, as van den Burg and Williams (2020) define them."""
    detected = {0, *change_points}
    marked = [{0, *points} for points in annotations]
    precision = count_matches(set().union(*marked), detected) / len(detected)
    recall = np.mean([count_matches(points, detected) / len(points) for points in marked])

    def list_segments(starts):
        return [set(range(*ends)) for ends in itertools.pairwise([*sorted(starts), row_count])]

    segments = list_segments(detected)
    covered = sum(
        len(truth) * max(len(truth & each) / len(truth | each) for each in segments)
        for points in marked
        for truth in list_segments(points)
    )
    return 2 * precision * recall / (precision + recall), covered / (row_count * len(marked))


@pytest.mark.skipif(not ANNOTATED_SERIES.exists(), reason="../shared/reference is absent")
@pytest.mark.parametrize("rule", RULES)
def test_annotated_series_score_above_no_changes(rule):
    gains = []
    for series in json.loads(ANNOTATED_SERIES.read_text())["series"].values():
        y = np.array(series["columns"], dtype=float).T
        annotations = series["annotations"].values()
        detected = RULES[rule](hd.potts(y)).change_points.tolist()
        scores = [compute_scores(annotations, points, len(y)) for points in (detected, [])]
        gains.append(np.subtract(*scores))
    assert (np.mean(gains, axis=0) > 0.05).all()
