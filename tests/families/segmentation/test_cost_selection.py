"""`cost="auto"` and the default λ, on simulated and annotated series."""

import json

import numpy as np
import pytest

import hdcvx as hd
from tests.families.segmentation.test_potts_defaults import (
    ANNOTATED_SERIES,
    compute_scores,
    draw_ar1,
)


def add_outliers(rng, y, size):
    y = y.astype(float)
    y[rng.choice(len(y), 5, replace=False)] += size
    return y


def draw_steps(rng, levels, length):
    return np.repeat(levels, length) + rng.normal(size=len(levels) * length)


WITHOUT_CHANGES = {
    "white noise": lambda rng: rng.normal(size=300),
    "three columns": lambda rng: rng.normal(size=(200, 3)),
    "low counts": lambda rng: rng.poisson(0.3, 300),
    "AR(0.5)": lambda rng: draw_ar1(rng, 0.5, 300),
    "heavy tails": lambda rng: rng.standard_t(3, 300),
    "outliers": lambda rng: add_outliers(rng, rng.normal(size=300), 8),
    "outlying counts": lambda rng: add_outliers(rng, rng.poisson(1, 300), 30),
    "trend": lambda rng: rng.normal(size=300) + np.arange(300) / 30,
    "cycle": lambda rng: np.sin(np.arange(400) / 4) + rng.normal(size=400) / 4,
}
WITH_CHANGES = {
    "mean": lambda rng: add_outliers(rng, draw_steps(rng, [0, 2, 0], 150), 40),
    "variance": lambda rng: rng.normal(size=450) * np.repeat([1, 4, 1], 150),
    "meanvar": lambda rng: rng.normal(np.repeat([0, 0, 9], 150), np.repeat([1, 4, 4], 150)),
    "linear": lambda rng: rng.normal(size=450) + np.arange(450) % 150 / 15,
    "poisson": lambda rng: rng.poisson(np.repeat([1, 5, 1], 150)),
    "bernoulli": lambda rng: rng.random(450) < np.repeat([0.1, 0.8, 0.1], 150),
}


@pytest.mark.parametrize("name", WITHOUT_CHANGES)
def test_false_changes_are_rare(name):
    rng = np.random.default_rng(0)
    fits = [hd.change_points(WITHOUT_CHANGES[name](rng)).solve() for _ in range(60)]
    assert np.mean([len(fit.change_points) > 0 for fit in fits]) < 0.1


@pytest.mark.parametrize("cost", WITH_CHANGES)
def test_chooses_the_generating_cost(cost):
    rng = np.random.default_rng(1)
    fits = [hd.change_points(WITH_CHANGES[cost](rng)).solve() for _ in range(20)]
    hits = [fit.cost == cost and hd.metrics.hausdorff(fit, [150, 300]) <= 15 for fit in fits]
    assert np.mean(hits) >= 0.85


@pytest.mark.parametrize("cost", ["variance", "meanvar", "linear", "poisson", "robust"])
def test_default_lam_allows_for_a_wrong_likelihood(cost):
    rng = np.random.default_rng(2)
    noises = [draw_ar1(rng, 0.5, 500) for _ in range(40)]
    series = (
        [rng.poisson(10 * np.exp(each / 3)) for each in noises] if cost == "poisson" else noises
    )
    counts = [len(hd.change_points(y, cost=cost).solve().change_points) for y in series]
    assert np.count_nonzero(counts) <= 6


def test_reports_its_choice_and_outliers():
    y = draw_steps(np.random.default_rng(3), [0, 4], 100)
    y[[30, 160]] = [50, -1e20]
    fit = hd.change_points(y).solve()
    assert fit.outliers.tolist() == [30, 160] and fit.change_points.tolist() == [100]
    assert fit.reason in repr(fit) and "outliers ignored: 2" in fit.reason


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([3.5], []),
        ([2.5] * 40, []),
        (np.arange(60) * 0.1, []),
        (np.repeat([0, 100, 101.5], 30), [30, 60]),
        (np.column_stack([np.repeat([0.5, 3], 20), np.full(40, np.nan), np.ones(40)]), [20]),
    ],
)
def test_degenerate_series(y, expected):
    assert hd.change_points(y).solve().change_points.tolist() == expected


def test_frequent_steps_are_not_a_cycle():
    rng = np.random.default_rng(4)
    fits = [hd.change_points(draw_steps(rng, [0, 4] * 25, 10)).solve() for _ in range(10)]
    assert min(len(fit.change_points) for fit in fits) >= 40


@pytest.mark.skipif(not ANNOTATED_SERIES.exists(), reason="../shared/reference is absent")
def test_annotated_series():
    scores = []
    for series in json.loads(ANNOTATED_SERIES.read_text())["series"].values():
        y = np.array(series["columns"], dtype=float).T
        detected = hd.change_points(y).solve().change_points.tolist()
        scores.append(compute_scores(series["annotations"].values(), detected, len(y)))
    assert (np.mean(scores, axis=0) >= 0.75).all()  # Binary segmentation has 0.61 and 0.66.
