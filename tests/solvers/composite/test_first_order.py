"""The first-order methods, their proxes and the working set, against literal cvxpy models."""

import math
import time

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import L1Norm, PiecewiseQuadratic
from hdcvx.linalg.weighted_chain import solve_weighted_chain
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.admm import Admm
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.elimination import find_elimination
from hdcvx.solvers.composite.interior_point import InteriorPoint
from hdcvx.solvers.composite.methods import solve_composite
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.problem import CompositeProblem, estimate_duals
from hdcvx.solvers.composite.proximal_gradient import ProximalGradient
from hdcvx.solvers.composite.smooth_part import GramPart, make_smooth_part
from hdcvx.solvers.parser.lowering import ParsingCollector

TOL = 1e-6


def lower_problem(objective, constraints=()):
    collector = ParsingCollector()
    collector.add_expressions([objective], list(constraints), [])
    return CompositeProblem.from_collector(collector)


def draw_regression(rng, row_count, column_count):
    X = rng.normal(size=(row_count, column_count))
    return X, X[:, 5:11].sum(axis=1) + rng.normal(size=row_count)


def draw_image(rng):
    return np.kron(rng.normal(size=(2, 3)), np.ones((5, 4))) + 0.3 * rng.normal(size=(10, 12))


def build_fused_logistic(rng):
    X, y = draw_regression(rng, 30, 400)
    b = cp.Variable(400)
    loss = cp.sum(cp.logistic(cp.multiply(-np.sign(y), X @ b + cp.Variable()))) / 30
    return loss + 0.08 * cp.norm1(b) + 0.1 * cp.norm1(cp.diff(b)), []


def build_overlapping_groups(rng):
    X, y = draw_regression(rng, 30, 400)
    b = cp.Variable(400)
    penalty = sum(cp.norm2(b[start : start + 15]) for start in range(0, 395, 10))
    return cp.sum_squares(y - X @ b) / 60 + 1.5 * penalty, []


def build_scaled_groups(rng):
    X, y = draw_regression(rng, 30, 24)
    b = cp.Variable(24)
    scaled = cp.reshape(cp.multiply(rng.uniform(0.3, 3, 24), b), (8, 3), order="C")
    return cp.sum_squares(y - X @ b) / 60 + 0.3 * cp.sum(cp.norm(scaled, 2, axis=1)), []


def build_bounded_lasso(rng):
    X, y = draw_regression(rng, 30, 400)
    b = cp.Variable(400)
    return cp.sum_squares(y - X @ b) / 60 + 0.5 * cp.norm1(b), [b >= -0.05, cp.norm2(b) <= 0.6]


def build_shifted_ball(rng):
    X, y = draw_regression(rng, 30, 400)
    b = cp.Variable(400)
    return cp.sum_squares(y - X @ b) / 60 + 0.5 * cp.norm1(b), [cp.norm2(b - 0.1) <= 1]


def build_isotropic_variation(rng):
    U = cp.Variable((10, 12))
    return cp.sum_squares(draw_image(rng) - U) / 2 + 0.3 * cp.tv(U), []


def build_huber_variation(rng):
    U = cp.Variable((10, 12))
    variation = cp.sum(cp.abs(cp.diff(U, axis=0))) + 2 * cp.sum(cp.abs(cp.diff(U, axis=1)))
    return cp.sum(cp.huber(draw_image(rng) - U, 0.4)) + 0.3 * variation, []


def build_nearly_isotonic(rng):
    b = cp.Variable(25)
    X, y = draw_regression(rng, 40, 25)
    return cp.sum_squares(y - X @ b) / 80 + 0.2 * cp.sum(cp.pos(0.1 - cp.diff(b))), []


def build_tall_multitask(rng):
    X = rng.normal(size=(40, 8)) + 0.1
    Y = X[:, :2] @ rng.normal(size=(2, 3)) + rng.normal(size=(40, 3)) + 2
    B = cp.Variable((8, 3))
    loss = cp.sum_squares(Y - X @ B - np.ones((40, 1)) @ cp.Variable((1, 3)))
    return loss / 80 + 0.3 * cp.sum(cp.norm(B, 2, axis=1)), []


def build_robust_pca(rng):
    Y = np.outer(rng.normal(size=7), rng.normal(size=6)) + 5 * (rng.random((7, 6)) < 0.1)
    L = cp.Variable(Y.shape)
    S = cp.Variable(Y.shape)
    penalty = cp.normNuc(L) + cp.sum(cp.maximum(0.2 * S, -0.7 * S))
    return cp.sum_squares(Y - L - 2 * S) / 2 + penalty, []


def build_latent_precision(rng):
    C = np.corrcoef(rng.normal(size=(40, 6)) + rng.normal(size=(40, 1)), rowvar=False)
    S = cp.Variable(C.shape, symmetric=True)
    L = cp.Variable(C.shape, PSD=True)
    loss = -cp.log_det(S - L) + cp.trace(C @ (S - L))
    return loss + 0.1 * cp.sum(cp.abs(S)) + 0.2 * cp.trace(L), []


def assert_optimal(problem, iterate, objective, constraints):
    expected = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    certificate = Certifier(problem).certify(iterate)
    assert certificate.meets(TOL)
    assert certificate.objective == pytest.approx(expected, rel=2 * TOL)


