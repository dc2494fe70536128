"""`scoring=` and out-of-fold predictions, checked against loops over the folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score

import hdcvx as hd
from hdcvx.estimators import Lasso, LogisticLasso

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 8))
ETA = X[:, 0] - X[:, 1]
Y = ETA + RNG.normal(size=90)
LABELS = np.where(Y > 0.5, "yes", "no")
WEIGHTS = RNG.integers(0, 4, 90)
LAMS = [0.02, 0.3, 0.1]
FOLDS = list(KFold(3).split(X))
OPTIONS = {"cv": FOLDS, "lams": LAMS, "tol": 1e-11}


@pytest.mark.parametrize("name", ["roc_auc", "accuracy", "f1", "neg_log_loss", "r2"])
def test_named_scorers_match_scikit_learn(name):
    problem = hd.lasso(X, Y) if name == "r2" else hd.lasso(X, LABELS, loss="logistic")
    kind, y = (Lasso, Y) if name == "r2" else (LogisticLasso, LABELS == "yes")
    result = problem.cross_validate(scoring=name, **OPTIONS)
    expected = [cross_val_score(kind(lam, tol=1e-11), X, y, cv=FOLDS, scoring=name) for lam in LAMS]
    assert_allclose(result.fold_scores.T, expected, atol=1e-5)
    assert result.scores[LAMS.index(result.lam)] == result.scores.max()


def test_negated_loss_gives_the_default_choices_on_an_extended_grid():
    problem = hd.elastic_net(X, ETA + 1e-5 * Y)
    grid = {"l1_ratio": [0.5, 1.0]}
    expected = problem.cross_validate(3, grid=grid)
    result = problem.cross_validate(3, grid=grid, scoring=lambda y, p: -np.mean((y - p) ** 2))
    assert len(result.lams) == len(expected.lams) > len(problem.path().lams)
    assert (result.lam, result.lam_1se) == (expected.lam, expected.lam_1se)
    assert result.settings == expected.settings
    assert_allclose(result.to_frame()["score"], -expected.scores, rtol=1e-5)
    assert "maximum" in str(result)
    assert result.plot().get_ylabel().startswith("held-out score")


def test_scorers_receive_weights_and_offsets():
    offset = X[:, 7] / 2
    counts = np.random.default_rng(1).poisson(np.exp(ETA / 2 + offset))
    problem = hd.lasso(X, counts, loss="poisson", offset=offset, sample_weight=WEIGHTS)
    scorer = metrics.make_scorer(metrics.mean_poisson_deviance, greater_is_better=False)
    result = problem.cross_validate(scoring=scorer, **OPTIONS)
    assert_allclose(result.scores, -2 * problem.cross_validate(**OPTIONS).scores)
    with pytest.warns(UserWarning, match="no parameter sample_weight"):
        problem.cross_validate(scoring=lambda estimator, X, y: 0.0, **OPTIONS)


def test_multinomial_scores_and_predictions():
    y = pd.Series(np.array(["a", "b", "c"])[np.digitize(Y, [-0.5, 0.7])])
    result = hd.lasso(X, y, loss="multinomial").cross_validate(scoring="neg_log_loss", **OPTIONS)
    predictions = result.predict_out_of_fold()
    assert predictions.columns.tolist() == ["a", "b", "c"]
    assert -metrics.log_loss(y, predictions) == pytest.approx(result.scores.max(), rel=1e-4)


def test_c_index_counts_concordant_pairs():
    times, events = np.exp(-Y), WEIGHTS > 0
    y = np.column_stack([times, events])
    result = hd.lasso(X, y, loss="cox").cross_validate(3, [0.05], scoring="c_index")
    risks = result.predict_out_of_fold()
    for score, (_, test) in zip(result.fold_scores[:, 0], result.folds, strict=True):
        pairs = [(i, j) for i in test for j in test if events[i] and times[i] < times[j]]
        assert score == pytest.approx(np.mean([risks[i] > risks[j] for i, j in pairs]))
    assert np.ptp([events[test].sum() for _, test in result.folds]) <= 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_undefined_scores_are_never_chosen():
    result = hd.lasso(X, Y).cross_validate(
        lams=[9, 0.1], scoring=lambda y, p: np.corrcoef(y, p - p[0])[0, 1]
    )
    assert result.lam == result.lam_1se == 0.1


@pytest.mark.parametrize(
    ("scoring", "error_type", "message"),
    [
        ("auc", ValueError, "get_scorer_names.*roc_auc"),
        ("c_index", ValueError, "needs loss='cox'"),
        (metrics.mean_squared_error, ValueError, "smaller is better"),
        (["r2"], TypeError, "one scorer's name"),
        (lambda y: 0.0, TypeError, r"\(y, prediction\)"),
        (lambda y, prediction: y, TypeError, "return one number"),
        (lambda y, prediction: np.nan, ValueError, "NaN on some fold"),
    ],
)
def test_invalid_scoring_is_refused(scoring, error_type, message):
    with pytest.raises(error_type, match=message):
        hd.lasso(X, Y).cross_validate(scoring=scoring, **OPTIONS)


def test_out_of_fold_predictions_are_labeled():
    y = pd.Series(Y, index=[f"r{i}" for i in range(90)])
    result = hd.lasso(X, y).cross_validate(TimeSeriesSplit(2), LAMS, tol=1e-11)
    predictions = pickle.loads(pickle.dumps(result)).predict_out_of_fold(0.3)
    assert predictions.index.equals(y.index)
    assert predictions[:30].isna().all()
    expected = hd.lasso(X[:60], Y[:60], 0.3).solve(tol=1e-11).predict(X[60:])
    assert_allclose(predictions[60:], expected, atol=1e-5)
    with pytest.raises(ValueError, match="not a regression"):
        hd.fused_lasso(Y).cross_validate(lams=[1.0]).predict_out_of_fold()


def test_groups_of_a_rare_class_are_spread_over_the_folds():
    groups = np.arange(90) // 3
    problem = hd.lasso(X, groups < 5, loss="logistic")
    result = problem.cross_validate(5, [0.1], groups=groups, scoring="roc_auc")
    assert_array_equal([np.sum(groups[test] < 5) for _, test in result.folds], 3)


def test_composed_regression_is_scored_with_the_training_intercept():
    y = Y + np.arange(90) / 10
    composed = hd.Problem(hd.losses.Regression(X, y).compose(np.eye(8)), hd.penalties.L1())
    expected = hd.lasso(X, y).cross_validate(TimeSeriesSplit(3), LAMS, tol=1e-9)
    result = composed.cross_validate(TimeSeriesSplit(3), LAMS, tol=1e-9)
    assert_allclose(result.scores, expected.scores, rtol=1e-4)
