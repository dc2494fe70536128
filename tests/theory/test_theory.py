import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hdcvx as hd

theory = hd.theory


def minimize_over_cone(X, head):
    """The least ‖Xθ‖²/n over the cone, for θ that begins with the non-negative vector `head`."""
    tail = cp.Variable(X.shape[1] - head.size)
    s = head.size
    objective = cp.sum_squares(X[:, :s] @ head + X[:, s:] @ tail) / len(X)
    constraints = [cp.norm1(tail) <= 3, cp.sum(head) == 1]
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")


@pytest.mark.parametrize("shape", [(40, 60), (40, 10), (5, 30)])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_compatibility_agrees_with_enumeration(shape, scale):
    X = np.random.default_rng(0).normal(size=shape)
    flips = [np.r_[signs, np.ones(shape[1] - 3)] for signs in itertools.product((1, -1), repeat=3)]
    expected = 3 * min(minimize_over_cone(X * flip, cp.Variable(3, nonneg=True)) for flip in flips)
    bounds = np.array(theory.compatibility(scale * X, [0, 1, 2])) / scale**2
    np.testing.assert_allclose(bounds, expected, rtol=1e-4, atol=1e-8)
    lower, upper = theory.compatibility(X, [0, 1, 2], patterns=2)
    assert lower - 1e-8 <= expected <= upper + 1e-8


@pytest.mark.parametrize("shape", [(60, 80), (60, 8), (2000, 6)])
def test_restricted_eigenvalue_brackets_a_grid_search(shape):
    X = np.random.default_rng(1).normal(size=shape)
    X[:, 1] -= 0.5 * X[:, 0]  # So that the worst θ has equal signs on the support.
    heads = [np.array([fraction, 1 - fraction]) for fraction in np.linspace(0, 1, 21)]
    expected = min(minimize_over_cone(X, cp.Constant(head)) / (head @ head) for head in heads)
    lower, upper = theory.restricted_eigenvalue(X, [0, 1])
    assert 0 < lower <= upper == pytest.approx(expected, rel=0.02)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 999))
def test_lower_bounds_hold_for_vectors_in_the_cone(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (n, p)).astype(float)
    s = rng.integers(1, min(p, 4) + 1)
    thetas = rng.normal(size=(3000, p))
    thetas = thetas[np.abs(thetas[:, s:]).sum(axis=1) <= 3 * np.abs(thetas[:, :s]).sum(axis=1)]
    values = ((thetas @ X.T) ** 2).mean(axis=1)
    kappa = theory.restricted_eigenvalue(X, range(s))
    phi = theory.compatibility(X, range(s))
    assert np.all(kappa.lower * (thetas[:, :s] ** 2).sum(axis=1) <= values + 1e-12)
    assert np.all(phi.lower * np.abs(thetas[:, :s]).sum(axis=1) ** 2 <= s * values + 1e-12)
    assert kappa.upper <= phi.upper + 1e-9 and phi.upper - phi.lower < 1e-5


def test_an_orthogonal_design():
    X = pd.DataFrame(2 * np.eye(4), columns=list("abcd"))
    for bounds in (theory.compatibility, theory.restricted_eigenvalue):
        np.testing.assert_allclose(bounds(X, ["b", "d"]), 1)
        for support in ([], ["e"], [4], 2):
            with pytest.raises(ValueError, match="support"):
                bounds(X, support)
    assert theory.incoherence(X) == 0 and theory.incoherence(X / 2) == 0.75
    assert theory.incoherence([[1, 3], [0, 4]], normalize=True) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("over", "supremum"),
    [
        ("l1", lambda m: np.abs(m).max()),
        ("l2", np.linalg.norm),
        ("columns", max),
        (lambda m: np.abs(m).sum(), lambda m: np.abs(m).sum()),
    ],
)
def test_rademacher_complexity_agrees_with_enumeration(over, supremum):
    X = np.random.default_rng(0).normal(size=(8, 3))
    suprema = [supremum(np.array(signs) @ X / 8) for signs in itertools.product((1, -1), repeat=8)]
    value, error = theory.rademacher_complexity(X, over)
    assert error == pytest.approx(np.std(suprema) / np.sqrt(2000), rel=0.1)
    assert abs(value - np.mean(suprema)) < 3 * error


def test_rules_dominate_the_noise_with_the_stated_probability():
    noise = 2 * np.random.default_rng(0).normal(size=(4000, 50))
    max_noise = np.abs(noise).max(axis=1)
    assert 0.8 <= np.mean(2 * max_noise <= theory.threshold(50, 2, delta=0.2)) < 0.99
    covered = np.mean(2 * max_noise / np.sqrt(50) <= theory.lasso_lam(50, 50, 2, 3.5))
    assert 0.7 < theory.lasso_probability(50, 3.5) <= covered < 0.99
    assert theory.best_subset_lam(8, 50, 2) == pytest.approx(theory.threshold(50, 2) ** 2 / 16)
    assert theory.fused_lasso_lam(27, 3, sigma=2) == pytest.approx(6)
    steps = np.repeat([0, 8], 200) + noise.ravel()[:400]
    assert hd.potts(steps, theory.potts_lam(400, 2)).solve().change_points.tolist() == [200]
    with pytest.raises(ValueError, match="sigma"):
        theory.lasso_lam(10, 10, -1)
