"""The conic solver identifies cvxpy's atoms by class names, which change between versions."""

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.symbolic import backend
from hdcvx.symbolic.balance import Balancer
from hdcvx.symbolic.expressions import iter_nodes
from hdcvx.symbolic.semidefinite import combine_sides, get_semidefinite_side

UNIT = 1e6
ATOMS = {
    "abs": cp.abs,
    "maximum": lambda M: cp.maximum(M, 0),
    "minimum": lambda M: cp.minimum(M, 0),
    "norm2": lambda M: cp.norm2(M[0]),
    "pnorm": lambda M: cp.pnorm(M[0], 3),
    "norm1": cp.norm1,
    "norm_inf": cp.norm_inf,
    "max": cp.max,
    "min": cp.min,
    "sum_largest": lambda M: cp.sum_largest(M, 2),
    "dotsort": lambda M: cp.dotsort(M[0], [1, 2]),
    "normNuc": cp.normNuc,
    "sigma_max": cp.sigma_max,
    "lambda_max": cp.lambda_max,
    "lambda_sum_largest": lambda M: cp.lambda_sum_largest(M, 2),
    "geo_mean": lambda M: cp.geo_mean(M[0]),
    "quad_form": lambda M: cp.quad_form(M[0], np.eye(3) + 1),
    "square": cp.square,
    "sqrt": cp.sqrt,
    "sum_squares": cp.sum_squares,
    "huber": lambda M: cp.huber(M, UNIT),
    "log": cp.log,
    "log_det": cp.log_det,
}


@pytest.mark.parametrize("name", ATOMS)
def test_an_atom_keeps_its_value_and_gets_an_argument_of_order_one(name):
    matrix = cp.Variable((3, 3), symmetric=True)
    balancer = Balancer()
    private = balancer.rescale_variable(matrix, UNIT)
    private.value = np.eye(3) + 0.5
    matrix.value = UNIT * private.value
    atom = ATOMS[name](matrix)
    balanced = balancer.rewrite_expression(atom)
    np.testing.assert_allclose(balanced.value, atom.value, atol=1e-9)
    (inner,) = (node for node in iter_nodes([balanced]) if type(node) is type(atom))
    assert 0.1 < np.abs(inner.args[0].value).max() < 10


@pytest.mark.parametrize(
    ("build", "side"),
    [
        (cp.normNuc, 10),
        (cp.sigma_max, 10),
        (cp.log_det, 10),
        (lambda M: cp.matrix_frac(np.ones(5), M), 6),
        (cp.lambda_max, 5),
        (lambda M: M >> 0, 5),
        (cp.norm1, 0),
    ],
)
def test_semidefinite_cones_are_recognised(build, side):
    assert get_semidefinite_side([build(cp.Variable((5, 5), symmetric=True))]) == side


@pytest.mark.parametrize(
    "build",
    [
        cp.tr_inv,
        lambda M: cp.lambda_sum_largest(M, 2),
        lambda M: -cp.lambda_min(M),
        lambda M: -cp.von_neumann_entr(M),
        lambda M: cp.quantum_rel_entr(M, np.eye(3)),
        lambda M: cp.sum_squares(M - cp.Variable((3, 3), NSD=True)),
        lambda M: cp.sum_squares(M - cp.Variable((3, 3), PSD=True)),
    ],
)
def test_the_predicted_cones_are_those_that_cvxpy_compiles(build):
    expression = build(cp.Variable((3, 3), symmetric=True))
    data = cp.Problem(cp.Minimize(expression)).get_problem_data("SCS")[0]
    for solver in ("CLARABEL", "SCS"):
        assert (
            get_semidefinite_side([expression], solver)
            == combine_sides(data["dims"].psd, solver)
            > 0
        )


@pytest.mark.parametrize(
    "build",
    [
        lambda b: cp.square(b[0] - cp.trace(cp.Variable((200, 200), NSD=True))),
        lambda b: -cp.von_neumann_entr(b[0] * np.eye(60)),
        lambda b: cp.quantum_rel_entr(b[0] * np.eye(12), np.eye(12)),
        lambda b: cp.quantum_rel_entr(b[0] * np.eye(200), np.eye(200)),
        lambda b: cp.lambda_sum_largest(b[0] * np.eye(200), 30),
    ],
)
def test_cones_past_the_memory_limit_are_refused(build):
    problem = hd.lasso(np.eye(3), [1.0, 2.0, 4.0], 0.1)
    with pytest.raises(hd.SolverError, match="semidefinite cone of side"):
        problem.plus(build(problem.variable)).solve("clarabel")


def test_compiled_cones_are_checked_again_before_the_solver_runs():
    matrix = cp.Variable((111, 111), PSD=True)
    with pytest.raises(hd.SolverError, match="semidefinite cone of side 111"):
        backend.solve_problem(cp.Problem(cp.Minimize(cp.trace(matrix))), "CLARABEL", 1e-6, 1.0)
