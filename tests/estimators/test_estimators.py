import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn import clone, config_context, covariance, linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import hdcvx as hd
from hdcvx import estimators

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 5)), columns=list("abcde"))
Y = X["a"] - 2 * X["b"] + RNG.normal(size=80)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learn_conventions(name):
    estimator = getattr(estimators, name)()
    # The checks fit about a hundred times, and a concave fit solves the path down to its λ.
    if "lams" in estimator.get_params() and name not in ("LassoCV", "GraphicalLassoCV"):
        estimator.set_params(cv=2, lams=[0.1, 0.03] if "Slope" in name else [0.3, 0.1])
    elif "MCP" in name or "SCAD" in name:
        estimator.set_params(lam=0.2)
    results = estimator_checks.check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 30
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize(
    ("estimator", "sklearn_estimator"),
    [
        (estimators.Lasso(0.2), linear_model.Lasso(0.2, tol=1e-12)),
        (estimators.GroupLasso(0.2), linear_model.Lasso(0.2, tol=1e-12)),
        (
            estimators.ElasticNet(0.2, l1_ratio=0.3, fit_intercept=False),
            linear_model.ElasticNet(0.2, l1_ratio=0.3, fit_intercept=False, tol=1e-12),
        ),
    ],
)
def test_regressors_agree_with_scikit_learn(estimator, sklearn_estimator):
    np.testing.assert_allclose(
        estimator.fit(X, Y).predict(X), sklearn_estimator.fit(X, Y).predict(X), atol=1e-5
    )
    assert estimator.status_ == "optimal" and 0 <= estimator.gap_ <= 1e-6 * estimator.objective_


def test_classifier_agrees_with_scikit_learn():
    labels = np.where(Y > 0, "up", "down")
    estimator = estimators.LogisticLasso(0.05, l1_ratio=0.0).fit(X, labels)
    sklearn_estimator = linear_model.LogisticRegression(alpha=0.05 * 80, tol=1e-12).fit(X, labels)
    np.testing.assert_allclose(
        estimator.predict_proba(X), sklearn_estimator.predict_proba(X), atol=1e-5
    )
    assert estimator.predict(X).tolist() == sklearn_estimator.predict(X).tolist()


def test_covariance_agrees_with_scikit_learn():
    table = X.assign(y=Y)
    estimator = estimators.GraphicalLasso(0.1, penalize_diagonal=False, tol=1e-10).fit(table)
    sklearn_estimator = covariance.GraphicalLasso(0.1, tol=1e-9, enet_tol=1e-12, max_iter=1000).fit(
        table
    )
    np.testing.assert_allclose(estimator.precision_, sklearn_estimator.precision_, atol=1e-4)
    assert estimator.score(table) == pytest.approx(sklearn_estimator.score(table), rel=1e-5)
    np.testing.assert_allclose(
        estimator.mahalanobis(table), sklearn_estimator.mahalanobis(table), rtol=1e-3
    )


def test_constraints_hold_inside_a_grid_search():
    model = make_pipeline(StandardScaler(), estimators.Lasso(constraints=lambda b: cp.sum(b) == 0))
    search = GridSearchCV(model, {"lasso__lam": [0.05, 5.0]}, error_score="raise").fit(X, Y)
    coef = search.best_estimator_[-1].coef_
    assert search.best_params_ == {"lasso__lam": 0.05}
    assert abs(coef.sum()) < 1e-9 < coef[0]


def test_cv_form_follows_its_rule_and_groups():
    groups = np.arange(80) // 8
    result = hd.lasso(X, Y).cross_validate(GroupKFold(5), groups=groups)
    for rule, fit in [("min", result.best), ("1se", result.best_1se)]:
        model = estimators.LassoCV(cv=GroupKFold(5), rule=rule).fit(X, Y, groups=groups)
        assert model.lam_ == fit.lam
        np.testing.assert_array_equal(model.coef_, fit.coef)


