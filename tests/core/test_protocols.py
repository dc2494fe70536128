"""The protocols of core/protocols.py."""

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.core.protocols import LinearOperator, Resampling, Term


class MeanSquares(hd.losses.DataFit):
    def __init__(self, X, y):
        self.X = X
        self.y = y
        self.shape = (X.shape[1],)

    def cvxpy(self, coef):
        return cp.sum_squares(self.y - self.X @ coef) / (2 * len(self.y))


class ResampledMeanSquares(MeanSquares):
    def get_sample_count(self):
        return len(self.y)

    def select_samples(self, indices):
        return ResampledMeanSquares(self.X[indices], self.y[indices])

    def score_samples(self, coef, indices):
        return (self.y[indices] - self.X[indices] @ coef) ** 2


def make_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4))
    return X, X[:, 0] + rng.normal(size=30)


def test_built_in_terms_and_operators_implement_the_protocols():
    problem = hd.lasso(*make_regression())
    assert isinstance(problem.data, Term) and isinstance(problem.penalty, Term)
    assert isinstance(problem.data.design, LinearOperator)


def test_resampling_gives_a_data_term_cross_validation():
    X, y = make_regression()
    data = ResampledMeanSquares(X, y)
    assert isinstance(data, Resampling)
    actual = hd.Problem(data, hd.penalties.L1()).cross_validate(3, [0.5, 0.1], tol=1e-8)
    expected = hd.lasso(X, y, intercept=False).cross_validate(3, [0.5, 0.1], tol=1e-10)
    np.testing.assert_allclose(actual.fold_scores, expected.fold_scores, rtol=1e-4)


def test_data_term_without_resampling_has_no_cross_validation():
    with pytest.raises(ValueError, match="has no cross-validation"):
        hd.Problem(MeanSquares(*make_regression()), hd.penalties.L1()).cross_validate()
