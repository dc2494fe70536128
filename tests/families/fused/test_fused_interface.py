import pickle
from types import SimpleNamespace

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from tests.families.fused.cases import STRUCTURES, make_random_case

rng = np.random.default_rng(0)
TRUTH = np.repeat([0.0, 3.0, 1.0], 40)
STEPS = TRUTH + 0.3 * rng.normal(size=120)
DESIGN = rng.normal(size=(90, 120))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("variant", ["plain", "missing", "sparsity", "tall"])
def test_lam_max_is_where_the_last_difference_vanishes(structure, variant):
    case = make_random_case(5, structure, variant)
    top = case.problem.lam_max
    at, below = (case.D @ case.problem.with_lam(top * k).solve().coef for k in (1, 0.999))
    assert np.abs(at).max() < 1e-12 < 1e-10 < np.abs(below).max()


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "variant", [("plain",), ("sparsity", "bounded"), ("plain", "pinned"), ("missing",), ("tall",)]
)
def test_degrees_of_freedom_are_the_divergence_of_the_fit(structure, variant):
    case = make_random_case(2, structure, *variant, side=3)
    y = case.y + 0.1 * np.random.default_rng(1).normal(size=case.y.size)

    def solve(values):
        problem = hd.fused_lasso(values, 0.3, case.D, X=case.X, sparsity=case.sparsity)
        return problem.subject_to(case.constrain(problem.variable)).solve(tol=1e-10)

    fit = solve(y)
    nudges = 1e-6 * np.eye(y.size)
    moved = np.array([solve(y + nudge).predict() for nudge in nudges]) - fit.predict()
    assert fit.degrees_of_freedom == pytest.approx(
        moved.diagonal()[~np.isnan(y)].sum() / 1e-6, abs=1e-4
    )


@pytest.mark.parametrize(
    "problem",
    [
        hd.fused_lasso(STEPS),
        hd.fused_lasso(STEPS.reshape(12, 10), sparsity=0.05),
        hd.trend_filter(STEPS, order=3, x=np.sort(rng.random(120))),
        hd.fused_lasso(DESIGN[:, :20] @ TRUTH[::6], X=DESIGN[:, :20]),
    ],
)
def test_default_paths_are_certified_and_grow(problem):
    path = problem.path()
    assert path.status == "optimal" and path.certified
    assert path[0].degrees_of_freedom < path[-1].degrees_of_freedom
    assert path[20].objective == pytest.approx(problem.with_lam(path.lams[20]).solve().objective)


@pytest.mark.parametrize(
    "problem",
    [
        hd.fused_lasso(np.where(np.arange(120) % 11 == 3, np.nan, STEPS)),
        hd.fused_lasso(STEPS.reshape(12, 10)),
        hd.fused_lasso(STEPS, D=hd.operators.grid((12, 10))),
        hd.fused_lasso(DESIGN @ TRUTH + rng.normal(size=90), X=DESIGN),
    ],
)
def test_cross_validated_error_is_below_the_noise(problem):
    lams = problem.lam_max * np.geomspace(1, 1e-3, 16)
    best = problem.cross_validate(cv=4, lams=lams).best
    assert np.mean((best.coef.ravel() - TRUTH) ** 2) < 0.5 * 0.3**2


def test_held_out_scores_match_fits_without_the_fold():
    problem = hd.trend_filter(STEPS)
    inner = np.arange(1, 119)
    errors = []
    for fold in (inner[::2], inner[1::2]):
        y = STEPS.copy()
        y[fold] = np.nan
        fit = hd.trend_filter(y, 4.0 * (1 - fold.size / 120)).solve()
        errors.extend((STEPS - fit.coef)[fold] ** 2)
    assert_allclose(problem.cross_validate(cv=2, lams=[4.0]).scores, [np.mean(errors)])


def test_bic_finds_the_steps_and_a_refit_removes_their_shrinkage():
    fit = hd.fused_lasso(STEPS).select("bic").best
    assert {40, 80} <= set(fit.change_points) and len(fit.change_points) < 12
    means = [piece.mean() for piece in np.split(STEPS, fit.change_points)]
    assert_allclose(fit.refit().coef, np.array(means)[fit.regions])


