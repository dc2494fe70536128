"""The choice of λ in correlated and in white noise."""

import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.datasets import macrodata

import hdcvx as hd
from hdcvx.families.fused.serial_correlation import SerialNoise

STEPS = np.repeat([0.0, 3, 1, 4, 0, 2], 50)


def simulate_noise(correlation, seed):
    innovations = np.random.default_rng(seed).normal(size=STEPS.size)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)


def make_interleaved_folds():
    labels = np.r_[-1, np.arange(STEPS.size - 2) % 5, -1]
    return [(labels != k, labels == k) for k in range(5)]


def test_gdp_gets_few_knots():
    problem = hd.trend_filter(macrodata.load_pandas().data["realgdp"])
    for result in (problem.cross_validate(), problem.select("bic")):
        assert 2 <= len(result.best.change_points) <= 30


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_steps_in_correlated_noise_are_not_overfitted(loss):
    y = STEPS + simulate_noise(0.7, 0)
    problem = hd.fused_lasso(y, loss=loss)
    for result in (problem.cross_validate(), problem.select("aic")):
        assert np.mean((result.best.coef - STEPS) ** 2) < 0.5 * np.mean((y - STEPS) ** 2)
        assert 5 <= len(result.best.change_points) < 50


def test_white_noise_scores_are_the_held_out_error():
    y = STEPS + simulate_noise(0.0, 1)
    errors = np.full(y.size, np.nan)
    for train, test in make_interleaved_folds():
        fit = hd.fused_lasso(np.where(train, y, np.nan), 3.0 * train.mean()).solve()
        errors[test] = (y - fit.coef)[test] ** 2
    scores = hd.fused_lasso(y).cross_validate(lams=[3.0]).scores
    assert scores[0] == pytest.approx(np.nanmean(errors))


def test_effective_df_is_the_trace_of_projection_times_correlation():
    basis = np.repeat(np.eye(3), [4, 1, 7], axis=0)
    correlations = 0.6 ** np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
    expected = np.trace(basis @ np.linalg.pinv(basis) @ correlations)
    noise = SerialNoise(0.6, 1.0, np.zeros(12))
    assert noise.count_effective_df(np.array([4, 5]), 12, 0) == pytest.approx(expected)
