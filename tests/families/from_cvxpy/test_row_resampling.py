"""Cross-validation of cvxpy models against a loop over folds in plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd

RNG = np.random.default_rng(1)
X = RNG.normal(size=(36, 5))
Y = X[:, 0] - X[:, 1] + RNG.normal(size=36)
FOLDS = [(np.arange(12, 36), np.arange(12)), (np.arange(24), np.arange(24, 36))]
LAMS = [0.3, 0.03]

MEAN_LOSSES = {
    "sum_squares": lambda z, y: cp.sum_squares(z - y) / (2 * len(y)),
    "squared_norm": lambda z, y: cp.norm(y - z) ** 2 / len(y),
    "huber": lambda z, y: cp.mean(cp.huber(z - y, 0.5)),
    "logistic": lambda z, y: (cp.sum(cp.logistic(z)) - (y > 0) @ z) / len(y),
    "softmax": lambda z, y: (
        cp.sum(cp.log_sum_exp(cp.vstack([z, -z]), axis=0) - cp.multiply(np.sign(y), z)) / len(y)
    ),
}


@pytest.mark.parametrize("name", MEAN_LOSSES)
def test_scores_match_a_loop_over_folds(name):
    b = cp.Variable(5)
    c = cp.Variable()
    lam = cp.Parameter(nonneg=True)

    def make_loss(rows):
        return MEAN_LOSSES[name](X[rows] @ b + c, Y[rows])

    def make_problem(rows):
        penalty = lam * cp.norm1(b) + 0.1 * cp.sum_squares(np.diff(np.eye(5), axis=0) @ b)
        return cp.Problem(cp.Maximize(-(make_loss(rows) + penalty)), [b <= 0.8])

    result = hd.from_cvxpy(make_problem(np.arange(36)), lam=lam).cross_validate(
        FOLDS, LAMS, tol=1e-9
    )
    expected = np.zeros(2)
    for index, lam.value in enumerate(LAMS):
        for train, test in FOLDS:
            make_problem(train).solve("CLARABEL")
            expected[index] += make_loss(test).value / 2
    np.testing.assert_allclose(result.scores, expected, rtol=3e-4)


def test_lam_means_the_same_for_a_sum_and_a_mean():
    b = cp.Variable(5)
    lam = cp.Parameter(nonneg=True)
    summed = cp.Problem(cp.Minimize(cp.sum_squares(X @ b - Y) + lam * cp.norm1(b)))
    mean = cp.Problem(cp.Minimize(cp.sum_squares(X @ b - Y) / 36 + lam * cp.norm1(b)))
    first = hd.from_cvxpy(summed, lam=lam).cross_validate(FOLDS, 36 * np.array(LAMS), tol=1e-9)
    second = hd.from_cvxpy(mean, lam=lam).cross_validate(FOLDS, LAMS, tol=1e-9)
    np.testing.assert_allclose(first.scores, 36 * second.scores, rtol=1e-4)


@pytest.mark.parametrize(
    ("make_loss", "make_constraints", "reason"),
    [
        (lambda b: cp.norm(X @ b - Y), lambda b: [], "not a sum over rows"),
        (lambda b: cp.sum(cp.exp(X @ b)) - (Y @ X) @ b, lambda b: [], "not a sum over rows"),
        (lambda b: cp.sum_squares(b), lambda b: [X @ b >= Y - 9], "no term"),
        (lambda b: cp.sum_squares(X @ b - Y), lambda b: [X @ b >= Y - 9], "holds the 36 rows"),
    ],
)
def test_refusal_gives_the_reason(make_loss, make_constraints, reason):
    b = cp.Variable(5)
    lam = cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(make_loss(b) + lam * cp.norm1(b)), make_constraints(b))
    with pytest.raises(ValueError, match=reason):
        hd.from_cvxpy(problem, lam=lam).cross_validate()
