"""The interior-point method on its own, against literal cvxpy models."""

import math

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.core.certificate import Iterate
from hdcvx.solvers.composite.central_path import CentralPath
from hdcvx.solvers.composite.interior_point import MAX_ITERATIONS, InteriorPoint
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.problem import estimate_duals
from hdcvx.solvers.parser.lowering import lower_model


def run_method(model, tol=1e-6, deadline=math.inf):
    problem = lower_model(hd.from_cvxpy(model)).problem
    monitor = Monitor(problem, tol, deadline)
    x = np.zeros(problem.size)
    with np.errstate(all="ignore"):
        InteriorPoint(problem).run(monitor, Iterate(x, estimate_duals(problem, x)))
    return monitor


@pytest.fixture
def step_lengths(monkeypatch):
    lengths = []
    step = CentralPath.step

    def record_step(path):
        lengths.append(step(path))
        return lengths[-1]

    monkeypatch.setattr(CentralPath, "step", record_step)
    return lengths


def minimize(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def draw_signal(length):
    noise = np.random.default_rng(0).normal(size=length)
    return np.sin(np.linspace(0, 9, length)) + 0.3 * noise


def build_quantile_trend(order=2, lam=20.0, unit=1.0, offset=0.0):
    y = unit * draw_signal(600) + offset
    x = cp.Variable(len(y))
    loss = cp.sum(cp.maximum(0.9 * (y - x), 0.1 * (x - y)))
    return minimize(loss + lam * cp.norm1(cp.diff(x, order)))


def build_poisson_trend():
    y = np.random.default_rng(0).poisson(np.exp(1 + draw_signal(600)))
    x = cp.Variable(len(y))
    return minimize(cp.sum(cp.exp(x)) - y @ x + 50 * cp.norm1(cp.diff(x, 2)))


def build_group_fused_lasso(unit=1.0, offset=0.0):
    Y = unit * draw_signal(480).reshape(-1, 6) + offset
    U = cp.Variable(Y.shape)
    return minimize(cp.sum_squares(Y - U) / unit + 8 * cp.sum(cp.norm(cp.diff(U), 2, axis=1)))


WIDE_MODELS = {
    "hinge": lambda A, y, x: minimize(cp.sum(cp.pos(1 - cp.multiply(y, A @ x))) + cp.norm1(x)),
    "turnover": lambda A, y, x: minimize(
        cp.sum_squares(A @ x - y), cp.sum(x) == 1, x >= 0, cp.norm1(x - 1 / x.size) <= 0.3
    ),
    "dependent_equations": lambda A, y, x: minimize(
        cp.norm1(x), A @ x == y, (A[:3] + A[3:6]) @ x == y[:3] + y[3:6]
    ),
    "degenerate_program": lambda A, y, x: minimize(cp.sum(x), A @ x == A[:, 0], x >= 0),
    "interpolation_with_a_sum": lambda A, y, x: minimize(
        cp.norm1(A @ x - y) + cp.norm_inf(x), cp.sum(x) == 0.5
    ),
    "square_root_loss_in_a_cone": lambda A, y, x: minimize(
        cp.norm(A @ x - y) + 0.1 * cp.norm1(x), cp.norm(x[1:4]) <= x[0] - 0.1
    ),
}


def build_wide_model(build, column_count):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(20, column_count))
    return build(A, rng.normal(size=20), cp.Variable(column_count))


def assert_solves(model, expected):
    monitor = run_method(model)
    assert monitor.is_converged
    assert monitor.best.certificate.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("column_count", [40, 200])
@pytest.mark.parametrize("name", WIDE_MODELS)
def test_wide_designs_match_cvxpy(name, column_count):
    model = build_wide_model(WIDE_MODELS[name], column_count)
    assert_solves(model, model.solve("CLARABEL"))


def test_a_poisson_trend_filter_matches_cvxpy():
    # With its default step, Clarabel stalls on this model.
    expected = build_poisson_trend().solve("CLARABEL", max_step_fraction=0.8)
    assert_solves(build_poisson_trend(), expected)


def test_a_cubic_quantile_trend_filter_matches_the_simplex_method():
    assert_solves(build_quantile_trend(4, 1e3), build_quantile_trend(4, 1e3).solve("HIGHS"))


@pytest.mark.parametrize("build", [build_quantile_trend, build_group_fused_lasso])
@pytest.mark.parametrize(("unit", "offset"), [(1e8, 0.0), (1e-8, 0.0), (1.0, 1e5)])
def test_the_optimum_does_not_depend_on_units_or_offsets(build, unit, offset):
    assert_solves(build(unit=unit, offset=offset), unit * build().solve("CLARABEL"))


def test_a_huge_penalty_on_differences_gives_the_median():
    y = draw_signal(2000)
    x = cp.Variable(len(y))
    model = minimize(cp.norm1(y - x) + 1e7 * cp.norm1(cp.diff(x)))
    assert_solves(model, np.abs(y - np.median(y)).sum())


@pytest.mark.parametrize(
    "build",
    [
        lambda A, y, x: minimize(cp.norm1(A @ x - y), x >= 0, cp.sum(x) == -1),
        lambda A, y, x: minimize(cp.sum_squares(A @ x - y), cp.norm(x) <= 1, x[0] >= 2),
        lambda A, y, x: minimize(cp.norm1(A @ x - y) - cp.sum(x), x >= 0),
    ],
)
def test_a_problem_without_a_solution_stops_early(build, step_lengths):
    assert not run_method(build_wide_model(build, 200)).is_converged
    assert len(step_lengths) < MAX_ITERATIONS / 3


def test_a_rough_tolerance_takes_fewer_steps(step_lengths):
    assert run_method(build_quantile_trend(), 1e-2).is_converged
    rough_count = len(step_lengths)
    step_lengths.clear()
    assert run_method(build_quantile_trend()).is_converged
    assert rough_count < len(step_lengths)


def test_an_expired_deadline_leaves_a_point_after_one_step(step_lengths):
    assert run_method(build_quantile_trend(), deadline=0.0).best is not None
    assert len(step_lengths) == 1
