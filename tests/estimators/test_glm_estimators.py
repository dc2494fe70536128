"""The estimators with log links, the hinge loss and offsets."""

import numpy as np
import pytest
import sklearn
from sklearn import linear_model, svm
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import hdcvx as hd
from hdcvx import estimators

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4))
OFFSET = RNG.normal(size=80)
AMOUNTS = RNG.gamma(2.0, np.exp(X[:, 0] / 2 + OFFSET))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        estimators.Lasso(loss="gamma"),
        estimators.ElasticNet(loss="tweedie"),
        estimators.Lasso(loss="negative_binomial"),
        estimators.LogisticLasso(loss="hinge", l1_ratio=0.5),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    assert sum(result["status"] == "passed" for result in check_estimator(estimator)) > 30


@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", 1.5)])
def test_ridge_matches_scikit_learn(loss, power):
    fit = estimators.ElasticNet(0.1, l1_ratio=0, loss=loss).fit(X, AMOUNTS)
    expected = linear_model.TweedieRegressor(power=power, alpha=0.1, tol=1e-10).fit(X, AMOUNTS)
    assert fit.predict(X) == pytest.approx(expected.predict(X), rel=1e-4)


def test_hinge_matches_a_support_vector_machine():
    labels = AMOUNTS > 2
    fit = estimators.LogisticLasso(0.1, l1_ratio=0, loss="hinge").fit(X, labels)
    expected = svm.SVC(C=1 / (0.1 * len(X)), kernel="linear", tol=1e-9).fit(X, labels)
    assert fit.coef_ == pytest.approx(expected.coef_, abs=1e-3)
    assert not hasattr(fit, "predict_proba")


@pytest.mark.parametrize(("loss", "y"), [("gamma", AMOUNTS), ("logistic", AMOUNTS / (1 + AMOUNTS))])
def test_offset_reaches_the_fit_and_is_required_to_predict(loss, y):
    fit = estimators.Lasso(0.02, loss=loss).fit(X, y, offset=OFFSET)
    expected = hd.lasso(X, y, 0.02, loss=loss, offset=OFFSET).solve().predict()
    assert fit.predict(X, offset=OFFSET) == pytest.approx(expected)
    with pytest.raises(ValueError, match="the fit has an offset"):
        fit.predict(X)


def test_offset_is_routed_to_fit_and_score():
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimators.Lasso(loss="gamma").set_fit_request(offset=True)
        model.set_score_request(offset=True)
        scores = cross_val_score(model, X, AMOUNTS, cv=2, params={"offset": OFFSET})
    fit = model.fit(X[40:], AMOUNTS[40:], offset=OFFSET[40:])
    assert scores[0] == pytest.approx(fit.score(X[:40], AMOUNTS[:40], offset=OFFSET[:40]))
