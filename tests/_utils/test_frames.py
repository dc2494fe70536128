import datetime
import io
from decimal import Decimal

import formulaic
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hdcvx as hd
from hdcvx._utils.inputs import as_array

NAMES = ["age", "dose", "smoker", "visits"]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": RNG.integers(20, 70, 30),
        "dose": RNG.normal(5, 2, 30).round(2),
        "smoker": RNG.random(30) < 0.5,
        "visits": RNG.integers(0, 9, 30),
    },
    index=pd.date_range("2024-01-01", periods=30, name="date"),
)
LEVEL = (0.1 * TABLE["age"] + TABLE["dose"] + np.repeat([0, 20], 15)).rename("level")
CURVES = RNG.normal(size=(30, 5)) + TABLE[["dose"]].to_numpy()

ROW_FAMILIES = {
    "lasso": lambda X, y: hd.lasso(X, y, 0.1),
    "elastic net": lambda X, y: hd.elastic_net(X, y, 0.1, standardize=True),
    "group lasso": lambda X, y: hd.group_lasso(X, y, 0.1, [0, 0, 1, 1]),
    "least squares": lambda X, y: hd.least_squares(X, y),
    "Dantzig": lambda X, y: hd.dantzig_selector(X, y, 0.1),
    "best subset": lambda X, y: hd.best_subset(X, y, 0.1),
    "fused regression": lambda X, y: hd.fused_lasso(y, 1.0, X=X),
    "graph": lambda X, y: hd.graphical_lasso(X, 0.05, standardize=True),
    "nodes": lambda X, y: hd.neighborhood_selection(X, 0.05),
}
FAMILIES = ROW_FAMILIES | {
    "fused": lambda X, y: hd.fused_lasso(y, 5.0),
    "trend": lambda X, y: hd.trend_filter(y, 5.0),
    "Potts": lambda X, y: hd.potts(y, 50.0),
    "Potts of columns": lambda X, y: hd.potts(X, 500.0),
    "segments": lambda X, y: hd.regression_change_points(X, y, 0.5, 200.0, min_size=8),
    "completion": lambda X, y: hd.matrix_completion(X, 5.0),
    "functional": lambda X, y: hd.functional_regression(CURVES, None, X, 1.0),
}
REGRESSIONS = [name for name in ROW_FAMILIES if name not in ("graph", "nodes")]


def convert_to_polars(X):
    return pl.DataFrame({name: X[name].tolist() for name in X})


def convert_to_arrow(X):
    return pa.Table.from_pandas(X, preserve_index=False)


def convert_to_formulaic(X):
    return formulaic.ModelMatrix(X)


class FrameSubclass(pd.DataFrame):
    pass


class ArrowStream:
    """A table that offers only the Arrow PyCapsule protocol."""

    def __init__(self, X):
        self.table = convert_to_arrow(X)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


CONVERTERS = [convert_to_polars, convert_to_arrow, convert_to_formulaic, FrameSubclass, ArrowStream]
AS_DECIMALS = TABLE.astype(float).map(Decimal).assign(smoker=TABLE["smoker"])
TWO_LEVELS = pd.MultiIndex.from_product([range(15), ["am", "pm"]])
FORMS = {
    "pandas": (TABLE, LEVEL),
    "nullable": (TABLE.convert_dtypes(), LEVEL.convert_dtypes()),
    "objects": (TABLE.astype(object), LEVEL.astype(object)),
    "decimals": (AS_DECIMALS, LEVEL.map(Decimal)),
    "decimal rows": (AS_DECIMALS.to_numpy().tolist(), LEVEL.map(Decimal).tolist()),
    "one column of y": (TABLE, LEVEL.to_frame()),
    "two levels": (TABLE.set_axis(TWO_LEVELS), LEVEL.set_axis(TWO_LEVELS)),
    "time zone": (TABLE.tz_localize("Asia/Tokyo"), LEVEL.tz_localize("Asia/Tokyo")),
    "periods": (TABLE.to_period(), LEVEL.to_period()),
    "polars": (convert_to_polars(TABLE), pl.Series(LEVEL.tolist())),
    "Arrow": (convert_to_arrow(TABLE), pa.chunked_array([LEVEL.to_numpy()])),
    "Arrow batch": (convert_to_arrow(TABLE).to_batches()[0], pa.array(LEVEL)),
    "Arrow stream": (ArrowStream(TABLE), ArrowStream(LEVEL.to_frame())),
    "formulaic": (convert_to_formulaic(TABLE), convert_to_formulaic(LEVEL.to_frame())),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FAMILIES)
