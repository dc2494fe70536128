"""A trend's predictions at new numbers and dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdcvx as hd


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_polynomial_is_reproduced_inside_and_outside(order):
    x = np.sort(np.random.default_rng(0).uniform(2, 9, 15))
    polynomial = np.polynomial.Polynomial([1, -2, 0.5, 0.1][: order + 1])
    y = pd.Series(polynomial(x), list("abcdefghijklmno"))
    fit = hd.trend_filter(y, 0.01, order=order, x=x).solve()
    new = np.array([11.0, 0.0, 4.321])
    assert_allclose(fit.predict(new), polynomial(new), rtol=1e-6)


def test_a_linear_trend_matches_interp_and_a_chain_keeps_its_last_level():
    y = np.random.default_rng(1).normal(size=30)
    new = np.linspace(0, 29, 77)
    fit = hd.trend_filter(y, 0.5).solve()
    assert_allclose(fit.predict(new), np.interp(new, np.arange(30), fit.coef), atol=1e-12)
    steps = hd.fused_lasso(y, 0.1).solve()
    assert_allclose(steps.predict([-3, 4, 4.9, 99]), steps.coef[[0, 4, 4, 29]])
    assert steps.predict(4) == steps.coef[4]


@pytest.mark.parametrize(
    "index",
    [
        *(pd.date_range("2020-01-15", periods=30, freq=freq) for freq in ("D", "B", "ME", "QS")),
        pd.date_range("2020-03-15", periods=30, freq="D", tz="Europe/Paris"),
        pd.date_range("2020-03-28 12:00", periods=30, freq="h", tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=30, freq="Q"),
        pd.timedelta_range(0, periods=30, freq="90min"),
    ],
)
def test_dates_follow_the_calendar_of_the_fit(index):
    known = np.delete(np.arange(3, 24), 7)
    fit = hd.trend_filter(pd.Series(2.0 * known, index[known]), 1.0).solve()
    assert_allclose(fit.predict(index), 2.0 * np.arange(30), atol=1e-8)


def test_repeated_dates_are_one_position():
    dates = pd.to_datetime(["2021-01-03", "2021-01-01", "2021-01-02", "2021-01-01"])
    fit = hd.trend_filter(pd.Series([3.0, 0.5, 2.0, 1.5], dates), 1.0).solve()
    assert fit.predict("2021-01-05") == pytest.approx(5.0, abs=1e-4)


def test_bad_positions_are_named():
    dated = hd.trend_filter(pd.Series([1.0, 2, 4], pd.date_range("2020", periods=3)), 1).solve()
    with pytest.raises(TypeError, match="x holds numbers"):
        dated.predict([1, 2])
    with pytest.raises(ValueError, match="missing date"):
        dated.predict([pd.Timestamp("2020"), pd.NaT])
    with pytest.raises(ValueError, match="x"):
        hd.trend_filter([1.0, 2, 4], 1).solve().predict([np.nan])
    with pytest.raises(TypeError, match="chain or a trend"):
        hd.fused_lasso(np.eye(3), 1).solve().predict([1])
