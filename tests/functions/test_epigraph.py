"""The projection on an epigraph agrees with cvxpy's, and its normal has a gap of 0."""

import cvxpy as cp
import numpy as np
import pytest

from hdcvx.functions.epigraph import Epigraph
from hdcvx.functions.smooth import Exponential, NegativeEntropy, NegativeLog, Softplus

ATOMS = {
    Exponential: cp.exp,
    Softplus: cp.logistic,
    NegativeLog: lambda z: -cp.log(z),
    NegativeEntropy: lambda z: -cp.entr(z),
}


@pytest.mark.parametrize("kind", ATOMS)
def test_projection_and_conjugate_match_cvxpy(kind):
    epigraph, rng = Epigraph(kind(8)), np.random.default_rng(0)
    v, w = 2 * rng.normal(size=16), cp.Variable(16)
    constraints = [ATOMS[kind](w[1::2]) <= w[::2]]
    cp.Problem(cp.Minimize(cp.sum_squares(w - v)), constraints).solve("CLARABEL")
    projection = epigraph.prox(v, 1.0)
    np.testing.assert_allclose(projection, w.value, atol=1e-3)
    assert epigraph.get_violation(projection) == 0 < epigraph.get_violation(v)
    dual = np.column_stack([-np.ones(8), kind(8).gradient(rng.uniform(0.5, 2, 8))]).ravel()
    expected = cp.Problem(cp.Maximize(dual @ w), constraints).solve("CLARABEL")
    assert epigraph.conjugate(dual) == pytest.approx(expected, rel=1e-6)
    assert epigraph.get_gap(projection, dual) == pytest.approx(
        expected - dual @ projection, rel=1e-6
    )
    assert epigraph.conjugate(-dual) == np.inf