def test_tables_give_the_result_of_their_numbers(name, form):
    expected = FAMILIES[name](TABLE.to_numpy(float), LEVEL.to_numpy()).solve()
    fit = FAMILIES[name](*FORMS[form]).solve()
    assert fit.objective == pytest.approx(expected.objective, rel=2e-6)
    np.testing.assert_allclose(fit.coef.squeeze(), expected.coef, atol=1e-3)
    assert len(fit.to_frame()) == len(expected.to_frame())


@pytest.mark.parametrize(
    "form", ["pandas", "polars", "Arrow", "Arrow batch", "Arrow stream", "formulaic"]
)
def test_results_carry_column_names(form):
    def table(name):
        return FAMILIES[name](*FORMS[form]).solve().to_frame()

    for name in ("lasso", "elastic net", "group lasso", "least squares", "Dantzig"):
        assert table(name).index.tolist() == NAMES
    for name in ("graph", "nodes"):
        assert set() < {*table(name)["source"], *table(name)["target"]} <= set(NAMES)
    for name in ("functional", "completion", "Potts of columns"):
        assert table(name).columns.tolist()[-4:] == NAMES
    assert hd.lasso(*FORMS[form]).path().to_frame().columns.tolist() == NAMES
    assert hd.debiased_lasso(*FORMS[form]).to_frame().index.tolist() == NAMES


@pytest.mark.parametrize("factory", [hd.potts, hd.fused_lasso])
def test_segments_carry_dates_across_gaps(factory):
    y = pd.Series(np.repeat([0.0, 9.0], 15), TABLE.index)
    y.iloc[[3, 15, 16]] = np.nan
    for series in (y, y.dropna()):
        starts = factory(series, 1.0).solve().segments()["start"]
        assert starts.tolist() == [TABLE.index[0], TABLE.index[17]]


@pytest.mark.parametrize("name", [*REGRESSIONS, "segments"])
def test_rows_are_aligned_or_refused(name):
    expected = FAMILIES[name](TABLE, LEVEL).solve().coef
    np.testing.assert_allclose(FAMILIES[name](TABLE, LEVEL[::-1]).solve().coef, expected)
    with pytest.raises(ValueError, match="different indexes"):
        FAMILIES[name](TABLE, LEVEL.reset_index(drop=True))


@pytest.mark.parametrize("name", ROW_FAMILIES)
def test_predict_matches_columns_by_name(name):
    fit = FAMILIES[name](TABLE, LEVEL).solve()
    expected = fit.predict(TABLE.to_numpy(float))
    shuffled = TABLE[NAMES[::-1]].assign(note="text")
    np.testing.assert_allclose(fit.predict(shuffled), expected)
    for convert in CONVERTERS:
        np.testing.assert_allclose(fit.predict(convert(shuffled)), expected)
    with pytest.raises(ValueError, match="dose"):
        fit.predict(TABLE.drop(columns="dose"))


def test_predict_matches_one_row_by_name():
    fit = hd.lasso(TABLE, LEVEL, 0.1).solve()
    assert fit.predict(TABLE[NAMES[::-1]].iloc[4]) == pytest.approx(fit.predict(TABLE)[4])
    with pytest.raises(ValueError, match=r"lacks the columns \['age'\], and has \[' age'\]"):
        fit.predict(TABLE.rename(columns={"age": " age"}))


def test_a_fit_to_one_column_takes_that_column_and_no_other():
    fit = hd.lasso(TABLE[["age"]], LEVEL, 0.1).solve()
    np.testing.assert_allclose(fit.predict(TABLE["age"]), fit.predict())
    assert fit.predict(TABLE.iloc[4]) == pytest.approx(fit.predict()[4])
    with pytest.raises(ValueError, match="lacks the columns"):
        fit.predict(TABLE["dose"][:1])


@pytest.mark.parametrize("convert", [pd.DataFrame, convert_to_polars, convert_to_arrow])
@pytest.mark.parametrize("name", [*ROW_FAMILIES, "Potts of columns", "completion", "functional"])
def test_text_is_named_with_its_first_invalid_cell(name, convert):
    X = TABLE.assign(dose=["1.5"] * 7 + ["#DIV/0!"] + ["2"] * 22)
    with pytest.raises(TypeError, match=r"column 'dose'.*'#DIV/0!' in row (7|2024-01-08)"):
        FAMILIES[name](convert(X), LEVEL.to_numpy())


@pytest.mark.parametrize("name", [*ROW_FAMILIES, "segments", "functional"])
def test_a_missing_value_is_named(name):
    X = TABLE.convert_dtypes()
    X.iloc[7, 3] = pd.NA
    with pytest.raises(ValueError, match=r"missing value.*2024-01-08.*'visits'"):
        FAMILIES[name](X, LEVEL)


