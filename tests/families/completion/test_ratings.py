"""Long tables, row and column effects, and unseen labels."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hdcvx as hd

KEYS = ("user", "film", "stars")


def simulate_matrix(m=14, n=10, seed=0):
    rng = np.random.default_rng(seed)
    Y = 3 + rng.normal(size=(m, 1)) + 0.5 * rng.normal(size=n) + 0.5 * rng.normal(size=(m, n))
    return np.where(rng.random((m, n)) < 0.7, Y, np.nan)


def make_table(Y):
    rows, columns = np.nonzero(~np.isnan(Y))
    users = [f"u{row:02}" for row in rows]
    table = pd.DataFrame({"user": users, "film": 100 + 7 * columns, "stars": Y[rows, columns]})
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, dict])
def test_a_long_table_is_its_pivot(convert):
    Y = simulate_matrix()
    table = convert(make_table(Y).to_dict("list"))
    fit = hd.matrix_completion(table, 1.0, triplets=KEYS).solve()
    assert_allclose(fit.coef, hd.matrix_completion(Y, 1.0).solve().coef)
    assert fit.to_frame().loc["u03", 114] == pytest.approx(fit.predict("u03", 114))
    assert_allclose(fit.predict(table), fit.predict(table["user"], table["film"]))


def test_effects_are_a_ridge_fit_and_the_rest_matches_cvxpy():
    Y = simulate_matrix()
    rows, columns = np.nonzero(~np.isnan(Y))
    problem = hd.matrix_completion(Y, 1.0, effects=True)
    fit = problem.solve()
    design = np.column_stack([np.ones(rows.size), np.eye(14)[rows], np.eye(10)[columns]])
    ridge = np.diag(np.repeat([0, *fit.shrinkage], [1, 14, 10]))
    expected = np.linalg.solve(design.T @ design + ridge, design.T @ Y[rows, columns])
    assert_allclose(np.r_[fit.row_effects, fit.column_effects], expected[1:], atol=1e-9)

    M = cp.Variable(Y.shape)
    matrix = M + cp.Variable() + fit.row_effects[:, None] + fit.column_effects
    objective = cp.Minimize(
        cp.sum_squares(Y[rows, columns] - matrix[rows, columns]) / 2 + cp.normNuc(M)
    )
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(cp.Problem(objective).solve("CLARABEL"), rel=2e-6)
    assert_allclose(fit.coef, matrix.value, atol=5e-3)
    assert hd.verify(problem, fit.coef).ok
    assert not hd.verify(problem, 1.1 * fit.coef).ok
    bounded = problem.subject_to(problem.variable <= 4).solve()
    expected_objective = cp.Problem(objective, [matrix <= 4]).solve("CLARABEL")
    assert bounded.objective == pytest.approx(expected_objective, rel=1e-5)
    assert bounded.predict(rows, columns).max() <= 4 + 1e-9


def test_shrinkage_estimates_the_variance_ratios_in_any_units():
    Y = simulate_matrix(200, 150)
    fit, moved = (hd.matrix_completion(Z, 1e9, effects=True).solve() for Z in (Y, 1e6 + 100 * Y))
    assert_allclose(fit.shrinkage, [0.25, 1.0], rtol=0.3)
    assert_allclose(moved.coef, 1e6 + 100 * fit.coef, rtol=1e-10)


def test_unseen_labels_get_the_known_effects():
    fit = hd.matrix_completion(
        make_table(simulate_matrix()), 1, effects=True, triplets=KEYS
    ).solve()
    fit = pickle.loads(pickle.dumps(fit))
    expected = fit.intercept + np.array([fit.column_effects[1], fit.row_effects[2], 0])
    assert_allclose(fit.predict(["new", "u02", "new"], [107, 1, 1]), expected)
    with pytest.raises(ValueError, match="labels such as 'u00'"):
        fit.predict([107], ["u02"])


def test_each_fold_estimates_its_own_effects():
    table = make_table(simulate_matrix())
    test = np.arange(len(table)) % 4 == 0
    problem = hd.matrix_completion(table, effects=True, triplets=KEYS)
    score = problem.cross_validate([(~test, test)], [1.5]).scores[0]
    fit = hd.matrix_completion(table[~test], 1.5, effects=True, triplets=KEYS).solve()
    assert score == pytest.approx(np.mean((fit.predict(table) - table["stars"])[test] ** 2), 1e-3)
    assert problem.select("bic").best.rank == 0


def test_bad_tables_are_named():
    table = make_table(simulate_matrix())
    user, film, _ = table.iloc[0]
    cases = [
        (pd.concat([table, table[:1]]), KEYS, rf"duplicate.*\('{user}', {film}\)"),
        (table, None, "long table.*triplets=\\('user', 'film', 'stars'\\)"),
        (table.assign(user=table["user"].factorize()[0]).to_numpy(), None, "long table"),
        (table, ("user", "movie", "stars"), "'movie'"),
        (table, ("user", "stars"), "three different"),
        (table.assign(user=table["user"].shift()), KEYS, "missing label at position 0"),
        (table.assign(stars=np.inf), KEYS, "'stars'"),
    ]
    for Y, triplets, message in cases:
        with pytest.raises(ValueError, match=message):
            hd.matrix_completion(Y, 1.0, triplets=triplets)
    numeric = table.assign(user=table["user"].factorize()[0])
    assert hd.matrix_completion(numeric, 1.0, triplets=False).data.shape == numeric.shape
