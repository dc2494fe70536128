"""`grid=` over keywords and cvxpy parameters."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6))
Y = X @ [2, 2, 0, 0, -1, 0] + RNG.normal(size=40)
LAMS = [0.5, 0.1]


def test_keywords_and_parameters_match_separate_searches():
    radius = cp.Parameter(nonneg=True, value=7.0, name="radius")
    problem = hd.elastic_net(X, Y, weights=np.arange(1.0, 7.0))
    problem = problem.subject_to(problem.variable <= radius)
    result = problem.cross_validate(3, LAMS, grid={radius: [0.5, 3], "l1_ratio": [0.2, 1]})
    scores = {}
    for bound in (0.5, 3):
        for ratio in (0.2, 1):
            other = hd.elastic_net(X, Y, l1_ratio=ratio, weights=np.arange(1.0, 7.0))
            scores[bound, ratio] = other.subject_to(other.variable <= bound).cross_validate(3, LAMS)
    bound, ratio = min(scores, key=lambda key: scores[key].scores.min())
    assert result.settings == {radius: bound, "l1_ratio": ratio}
    assert result.scores == pytest.approx(scores[bound, ratio].scores, rel=1e-5)
    assert result.best_1se.coef == pytest.approx(scores[bound, ratio].best_1se.coef, abs=1e-4)
    assert radius.value == 7.0
    assert problem.penalty.l1_ratio == 0.5
    assert f"radius = {bound}" in str(pickle.loads(pickle.dumps(result)))


def test_a_parameter_needs_no_value():
    weight = cp.Parameter(nonneg=True)
    problem = hd.lasso(X, Y)
    problem = problem.plus(weight * cp.sum_squares(problem.variable))
    assert problem.cross_validate(3, LAMS, grid={weight: [100, 0]}).settings == {weight: 0}
    assert problem.select("bic", LAMS, grid={weight: [100, 0]}).settings == {weight: 0}
    assert weight.value is None


def test_a_loss_setting_is_scored_by_the_problems_own_loss():
    fold = np.arange(30), np.arange(30, 40)
    problem = hd.lasso(X, Y, loss=hd.losses.Huber(1.0))
    result = problem.cross_validate([fold], [0.05], grid={"delta": [0.01, 2.0]})
    fit = hd.lasso(X[:30], Y[:30], 0.05, loss=hd.losses.Huber(2.0)).solve()
    assert result.settings == {"delta": 2.0}
    expected = cp.huber(Y[30:] - fit.predict(X[30:]), 1.0).value.mean() / 2
    assert result.scores == pytest.approx([expected], rel=1e-3)
    with pytest.raises(ValueError, match="changes the loss"):
        problem.select(grid={"delta": [1, 2]})


def test_keywords_of_a_users_penalty_in_a_sum():
    class Ridge(hd.penalties.Penalty):
        def __init__(self, strength):
            self.strength = strength

        def cvxpy(self, coef):
            return self.strength * cp.sum_squares(coef)

    problem = hd.Problem(hd.losses.Regression(X, Y), hd.penalties.L1() + Ridge(1.0))
    result = problem.cross_validate(3, LAMS, grid={"strength": [50.0, 0.05]})
    expected = hd.elastic_net(X, Y, l1_ratio=1 / 1.1).cross_validate(3, 1.1 * np.array(LAMS))
    assert result.settings == {"strength": 0.05}
    assert result.scores == pytest.approx(expected.scores, rel=1e-3)


def test_the_order_of_a_trend_filter():
    y = np.abs(np.arange(60) - 30.0) + 0.3 * np.random.default_rng(0).normal(size=60)
    result = hd.trend_filter(y, order=0).cross_validate(2, [3.0], grid={"order": [0, 1]})
    assert result.settings == {"order": 1}
    assert result.scores == pytest.approx(
        hd.trend_filter(y, order=1).cross_validate(2, [3.0]).scores
    )


def test_folds_of_a_users_data_term_keep_the_grids_parameter_value():
    shift = cp.Parameter(value=0.0)

    class Location(hd.losses.DataFit):
        shape = (1,)

        def __init__(self, y):
            self.y = y

        def cvxpy(self, coef):
            return cp.sum_squares(self.y + shift - coef[0])

        def get_sample_count(self):
            return len(self.y)

        def select_samples(self, indices):
            return Location(self.y[indices])

        def score_samples(self, coef, indices):
            return (self.y[indices] - coef[0]) ** 2

    problem = hd.Problem(Location(Y), hd.penalties.L1())
    result = problem.cross_validate([(np.arange(30), np.arange(30, 40))], [0.0], grid={shift: [5]})
    assert result.scores == pytest.approx([np.mean((Y[30:] - Y[:30].mean() - 5) ** 2)], rel=1e-4)


@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        ({"l1ratio": [1]}, ValueError, "'l1ratio'.*l1_ratio"),
        ({"l1_ratio": []}, ValueError, "l1_ratio has no values"),
        ({"l1_ratio": [0.5, 2]}, ValueError, "l1_ratio"),
        ({cp.Parameter(name="unused"): [1]}, ValueError, "unused"),
        ({3: [1]}, TypeError, "the key 3"),
        ([0.1, 1], TypeError, "lams"),
    ],
)
def test_an_invalid_grid_is_refused(grid, error, message):
    with pytest.raises(error, match=message):
        hd.elastic_net(X, Y).cross_validate(grid=grid)
