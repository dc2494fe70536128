"""Users' terms that have numerical methods and no cvxpy form."""

import numpy as np
import pytest

import hdcvx as hd

P = hd.penalties
L = hd.losses
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 8))
y = X[:, :4].sum(axis=1) + RNG.normal(size=40)
D = np.diff(np.eye(8), axis=0)
WEIGHTS = RNG.integers(0, 4, 40)


class ProxNorm(P.Penalty):
    def value(self, coef):
        return np.linalg.norm(coef)

    def prox(self, coef, step):
        return coef * (1 - step / max(np.linalg.norm(coef), step))


class CertifiedNorm(ProxNorm):
    def conjugate(self, dual):
        return 0.0 if np.linalg.norm(dual) <= 1 else np.inf


class SmoothLoss(L.Loss):
    def value(self, eta, y):
        return np.where(np.abs(eta - y) < 1, (eta - y) ** 2 / 2, np.abs(eta - y) - 0.5)

    def gradient(self, eta, y):
        return np.clip(eta - y, -1, 1)


class CertifiedSmoothLoss(SmoothLoss):
    def conjugate(self, dual, y):
        return np.where(np.abs(dual) <= 1, dual * (y + dual / 2), np.inf)


class MedianLoss(L.Loss):
    def value(self, eta, y):
        return np.abs(eta - y) / 2

    def prox(self, eta, y, step):
        return eta - np.clip(eta - y, -float(step) / 2, float(step) / 2)

    def conjugate(self, dual, y):
        return np.where(np.abs(dual) <= 0.5, dual * y, np.inf)


class Squares(L.DataFit):
    shape = (8,)

    def value(self, coef):
        return np.mean((X @ coef - y) ** 2) / 2

    def gradient(self, coef):
        return X.T @ (X @ coef - y) / 40


def assert_same_optimum(problem, reference, is_certified):
    fit = problem.solve()
    assert (fit.solver, fit.certified) == ("native", is_certified)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(reference.to_cvxpy().solve("CLARABEL"), rel=3e-6)


@pytest.mark.parametrize("term", [ProxNorm, CertifiedNorm])
@pytest.mark.parametrize("wrap", [lambda term: term, lambda term: P.L1() + 2 * term.compose(D)])
def test_penalty_with_a_prox(term, wrap):
    problems = [hd.Problem(L.Regression(X, y), wrap(each), 0.1) for each in (term(), P.L2())]
    assert_same_optimum(*problems, term is CertifiedNorm)


@pytest.mark.parametrize(
    ("loss", "reference"),
    [(SmoothLoss(), L.Huber(1)), (CertifiedSmoothLoss(), L.Huber(1)), (MedianLoss(), "quantile")],
)
@pytest.mark.parametrize("penalty", [P.L2(), P.L1() + P.L1().compose(D)])
def test_loss_with_a_gradient_or_prox(loss, reference, penalty):
    data = [L.Regression(X, y, each, sample_weight=WEIGHTS) for each in (loss, reference)]
    problems = [hd.Problem(each, penalty, 0.05) for each in data]
    assert_same_optimum(*problems, loss.provides("conjugate"))


@pytest.mark.parametrize("penalty", [P.L1(), P.L1().compose(X[:10])])
def test_data_term_with_a_gradient(penalty):
    data = [Squares(), L.Regression(X, y, intercept=False)]
    assert_same_optimum(*(hd.Problem(each, penalty, 0.05) for each in data), False)


@pytest.mark.parametrize("factor", [0.5, 2.0])
@pytest.mark.parametrize(
    ("parent", "method"),
    [
        (ProxNorm, "prox"),
        (CertifiedNorm, "conjugate"),
        (SmoothLoss, "gradient"),
        (MedianLoss, "prox"),
        (MedianLoss, "conjugate"),
        (Squares, "gradient"),
    ],
)
def test_an_inconsistent_method_names_the_term(parent, method, factor):
    def call_with_wrong_argument(self, *arguments):
        index = -1 if method == "prox" else 0
        changed = list(arguments)
        changed[index] = factor * changed[index]
        return getattr(parent, method)(self, *changed)

    term = type("Wrong", (parent,), {method: call_with_wrong_argument})()
    with pytest.raises(TypeError, match=rf"Wrong\.{method} disagrees"):
        if isinstance(term, P.Penalty):
            hd.Problem(L.Regression(X, y), term)
        else:
            hd.Problem(L.Regression(X, y, term) if isinstance(term, L.Loss) else term, P.L1())
