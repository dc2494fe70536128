import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import hdcvx as hd


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 40))).add_prefix("x")
    return X, 2 * X["x3"] - 2 * X["x7"] + 2 * X["x9"] + rng.normal(size=120)


@pytest.mark.parametrize(
    ("criterion", "price"), [("aic", 2), ("BIC", np.log(120)), ("ebic", np.log(120 * 40))]
)
def test_criteria_follow_their_formulas(table, criterion, price):
    X, y = table
    lams = [0.1, 1.0, 0.01, 0.3]
    fits = hd.lasso(X, y).path(lams)
    expected = [
        120 * np.log(np.mean((y - fit.predict(X)) ** 2)) + price * (len(fit.support) + 1)
        for fit in fits
    ]
    result = hd.lasso(X, y).select(criterion, lams)
    np.testing.assert_allclose(result.scores, expected)
    assert result.lams.tolist() == lams
    assert result.lam == result.best.lam == lams[np.argmin(expected)]


def test_a_binding_constraint_costs_a_degree_of_freedom(table):
    problem = hd.lasso(*table)
    result = problem.subject_to(cp.sum(problem.variable) == 0).select("bic", [0.2])
    assert result.df[0] == len(result.best.support)


def test_ridge_degrees_of_freedom_are_the_trace_of_the_hat_matrix(table):
    X, y = table
    squares = np.linalg.svd(X - X.mean(), compute_uv=False) ** 2 / 120
    result = hd.elastic_net(X, y, l1_ratio=0).select("aic", [0.7])
    assert result.df[0] == pytest.approx(1 + np.sum(squares / (squares + 0.7)))


def test_bic_does_not_select_an_interpolating_fit():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 300))
    support = hd.lasso(X, 3 * X[:, :2].sum(axis=1) + rng.normal(size=60)).select("bic").best.support
    assert {0, 1} <= set(support) and len(support) < 10


def test_select_extends_its_grid(table):
    X, y = table
    problem = hd.lasso(X, X["x1"] + 1e-6 * y.to_numpy()[::-1])
    result = problem.select()
    assert result.lam < problem.path().lams.min()
    assert result.best.support.tolist() == [1]


def test_a_criterion_with_no_minimum_stays_on_the_default_grid(table):
    X = table[0].iloc[:, :4].assign(x0=lambda X: X["x0"] > 0)
    problem = hd.lasso(X, X["x0"], loss="logistic")
    with pytest.warns(UserWarning, match="may be separable") as caught:
        result = problem.select("bic")
    assert caught[0].filename == __file__
    assert result.lam == result.lams[-1] > 1e-5 * problem.lam_max
    assert result.best.support.tolist() == [0] and result.best.status == "optimal"


def test_unknown_criterion(table):
    with pytest.raises(ValueError, match="criterion is 'cp'"):
        hd.lasso(*table).select("cp")


@pytest.mark.parametrize("factory", [hd.lasso, hd.elastic_net])
def test_refit_is_least_squares_on_the_support(table, factory):
    X, y = table
    fit = factory(X, y, 0.4).solve()
    columns = np.column_stack([np.ones(120), X.to_numpy()[:, fit.support]])
    expected, refit = np.linalg.lstsq(columns, y)[0], fit.refit()
    np.testing.assert_allclose([refit.intercept, *refit.coef[fit.support]], expected)
    assert refit.support.tolist() == fit.support.tolist()


def test_refit_keeps_constraints_and_takes_settings(table):
    problem = hd.lasso(*table, 0.4)
    fit = problem.subject_to(cp.sum(problem.variable) == 0).solve()
    refit = fit.refit(solver="clarabel")
    assert refit.solver == "clarabel" and abs(refit.coef.sum()) < 1e-7
    np.testing.assert_allclose(refit.coef, fit.refit().coef, atol=1e-4)


def test_refit_of_the_null_fit_is_the_mean(table):
    refit = hd.lasso(*table, 100.0).solve().refit()
    assert not refit.coef.any() and refit.intercept == pytest.approx(table[1].mean())


def test_refit_refuses_another_problems_fit(table):
    with pytest.raises(ValueError, match="not a solution of this problem"):
        hd.lasso(*table).refit(hd.lasso(*table, 0.4).solve())


def test_stability_selection_finds_the_true_columns(table):
    result = hd.lasso(*table).stability_selection(n_resamples=40)
    assert result.selected == ["x3", "x7", "x9"]
    assert result.to_frame().query("selected").index.tolist() == result.selected
    assert result.expected_false == pytest.approx(result.probabilities.sum() ** 2 / (0.5 * 40))


def test_stability_counts_selections_on_complementary_halves(table):
    from hdcvx.tuning.stability import draw_halves

    X, y = table
    parts = draw_halves(hd.lasso(X, y), 6, 3)
    assert sorted([*parts[0], *parts[1]]) == list(range(120))
    chosen = [hd.lasso(X.iloc[rows], y.iloc[rows], 0.2).solve().coef != 0 for rows in parts]
    result = hd.lasso(X, y).stability_selection([0.2], n_resamples=6, seed=3)
    np.testing.assert_allclose(result.probabilities, np.mean(chosen, axis=0))


