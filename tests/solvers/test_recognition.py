"""Catalogue problems written in cvxpy or composed from terms reach their specialised solvers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.core.solver import Request
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.recognition import find_route

N = 30
P = 8
SIDE = 5
rng = np.random.default_rng(0)
X = rng.normal(size=(N, P)) + 0.5
SPARSE_X = sparse.csr_array(X * (rng.random((N, P)) < 0.3))
y = X[:, :3].sum(axis=1) + rng.normal(size=N)
labels = 1.0 * (y > np.median(y))
signs = 2 * labels - 1
counts = rng.poisson(np.exp(y / 3))
row_weights = rng.uniform(0.5, 2.0, N)
weights = rng.uniform(0.5, 2.0, P)
observed = np.flatnonzero(np.arange(N) % 4 != 1)
shuffled = rng.permutation(N - 1)
S = np.cov(X[:, :SIDE].T)
Y = np.outer(y[:SIDE], y[-SIDE:]) + rng.normal(size=(SIDE, SIDE))
mask = rng.random(Y.shape) < 0.7

b = cp.Variable(P)
b0 = cp.Variable()
theta = cp.Variable(N)
M = cp.Variable((SIDE, SIDE))
T = cp.Variable((SIDE, SIDE), symmetric=True)
PSD = cp.Variable((SIDE, SIDE), PSD=True)
eta = X @ b + b0
squares = cp.sum_squares(y - eta)
signal_squares = cp.sum_squares(y - theta)
l1 = cp.norm1(b)
groups = cp.norm(b[:3]) + 2 * cp.norm(b[3:5]) + cp.norm(b[5:7])
likelihood = cp.trace(S @ T) - cp.log_det(T)

LASSO = "lasso with the squared loss"
MATCHES = {
    "lasso": (LASSO, squares / 7 + l1),
    "scaled rows": (LASSO, cp.sum_squares(cp.multiply(row_weights, 3 * X @ b - y)) + 9 * l1),
    "scaled intercept": (LASSO, cp.sum_squares(y - X @ (2 * b) + 5 * b0) + 9 * l1),
    "sparse design": (LASSO, cp.sum_squares(y - SPARSE_X @ b - b0) + l1),
    "two norms": (LASSO, squares + 3 * cp.norm1(cp.multiply(-weights, b)[2:]) + cp.norm1(b[4:])),
    "signs": (LASSO, squares + 4 * l1, b >= 0),
    "bounds": (LASSO, squares + 4 * l1, b >= 0.1, 2 * b <= 1.5, b[0] <= 0.3),
    "rows": (LASSO, squares + l1, X[:4] @ b <= 0.5, cp.sum(b) == 1),
    "ordered": (LASSO, squares + l1, cp.diff(b) <= 0),
    "residual variable": (LASSO, cp.sum_squares(theta) + l1, theta == y - eta),
    "epigraph": (LASSO, squares + 3 * cp.sum(theta[:P]), cp.abs(b) <= theta[:P]),
    "ridge": ("ridge with", squares + 2 * cp.sum_squares(b)),
    "elastic net": ("elastic net", squares + 5 * l1 + 2 * cp.sum_squares(b)),
    "groups": ("as group lasso", squares + 9 * (groups + cp.abs(b[7]))),
    "bounded groups": ("as group lasso", squares + 9 * groups, b <= 0.5),
    "sparse groups": ("sparse group lasso", squares + 6 * groups + 3 * l1),
    "logistic": ("logistic", cp.sum(cp.logistic(eta) - cp.multiply(labels, eta)) + l1),
    "margins": ("logistic", row_weights @ cp.logistic(-2 * cp.multiply(signs, eta)) + l1),
    "labels in X": ("logistic", cp.sum(cp.logistic(-(signs[:, None] * X) @ b)) + l1),
    "exposure": ("Poisson", cp.sum(cp.exp(eta + row_weights)) - counts @ (eta + row_weights) + l1),
    "huber": ("Huber", cp.sum(cp.huber(2 * (y - eta), 0.7)) + 4 * l1),
    "pinball": ("quantile", cp.sum(cp.maximum(0.8 * (y - eta), 0.2 * (eta - y))) + l1),
    "tilted abs": ("quantile", cp.sum(cp.abs(eta - y) / 2 + 0.3 * (y - eta)) + l1),
    "square root": ("square-root", 3 * cp.norm(y - eta) + 2 * l1),
    "dantzig": ("Dantzig", 2 * l1, cp.norm_inf(X.T @ (y - X @ b)) <= 9),
    "basis pursuit": ("basis pursuit", weights @ cp.abs(b), y[:4] == X[:4] @ b),
    "chain": ("taut string", 3 * signal_squares + 4 * cp.tv(theta) + cp.norm1(theta)),
    "shuffled chain": (
        "taut string",
        signal_squares + row_weights[1:] @ cp.abs(theta[shuffled] - theta[shuffled + 1]),
        theta >= 1,
    ),
    "missing": ("taut string", cp.sum_squares((2 * theta - y)[observed]) + cp.tv(theta)),
    "isotonic": ("fused lasso", signal_squares, cp.diff(theta) >= 0),
    "trend": ("trend filter", signal_squares + 2 * cp.norm1(cp.diff(theta, 2))),
    "dense trend": ("trend filter", signal_squares + cp.norm1(np.diff(np.eye(N), 3, 0) @ theta)),
    "image": (
        "minimum cuts",
        cp.sum_squares(M - Y) + cp.sum(cp.abs(M[1:] - M[:-1])) + cp.norm1(M[:, :-1].T - M[:, 1:].T),
    ),
    "general D": ("fused lasso", squares + cp.norm1(SPARSE_X[:9] @ b), cp.sum(b) == 2),
    "fused design": ("fused lasso", squares / N + 0.2 * cp.tv(b) + 0.1 * l1),
    "graphical": ("graphical lasso", 3 * likelihood + 0.4 * cp.sum(cp.abs(T))),
    "edge signs": ("graphical lasso", likelihood, cp.upper_tri(T) <= 0),
    "fixed edge": (
        "graphical lasso",
        cp.trace(S @ PSD) - cp.log_det(PSD) + 0.1 * cp.norm1(cp.upper_tri(PSD)),
        PSD[0, 1] == 0,
    ),
    "completion": ("completion", cp.sum_squares(cp.multiply(mask, M - Y)) + 2 * cp.normNuc(M)),
    "mean": ("completion", cp.sum_squares((Y - M - 2 * b0)[mask]) + 2 * cp.normNuc(M)),
    "bounded completion": (
        "completion",
        cp.sum_squares((Y - M)[mask]) + cp.normNuc(2 * M.T),
        M <= 2,
        cp.sum(M, axis=1) == 1,
    ),
    "transposed": ("completion", cp.sum_squares(M[mask] - Y[mask]) / 3 + cp.normNuc(M.T)),
}
NEAR_MISSES = {
    "shifted norm": (squares + cp.norm1(b - 0.1),),
    "linear term": (squares + l1 + weights @ b,),
    "asymmetric norm": (squares + cp.sum(cp.pos(b)),),
    "unequal ridge": (squares + l1 + weights @ cp.square(b),),
    "overlapping groups": (squares + cp.norm(b[:4]) + cp.norm(b[3:]),),
    "norm ball": (squares + l1, cp.norm(b) <= 1),
    "two losses": (squares + cp.norm1(y - eta) + l1,),
    "hinge": (cp.sum(cp.pos(1 - cp.multiply(signs, eta))) + l1,),
    "squared hinge": (cp.sum_squares(cp.pos(y - eta)) + l1 + cp.square(b0),),
    "logistic offset": (cp.sum(cp.logistic(eta + row_weights)) - labels @ eta + l1,),
    "fractional labels": (cp.sum(cp.logistic(eta)) - (0.2 + 0.6 * labels) @ eta + l1,),
    "unequal thresholds": (cp.sum(cp.huber(cp.multiply(row_weights, y - X @ b))) + l1,),
    "shifted differences": (signal_squares + cp.norm1(cp.diff(theta) - 0.1),),
    "unequal sparsity": (signal_squares + cp.tv(theta) + row_weights @ cp.abs(theta),),
    "isotropic": (cp.sum_squares(M - Y) + cp.tv(M),),
    "one-sided bound": (l1, X.T @ (y - X @ b) <= 9),
    "unrelated bounds": (l1, X[:4] @ b <= -1, X[4:8] @ b >= 1),
    "precision ridge": (likelihood + cp.sum_squares(T),),
    "shifted precision": (cp.trace(S @ T) - cp.log_det(T + np.eye(SIDE)) + cp.sum(cp.abs(T)),),
    "weighted entries": (cp.sum_squares(cp.multiply(mask * S, M - Y)) + cp.normNuc(M),),
    "unequal means": (cp.sum_squares((Y - M - S * b0)[mask]) + cp.normNuc(M),),
    "submatrix": (cp.sum_squares(cp.multiply(mask, M - Y)) + cp.normNuc(M[1:]),),
}


def solve_with_clarabel(problem):
    return problem.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9)


@pytest.mark.parametrize("case", MATCHES)
def test_the_family_solver_alone_solves_a_match_in_any_units(case):
    expected_text, objective, *constraints = MATCHES[case]
    expected = solve_with_clarabel(cp.Problem(cp.Minimize(objective), constraints))
    problem = hd.from_cvxpy(cp.Problem(cp.Minimize(1e-5 * (objective + 2)), constraints))
    assert expected_text in str(problem.explain())

    route = find_route(problem)
    recognition = route.recognition
    point = route.solver.solve(route.model, Request(1e-8, certify))
    generic = Certifier(route.problem).certify(route.make_iterate(point))
    assert generic.meets(1e-6)
    assert generic.objective == pytest.approx(1e-5 * (expected + 2), rel=1e-6)
    own_objective = certify(route.model, point).objective
    assert recognition.factor * own_objective + recognition.constant == pytest.approx(
        generic.objective, rel=1e-12
    )

    fit = problem.solve()
    assert (fit.status, fit.certified, fit.solver) == ("optimal", True, "native")
    assert fit.objective == pytest.approx(generic.objective, rel=1e-6)


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_is_not_recognized(case):
    objective, *constraints = NEAR_MISSES[case]
    problem = hd.from_cvxpy(cp.Problem(cp.Minimize(objective), constraints))
    assert "auto picks native" in str(problem.explain())
    assert find_route(problem) is None


@pytest.mark.parametrize("case", ["bounds", "rows", "dantzig", "basis pursuit", "isotonic"])
def test_constraint_duals_are_those_of_cvxpy(case):
    _, objective, *constraints = MATCHES[case]
    problem = cp.Problem(cp.Minimize(objective), constraints)
    fit = hd.from_cvxpy(problem).solve(tol=1e-9)
    solve_with_clarabel(problem)
    for constraint in constraints:
        assert fit.get_dual(constraint) == pytest.approx(constraint.dual_value, abs=1e-3)


@pytest.mark.parametrize(
    ("ridge", "expected_run_lengths"),
    [(0.0, [3]), (cp.sum_squares(b), [1, 1, 1])],
    ids=["lasso", "fixed ridge"],
)
def test_a_path_is_one_run_of_the_family_solver_where_lam_scales_the_whole_penalty(
    ridge, expected_run_lengths, monkeypatch
):
    runs = []
    solve_runs = WorkingSet.solve_runs

    def record_run(self, model, lams, request):
        runs.append((model.data, len(lams)))
        return solve_runs(self, model, lams, request)

    monkeypatch.setattr(WorkingSet, "solve_runs", record_run)
    lam = cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(squares + lam * l1 + ridge), [b <= 0.9])
    path = hd.from_cvxpy(problem, lam=lam).path([20.0, 5.0, 1.0])
    assert [length for _, length in runs] == expected_run_lengths
    assert len({id(data) for data, _ in runs}) == 1
    for fit in path:
        lam.value = fit.lam
        assert fit.objective == pytest.approx(solve_with_clarabel(problem), rel=1e-6)


def test_an_added_term_is_recognized():
    lasso = hd.lasso(X, y, 0.1)
    problem = lasso.plus(0.15 * cp.sum_squares(lasso.variable))
    assert "recognised as elastic net" in str(problem.explain())
    fit = problem.solve()
    expected = hd.elastic_net(X, y, 0.4, l1_ratio=0.25).solve()
    assert fit.coef == pytest.approx(expected.coef, abs=1e-6)
    assert fit.intercept == pytest.approx(expected.intercept, abs=1e-6)


def test_composed_penalties_are_recognized():
    penalty = hd.penalties.L1().compose(hd.operators.difference(N, 2))
    problem = hd.Problem(hd.losses.Signal(y), penalty, 2.0)
    assert "recognised as trend filter" in str(problem.explain())
    fit = pickle.loads(pickle.dumps(problem.solve()))
    assert fit.coef == pytest.approx(hd.trend_filter(y, 2.0).solve().coef, abs=1e-9)

    doubled = hd.Problem(hd.losses.Regression(X, y), hd.penalties.L1() + hd.penalties.L1(), 0.1)
    assert "working set" in str(doubled.explain())
    assert doubled.solve().coef == pytest.approx(hd.lasso(X, y, 0.2).solve().coef, abs=1e-6)


def test_the_generic_solver_continues_from_a_missed_tolerance(monkeypatch):
    monkeypatch.setattr(WorkingSet, "solve", lambda self, model, request: hd.Point(np.zeros(P)))
    problem = cp.Problem(cp.Minimize(squares + l1))
    fit = hd.from_cvxpy(problem).solve(solver="native")
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(solve_with_clarabel(problem), rel=1e-6)


@pytest.mark.parametrize(
    "constraints", [[b >= 1, b[0] <= 0], [b >= 0, cp.sum(b) == -1]], ids=["bounds", "rows"]
)
def test_infeasible_constraints_raise(constraints):
    with pytest.raises(hd.InfeasibleError):
        hd.from_cvxpy(cp.Problem(cp.Minimize(squares + l1), constraints)).solve()


def test_an_unbounded_graphical_model_raises():
    singular = np.cov(X[:3, :SIDE].T)
    with pytest.raises(hd.UnboundedError):
        hd.from_cvxpy(cp.Problem(cp.Minimize(cp.trace(singular @ T) - cp.log_det(T)))).solve()