@pytest.mark.parametrize("name", [*ROW_FAMILIES, "Potts", "fused", "trend", "segments"])
def test_blank_rows_of_a_csv_change_nothing(name):
    lines = TABLE.assign(level=LEVEL).to_csv().splitlines()
    text = "\n".join([*lines[:9], ",,,,,", *lines[9:], ",,,,,"])
    table = pd.read_csv(io.StringIO(text), index_col="date", parse_dates=True)
    blank, clean = FAMILIES[name](table[NAMES], table["level"]), FAMILIES[name](TABLE, LEVEL)
    assert blank.solve().objective == pytest.approx(clean.solve().objective, rel=2e-6)
    if name != "least squares":
        scores = [problem.cross_validate(3, [clean.lam]).scores for problem in (blank, clean)]
        np.testing.assert_allclose(*scores, rtol=1e-3)


@pytest.mark.parametrize(
    "labels",
    [
        lambda high: high.map({True: "yes", False: "no"}),
        lambda high: high.map({True: "yes", False: "no"}).astype("category"),
        lambda high: high.astype("boolean"),
        lambda high: 5 * high - 2,
        lambda high: high.to_frame(),
        lambda high: pl.Series(np.where(high, "yes", "no").tolist()),
    ],
)
def test_binary_labels_are_any_two_values(labels):
    high = LEVEL.median() < LEVEL
    expected = hd.lasso(TABLE, high.to_numpy(float), 0.05, loss="logistic").solve()
    fit = hd.lasso(TABLE, labels(high), 0.05, loss="logistic").solve()
    np.testing.assert_allclose(fit.coef, expected.coef)
    assert (fit.predict_class() == fit.classes[1]).tolist() == (expected.predict() > 0.5).tolist()


def test_constraints_name_columns_edges_and_dates():
    problem = hd.lasso(TABLE, LEVEL, 0.1)
    fit = problem.subject_to(problem["age"] == 2, problem[["visits", "dose"]] == [3, 4]).solve()
    np.testing.assert_allclose(fit.coef[[0, 3, 1]], [2, 3, 4])
    for name, value in [("graph", 1e-3), ("nodes", 0.5)]:
        graph = FAMILIES[name](TABLE, None)
        fit = graph.subject_to(graph["dose", "visits"] == value).solve()
        assert fit.coef[1, 3] == pytest.approx(value, abs=1e-6)
    signal = hd.fused_lasso(LEVEL, 1.0)
    assert signal.subject_to(signal["2024-01-05"] == 99).solve().coef[4] == pytest.approx(99)
    with pytest.raises(KeyError, match="'height' matches 0 labels"):
        problem["height"]


def test_weights_are_matched_by_label():
    weights = pd.Series([np.inf, 1, 1, 1], NAMES[::-1])
    assert hd.lasso(TABLE, LEVEL, 1e-3, weights=weights).solve().support.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["lasso", "graph", "nodes", "fused"])
def test_groups_of_rows_are_matched_by_label(name):
    groups, problem = pd.Series(np.arange(30) // 4, TABLE.index), FAMILIES[name](TABLE, LEVEL)
    expected = problem.cross_validate(3, [0.1], groups=groups.to_numpy()).scores
    for form in (groups[::-1], groups[::-1].to_frame()):
        np.testing.assert_array_equal(
            problem.cross_validate(3, [0.1], groups=form).scores, expected
        )


def test_changing_a_frame_later_does_not_change_the_problem():
    X = TABLE.astype(float)
    problem = hd.lasso(X, LEVEL, 0.1)
    expected = problem.solve().coef
    X.iloc[:, :] = 0.0
    np.testing.assert_array_equal(problem.solve().coef, expected)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        hd.potts(convert_to_polars(TABLE).lazy())
    with pytest.raises(TypeError, match="collect"):
        hd.potts(convert_to_arrow(TABLE).to_reader())


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame])
def test_every_numeric_arrow_type_is_read_with_its_nulls(convert):
    columns = {
        "*": pa.array([True, None]),
        "^a$": pa.array([2**60 + 1, None]),
        "unsigned": pa.array([2**63 + 1, None], pa.uint64()),
        "decimal": pa.array([Decimal("1.5"), None]),
        "single": pa.array([0.25, None], pa.float32()),
        "null": pa.nulls(2),
    }
    values = as_array(convert(pa.table(columns)), "X", missing=True)
    np.testing.assert_array_equal(values, [[1, 2.0**60, 2.0**63, 1.5, 0.25, np.nan], [np.nan] * 6])


