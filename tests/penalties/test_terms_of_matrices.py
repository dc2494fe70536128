import cvxpy as cp
import numpy as np
import pytest

from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.penalties.rows import RowNorms


@pytest.mark.parametrize("penalty", [NuclearNorm(), NuclearNorm(intercept=True), RowNorms()])
def test_value_prox_and_conjugate_agree_with_the_cvxpy_form(penalty):
    point = np.random.default_rng(0).normal(size=(5, 3))
    step = 1.7
    variable = cp.Variable(point.shape)
    distance = cp.sum_squares(variable - point) / (2 * step)
    cp.Problem(cp.Minimize(penalty.cvxpy(variable) + distance)).solve("CLARABEL")
    prox_point = penalty.prox(point, step)
    np.testing.assert_allclose(prox_point, variable.value, atol=1e-4)
    fixed_problem = cp.Problem(cp.Minimize(penalty.cvxpy(variable)), [variable == point])
    assert penalty.value(point) == pytest.approx(fixed_problem.solve("CLARABEL"))
    dual = (point - prox_point) / step
    assert penalty.conjugate(dual) == 0 and penalty.conjugate(1.01 * dual) == np.inf
