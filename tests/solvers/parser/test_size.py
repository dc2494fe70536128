"""Long sums, loops and long signals are parsed in few terms and in linear memory."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from tests.solvers.parser.harness import describe_terms, parse_model

pytestmark = pytest.mark.filterwarnings("ignore:.*too many subexpressions")


def test_sum_longer_than_recursion_limit_is_one_term():
    b = cp.Variable(2400)
    assert describe_terms(sum(cp.norm(b[k : k + 2]) for k in range(0, 2400, 2))) == [
        "GroupNorm[2400]"
    ]


def test_scalar_constraints_are_one_term():
    b = cp.Variable(1200)
    constraints = [b[k] <= b[k + 1] for k in range(1199)]
    expected = ["PiecewiseLinear[1199]", "PiecewiseQuadratic[1200]"]
    assert describe_terms(cp.sum_squares(b - 1), constraints) == expected


@pytest.mark.parametrize(
    "apply_map",
    [
        lambda rng, x: cp.cumsum(x),
        lambda rng, x: cp.convolve(rng.normal(size=5), x),
        lambda rng, x: cp.convolve(rng.normal(size=5000), x),
        lambda rng, x: cp.kron(np.ones((2, 1)), x[:, None]),
        lambda rng, x: sparse.random_array((x.size, x.size), density=1e-4, rng=rng) @ x,
    ],
)
def test_memory_is_linear_in_length(apply_map):
    x = cp.Variable(20_000)
    objective = cp.sum_squares(apply_map(np.random.default_rng(0), x) - 1) + cp.norm1(x)
    parse_model(objective)  # Imports are not to be counted.
    tracemalloc.start()
    try:
        parse_model(objective)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2000 * x.size
