"""Sums, multiples and compositions of terms, against literal cvxpy models."""

import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import hdcvx as hd
from hdcvx.solvers.parser.lowering import lower_model

P = hd.penalties
L = hd.losses
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 8)) + 1
y = X[:, :4].sum(axis=1) + RNG.normal(size=30)
Y = RNG.normal(size=(8, 3))
D = np.diff(np.eye(8), axis=0)
A = RNG.normal(size=(5, 8))


def make_loss(b):
    return cp.sum_squares(y - cp.Variable() - X @ b) / 60


def assert_optimal(problem, objective, constraints=()):
    expected = cp.Problem(cp.Minimize(objective), list(constraints)).solve("CLARABEL")
    fit = pickle.loads(pickle.dumps(problem)).solve()
    assert (fit.solver, fit.status, fit.certified) == ("native", "optimal", True)
    assert fit.objective == pytest.approx(expected, rel=3e-6)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6)
    return fit


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix, pd.DataFrame, aslinearoperator])
@pytest.mark.parametrize("matrix", [D, A], ids=["differences", "dense"])
def test_sum_with_a_composed_penalty(convert, matrix):
    offset = np.linspace(0, 1, len(matrix))
    penalty = P.L1() + np.float64(2) * P.L1().compose(convert(matrix), offset)
    b = cp.Variable(8)
    objective = make_loss(b) + 0.1 * cp.norm1(b) + 0.2 * cp.norm1(matrix @ b + offset)
    assert_optimal(hd.Problem(L.Regression(X, y), penalty, 0.1), objective)


def test_matrix_coefficients():
    weights = np.abs(Y)
    flat = np.random.default_rng(1).normal(size=(4, 24))
    parts = [P.L1(weights), P.RowGroups().compose(D), P.NuclearNorm().compose(flat, shape=(2, 2))]
    B = cp.Variable((8, 3))
    penalty = cp.sum(cp.multiply(weights, cp.abs(B))) + cp.sum(cp.norm(D @ B, axis=1))
    penalty += cp.normNuc(cp.reshape(flat @ cp.vec(B, order="C"), (2, 2), order="C"))
    assert_optimal(
        hd.Problem(L.Signal(Y), sum(parts), 0.2), cp.sum_squares(Y - B) / 2 + 0.2 * penalty
    )


def test_l1_on_a_matrix_is_soft_thresholding():
    fit = hd.Problem(L.Signal(Y), P.L1(), 0.5).solve(tol=1e-10)
    np.testing.assert_allclose(fit.coef, Y - np.clip(Y, -0.5, 0.5), atol=1e-6)


@pytest.mark.parametrize("multiplier", [0, 3])
@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_composed_indicators_hold_at_any_multiplier(multiplier, lam):
    penalty = multiplier * (P.Box(lower=0) + P.L1()).compose(D)
    b = cp.Variable(8)
    objective = make_loss(b) + multiplier * lam * cp.norm1(D @ b)
    assert_optimal(hd.Problem(L.Regression(X, y), penalty, lam), objective, [D @ b >= 0])


def test_blocks_give_robust_pca():
    low_rank, outliers = hd.operators.make_blocks(L=Y.shape, S=Y.shape)
    penalty = P.NuclearNorm().compose(low_rank) + 0.5 * P.L1().compose(outliers)
    problem = hd.Problem(L.Signal(Y).compose(low_rank + outliers), penalty, 1.0)
    M, S = cp.Variable(Y.shape), cp.Variable(Y.shape)
    objective = cp.sum_squares(Y - M - S) / 2 + cp.normNuc(M) + 0.5 * cp.sum(cp.abs(S))
    fit = assert_optimal(problem, objective)
    np.testing.assert_allclose(outliers.get_value(fit.coef), S.value, atol=2e-2)
    assert "at θ = (L + S)] + λ‖L‖_* + 0.5·λ‖S‖₁" in repr(problem)


def test_symmetric_blocks_give_the_latent_graphical_lasso():
    cov = np.cov((X[:, :4] + X[:, 4:5]).T)
    theta, latent = hd.operators.make_blocks(T=(4, 4), L=(4, 4), symmetric=True)
    penalty = P.L1(1 - np.eye(4)).compose(theta) + (P.Trace() + P.Semidefinite()).compose(latent)
    data = L.GaussianLikelihood(cov=cov).compose(theta - latent)
    T, M = cp.Variable((4, 4), symmetric=True), cp.Variable((4, 4), PSD=True)
    objective = cp.trace(cov @ (T - M)) - cp.log_det(T - M)
    objective += 0.1 * (cp.sum(cp.abs(T - cp.diag(cp.diag(T)))) + cp.trace(M))
    assert_optimal(hd.Problem(data, penalty, 0.1), objective)


class Largest(P.Penalty):
    def cvxpy(self, coef):
        return cp.norm_inf(coef)


class Prior(L.DataFit):
    shape = (8,)

    def cvxpy(self, coef):
        return cp.sum_squares(coef - 1)


