"""`verify` and tuning on the non-convex families."""

import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Lasso, LinearRegression

import hdcvx as hd

rng = np.random.default_rng(0)
STEPS = np.repeat([0, 3, -1.0], 40) + rng.normal(size=120)
X = rng.normal(size=(120, 8))
SPARSE = X[:, :3] @ [2, -2, 1] + 0.5 * rng.normal(size=120) + 4
FLIPPING = np.repeat([2, -2], 60) * X[:, 0] + 0.5 * rng.normal(size=120)


def test_verify_reads_change_points_in_every_form():
    problem = hd.potts(STEPS, 1.5)
    fit = problem.solve()
    found = fit.change_points.tolist()
    forms = [found, [*found, 120], np.array([0, *found, 120.0]), fit, fit.coef, "dp"]
    assert hd.verify(problem, dict(zip("abcdef", forms, strict=True))).ok
    assert hd.verify(problem).ok
    assert hd.verify(problem.with_lam(1e4), {"none": [], "closing": [120]}).ok
    row = hd.verify(problem, {"none": []})["none"]
    assert not row.ok and row.excess == pytest.approx(60 * STEPS.var() / fit.objective - 1)


def test_verify_names_the_usual_mistakes():
    gappy = np.where(np.arange(120) % 9 == 4, np.nan, STEPS)
    for problem, candidate, words in [
        (hd.potts(STEPS, 1.5), hd.potts(STEPS, 0.75), "factor of 2"),
        (hd.potts(STEPS, 0.5), hd.potts(STEPS, 0.5, min_size=2), "min_size = 2"),
        (hd.potts(STEPS, 0.5, min_size=4), hd.potts(STEPS, 0.5), "min_size = 1"),
        (hd.potts(gappy, 5), hd.potts(gappy[~np.isnan(gappy)], 5), "dropna"),
    ]:
        row = hd.verify(problem, {"it": candidate.solve().change_points})["it"]
        assert not row.ok and words in row.diagnosis
        assert words != "factor of 2" or row.implied_lam == pytest.approx(0.75)
    problem = hd.potts(STEPS, 5)
    row = hd.verify(problem, {"it": problem.solve().change_points - 1})["it"]
    assert "last sample" in row.diagnosis


def test_verify_on_regression_change_points():
    problem = hd.regression_change_points(X, FLIPPING, 2, 20)
    fit = problem.solve()
    report = hd.verify(problem, {"ends": [*fit.change_points, 120], "coef": fit.coef, "off": [50]})
    assert [report[name].ok for name in ("ends", "coef", "off")] == [True, True, False]


def test_verify_on_best_subset():
    candidates = {
        "selector": SelectKBest(f_regression, k=3).fit(X, SPARSE),
        "mask": np.arange(8) < 3,
        "everything": LinearRegression().fit(X, SPARSE),
        "lasso": Lasso(0.3).fit(X, SPARSE),
    }
    report = hd.verify(hd.best_subset(X, SPARSE, 0.05), candidates)
    assert [report[name].ok for name in candidates] == [True, True, False, False]
    assert "not least squares" in report["lasso"].diagnosis


def test_tuning_potts_finds_the_steps():
    problem = hd.potts(np.where(np.arange(120) == 7, np.nan, STEPS), min_size=3)
    assert hd.metrics.hausdorff(problem.select("bic").best, [40, 80]) <= 2
    tuned = problem.cross_validate()
    assert hd.metrics.hausdorff(problem.with_lam(tuned.lam_1se).solve(), [40, 80]) <= 2


def test_potts_scores_held_out_rows_by_the_preceding_segment_mean():
    tuned = hd.potts([0, 1, 0, 8, 9, 7]).cross_validate(cv=[([0, 2, 4], [1, 3, 5])], lams=[1.0])
    assert tuned.scores == pytest.approx([(1 + 64 + 4) / 3])


def test_tuning_best_subset_finds_the_support():
    problem = hd.best_subset(X, SPARSE)
    assert problem.select("ebic").best.support.tolist() == [0, 1, 2]
    assert problem.with_lam(problem.cross_validate().lam_1se).solve().support.tolist() == [0, 1, 2]


def test_tuning_lam_of_regression_change_points():
    problem = hd.regression_change_points(X, FLIPPING, gamma=30)
    for tuned in (problem.cross_validate(cv=2), problem.select("bic")):
        assert hd.metrics.hausdorff(tuned.best, [60]) <= 2
