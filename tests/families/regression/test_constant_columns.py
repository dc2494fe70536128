import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import hdcvx as hd


def make_data(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4))
    return X, X @ [1, -2, 0, 0.5] + rng.normal(size=60)


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("level", [1e-9, 1.0, -3e8])
def test_column_constant_up_to_rounding_gets_no_coefficient(convert, level):
    X, y = make_data()
    column = level * (1 + np.finfo(float).eps * np.sign(y))
    extended = convert(np.c_[X, column])
    for build in (lambda X: hd.lasso(X, y, 0.01, standardize=True), lambda X: hd.lasso(X, y, 0)):
        coef = build(extended).solve().coef
        assert coef[4] == 0
        assert_allclose(coef[:4], build(X).solve().coef, atol=1e-4)
    assert np.ptp(sp.csr_array(extended).toarray()[:, 4]) > 0


def test_small_variation_on_a_large_offset_is_kept():
    X, y = make_data()
    expected = hd.lasso(X, y, 0.01, standardize=True).solve().coef
    assert_allclose(hd.lasso(X + 1e12, y, 0.01, standardize=True).solve().coef, expected, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("seed", range(4))
def test_constant_column_absorbs_an_equality(seed, unit):
    X, y = make_data(seed)
    problem = hd.lasso(unit * np.c_[X, np.ones(60)], y, 0.2, weights=[0, 0, 1, 1, 0])
    fit = problem.subject_to(cp.sum(problem.variable) == 1 / unit).solve("native")
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(problem.solve().objective)


@pytest.mark.parametrize("loss", ["sqrt", "huber", "quantile"])
def test_sparse_path_starts_from_an_empty_working_set(loss):
    X, y = make_data()
    path = hd.lasso(sp.csr_array(X), y, loss=loss, intercept=False).path()
    expected = hd.lasso(X, y, path[-1].lam, loss=loss, intercept=False).solve()
    assert path.status == "optimal"
    assert path[-1].objective == pytest.approx(expected.objective, rel=1e-5)