def run_method(method_type, problem):
    monitor = Monitor(problem, TOL, math.inf)
    x = np.zeros(problem.size)
    with np.errstate(all="ignore"):
        method_type(problem).run(monitor, Iterate(x, estimate_duals(problem, x)))
    return monitor


@pytest.mark.parametrize(
    "build",
    [
        build_fused_logistic,
        build_overlapping_groups,
        build_scaled_groups,
        build_bounded_lasso,
        build_shifted_ball,
        build_isotropic_variation,
        build_huber_variation,
        build_tall_multitask,
        build_robust_pca,
        build_latent_precision,
    ],
)
def test_solves_without_the_interior_point_method(build, monkeypatch):
    monkeypatch.setattr(InteriorPoint, "run", lambda *_: pytest.fail("InteriorPoint ran"))
    model = build(np.random.default_rng(0))
    problem = lower_problem(*model)
    assert_optimal(problem, solve_composite(problem, TOL), *model)


@pytest.mark.parametrize("method_type", [ProximalGradient, Admm])
@pytest.mark.parametrize(
    "build", [build_nearly_isotonic, build_huber_variation, build_scaled_groups, build_robust_pca]
)
def test_each_method_converges_alone(method_type, build):
    model = build(np.random.default_rng(1))
    problem = lower_problem(*model)
    assert_optimal(problem, run_method(method_type, problem).best.iterate, *model)


@pytest.mark.parametrize("seed", range(4))
def test_weighted_chain_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    y = 2 * rng.normal(size=60)
    radii = np.append(rng.exponential(size=59) * (rng.random(59) < 0.9), 0.0)
    weights = 3 * rng.exponential(size=60) * (rng.random(60) < 0.4)
    x, flows, slopes = solve_weighted_chain(y, radii, weights)
    np.testing.assert_allclose(x - y + slopes, np.diff(flows, prepend=0.0), atol=1e-12)
    assert (np.abs(flows) <= radii).all() and (np.abs(slopes) <= weights).all()
    np.testing.assert_allclose(slopes * x, weights * np.abs(x), atol=1e-12)
    np.testing.assert_allclose(flows[:-1] * np.diff(x), radii[:-1] * abs(np.diff(x)), atol=1e-12)


def test_robust_pca_loses_its_sparse_variable():
    problem = lower_problem(*build_robust_pca(np.random.default_rng(0)))
    assert find_elimination(problem).problem.size == problem.size // 2


def test_gram_matrix_gives_the_change_in_the_gradient():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 4))
    weights = rng.uniform(1, 2, 20)
    fit = AffineMap.select(np.arange(8), 10).multiply(X, 2)
    fit += AffineMap.select(np.tile([8, 9], 20), 10)
    term = Term(PiecewiseQuadratic(40, np.repeat(weights, 2)), fit)
    smooth = make_smooth_part(CompositeProblem([term], np.zeros(10)), [0])
    assert isinstance(smooth, GramPart)
    smooth.get_gradient(smooth.get_state(np.zeros(10)))
    move = rng.normal(size=(5, 2))
    design = np.column_stack([X, np.ones(20)])
    expected = design.T @ (weights[:, None] * (design @ move))
    np.testing.assert_allclose(smooth.advance(move.ravel())[0], expected.ravel())


def test_working_set_takes_a_matrix_free_operator():
    X, y = draw_regression(np.random.default_rng(0), 30, 400)
    identity = AffineMap.select(np.arange(400), 400)
    loss = Term(PiecewiseQuadratic(30, 1.0), identity.multiply(aslinearoperator(X)).shift(-y))
    problem = CompositeProblem([loss, Term(L1Norm(400, 15.0), identity)], np.zeros(400))
    b = cp.Variable(400)
    objective = cp.sum_squares(y - X @ b) / 2 + 15 * cp.norm1(b)
    assert_optimal(problem, solve_composite(problem, TOL), objective, [])


def test_ill_conditioned_design_converges():
    rng = np.random.default_rng(0)
    X = np.vander(np.linspace(0, 1, 60), 12) * 10.0 ** rng.uniform(-2, 2, 12)
    b = cp.Variable(12)
    objective = cp.sum_squares(rng.normal(size=60) - X @ b) + 1e-3 * cp.norm1(cp.diff(b))
    problem = lower_problem(objective)
    assert_optimal(problem, solve_composite(problem, TOL), objective, [])


def test_admm_stops_on_an_infeasible_problem(monkeypatch):
    b = cp.Variable(5)
    problem = lower_problem(cp.norm1(b), [cp.norm2(b) <= 1, cp.norm2(b - 3) <= 1])
    checks = []
    monkeypatch.setattr(Monitor, "is_expired", property(lambda _: bool(checks.append(None))))
    assert not run_method(Admm, problem).is_converged
    assert len(checks) < 2000


def test_expired_deadline_returns_a_finite_point():
    problem = lower_problem(*build_isotropic_variation(np.random.default_rng(0)))
    iterate = solve_composite(problem, TOL, time.perf_counter() - 1)
    assert TOL < Certifier(problem).certify(iterate).relative_gap < math.inf


def test_admm_converges_where_only_dense_rows_fix_the_mean():
    X, y = draw_regression(np.random.default_rng(0), 30, 240)
    b = cp.Variable(240)
    objective = cp.norm1(y - X @ b) + cp.norm1(cp.diff(b)) + cp.sum_squares(cp.diff(b, 2))
    problem = lower_problem(objective)
    assert_optimal(problem, run_method(Admm, problem).best.iterate, objective, [])
