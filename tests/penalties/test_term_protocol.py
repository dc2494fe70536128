"""Every convex built-in term against its cvxpy form, the Moreau identity and Fenchel–Young."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.functions.collector import Collector
from hdcvx.solvers.composite.problem import CompositeProblem

P = hd.penalties
RNG = np.random.default_rng(0)
WEIGHTS = np.array([1.0, 0.0, 2.0, np.inf, 0.5, 3.0])
STEP = 0.7


class Case(NamedTuple):
    penalty: P.Penalty
    shape: tuple[int, ...] = (6,)

    def make_data(self, point):
        if isinstance(self.penalty, P.EdgeL1):
            return hd.losses.GaussianLikelihood(cov=np.eye(3))
        return hd.losses.Signal(point)

    def fit_penalty(self):
        return self.penalty.fitted_to(self.make_data(np.zeros(self.shape)))

    def draw_point(self, seed):
        return 2 * np.random.default_rng(seed).normal(size=self.shape)


CASES = [
    Case(P.L1(WEIGHTS)),
    Case(P.ElasticNet(0.4, WEIGHTS)),
    Case(P.GroupNorms([0, 1, 0, 1, 2, 2], 0.3, WEIGHTS)),
    Case(P.GroupNorms([0, 1, 0, 1, 2, 2], weights=[5, 1, 6, 2, 1, 1])),
    Case(P.L1Ball(1.5)),
    Case(P.EdgeL1(penalize_diagonal=False), (3, 3)),
    Case(P.Fused()),
    Case(P.NuclearNorm(), (3, 4)),
    Case(P.NuclearNorm(intercept=True), (4, 3)),
    Case(P.RowNorms(), (3, 4)),
    Case(P.L2(), (2, 3)),
    Case(P.SquaredL2(), (2, 3)),
    Case(P.LInf(), (2, 3)),
    Case(P.TopK(2)),
    Case(P.SortedL1([3, 2, 2, 1, 0.5, 0])),
    Case(P.RowGroups([1, 9, 2]), (3, 4)),
    Case(P.OverlappingGroups([[0, 1, 2], [2, 3], [3, 4, 0]])),
    Case(P.IsotropicTV(), (3, 4)),
    Case(P.LogSumExp(), (2, 3)),
    Case(P.NegativeLogDet(), (3, 3)),
    Case(P.Trace(), (3, 3)),
    Case(P.Linear(RNG.normal(size=(2, 3))), (2, 3)),
    Case(P.Box([0, -np.inf, 1, -1, -np.inf, 0], [1, 0, 1, np.inf, np.inf, 9])),
    *(Case(P.NormBall(1.5, norm), (2, 3)) for norm in (1, 2, np.inf, "nuclear")),
    Case(P.Simplex(2.0), (2, 3)),
    Case(P.AffineSet(RNG.normal(size=(2, 6)), [1, 2])),
    Case(P.Semidefinite(), (3, 3)),
]


def parametrize_cases(*methods):
    cases = [case for case in CASES if all(map(case.penalty.provides, methods))]
    return pytest.mark.parametrize("case", cases, ids=lambda case: type(case.penalty).__name__)


def solve_literal_prox(penalty, point, lam):
    x = cp.Variable(point.shape)
    objective = penalty.cvxpy_total(x, lam) + cp.sum_squares(x - point) / 2
    problem = cp.Problem(cp.Minimize(objective), penalty.constraints(x, lam))
    problem.solve("CLARABEL")
    return x.value, problem.value


@parametrize_cases("prox")
def test_prox_and_value_match_the_cvxpy_form(case):
    penalty = case.fit_penalty()
    point = case.draw_point(1)
    expected, optimum = solve_literal_prox(penalty, point, STEP)
    prox = penalty.prox(point, STEP)
    np.testing.assert_allclose(prox, expected, atol=1e-3)
    objective = penalty.total(prox, STEP) + np.sum((prox - point) ** 2) / 2
    assert objective == pytest.approx(optimum, rel=1e-6)


@parametrize_cases("prox", "conjugate")
def test_moreau_identity_and_fenchel_young(case):
    penalty = case.fit_penalty()
    points = [case.draw_point(seed) for seed in range(5)]
    proxes = [penalty.prox(point, STEP) for point in points]
    for point, prox in zip(points, proxes, strict=True):
        dual = (point - prox) / STEP
        conjugate = penalty.conjugate(dual)
        envelope = penalty.value(prox) + np.sum((point - prox) ** 2) / (2 * STEP)
        dual_envelope = conjugate + np.sum(prox**2) / (2 * STEP)
        assert envelope + dual_envelope == pytest.approx(np.sum(point**2) / (2 * STEP), rel=1e-8)
        for factor in (0.5, 1.0, 1.5, -1.0):
            for other in [*proxes, *(50 * each for each in proxes)]:
                lower_bound = factor * np.vdot(dual, other) - penalty.value(other)
                assert penalty.conjugate(factor * dual) >= lower_bound - 1e-7


@parametrize_cases()
@pytest.mark.parametrize("lam", [0.0, STEP])
def test_decomposition_needs_no_parser_and_matches_the_cvxpy_form(case, lam):
    penalty = case.fit_penalty()
    point = case.draw_point(2)
    collector = Collector()
    penalty.decompose(
        collector, collector.select(collector.add_variable(case.shape)), case.shape, lam
    )
    if isinstance(penalty, P.EdgeL1):
        objective = CompositeProblem.from_collector(collector).get_objective(point.ravel())
        assert objective == pytest.approx(lam * penalty.cvxpy(cp.Constant(point)).value)
        return
    fit = hd.Problem(hd.losses.Signal(point), 1 * case.penalty, lam).solve("native")
    if lam == 0 and isinstance(penalty, P.NegativeLogDet):  # cvxpy keeps the atom's domain.
        optimum = 0.0
    else:
        _, optimum = solve_literal_prox(penalty, point, lam)
    assert (fit.status, fit.certified) == ("optimal", True)
    assert fit.objective == pytest.approx(optimum, rel=3e-6, abs=1e-7)


def test_isotropic_tv_and_overlapping_groups_match_their_definitions():
    image = RNG.normal(size=(3, 4))
    steps = [np.diff(image, axis=k, append=image.take([-1], axis=k)) for k in (0, 1)]
    assert P.IsotropicTV().value(image) == pytest.approx(np.hypot(*steps).sum())
    groups = P.OverlappingGroups([[0, 1], [1]])
    assert groups.value(np.array([3.0, 4.0, 9.0])) == pytest.approx(5 * np.sqrt(2) + 4)


@pytest.mark.parametrize(
    "name", ["squared", "logistic", "poisson", "huber", "quantile", "sqrt", "hinge"]
)
def test_loss_decomposition_matches_the_cvxpy_form(name):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40, 6))
    y = (
        rng.poisson(np.exp(X[:, 0]))
        if name not in ("logistic", "hinge")
        else X[:, 0] > rng.normal(size=40)
    )
    data = hd.losses.Regression(X, y, name, sample_weight=rng.integers(0, 3, 40))
    for penalty in (P.L2(), P.L1()):
        problem = hd.Problem(data, penalty, 0.05)
        fit = problem.solve("native")
        assert (fit.status, fit.certified) == ("optimal", True)
        assert fit.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=3e-6)


@pytest.mark.parametrize("loss", [hd.losses.Hinge(), hd.losses.Huber(0.5), hd.losses.Squared()])
def test_loss_prox_attains_fenchel_young(loss):
    y = np.arange(20.0) % 2
    eta = 2 * np.random.default_rng(4).normal(size=20)
    prox = loss.prox(eta, y, 0.5)
    dual = (eta - prox) / 0.5 * (1 - 1e-13)
    np.testing.assert_allclose(
        loss.value(prox, y) + loss.conjugate(dual, y), dual * prox, atol=1e-9
    )


def test_hinge_matches_scikit_learn_and_keeps_labels():
    from sklearn.svm import SVC

    rng = np.random.default_rng(5)
    X = rng.normal(size=(60, 4))
    y = np.where(X[:, 0] + rng.normal(size=60) > 0.4, "yes", "no")
    fit = hd.Problem(hd.losses.Regression(X, y, "hinge"), P.SquaredL2(), 0.1).solve(tol=1e-9)
    expected = SVC(kernel="linear", C=1 / 6, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(fit.coef, expected.coef_[0], atol=1e-4)
    assert list(fit.predict_class(X)) == list(expected.predict(X))


@pytest.mark.parametrize(
    ("make_penalty", "name"),
    [
        (lambda: P.TopK(7), "TopK"),
        (lambda: P.SortedL1([1, 2]), "SortedL1"),
        (lambda: P.SortedL1([2, 1]), "SortedL1"),
        (lambda: P.Box(1, 0), "Box"),
        (lambda: P.Box(np.zeros(2)), "Box"),
        (lambda: P.Box(np.nan), "Box"),
        (lambda: P.NormBall(1, 3), "NormBall"),
        (lambda: P.OverlappingGroups([[0, 6]]), "OverlappingGroups"),
        (lambda: P.AffineSet(np.ones((2, 5))), "AffineSet"),
        (P.RowGroups, "RowGroups"),
        (P.Trace, "Trace"),
        (P.Semidefinite, "Semidefinite"),
    ],
)
def test_bad_input_names_the_term(make_penalty, name):
    with pytest.raises(ValueError, match=name):
        hd.Problem(hd.losses.Signal(np.zeros(6)), make_penalty())
