"""Eliminated variables get their values, and eliminated constraints get cvxpy's duals."""

import cvxpy as cp
import numpy as np
import pytest

from hdcvx.functions.ball import Ball
from hdcvx.solvers.composite.reduction.reduced import Reduced
from tests.solvers.parser.harness import assert_matches_cvxpy, parse_model, solve_model

RNG = np.random.default_rng(1)
X, y = RNG.normal(size=(20, 8)), RNG.normal(size=20)
weights = RNG.uniform(0.5, 2, 8)
b, t, r, level = cp.Variable(8), cp.Variable(8), cp.Variable(20), cp.Variable()
squares = cp.sum_squares(y - X @ b)
ridge = cp.sum_squares(b)

ELIMINATED = {
    "scaled definition": [cp.sum(cp.huber(r)) + cp.sum(r) / 3 + ridge, 2 * r + 1 == y - X @ b],
    "shifted bounds": [squares + weights @ t, 2 * b - 0.3 <= 3 * t, 0.1 - b <= t],
    "concave bounds": [squares - weights @ t, t <= 1 - b, t <= 1 + 2 * b],
    "dominated bound": [squares + cp.sum(t), t >= b, t >= -b, t >= b / 2 - 1],
    "hinge": [ridge + cp.sum(r), r >= 0, np.diag(np.sign(y)) @ X @ b >= 1 - r],
    "maximum": [squares + 3 * level, cp.multiply(weights, b) <= level, -b <= level / weights],
    "norm": [squares + 3 * level, cp.norm(b) <= 2 * level + b[0] / 2 + 1],
    "budget": [squares, b - 0.1 <= t, 0.1 - b <= t, weights @ t <= 0.7],
    "inactive budget": [squares, cp.abs(b) <= t, cp.sum(t) <= 50],
    "domain": [squares - cp.sum(cp.log(b)), 2 * b >= 0],
}
RETAINED = {
    "two kinks": [squares + cp.sum(t), t >= b, t >= -b, t >= 0.2],
    "upper bound": [squares + cp.sum(t), cp.abs(b) <= t, t <= 0.1],
    "second use": [squares + cp.sum(t) + cp.sum_squares(t - 1), cp.abs(b) <= t],
    "unrelated lines": [squares + cp.sum(t), t >= b, t >= b[::-1] - 0.1],
    "one side": [squares + level, b <= level, -2 * b <= level],
    "tighter than the domain": [squares - cp.sum(cp.log(b)), b >= 0.3],
    "opposite to the domain": [squares - cp.sum(cp.log(b)), b <= 0.1],
    "simplex": [squares, cp.sum(b) == 1, b >= 0],
}


def has_constraint(model):
    """Whether a constraint other than a ball is left after the reductions."""
    functions = Reduced(parse_model(model[0], model[1:])[1]).problem.functions
    return any(not f.is_finite and not f.is_smooth and not isinstance(f, Ball) for f in functions)


@pytest.mark.parametrize("name", ELIMINATED)
def test_eliminated_constraints_have_cvxpy_duals(name):
    objective, *constraints = model = ELIMINATED[name]
    assert not has_constraint(model)
    assert_matches_cvxpy(objective, constraints, constraints)


@pytest.mark.parametrize("name", RETAINED)
def test_unsafe_elimination_is_not_made(name):
    objective, *constraints = model = RETAINED[name]
    assert has_constraint(model)
    assert_matches_cvxpy(objective, constraints)


def test_zero_weight_keeps_domain():
    objective = squares - np.arange(8) @ cp.log(b) + 0 * ridge
    result = solve_model(objective)
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    b.save_value(None)
    assert result.certificate.objective == pytest.approx(expected, rel=1e-6)
    assert result.get_value(b)[0] == pytest.approx(0, abs=1e-7)
