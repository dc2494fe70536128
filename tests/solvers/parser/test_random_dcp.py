"""Random DCP models agree with cvxpy in value and, where they are unique, in duals."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from hdcvx.solvers.parser.check import tighten_bounds
from tests.solvers.parser.harness import assert_matches_cvxpy, parse_model

SIZE = 6
AFFINE_MAPS = [
    lambda rng, z: z,
    lambda rng, z: rng.normal(size=(SIZE, SIZE)) @ z / 2,
    lambda rng, z: (
        z @ (sparse.eye_array(SIZE) + sparse.random_array((SIZE, SIZE), density=0.2, rng=rng))
    ),
    lambda rng, z: cp.multiply(rng.uniform(0.5, 2, SIZE), z) - 0.2 * rng.normal(size=SIZE),
    lambda rng, z: z[rng.permutation(SIZE)],
    lambda rng, z: cp.hstack([cp.diff(z), cp.mean(z)]),
    lambda rng, z: cp.cumsum(z) / 2,
    lambda rng, z: cp.convolve(rng.normal(size=2), z)[1:],
    lambda rng, z: cp.vec(cp.reshape(z, (2, 3), order="F").T, order="F"),
    lambda rng, z: cp.vec(cp.bmat([[z[0], z[2], z[4]], [z[1], -z[3], z[5] + 0.1]]), order="C"),
    lambda rng, z: cp.sum(cp.kron(rng.normal(size=(1, 2)), z[:, None]), axis=1) + z,
    lambda rng, z: cp.cumsum(cp.reshape(z, (3, 2), order="C"), axis=1).flatten(order="F"),
]
# These may also be nested in one another and bounded in constraints.
CONIC_ATOMS = [
    cp.norm1,
    cp.norm2,
    cp.norm_inf,
    cp.sum_squares,
    lambda z: cp.pnorm(z, 3),
    lambda z: cp.sum(cp.huber(z, 0.3)),
    lambda z: cp.sum(cp.pos(z)) + 0.3 * cp.sum(cp.neg(z)),
    lambda z: cp.sum(cp.power(cp.abs(z), 1.5)),
    lambda z: cp.sum_largest(cp.abs(z), 2),
    lambda z: cp.sum(cp.pos(cp.abs(z) - 0.1)),
    lambda z: cp.max(cp.norm(cp.reshape(z, (3, 2), order="C"), 2, axis=1)),
    lambda z: cp.quad_form(z, np.eye(SIZE) + 0.5),
    lambda z: cp.sum(cp.square(cp.pos(z))),
]
SMOOTH_ATOMS = [
    cp.log_sum_exp,
    lambda z: cp.sum(cp.logistic(z)),
    lambda z: cp.sum(cp.exp(z / 2)),
    lambda z: -cp.sum(cp.log(z + 5)),
    lambda z: -cp.sum(cp.entr(z + 5)) / 5,
]


def choose(rng, options):
    return options[rng.integers(len(options))]


def draw_argument(rng, x):
    return choose(rng, AFFINE_MAPS)(rng, choose(rng, AFFINE_MAPS)(rng, x))


def draw_model(seed):
    """A strongly convex objective, and constraints that 0 satisfies strictly or as equations."""
    rng = np.random.default_rng(seed)
    x = cp.Variable(SIZE)
    x.value = np.zeros(SIZE)
    objective = cp.sum_squares(x - 2 * rng.normal(size=SIZE)) + rng.normal(size=SIZE) @ x
    constraints = []
    for _ in range(rng.integers(1, 4)):
        atom = choose(rng, CONIC_ATOMS + SMOOTH_ATOMS)
        weight, argument = rng.uniform(0.2, 1), draw_argument(rng, x)
        if rng.random() < 0.3:
            defined = cp.Variable(SIZE)
            constraints.append(defined == argument)
            argument = defined
        if atom in CONIC_ATOMS and rng.random() < 0.3:
            bound = cp.Variable()
            constraints.append(atom(argument) <= bound)
            objective += weight * bound
        else:
            objective += weight * atom(argument)
    kind = rng.integers(4)
    if kind == 0:
        constraints.append(rng.normal(size=(2, SIZE)) @ x == 0)
    elif kind == 1:
        constraints.append(rng.normal(size=(3, SIZE)) @ x <= 0.3)
    elif kind == 2:
        bounded = choose(rng, CONIC_ATOMS)(draw_argument(rng, x))
        constraints.append(bounded <= bounded.value + 0.5)
    x.value = None
    return objective, constraints


@pytest.mark.parametrize("seed", range(30))
def test_random_model_matches_cvxpy(seed):
    objective, constraints = draw_model(seed)
    # At a kink the dual of a definition is one of many subgradients.
    unique = [each for each in constraints if not isinstance(each.args[0], cp.Variable)]
    assert_matches_cvxpy(objective, constraints, unique)


@pytest.mark.parametrize("seed", range(len(AFFINE_MAPS)))
def test_affine_map_has_cvxpy_values(seed):
    rng = np.random.default_rng(seed)
    x, point = cp.Variable(SIZE), rng.normal(size=SIZE)
    expression = AFFINE_MAPS[seed](rng, x)
    parser, problem = parse_model(cp.sum_squares(expression))
    x.value = point
    tight, _ = tighten_bounds(parser, np.append(point, np.zeros(problem.size - SIZE)))
    assert problem.get_objective(tight) == pytest.approx(np.sum(expression.value**2))
    for function, z in zip(problem.functions, problem.evaluate_arguments(tight), strict=True):
        assert function.get_violation(z) < 1e-12
