"""Every function against its cvxpy form, the Moreau identity and the Fenchel–Young inequality."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hdcvx.functions.ball import Ball
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.functions.log_sum_exp import LogSumExp
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.smooth import Exponential, NegativeEntropy, NegativeLog, Power, Softplus
from hdcvx.functions.sorted_sum import SortedNorm, SortedSum
from hdcvx.functions.spectral import (
    NegativeLogDet,
    NuclearNorm,
    SemidefiniteCone,
    SingularValueNorm,
)

W = np.linspace(2.0, 0.4, 9)
SIZES = np.array([4, 2, 3])
RUNS = [slice(0, 4), slice(4, 6), slice(6, 9)]


def as_matrix(z):
    return cp.reshape(z, (3, 3), order="C")


def symmetrize(z):
    return (as_matrix(z) + as_matrix(z).T) / 2


def sum_groups(atom, z):
    return sum(weight * atom(z[run]) for weight, run in zip(W, RUNS, strict=False))


def make_indicator(*constraints):
    return cp.Constant(0), list(constraints)


FUNCTIONS = {
    "l1": (L1Norm(9, W), lambda z: W @ cp.abs(z)),
    "pinball": (PiecewiseLinear(9, -0.2, W), lambda z: W @ cp.pos(z) + 0.2 * cp.sum(cp.neg(z))),
    "nonpositive": (PiecewiseLinear(9, 0, np.inf), lambda z: make_indicator(z <= 0)),
    "squares": (PiecewiseQuadratic(9, W), lambda z: W @ z**2 / 2),
    "huber": (PiecewiseQuadratic(9, 2, -1, 1), lambda z: cp.sum(cp.huber(z, 0.5))),
    "squared hinge": (PiecewiseQuadratic(9, 2, 0), lambda z: cp.sum_squares(cp.pos(z))),
    "softplus": (Softplus(9, W), lambda z: W @ cp.logistic(z)),
    "exp": (Exponential(9, W), lambda z: W @ cp.exp(z)),
    "log": (NegativeLog(9, W), lambda z: -W @ cp.log(z)),
    "entropy": (NegativeEntropy(9, W), lambda z: -W @ cp.entr(z)),
    "cube": (Power(9, 3, W), lambda z: W @ cp.abs(z) ** 3),
    "power 1.5": (Power(9, 1.5, W), lambda z: W @ cp.abs(z) ** 1.5),
    "root": (Power(9, 0.5, W), lambda z: -W @ cp.sqrt(z)),
    "reciprocal": (Power(9, -1, W), lambda z: W @ cp.inv_pos(z)),
    "log-sum-exp": (LogSumExp(SIZES, W[:3]), lambda z: sum_groups(cp.log_sum_exp, z)),
    "groups": (GroupNorm(SIZES, W[:3]), lambda z: sum_groups(cp.norm2, z)),
    "cones": (
        SecondOrderCone(SIZES),
        lambda z: make_indicator(*(cp.norm(z[run][1:]) <= z[run][0] for run in RUNS)),
    ),
    "sorted sum": (SortedSum(W), lambda z: cp.dotsort(z, W)),
    "sorted l1": (SortedNorm(W), lambda z: cp.dotsort(cp.abs(z), W)),
    "l1 ball": (Ball(L1Norm(9, W), 1.5), lambda z: make_indicator(W @ cp.abs(z) <= 1.5)),
    "l2 ball": (Ball(GroupNorm(np.array([9])), 1.5), lambda z: make_indicator(cp.norm(z) <= 1.5)),
    "nuclear": (NuclearNorm((3, 3), 2), lambda z: 2 * cp.normNuc(as_matrix(z))),
    "operator": (SingularValueNorm((3, 3), [2, 0, 0]), lambda z: 2 * cp.sigma_max(as_matrix(z))),
    "semidefinite": (SemidefiniteCone(3), lambda z: make_indicator(symmetrize(z) >> 0)),
    "log det": (NegativeLogDet(3, 2.0), lambda z: -2 * cp.log_det(symmetrize(z))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_prox_and_value_match_cvxpy(name):
    function, form = FUNCTIONS[name]
    v = 2 * np.random.default_rng(0).normal(size=9)
    z = cp.Variable(9)
    term, constraints = result if isinstance(result := form(z), tuple) else (result, [])
    cp.Problem(cp.Minimize(1.3 * term + cp.sum_squares(z - v) / 1.4), constraints).solve("CLARABEL")
    prox = function.scale(1.3).prox(v, 0.7)
    assert_allclose(prox, z.value, atol=5e-4)
    assert function.get_violation(prox) <= 1e-12
    z.value = prox
    assert function.value(prox) == pytest.approx(term.value, rel=1e-10)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("step", [0.05, 1.0, 20.0])
def test_the_moreau_dual_closes_the_gap_and_no_other_point_beats_it(name, step):
    function, _ = FUNCTIONS[name]
    v, other_v = np.random.default_rng(1).normal(size=(2, 9))
    z = function.prox(v, step)
    dual = function.project_dual((v - z) / step)
    assert_allclose(z + step * dual, v, atol=1e-10)
    assert function.value(z) + function.conjugate(dual) == pytest.approx(dual @ z, abs=1e-9)
    other = function.prox(other_v, step)
    gap = function.value(other) + function.conjugate(dual) - dual @ other
    assert gap >= -1e-9
    assert function.get_gap(other, dual) == pytest.approx(gap, abs=1e-9)
    if function.is_smooth:
        assert_allclose(function.gradient(z), dual, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    "name", [k for k, (f, _) in FUNCTIONS.items() if f.is_smooth and k != "log det"]
)
def test_curvature_is_the_derivative_of_the_gradient(name):
    function, _ = FUNCTIONS[name]
    z, direction = np.random.default_rng(2).uniform(0.1, 1.0, size=(2, 9))
    change = function.gradient(z + 1e-6 * direction) - function.gradient(z - 1e-6 * direction)
    assert_allclose(function.curvature(z).apply(direction), change / 2e-6, rtol=1e-5, atol=1e-8)