def test_sum_with_one_regression_predicts_and_cross_validates():
    data = 2 * L.Regression(X, y) + Prior() / 10
    problem = hd.Problem(data, P.L1() + Largest().compose(A), 0.1)
    b = cp.Variable(8)
    penalty = cp.norm1(b) + cp.norm_inf(A @ b)
    fit = assert_optimal(problem, 2 * make_loss(b) + cp.sum_squares(b - 1) / 10 + 0.1 * penalty)
    np.testing.assert_allclose(fit.predict(X), (X - X.mean(axis=0)) @ fit.coef + y.mean())
    train, test = np.arange(20), np.arange(20, 30)
    folds = [(train, test), (test, train)]
    errors = []
    for rows, held_out in folds:
        subset = 2 * L.Regression(X[rows], y[rows]) + Prior() / 10
        prediction = hd.Problem(subset, P.L1(), 0.1).solve(tol=1e-9).predict(X[held_out])
        errors.append(np.mean((y[held_out] - prediction) ** 2))
    result = hd.Problem(data, P.L1()).cross_validate(folds, [0.1], tol=1e-9)
    np.testing.assert_allclose(np.ravel(result.fold_scores), errors, rtol=1e-3)


def test_composed_regression_cross_validates_like_the_product_design():
    composed = hd.Problem(L.Regression(X, y).compose(A.T), P.L1())
    results = [
        each.cross_validate(3, [0.5, 0.1], tol=1e-9) for each in (composed, hd.lasso(X @ A.T, y))
    ]
    np.testing.assert_allclose(results[0].fold_scores, results[1].fold_scores, rtol=1e-3)
    assert results[0].best.intercept == pytest.approx(results[1].best.intercept, abs=1e-3)


def test_sum_of_two_regressions():
    data = L.Regression(X, y) + 0.5 * L.Regression(X, y, "quantile")
    b = cp.Variable(8)
    objective = make_loss(b) + cp.norm1(y - cp.Variable() - X @ b) / 120 + 0.1 * cp.norm1(b)
    assert_optimal(hd.Problem(data, P.L1(), 0.1), objective)


def test_data_frames_are_matched_by_name():
    names = list("abcdefgh")
    frame = pd.DataFrame(A, columns=names)
    upper = pd.Series(np.arange(8) / 8, names)
    penalty = P.L1().compose(frame[names[::-1]]) + P.Box(upper=upper[::-1])
    b = cp.Variable(8)
    problem = hd.Problem(L.Regression(pd.DataFrame(X, columns=names), y), penalty, 0.1)
    assert_optimal(problem, make_loss(b) + 0.1 * cp.norm1(A @ b), [b <= upper.to_numpy()])


def test_a_parameter_multiplier_is_captured():
    weight = cp.Parameter(nonneg=True, value=2.0)
    problem = hd.Problem(L.Regression(X, y), P.L2() * weight, 0.1)
    first = problem.solve()
    weight.value = 4.0
    for fit, lam in ((first.problem.solve(), 0.2), (problem.solve(), 0.4)):
        expected = hd.Problem(L.Regression(X, y), P.L2(), lam).solve().objective
        assert fit.objective == pytest.approx(expected, rel=3e-6)


def test_a_matrix_free_operator_is_never_materialized():
    size = 100_000
    reverse = LinearOperator((size, size), lambda v: v[::-1], lambda v: v[::-1], dtype=float)
    data = L.Signal(np.ones(size)).compose(reverse).compose(reverse)
    problem = hd.Problem(data, P.L1().compose(reverse), 0.5)
    assert lower_model(problem).problem.get_objective(np.full(size, 2.0)) == 1.5 * size
    with pytest.raises(MemoryError, match="cvxpy form of Signal"):
        problem.to_cvxpy()


def test_a_composed_problem_does_not_import_cvxpy():
    code = (
        "import sys, numpy as np, hdcvx as hd; P = hd.penalties; X = np.vander(np.arange(5.0), 3);"
        "penalty = P.L1() + 2 * P.L2().compose(X) + P.Box(lower=0);"
        "hd.Problem(hd.losses.Regression(X, X[:, 0]), penalty, 0.1).solve();"
        "assert 'cvxpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: -2 * P.L1(), ValueError, "multiplier of L1 is -2"),
        (lambda: P.L1() - Largest(), ValueError, "multiplier of Largest"),
        (lambda: np.nan * L.Signal(y), ValueError, "multiplier of Signal"),
        (lambda: P.L1() + P.L0(), TypeError, "L0 is not convex"),
        (lambda: L.Signal(y) + Prior(), ValueError, "Prior has coefficients of shape"),
        (lambda: L.Signal(y).compose(A), ValueError, "Signal takes shape"),
        (lambda: hd.Problem(L.Signal(y), P.L2().compose(A)), ValueError, "L2 has 8 columns"),
        (lambda: hd.Problem(Prior(), P.L2().compose(A, [1, 2])), ValueError, "offset of L2"),
        (lambda: P.L2().compose(np.nan * A), ValueError, "operator A of L2"),
        (lambda: P.L2().compose(LinearOperator((5, 8), A.dot)), TypeError, "L2 has no transpose"),
    ],
)
def test_bad_input_names_the_term(build, error, message):
    with pytest.raises(error, match=message):
        build()