@pytest.mark.parametrize("factory", [hd.graphical_lasso, hd.neighborhood_selection])
def test_stability_of_edges(table, factory):
    X = table[0].iloc[:, :6].assign(x5=lambda X: X["x5"] + X["x2"])
    result = factory(X).stability_selection(n_resamples=20, max_selected=1)
    assert result.selected == [("x2", "x5")]
    assert result.to_frame().loc[("x2", "x5"), "probability"] == 1


def test_stability_of_changes(table):
    dates = pd.date_range("2020-01-01", periods=120)
    y = pd.Series(np.repeat([0, 8], 60) + table[0]["x0"].to_numpy(), dates)
    assert hd.potts(y).stability_selection([20.0], n_resamples=40).selected == [dates[60]]


@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: hd.matrix_completion(X),
        lambda X, y: hd.fused_lasso(X),
        lambda X, y: hd.fused_lasso(y, X=X),
        lambda X, y: hd.fused_lasso(y, D=hd.operators.grid((10, 12))),
    ],
)
def test_stability_needs_something_to_select(table, build):
    with pytest.raises(ValueError, match="selects none of these"):
        build(*table).stability_selection()


def test_stability_needs_rows_to_halve(table):
    with pytest.raises(ValueError, match=r"stability selection halves the rows.*not cov"):
        hd.graphical_lasso(cov=table[0].cov(), n_samples=120).stability_selection()


@pytest.mark.parametrize("method", ["cross_validate", "select", "stability_selection"])
def test_results_draw_and_print_with_labels_as_text(table, method):
    import matplotlib.pyplot as plt

    X = table[0].rename(columns={"x3": "<b>$\\oops$"})
    result = getattr(hd.lasso(X, table[1]), method)()
    ax = result.plot()
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    assert ax.get_xlabel() and "lasso" in ax.get_title() and "lasso" in repr(result)
    assert "<table>" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert len(result.to_frame()) == len(getattr(result, "lams", X.columns))


def compute_divergence(build, X, y):
    """Σ ∂ŷ_i/∂y_i by finite differences, which is the definition of degrees of freedom."""
    fitted = build(y).solve(tol=1e-12).predict(X)
    moved = [build(y + 1e-4 * unit).solve(tol=1e-12).predict(X) for unit in np.eye(len(y))]
    return np.trace(moved - fitted) / 1e-4


@pytest.mark.parametrize("l1_ratio", [0.0, 0.4])
@pytest.mark.parametrize("p", [9, 40])
def test_elastic_net_degrees_of_freedom_are_the_divergence(l1_ratio, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, p)) + rng.normal(size=(20, 1))
    y = X[:, 1] + rng.normal(size=20)

    def build(y):
        return hd.elastic_net(X, y, 0.1, l1_ratio=l1_ratio, weights={0: 0, 2: 3}, standardize=True)

    expected = compute_divergence(build, X, y)
    assert build(y).select("aic", [0.1]).df[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.4])
def test_degrees_of_freedom_of_orthogonal_groups_are_the_divergence(l1_ratio):
    rng = np.random.default_rng(0)
    groups = np.array([0, 1, 0, 1, 0, 2, 2, 2, 3, 4, 4])
    basis = np.linalg.qr(np.column_stack([np.ones(24), rng.normal(size=(24, 11))]))[0][:, 1:]
    X = 4 * basis @ (rng.normal(size=(11, 11)) * (groups[:, None] == groups))
    y = X[:, :3].sum(axis=1) + rng.normal(size=24)

    def build(y):
        return hd.group_lasso(X, y, 0.15, groups, l1_ratio=l1_ratio, weights={1: 2, 9: 0})

    expected = compute_divergence(build, X, y)
    assert build(y).select("aic", [0.15]).df[0] == pytest.approx(expected, rel=1e-3)


def test_unpenalised_columns_are_outside_the_stability_budget(table):
    weights = {f"x{index}": 0 for index in range(30, 40)}
    result = hd.lasso(*table, weights=weights).stability_selection(n_resamples=20, max_selected=3)
    assert result.selected == ["x3", "x7", "x9", *weights]
    assert result.expected_false == pytest.approx(result.probabilities[:30].sum() ** 2 / 15)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(("active_count", "p"), [(4, 5), (1, 5), (8, 12)])
def test_stability_selection_with_few_columns(active_count, p, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, p))
    y = X[:, :active_count].sum(axis=1) + rng.logistic(size=300)
    problem = hd.lasso(X, y > 0 if loss == "logistic" else y, loss=loss)
    selected = problem.stability_selection(n_resamples=30).selected
    assert selected[:active_count] == list(range(active_count))
    # A noise column that correlates with y in the whole sample is stable too.
    assert len(selected) - active_count <= (p - active_count) / 4