def test_a_refitted_trend_is_least_squares_on_its_knots():
    fit = hd.trend_filter(STEPS, 30).solve()
    x = np.arange(120)
    basis = np.column_stack([x**0, x, *(np.maximum(x - k, 0) for k in fit.change_points)])
    assert_allclose(fit.refit().coef, basis @ np.linalg.lstsq(basis, STEPS)[0], atol=1e-9)


def test_verify_names_the_usual_mistakes():
    problem = hd.trend_filter(STEPS, 20)
    candidates = {
        "right": problem.solve().coef,
        "half": hd.trend_filter(STEPS, 10).solve().coef,
        "order": hd.fused_lasso(STEPS, 20).solve().coef,
    }
    report = hd.verify(problem, candidates)
    assert [report[name].ok for name in candidates] == [True, False, False]
    assert report["half"].implied_lam == pytest.approx(10)
    assert "no ½" in report["half"].diagnosis
    assert "order is one too low" in report["order"].diagnosis
    image = hd.fused_lasso(STEPS.reshape(12, 10), 0.5)
    assert hd.verify(image, {"flat": image.solve().coef.ravel()}).ok and hd.verify(image).ok


def test_verify_includes_the_error_of_an_estimator_intercept():
    problem = hd.fused_lasso(DESIGN @ TRUTH + 7, 5, X=DESIGN)
    fit = problem.solve()
    shifted = SimpleNamespace(coef_=fit.coef, intercept_=fit.intercept + 1)
    assert hd.verify(problem, {"off": shifted})["off"].excess == pytest.approx(45 / fit.objective)


def test_change_point_is_the_first_observed_sample_with_its_date():
    y = pd.Series(np.repeat([0, 4], 10), pd.date_range("2020-01-01", periods=20), dtype="Int64")
    y.iloc[[3, 9, 10]] = pd.NA
    fit = hd.fused_lasso(y, 0.5).solve()
    assert_array_equal(fit.change_points, [11])
    table = fit.to_frame()
    assert table["start"].tolist() == [y.index[0], y.index[11]]
    assert_allclose(table["level"], [0.5 / 8, 4 - 0.5 / 9])
    assert_allclose(fit.coef, np.repeat(table["level"], table["length"]))


@pytest.mark.parametrize("kind", ["index", "zoned", "periods", "array", "dates", "column"])
def test_trends_use_the_spacing_of_dates(kind):
    days = np.flatnonzero(np.arange(200) % 5 < 3)
    dates = pd.Timestamp("2021-03-01") + pd.to_timedelta(days, "D")
    y, x = {
        "index": (pd.Series(STEPS, dates), None),
        "zoned": (pd.DataFrame({"price": STEPS}, dates.tz_localize("UTC")), None),
        "periods": (pd.Series(STEPS, dates.to_period("D")), None),
        "array": (STEPS, dates.to_numpy()),
        "dates": (STEPS, list(dates.date)),
        "column": (pd.Series(STEPS), pd.Series(dates)),
    }[kind]
    fit = hd.trend_filter(y, 5, x=x).solve()
    assert_allclose(fit.coef, hd.trend_filter(STEPS, 5, x=days).solve().coef)
    assert str(fit.segments()["start"][1])[:10] == str(dates[fit.change_points[0]])[:10]
    assert "knots" in fit.plot().get_title()
    plt.close("all")


@pytest.mark.parametrize(("order", "rows"), [(1, [0, 50, 50, 120]), (2, [0, 0, 120])])
def test_blank_rows_leave_a_trend_as_it_is(order, rows):
    dates = np.datetime64("2020-01-01") + np.cumsum(1 + (np.arange(120) % 3 == 0))
    y = pd.Series(np.insert(STEPS, rows, np.nan), np.insert(dates, rows, np.datetime64("NaT", "D")))
    fit, clean = (hd.trend_filter(each, 5, order=order).solve() for each in (y, y.dropna()))
    assert_allclose(fit.coef[y.notna()], clean.coef, atol=1e-9)