def test_training_rows_are_not_stored():
    model = estimators.Lasso().fit(X, Y)
    assert len(pickle.dumps(model)) < X.size * 8 / 2


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (estimators.Lasso(constraints=[]), "constraints must be a function"),
        (estimators.Lasso(loss="logistic"), "use LogisticLasso"),
        (estimators.LassoCV(rule="best"), "rule is 'best'"),
        (estimators.LassoCV(lams=20), "not their number"),
    ],
)
def test_bad_parameters_are_named(estimator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(X, Y)


@pytest.mark.parametrize("index", [X.index[::-1], X.index + 100], ids=["permuted", "disjoint"])
@pytest.mark.parametrize("name", estimators.__all__)
def test_rows_are_paired_by_position(name, index):
    arrays = {"y": (Y > 0 if "Logistic" in name else Y).to_numpy()}
    if "Graphical" not in name:
        arrays["sample_weight"] = np.arange(80.0)
    groups = {"groups": np.arange(80) ** 2 % 13} if name.endswith("CV") else {}
    series = {key: pd.Series(value, index) for key, value in (arrays | groups).items()}
    expected = getattr(estimators, name)().fit(X, **arrays, **groups)
    model = getattr(estimators, name)().fit(X, **series)
    assert (model.lam_, model.objective_) == (expected.lam_, expected.objective_)
    assert model.score(X, **{key: series[key] for key in arrays}) == expected.score(X, **arrays)


@pytest.mark.parametrize("name", estimators.__all__)
def test_groups_for_an_outer_splitter_are_not_routed_to_fit(name):
    model = getattr(estimators, name)()
    y = Y > 0 if "Logistic" in name else Y
    groups = np.arange(80) // 8
    expected = cross_val_score(model, X, y, cv=list(GroupKFold(2).split(X, y, groups)))
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, X, y, cv=GroupKFold(2), params={"groups": groups})
    np.testing.assert_array_equal(scores, expected)


def test_groups_are_routed_to_an_inner_splitter_or_on_request():
    groups = np.arange(80) // 8
    with config_context(enable_metadata_routing=True):
        requesting = estimators.LassoCV().set_fit_request(groups=True)
        for model in (estimators.LassoCV(cv=GroupKFold(3)), requesting):
            expected = clone(model).fit(X, Y, groups=groups).scores_
            routed = make_pipeline(model).fit(X, Y, groups=groups)[-1].scores_
            np.testing.assert_array_equal(routed, expected)


@pytest.mark.parametrize("name", [name for name in estimators.__all__ if name.endswith("CV")])
def test_columns_in_very_different_units_are_accepted(name):
    y = Y > 0 if "Logistic" in name else Y
    expected = "stationary" if "MCP" in name or "SCAD" in name else "optimal"
    assert getattr(estimators, name)(cv=3).fit(X.assign(e=500 * X["e"]), y).status_ == expected


def test_columns_with_numbers_for_names_are_matched():
    table = X.set_axis(range(5), axis=1)
    for method in (
        estimators.Lasso().fit(table, Y).predict,
        estimators.GraphicalLasso().fit(table).score,
    ):
        np.testing.assert_allclose(method(table.iloc[:, ::-1]), method(table.to_numpy()))


@pytest.mark.parametrize("name", estimators.__all__)
def test_a_masked_entry_is_not_read_through_its_mask(name):
    masked = np.ma.array(X, mask=np.arange(400).reshape(80, 5) == 7)
    with pytest.raises(ValueError, match=r"missing value.*row 1, column 2"):
        getattr(estimators, name)().fit(masked, Y > 0 if "Logistic" in name else Y)


def test_a_failed_fit_resets_the_estimator():
    model = estimators.Lasso().fit(X, Y)
    reordered = X.iloc[:, ::-1]
    with pytest.raises(ValueError, match="y has 5 entries"):
        model.fit(reordered, Y[:5])
    with pytest.raises(NotFittedError):
        model.predict(reordered)


def test_labels_that_were_objects_are_scored_as_booleans():
    model = estimators.LogisticLasso().fit(X, (Y > 0).astype(object))
    assert model.score(X, Y > 0) > 0.8
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


def test_new_rows_of_a_covariance_model_are_checked_by_name():
    with pytest.raises(NotFittedError):
        estimators.GraphicalLasso().score(X)
    with pytest.raises(TypeError, match="column 'b'"):
        estimators.GraphicalLasso().fit(X).score(X.assign(b="text"))
