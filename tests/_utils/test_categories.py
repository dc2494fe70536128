"""Categorical columns, checked against designs that pandas encodes."""

import pickle
import tracemalloc

import cvxpy as cp
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict

import hdcvx as hd
from hdcvx._utils.inputs import encoding
from hdcvx.estimators import GroupLasso, LogisticLassoCV

RNG = np.random.default_rng(0)
TEXT = pd.DataFrame(
    {
        "site": RNG.choice(["north", "east", "south", "west"], 80),
        "age": RNG.normal(size=80),
        "sex": RNG.choice(["m", "f"], 80),
    },
    index=[f"r{i}" for i in range(80)],
)
X = TEXT.astype({"site": "category", "sex": "category"})
Y = (2.0 * (X.site == "north") + X.age - (X.sex == "f") + RNG.normal(size=80)).to_numpy()
LABELS = ("site[east]", "site[north]", "site[south]", "site[west]", "age", "sex[f]", "sex[m]")
DUMMIES = np.column_stack([pd.get_dummies(X.site), X.age, pd.get_dummies(X.sex)]).astype(float)
REORDERED = X.assign(site=X.site.cat.set_categories(["west", "unused", "north", "south", "east"]))
POLARS = pl.DataFrame(TEXT.to_dict("list"))
ARROW = pa.Table.from_pandas(REORDERED, preserve_index=False)
TABLES = {
    "pandas": X,
    "reordered": REORDERED,
    "pandas-arrow": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "enum": POLARS.cast({"site": pl.Enum(REORDERED.site.cat.categories), "sex": pl.Categorical}),
    "arrow": pa.concat_tables([ARROW[:30], ARROW[30:]]),
}


@pytest.mark.parametrize("name", TABLES)
def test_group_lasso_matches_a_literal_model(name):
    coef, intercept = cp.Variable(7), cp.Variable()
    penalty = 2 * cp.norm(coef[:4]) + cp.abs(coef[4]) + np.sqrt(2) * cp.norm(coef[5:])
    objective = cp.sum_squares(Y - intercept - DUMMIES @ coef) / 160 + 0.05 * penalty
    expected = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    fit = hd.group_lasso(TABLES[name], Y, 0.05).solve(tol=1e-10)
    assert fit.objective == pytest.approx(expected, rel=1e-7)
    assert tuple(fit.to_frame().index) == LABELS
    for table in (*TABLES.values(), TEXT[["sex", "age", "site"]], POLARS, TEXT.to_dict("list")):
        assert_allclose(fit.predict(table), DUMMIES @ fit.coef + fit.intercept)
    assert fit.predict(X.iloc[3]) == pytest.approx(fit.predict()[3])
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(X), fit.predict(X))


@pytest.mark.parametrize("factory", [hd.lasso, hd.elastic_net, hd.best_subset, hd.dantzig_selector])
def test_fit_does_not_depend_on_level_order_or_names(factory):
    fit = factory(X, Y, 0.03).solve()
    assert_array_equal(factory(REORDERED, Y, 0.03).solve().coef, fit.coef)
    renamed = X.assign(site=X.site.cat.rename_categories([9, 7, 8, 1]))
    assert factory(renamed, Y, 0.03).solve().objective == pytest.approx(fit.objective, rel=1e-5)
    assert_allclose(fit.predict(TEXT), DUMMIES @ fit.coef + fit.intercept)


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_has_contrasts_with_standard_errors(intercept):
    ordered = X.assign(site=X.site.cat.as_ordered(), sex=X.sex.cat.as_ordered())
    fit = hd.least_squares(ordered, Y, intercept=intercept).solve()
    expected = smf.ols(f"y ~ {int(intercept)} + site + sex + age", X.assign(y=Y)).fit()
    errors = expected.bse.rename(lambda name: name.replace("T.", ""))
    assert_allclose(fit.std_error, errors[fit.to_frame().index])
    unordered = hd.least_squares(REORDERED, Y, intercept=intercept).solve()
    assert_allclose(unordered.predict(TEXT), expected.fittedvalues)


def test_variable_names_select_all_their_columns():
    expected = hd.group_lasso(DUMMIES, Y, 0.1, list("aaaabbb"), weights=[0, 0, 0, 3, 1, 1, 1])
    weights = {"site[west]": 3, "site": 0}
    for groups in ({"age": 1, "sex": 1, "site": 0}, ["a", "b", "b"]):
        for given in (weights, pd.Series(weights)):
            fit = hd.group_lasso(X, Y, 0.1, groups, weights=given).solve()
            assert fit.objective == pytest.approx(expected.solve().objective)
    problem = hd.lasso(X, Y, 0.01)
    assert problem[["sex", "age"]].shape == (3,)
    fit = problem.subject_to(problem["site"] == 0.25, problem["sex[f]"] == 1).solve()
    assert_allclose(fit.coef[[0, 1, 2, 3, 5]], [0.25, 0.25, 0.25, 0.25, 1], atol=1e-6)