def test_a_design_keeps_its_column_names_and_drops_missing_responses():
    X = pd.DataFrame(DESIGN[:, :6], columns=list("abcdef"))
    y = 5 + X @ [1, 1, 1, 4, 4, 4]
    y[7] = np.nan
    fit = hd.fused_lasso(y[::-1], 0.5, X=X).solve()
    assert fit.segments()[["start", "end"]].to_numpy().tolist()[-1][1] == "f"
    assert 3 in fit.change_points and fit.to_frame().index.tolist() == list("abcdef")
    assert_allclose(fit.predict(X[list("fedcba")]), 5 + X @ [1, 1, 1, 4, 4, 4], atol=0.05)
    assert_allclose(hd.fused_lasso(y.to_numpy(), 0.5, X=X.to_numpy()).solve().coef, fit.coef)
    assert fit.plot().get_ylabel() == "coefficient"
    plt.close("all")


def test_images_and_graphs_report_regions():
    image = hd.fused_lasso(np.kron([[0, 5], [5, 0]], np.ones((3, 3))), 0.1).solve()
    assert image.describe_structure() == ("regions", "4") and not hasattr(image, "change_points")
    assert image.to_frame().loc[(0, 5), "observed"] == 5
    assert_array_equal(image.plot().images[0].get_array(), image.coef)
    ring = hd.operators.incidence([(0, 1), (1, 2), (2, 3), (3, 0)])
    graph = hd.fused_lasso(pd.Series([0, 5, 5, 0], list("wxyz")), 0.1, ring).solve()
    assert graph.to_frame()["region"].to_dict() == {"w": 0, "x": 1, "y": 1, "z": 0}
    assert [len(edges.get_segments()) for edges in graph.plot().collections[:2]] == [2, 2]
    plt.close("all")


def test_auto_picks_the_solver_for_the_structure():
    chain = hd.fused_lasso(STEPS, 1)
    methods = {
        "taut string": chain.subject_to(chain.variable >= 0),
        "adjacent violators": chain.subject_to(cp.diff(chain.variable) <= 0),
        "minimum cuts": hd.fused_lasso(STEPS.reshape(4, 5, 6), 1),
        "interior-point": hd.trend_filter(STEPS, 1),
    }
    for method, problem in methods.items():
        assert method in next(line for line in problem.explain().split("\n") if "chosen" in line)
        assert_array_equal(pickle.loads(pickle.dumps(problem)).solve().coef, problem.solve().coef)


def test_inputs_are_neither_mutated_nor_aliased():
    y = STEPS.copy()
    D = hd.operators.grid((12, 10)) * 2
    stored = D.data.copy()
    problem = hd.fused_lasso(y, 1, D)
    before = problem.solve().coef
    assert_array_equal(y, STEPS)
    assert_array_equal(D.data, stored)
    y[:] = 0
    D.data[:] = 1
    D.indices[:] = 0
    assert_array_equal(problem.solve().coef, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hd.fused_lasso(STEPS, 1, np.eye(3)), "D has 3 columns"),
        (lambda: hd.fused_lasso([1, 2], 1, [[1, np.nan]]), "D has a missing value"),
        (lambda: hd.fused_lasso(STEPS, 1, sparsity=-1), "sparsity"),
        (lambda: hd.fused_lasso(STEPS, 1, X=DESIGN), "y has 120 entries"),
        (lambda: hd.fused_lasso([np.nan], 1, X=[[1.0]]), "all missing"),
        (lambda: hd.trend_filter(STEPS, 1, order=4), "order is 4"),
        (lambda: hd.trend_filter(np.ones((3, 3, 3)), 1), "a column for each series"),
        (lambda: hd.trend_filter([1, 2, 3], 1, x=[0, 2, 1]), "x must increase"),
        (lambda: hd.trend_filter([1, 2], 1, x=pd.to_datetime(["2020", None])), "missing date"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
