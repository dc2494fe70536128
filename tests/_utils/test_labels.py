"""MultiIndex levels, calendar indexes, unused columns and the ranking in plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import hdcvx as hd
from hdcvx._utils.inputs import align_columns

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(36, 4)), columns=list("abcd"))
Y = 3 * X["a"] - 2 * X["b"] + 0.1 * RNG.normal(size=36)
WALK = RNG.normal(size=40).cumsum()


@pytest.mark.parametrize("names", [["site", "visit"], ["site", None]])
def test_row_levels_are_matched_by_name(names):
    index = pd.MultiIndex.from_product([range(6), range(6)], names=names)
    weights = np.arange(36.0)
    expected = hd.lasso(X.to_numpy(), Y.to_numpy(), 0.1, sample_weight=weights).solve().coef
    # Once sorted, the swapped index has the same tuples as X's, with another meaning.
    y, swapped = (pd.Series(np.array(v), index).swaplevel().sort_index() for v in (Y, weights))
    fit = hd.lasso(X.set_axis(index), y, 0.1, sample_weight=swapped).solve()
    np.testing.assert_allclose(fit.coef, expected)


def test_column_levels_are_matched_by_name():
    columns = pd.MultiIndex.from_product([range(2), range(2)], names=["sensor", "lag"])
    table = X.set_axis(columns, axis=1)
    weights = pd.Series([1, np.inf, 1, 1], columns).swaplevel().sort_index()
    fit = hd.lasso(table, Y, 1e-3, weights=weights).solve()
    assert fit.support.tolist() == [0, 2, 3]
    swapped = table.swaplevel(axis=1).sort_index(axis=1)
    np.testing.assert_allclose(fit.predict(swapped), fit.predict())
    assert fit.predict(swapped.iloc[3]) == pytest.approx(fit.predict()[3])
    assert fit.to_frame().index.tolist() == columns.tolist()


@pytest.mark.parametrize("convert", [dict, pd.Series])
def test_default_fills_unnamed_columns_and_unknown_names_are_refused(convert):
    assert align_columns(convert({"b": 0}), "weights", ("a", "b", "c"), default=1) == [1, 0, 1]
    with pytest.raises(ValueError, match=r"weights names \['B'\]"):
        align_columns(convert({"B": 0}), "weights", ("a", "b", "c"), default=1)


CALENDARS = {
    frequency: pd.date_range("2019-01-01", periods=40, freq=frequency)
    for frequency in ["MS", "ME", "2MS", "BMS", "BME", "QS", "QE", "YS", "YE", "B", "W"]
} | {
    "day 30": pd.DatetimeIndex(
        [pd.Timestamp("2019-01-30") + pd.DateOffset(months=k) for k in range(40)]
    ),
    "daylight saving": pd.date_range("2021-03-01", periods=40, tz="Europe/Paris"),
    "zoned months": pd.date_range("2021-03-01", periods=40, freq="MS", tz="Asia/Tokyo"),
    "zoned hours": pd.date_range("2021-03-27", periods=40, freq="h", tz="Europe/Paris"),
}


@pytest.mark.parametrize("dropped", [[], [3, 17, 18]])
@pytest.mark.parametrize("calendar", CALENDARS)
def test_calendar_dates_are_counted_in_their_own_steps(calendar, dropped):
    steps = np.delete(np.arange(40), dropped)
    dates, y = pd.DatetimeIndex(CALENDARS[calendar][steps], freq=None), WALK[steps]
    expected = hd.trend_filter(y, 2.0, x=steps).solve().coef
    np.testing.assert_allclose(hd.trend_filter(pd.Series(y, dates), 2.0).solve().coef, expected)
    for x in (list(dates), pl.Series(dates)):
        np.testing.assert_allclose(hd.trend_filter(y, 2.0, x=x).solve().coef, expected)


@pytest.mark.parametrize("frequency", ["SMS", "bh", "WOM-3FRI"])
def test_an_index_with_a_frequency_is_evenly_spaced(frequency):
    y = pd.Series(WALK, pd.date_range("2019-01-01", periods=40, freq=frequency))
    expected = hd.trend_filter(WALK, 2.0).solve().coef
    np.testing.assert_allclose(hd.trend_filter(y, 2.0).solve().coef, expected)


@pytest.mark.parametrize("days", [[0, 1, 2, 9, 15, 17, 24, 30], [0, 40, 75, 100, 130, 170, 200]])
def test_irregular_dates_keep_their_elapsed_time(days):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")
    line = pd.Series(days, dates)
    np.testing.assert_allclose(hd.trend_filter(line, 100.0).solve().coef, days, atol=1e-8)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, np.array, scipy.sparse.csr_array])
def test_predict_accepts_nan_only_in_an_unused_column(convert):
    fit = hd.lasso(X, Y, 0.5).solve()
    assert fit.support.tolist() == [0, 1]
    np.testing.assert_allclose(fit.predict(convert(X.assign(c=np.nan))), fit.predict())
    with pytest.raises(ValueError, match="NaN"):
        fit.predict(convert(X.assign(b=X["b"].mask(X.index == 2))))


@pytest.mark.parametrize(("standardize", "expected"), [(True, ["a", "b"]), (False, ["b", "a"])])
def test_plots_rank_by_standardised_size_under_standardize(standardize, expected):
    problem = hd.lasso(X.assign(a=20 * X["a"]), Y, 0.5, standardize=standardize)
    bars = problem.solve().plot().get_yticklabels()
    curves = problem.path([1.0, 0.5]).plot().get_legend().get_texts()
    plt.close("all")
    assert [text.get_text() for text in bars] == expected
    assert [text.get_text() for text in curves] == expected


@pytest.mark.parametrize("factory", [hd.graphical_lasso, hd.neighborhood_selection])
def test_graph_paths_rank_edges_alike_in_any_units(factory):
    table = X.assign(y=Y)
    legends = []
    for units in (1.0, [1000.0, 1.0, 0.01, 1.0, 1.0]):
        ax = factory(table * units, standardize=True).path([0.3, 0.1]).plot()
        legends.append([text.get_text() for text in ax.get_legend().get_texts()])
    plt.close("all")
    assert legends[0] == legends[1] != []
