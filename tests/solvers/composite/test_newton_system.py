"""Each factorization of a Newton system, against a dense solve of the same equations."""

import numpy as np
import pytest
from scipy import linalg, sparse

from hdcvx.functions.base import Curvature, Groups
from hdcvx.operators import difference, grid
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.newton_system import NewtonSystem

SIZE = 603
OPERATORS = {
    "chain": lambda rng: difference(SIZE),
    "shuffled_chain": lambda rng: difference(SIZE).tocsr()[:, rng.permutation(SIZE)],
    "trend": lambda rng: difference(SIZE, 2),
    "partial_cubic_trend": lambda rng: -2.5 * difference(SIZE, 4).tocsr()[30:480],
    "uneven_trend": lambda rng: difference(SIZE, 2) @ sparse.diags_array(rng.uniform(1, 2, SIZE)),
    "image": lambda rng: grid((9, 67)),
    "random": lambda rng: sparse.random_array((300, SIZE), density=0.005, rng=rng),
    "sums": lambda rng: sparse.csr_array(rng.uniform(1, 2, (3, SIZE))),
    "wide": lambda rng: rng.normal(size=(30, SIZE)),
    "tall": lambda rng: rng.normal(size=(300, SIZE)),
}


def make_curvature(rng, row_count, group_size):
    diagonal = 10 ** rng.uniform(-1, 1, row_count)
    if group_size is None:
        return Curvature(diagonal)
    groups = Groups(np.bincount(np.arange(row_count) // group_size))
    vector = np.sqrt(diagonal / group_size) * rng.uniform(-0.9, 0.9, row_count)
    return Curvature(diagonal, groups, vector, -1.0)


@pytest.mark.parametrize(
    ("group_size", "is_pivoted"), [(None, False), (3, False), (100, False), (None, True)]
)
@pytest.mark.parametrize("name", OPERATORS)
def test_an_unrefined_solution_equals_the_dense_one(name, group_size, is_pivoted):
    rng = np.random.default_rng(0)
    identity = AffineMap.select(np.arange(SIZE), SIZE)
    maps = [identity, identity.multiply(OPERATORS[name](rng))]
    curvatures = [
        make_curvature(rng, SIZE, None),
        make_curvature(rng, maps[1].row_count, group_size),
    ]
    shifts = [rng.normal(size=each.row_count) for each in maps]
    rhs = rng.normal(size=SIZE)
    system = NewtonSystem(maps, [each.groups for each in curvatures], [False, True], is_pivoted)

    direction = system.factor(curvatures, 0)(rhs, shifts)

    B = np.vstack([each.to_dense() for each in maps])
    W = linalg.block_diag(*([c.apply(e) for e in np.eye(len(c.diagonal))] for c in curvatures))
    shift = np.concatenate(shifts)
    expected = np.linalg.solve(B.T @ (W @ B), rhs - B.T @ (W @ shift))
    np.testing.assert_allclose(direction.x, expected, atol=1e-8)
    np.testing.assert_allclose(
        np.concatenate(direction.duals), W @ (B @ expected + shift), atol=1e-7
    )


def test_a_large_random_graph_is_refused_before_its_factors_fill_in():
    rows = sparse.random_array((15_000, 15_000), density=2e-4, rng=np.random.default_rng(0))
    identity = AffineMap.select(np.arange(15_000), 15_000)
    with pytest.raises(MemoryError, match="would be dense"):
        NewtonSystem([identity, identity.multiply(rows)], [None, None], [False, True])