@pytest.mark.parametrize(
    ("form", "labelled"),
    [
        (lambda w: w[::-1].to_dict(), True),
        (lambda w: w[::-1].to_frame(), True),
        (lambda w: dict(reversed([*enumerate(w)])), False),
    ],
)
def test_weights_may_be_dicts_or_one_column(form, labelled):
    columns, rows = pd.Series([0, 1, 2, 3], NAMES), pd.Series(np.arange(30), TABLE.index)
    expected = hd.lasso(TABLE, LEVEL, 0.1, weights=columns, sample_weight=rows).solve()
    data = (TABLE, LEVEL) if labelled else (TABLE.to_numpy(), LEVEL.to_numpy())
    fit = hd.lasso(*data, 0.1, weights=form(columns), sample_weight=form(rows)).solve()
    np.testing.assert_allclose(fit.coef, expected.coef)


def test_a_fits_own_table_is_read_back_by_name():
    fit = hd.lasso(TABLE, LEVEL, 0.1).solve()
    assert fit.problem.objective(fit.to_frame()[::-1]) == pytest.approx(fit.objective)


def test_predict_takes_dicts_and_a_column_named_nan():
    fit = hd.lasso(TABLE, LEVEL, 0.1).solve()
    np.testing.assert_allclose(fit.predict(TABLE[NAMES[::-1]].to_dict("list")), fit.predict())
    assert fit.predict(TABLE.iloc[4].to_dict()) == pytest.approx(fit.predict()[4])
    dummies = pd.get_dummies(TABLE["visits"].replace(0, np.nan), dummy_na=True)
    fit = hd.lasso(dummies, LEVEL, 0.1).solve()
    np.testing.assert_allclose(fit.predict(dummies), fit.predict())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "positions",
    [
        lambda dates: list(dates.tz_localize("Asia/Tokyo")),
        lambda dates: list(dates.date),
        lambda dates: dates.to_period("D").array,
        lambda dates: [datetime.timedelta(date.day) for date in dates],
    ],
)
def test_dates_in_any_form_give_their_spacing(positions):
    uneven = LEVEL.drop(LEVEL.index[[3, 4, 11]])
    expected = hd.trend_filter(uneven.to_numpy(), 5.0, x=uneven.index.day).solve()
    fit = hd.trend_filter(uneven.to_numpy(), 5.0, x=positions(uneven.index)).solve()
    np.testing.assert_allclose(fit.coef, expected.coef)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (lambda dates: dates.strftime("%d.%m.%Y"), "text such as '01.01.2024'"),
        (lambda dates: dates.day, "unevenly spaced numbers"),
    ],
)
def test_an_index_of_times_that_are_not_dates_is_named(labels, cause):
    uneven = LEVEL.drop(LEVEL.index[[3, 4, 11]])
    y = uneven.set_axis(labels(uneven.index))
    with pytest.warns(UserWarning, match=cause):
        fit = hd.trend_filter(y, 5.0).solve()
    np.testing.assert_allclose(fit.coef, hd.trend_filter(y, 5.0, x=range(27)).solve().coef)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": TABLE["age"]}, r"pass X\.to_frame\(\)"),
        ({"X": TABLE.astype({"age": str})}, "column 'age' of X holds str.*dummy.*category"),
        ({"X": TABLE.groupby("age")}, "X is a pandas DataFrameGroupBy"),
        ({"X": TABLE.assign(notes=np.nan)}, "column 'notes' of X is empty"),
        ({"X": TABLE.to_records()}, r"pass pandas\.DataFrame\(X\)"),
        ({"X": TABLE.to_dict("records")}, r"pass pandas\.DataFrame\(X\)"),
        ({"y": iter(LEVEL.tolist())}, "y is a list_iterator"),
        ({"y": np.array([1, pd.NA] * 15)}, "y has a missing value.*row 1"),
        ({"y": ["a", "b", np.nan] * 10, "loss": "logistic"}, "y has a missing value.*row 2"),
        ({"y": np.array(["a", "b", pd.NA] * 10), "loss": "logistic"}, "y has a missing value"),
        ({"X": TABLE.to_numpy(), "weights": dict.fromkeys(NAMES, 1)}, "weights is a dict, but X"),
        ({"sample_weight": {"monday": 1}}, "sample_weight and X have different indexes"),
    ],
)
def test_unreadable_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hd.lasso(**{"X": TABLE, "y": LEVEL} | arguments)


@pytest.mark.parametrize("name", FAMILIES)
def test_labels_stay_text_in_html_and_plots(name):
    X = TABLE.set_axis(["$x^$", "<b>&", "_hidden", r"a\$b$"], axis=1).rename_axis(r"$\i$")
    fit = FAMILIES[name](X, LEVEL.rename_axis(r"$\i$")).solve()
    for result in (fit, hd.verify(fit.problem, {"<b>$^$": fit})):
        assert "<b>" not in result._repr_html_()
        figure = result.plot().figure
        figure.draw_without_rendering()  # Any of these labels, read as mathematics, would raise.
        plt.close(figure)
