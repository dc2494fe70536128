import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from hdcvx import operators
from hdcvx.operators.differences import (
    Chain,
    Differences,
    Graph,
    Trend,
    make_polynomial_differences,
)

rng = np.random.default_rng(0)


@pytest.mark.parametrize("order", [0, 1, 2, 4, 9])
def test_difference_is_numpy_diff(order):
    assert_array_equal(operators.difference(7, order).toarray(), np.diff(np.eye(7), order, axis=0))


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize(
    "x", [np.linspace(0, 1, 12), np.cumsum(rng.uniform(0.2, 2, 12)), 6.0 * np.arange(12) ** 2]
)
def test_uneven_differences_vanish_on_polynomials_and_match_their_structure(degree, x):
    D = operators.difference(12, degree + 1, x)
    assert_allclose(D @ x**degree, 0, atol=1e-9)
    assert (D @ x ** (degree + 1) > 0).all()
    trend = make_polynomial_differences(12, degree, x)
    theta = rng.normal(size=12)
    dual = rng.normal(size=D.shape[0])
    assert_allclose(trend.weight * trend.apply(theta), D @ theta, rtol=1e-9)
    assert_allclose(trend.apply_adjoint(trend.weight * dual), dual @ D, rtol=1e-9)


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 3, 4), (1, 3)])
def test_grid_gives_anisotropic_total_variation(shape):
    image = rng.normal(size=shape)
    expected = sum(np.abs(np.diff(image, axis=axis)).sum() for axis in range(image.ndim))
    assert_allclose(np.abs(operators.grid(shape) @ image.ravel()).sum(), expected)


def test_every_description_of_a_graph_gives_the_same_penalty():
    edges = [(0, 1, 2.0), (1, 2, 1.0), (3, 0, 0.5)]
    graph = nx.empty_graph("abcde")
    graph.add_weighted_edges_from(("abcde"[i], "abcde"[j], w) for i, j, w in edges)
    adjacency = nx.to_numpy_array(graph)
    matrices = [
        operators.incidence(g) for g in (graph, adjacency, sp.triu(sp.coo_array(adjacency)))
    ]
    matrices.append(operators.incidence(edges, 5))
    matrices.append(operators.incidence([e[:2] for e in edges], 5, weights=[2, 1, 0.5]))
    matrices.append(operators.incidence([(0, 1), (1, 0), (1, 2), (2, 2)], 5))
    theta = np.array([0.0, 1.0, 4.0, 0.0, 9.0])
    assert [np.abs(D @ theta).sum() for D in matrices] == [5.0] * 6


def test_small_arrays_are_read_as_edges_or_adjacency():
    assert operators.incidence(np.array([[0, 1], [1, 2]])).shape == (2, 3)
    assert operators.incidence(np.array([[0, 3], [3, 0]])).toarray().tolist() == [[-3, 3]]
    assert operators.incidence([], 3).shape == (0, 3)


@pytest.mark.parametrize(
    ("D", "structure"),
    [
        (-np.diff(np.eye(6), axis=0)[::-1], Chain),
        (operators.incidence(nx.path_graph(6)), Chain),
        (np.zeros((2, 6)), Chain),
        (nx.cycle_graph(6), Graph),
        (sp.coo_matrix(operators.grid((2, 3))), Graph),
        (3 * np.diff(np.eye(6), 3, axis=0), Trend),
        (np.abs(np.diff(np.eye(6), axis=0)), Differences),
    ],
)
def test_structure_is_recognized_however_d_was_built(D, structure):
    assert type(hd.fused_lasso(np.arange(6), 1, D).penalty.differences) is structure


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: operators.chain(0), "n is 0"),
        (lambda: operators.difference(3, 1, x=[0, 1, 1]), "x must increase strictly"),
        (lambda: operators.incidence([(0, -1)]), "negative or fractional"),
        (lambda: operators.incidence([("a", "b")]), "numbered from 0"),
        (lambda: operators.incidence([(0, 1, -2.0)]), "non-negative"),
        (lambda: operators.incidence([(0, 4)], 3), "n_nodes"),
        (lambda: operators.incidence([(0, 1)], weights=[1, 2]), "one weight per edge"),
        (lambda: operators.incidence(sp.eye(2, 3)), "square"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
