import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import hdcvx as hd

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 3)), columns=list("abc"))
Y = X["a"] + RNG.normal(size=40)
WITH_EMPTY_ROW = [99, *range(40)]


def test_an_empty_row_lacks_its_weight_and_its_class():
    def fitted(table):
        options = {"loss": "logistic", "sample_weight": table["w"]}
        return hd.lasso(table[list("abc")], table["y"], 0.02, **options).solve()

    table = X.assign(y=np.where(Y > 0, "up", "down"), w=np.arange(40))
    np.testing.assert_allclose(fitted(table.reindex(WITH_EMPTY_ROW)).coef, fitted(table).coef)


def test_an_empty_row_has_no_prediction():
    table = X.assign(y=np.where(Y > 0, "up", "down")).reindex(WITH_EMPTY_ROW)
    fit = hd.lasso(table[list("abc")], table["y"], 0.02, loss="logistic").solve()
    empty = table["y"].isna().to_numpy()
    for rows in (None, table):
        np.testing.assert_array_equal(np.isnan(fit.predict(rows)), empty)
        np.testing.assert_allclose(fit.predict(rows)[~empty], fit.predict(X))
        assert list(fit.predict_class(rows)[empty]) == [None]
    with pytest.raises(ValueError, match="column 'a'"):
        fit.predict(X.assign(a=np.nan))


def test_a_count_is_not_taken_for_a_grid():
    for call in (hd.lasso(X, Y).path, hd.lasso(X, Y).cross_validate):
        with pytest.raises(TypeError, match="not their number"):
            call(lams=50)


def test_repeating_the_folds_does_not_shrink_the_standard_error():
    folds = list(KFold(4).split(X))
    once, thrice = (hd.lasso(X, Y).cross_validate(folds * times) for times in (1, 3))
    np.testing.assert_allclose(thrice.std_errors, once.std_errors)


def test_a_score_with_no_minimum_is_truncated_with_a_warning():
    problem = hd.lasso(X[["a"]] + 5 * np.sign(X[["a"]]), X["a"] > 0, loss="logistic")
    with pytest.warns(UserWarning, match="separable"):
        assert problem.cross_validate().lam > 1e-6 * problem.lam_max


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hd.lasso(X, Y).cross_validate(KFold), "pass an instance"),
        (lambda: hd.lasso(X, Y, intercept="False"), "intercept is 'False'"),
        (lambda: hd.lasso(X, Y, standardize="no"), "standardize is 'no'"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()
