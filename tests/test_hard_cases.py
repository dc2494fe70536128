"""Kinds of input that other tools get wrong, each tried on every family that it can reach.

Units and offsets are in the property suite; the single published cases are with their families.
"""

import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.examples import EXAMPLES, Sample, with_moderate_lam

SAMPLE = Sample.draw(3, 24, 6)
NO_LAM = {"ridge", "least squares", "basis pursuit"}
GRAPHS = {"graphical lasso", "neighbourhood selection", "Ising"}
SIGNALS = {name for name in EXAMPLES if name.startswith(("fused", "trend", "Potts"))}
REGRESSIONS = {
    "lasso": lambda X, y: hd.lasso(X, y, 0.1),
    "logistic": lambda X, y: hd.lasso(X, y > 1, 0.05, loss="logistic"),
    "elastic net": lambda X, y: hd.elastic_net(X, y, 0.1),
    "group lasso": lambda X, y: hd.group_lasso(X, y, 0.1, [0, 0, 1, 1, 2, 2]),
    "least squares": lambda X, y: hd.least_squares(X, y),
    "ball": lambda X, y: hd.least_squares(X, y, l1_radius=0.5),
    "Dantzig": lambda X, y: hd.dantzig_selector(X, y, 0.1),
    "basis pursuit": lambda X, y: hd.basis_pursuit(X[:4], y[:4]),
    "best subset": lambda X, y: hd.best_subset(X, y, 0.05),
    "fused": lambda X, y: hd.fused_lasso(y, 1.0, X=X),
    "change points": lambda X, y: hd.regression_change_points(X, y, 1.0, 5.0),
}
WITH_GAPS = {
    "Potts": lambda y: hd.potts(y, 0.5),
    "chain": lambda y: hd.fused_lasso(y, 0.5),
    "graph": lambda y: hd.fused_lasso(y, 0.5, hd.operators.chain(20)[::-1]),
    "trend": lambda y: hd.trend_filter(y, 0.5, order=0),
}


def solve_with_every_solver(problem, **settings):
    return [problem.solve(solver, **settings) for solver in list_solver_names(problem)]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_response_in_a_column_does_not_broadcast(name):
    expected = REGRESSIONS[name](SAMPLE.X, SAMPLE.y).solve()
    for fit in solve_with_every_solver(REGRESSIONS[name](SAMPLE.X, SAMPLE.y[:, None])):
        assert fit.coef.shape == expected.coef.shape
        assert fit.objective == pytest.approx(expected.objective, rel=2e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: hd.lasso(X, y, 1.0),
        lambda X, y: hd.lasso(X, y, 1.0, loss="huber"),
        lambda X, y: hd.elastic_net(X, y, 1.0),
        lambda X, y: hd.group_lasso(X, y, 1.0, [0]),
        lambda X, y: hd.dantzig_selector(X, y, 1.0),
        lambda X, y: hd.least_squares(X, y, l1_radius=0.5),
        lambda X, y: hd.basis_pursuit(X, y),
        lambda X, y: hd.best_subset(X, y, 1.0),
        lambda X, y: hd.fused_lasso(y, 1.0, X=X, sparsity=1.0),
    ],
)
def test_the_intercept_is_never_penalized(build):
    x = np.array([-1.0, 0.0, 1.0])
    for fit in solve_with_every_solver(build(x[:, None], 10 + 2 * x)):
        assert fit.intercept == pytest.approx(10, abs=1e-5)


@pytest.mark.parametrize("factor", [1, 1.5])
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in NO_LAM])
def test_from_lam_max_on_every_solver_gives_the_exact_null_fit(name, factor):
    for fit in solve_with_every_solver(with_moderate_lam(EXAMPLES[name](SAMPLE), factor)):
        coef = fit.coef
        if name.startswith(("trend filter", "change points")):
            assert not len(fit.change_points)
        elif name in SIGNALS or name == "matrix completion":
            assert (coef == (coef[0] if name.startswith("Potts") else coef.flat[0])).all()
        elif coef.ndim == 3:
            assert not (coef * (1 - np.eye(coef.shape[-1]))).any()
        else:
            assert not (coef - np.diag(np.diag(coef)) if name in GRAPHS else coef).any()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", WITH_GAPS)
def test_a_missing_value_is_not_a_change_point(name, masked):
    y, hole = np.repeat([0.0, 4.0], 10), np.arange(20) == 3
    y = np.ma.array(y + 1e6 * hole, mask=hole) if masked else np.where(hole, np.nan, y)
    for fit in solve_with_every_solver(WITH_GAPS[name](y)):
        assert np.flatnonzero(np.diff(fit.coef)).tolist() == [9]


@pytest.mark.parametrize(
    "name", [*REGRESSIONS, *sorted(GRAPHS - {"Ising"}), "functional regression"]
)
def test_a_masked_entry_of_a_design_is_refused(name):
    X = np.ma.array(SAMPLE.X, mask=np.arange(SAMPLE.X.size).reshape(24, 6) == 7)
    with pytest.raises(ValueError, match=r"missing value.*row 1, column 1"):
        REGRESSIONS[name](X, SAMPLE.y) if name in REGRESSIONS else EXAMPLES[name](
            replace(SAMPLE, X=X)
        )