@pytest.mark.parametrize("output", ["pandas", "numpy", "sparse"])
def test_formula_terms_are_groups(output):
    matrix = formulaic.model_matrix("site + poly(age, 2)", TEXT, output=output)
    values = matrix.toarray() if output == "sparse" else np.array(matrix)
    expected = hd.group_lasso(values, Y, 0.05, [0, 1, 1, 1, 2, 2]).solve()
    problem = hd.group_lasso(matrix, Y, 0.05)
    assert problem["poly(age, 2)"].shape == (2,)
    assert_allclose(problem.solve().predict(matrix), expected.predict(), atol=1e-4)


def test_invalid_cells_are_named():
    fit = hd.lasso(REORDERED, Y, 0.01).solve()
    with pytest.raises(ValueError, match=r"'site' of X has the unseen levels \['unused'\].*row r0"):
        fit.predict(TEXT.assign(site="unused"))
    for column in ("sex", "age"):
        incomplete = X.assign(**{column: X[column].mask(X.index == "r5")})
        for call in (fit.predict, lambda table: hd.lasso(table, Y)):
            with pytest.raises(ValueError, match=f"missing value.*row r5, column '{column}'"):
                call(incomplete)
    with pytest.raises(TypeError, match=r"'sex' of X holds.*astype\(\"category\"\)"):
        hd.lasso(TEXT.astype({"site": "category"}), Y)
    with pytest.raises(ValueError, match=r"sex\[f\]'\] repeat"):
        hd.lasso(X.assign(**{"sex[f]": 1.0}), Y)


def test_empty_rows_are_skipped():
    padded = X.reindex([*X.index, "empty"])
    fit = hd.group_lasso(padded, np.append(Y, np.nan), 0.05).solve()
    assert fit.objective == pytest.approx(hd.group_lasso(X, Y, 0.05).solve().objective)
    assert np.flatnonzero(np.isnan(fit.predict(padded))).tolist() == [80]


@pytest.mark.parametrize("standardize", [False, True])
def test_folds_may_lack_a_level(standardize):
    rare = X.assign(site=pd.Categorical(["rare", *TEXT.site[1:]]))
    result = hd.group_lasso(rare, Y, standardize=standardize).cross_validate(lams=[0.1, 0.01])
    assert np.isfinite(result.predict_out_of_fold()).all()
    estimator = GroupLasso(0.05, standardize=standardize, tol=1e-10)
    predicted = cross_val_predict(estimator, rare, Y, cv=4)
    fit = hd.group_lasso(rare[20:], Y[20:], 0.05, standardize=standardize).solve(tol=1e-10)
    assert predicted[0] == pytest.approx(DUMMIES[0, 4:] @ fit.coef[4:] + fit.intercept)


def test_estimators_encode_by_label():
    estimator = LogisticLassoCV(lams=[0.03, 0.01]).fit(X, Y > 0)
    assert estimator.coef_labels_ == LABELS
    expected = DUMMIES @ estimator.coef_[0] + estimator.intercept_
    assert_allclose(estimator.decision_function(REORDERED[["sex", "site", "age"]]), expected)
    with pytest.raises(ValueError, match=r"unseen levels \['moon'\]"):
        estimator.predict(TEXT.assign(site="moon"))


def test_sparse_encoding_matches_dense(monkeypatch):
    table = X.assign(batch=pd.Categorical(np.arange(80) % 25))
    expected = hd.group_lasso(table, Y, 0.02).solve(tol=1e-10).predict(table)
    monkeypatch.setattr(encoding, "MAX_DENSE_ENTRIES", 0)
    fit = hd.group_lasso(table, Y, 0.02).solve(tol=1e-10)
    assert fit.problem.data.design.sparse
    assert_allclose(fit.predict(table), expected, atol=1e-4)


def test_many_levels_need_little_memory():
    table = pd.DataFrame({"id": pd.Categorical(np.arange(60_000) % 30_000), "x": 1.0})
    tracemalloc.start()
    try:
        design, _ = encoding.encode_design(table)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert design.shape == (60_000, 30_001)
    assert peak_bytes < 100e6


def test_functional_regression_and_change_points_encode():
    curves = np.outer(Y, np.linspace(1, 2, 5))
    fit = hd.functional_regression(curves, Z=REORDERED, lam=0.05).solve()
    expected = hd.functional_regression(curves, Z=DUMMIES, lam=0.05).solve()
    assert_allclose(fit.predict(Z=TEXT[["sex", "age", "site"]]), expected.predict())
    segments = hd.regression_change_points(REORDERED, Y, 1.0, 50.0).solve()
    expected = hd.regression_change_points(DUMMIES, Y, 1.0, 50.0).solve()
    assert_allclose(segments.predict(TEXT), expected.predict(DUMMIES))


def test_debiased_lasso_estimates_contrasts():
    result = hd.debiased_lasso(X, Y)
    assert_allclose(result.coef, hd.least_squares(X, Y).solve().coef)