def test_masked_entries_of_a_matrix_are_unobserved():
    missing_mask = np.arange(72).reshape(24, 3) % 5 == 0
    missing_mask[4] = True
    masked = hd.matrix_completion(
        np.ma.array(SAMPLE.Y + 1e6 * missing_mask, mask=missing_mask), 1.0
    ).solve()
    expected = hd.matrix_completion(np.where(missing_mask, np.nan, SAMPLE.Y), 1.0).solve()
    np.testing.assert_array_equal(masked.coef, expected.coef)
    np.testing.assert_allclose(masked.coef[4], masked.intercept, atol=1e-12)


@pytest.mark.parametrize("solver", ["native", "clarabel"])
@pytest.mark.parametrize("factory", [hd.trend_filter, hd.fused_lasso])
def test_memory_is_linear_in_the_length_of_a_signal(factory, solver):
    def peak(n):
        y = np.sin(np.arange(n) / 50) + np.random.default_rng(0).normal(size=n)
        tracemalloc.start()
        factory(y, 5.0).solve(solver)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(50)
    assert peak(4000) < 6 * peak(1000)


@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: hd.elastic_net(X, y, 0.05, standardize=True),
        lambda X, y: hd.group_lasso(X, y, 0.05, [0, 0, 1, 1, 2, 2], standardize=True),
        lambda X, y: hd.lasso(X, y > 1, 0.02, standardize=True, loss="logistic"),
        lambda X, y: hd.dantzig_selector(X, y, 2.0),
        lambda X, y: hd.least_squares(X, y),
        lambda X, y: hd.fused_lasso(y, 0.1, X=X),
    ],
)
def test_constraints_hold_in_the_users_units(build):
    problem = build(SAMPLE.X * np.geomspace(0.05, 20, 6), SAMPLE.y)
    for fit in solve_with_every_solver(problem.subject_to(cp.sum(problem.variable) == 0)):
        assert fit.coef.any() and abs(fit.coef.sum()) <= 1e-8


@pytest.mark.parametrize("loss", ["squared", hd.losses.Huber(1.0)])
@pytest.mark.parametrize("factory", [hd.lasso, hd.elastic_net])
def test_the_default_grid_extends_while_the_score_decreases(factory, loss):
    y = SAMPLE.X @ np.geomspace(1, 1e-4, 6) + 1e-6 * SAMPLE.y
    problem = factory(SAMPLE.X, y, loss=loss)
    assert problem.cross_validate(cv=3).lam < problem.path().lams.min() / 10


@pytest.mark.parametrize("factory", [hd.potts, hd.fused_lasso])
def test_a_dated_series_with_gaps_keeps_its_positions(factory):
    y = pd.Series(np.repeat([0.0, 4.0], 10), pd.date_range("2020-01-05", periods=20, freq="W"))
    y.iloc[[2, 3, 4, 10]] = np.nan
    for fit in solve_with_every_solver(factory(y, 0.5)):
        assert list(y.index[fit.change_points]) == [pd.Timestamp("2020-03-22")]


def make_noncanonical(matrix, layout):
    """The same matrix with 64-bit indices out of order, each entry stored as two halves."""
    tidy = layout(matrix)
    ends = zip(tidy.indptr[:-1], tidy.indptr[1:], strict=True)
    order = np.concatenate([np.r_[np.arange(a, b)[::-1], np.arange(a, b)] for a, b in ends])
    messy = layout((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), tidy.shape)
    messy.indices, messy.indptr = messy.indices.astype(np.int64), messy.indptr.astype(np.int64)
    return messy


SPARSE_INPUTS = {
    **{name: (SAMPLE.X, lambda X, b=b: b(X, SAMPLE.y)) for name, b in REGRESSIONS.items()},
    "graphical lasso": (SAMPLE.X, lambda X: hd.graphical_lasso(X, 0.1)),
    "neighbourhood selection": (SAMPLE.X, lambda X: hd.neighborhood_selection(X, 0.1)),
    "completion": (SAMPLE.Y, lambda Y: hd.matrix_completion(Y, 1.0)),
    "graph": (hd.operators.grid((4, 6)).toarray(), lambda D: hd.fused_lasso(SAMPLE.y, 0.3, D)),
    "operator": (SAMPLE.X.T, lambda D: hd.fused_lasso(SAMPLE.y, 0.3, D)),
}


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("name", SPARSE_INPUTS)
def test_noncanonical_sparse_matrices_give_the_same_fit_and_are_not_modified(name, layout):
    dense, build = SPARSE_INPUTS[name]
    messy = make_noncanonical(dense, layout)
    assert build(messy).solve().objective == pytest.approx(build(dense).solve().objective, rel=2e-6)
    if name != "basis pursuit":  # Slicing it, as that example does, may canonicalise it.
        np.testing.assert_array_equal(messy.indices, make_noncanonical(dense, layout).indices)
        np.testing.assert_array_equal(messy.data, make_noncanonical(dense, layout).data)
