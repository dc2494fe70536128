"""The class names and undocumented attributes of cvxpy that hdcvx relies on.

Raise the bound on cvxpy's version in pyproject.toml only once these pass with the new version.
"""

import pkgutil

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator

from hdcvx.solvers.parser.atoms import RULES
from hdcvx.solvers.parser.epigraphs import BOUND_RULES
from hdcvx.solvers.parser.parser import POSITIVE_DOMAIN_ATOMS
from hdcvx.solvers.parser.reader import IDENTITY_ATOMS, REARRANGING_ATOMS, get_kind

x, A = cp.Variable(3), cp.Variable((3, 3))


def find_subclass_names(base):
    return {base.__name__}.union(*map(find_subclass_names, base.__subclasses__()))


def test_tables_name_existing_classes():
    names = {*RULES, *BOUND_RULES, *IDENTITY_ATOMS, *REARRANGING_ATOMS, *POSITIVE_DOMAIN_ATOMS}
    assert names <= find_subclass_names(cp.Expression)


@pytest.mark.parametrize(
    ("kind", "node"),
    {
        "AddExpression": x + 1,
        "NegExpression": -x,
        "MulExpression": np.eye(3) @ x,
        "multiply": 2 * x,
        "DivExpression": x / 2,
        "Sum": cp.sum(x),
        "Trace": cp.trace(A),
        "kron": cp.kron(np.eye(2), A),
        "convolve": cp.convolve(np.ones(2), x),
        "Power": cp.square(x),
        "Pnorm": cp.norm(x),
        "GeoMean": cp.geo_mean(x),
        "Constant": cp.Constant(1),
        "indicator": indicator([x >= 0]),
        "Inequality": x <= 0,
        "Equality": x == 0,
        "Zero": cp.Zero(x),
        "NonNeg": cp.NonNeg(x),
        "PSD": A >> 0,
        "SOC": cp.SOC(x[0], x),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_class_name(kind, node):
    assert get_kind(node) == kind


def test_atom_settings():
    assert cp.power(x, 1.5).p.value == 1.5
    assert cp.pnorm(x, 3).p == 3
    assert cp.huber(x, 2).M.value == 2
    assert cp.sum_largest(x, 2).k == 2
    assert cp.cumsum(A, axis=1).axis == cp.SOC(x, A, axis=1).axis == 1
    mean = cp.geo_mean(x, [1, 0, 3])
    assert mean._keep.tolist() == [True, False, True]
    assert list(mean.w) == [0.25, 0.75]


def test_domain_excludes_arguments_domains():
    assert len(cp.log(x)._domain()) == 1
    assert cp.abs(cp.sqrt(x))._domain() == []


def test_python_sum_is_flat():
    assert len(sum(x[k] for k in range(3)).args) >= 3


def test_variable_attributes():
    names = {"complex", "imag", "hermitian", "boolean", "integer", "diag", "sparsity", "bounds"}
    names |= {"symmetric", "PSD", "NSD", "nonneg", "nonpos", "pos", "neg"}
    assert set(x.attributes) == names
    rows, columns = cp.Variable((3, 3), sparsity=([0, 2], [1, 2])).sparse_idx
    assert (list(rows), list(columns)) == ([0, 2], [1, 2])


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"cvxpy.atoms.affine.wraps:{kind}_wrap"
            for kind in ("nonneg", "nonpos", "symmetric", "hermitian")
        ),
        "cvxpy.atoms.affine.add_expr:AddExpression",
        "cvxpy.atoms.affine.conv:conv",
        "cvxpy.constraints.nonpos:NonPos",
        "cvxpy.reductions.dcp2cone.dcp2cone:Dcp2Cone.canonicalize_tree",
        "cvxpy.utilities.solver_context:SolverInfo",
        "cvxpy:Problem.unpack",
        "cvxpy:Constraint.save_dual_value",
    ],
)
def test_private_callable_exists(name):
    assert callable(pkgutil.resolve_name(name))


def test_solver_stats_reads_private_attribute():
    problem = cp.Problem(cp.Minimize(0))
    problem._solver_stats = marker = object()
    assert problem.solver_stats is marker


def test_problem_reports_its_largest_dimension_count():
    assert cp.Problem(cp.Minimize(cp.sum(cp.Variable((2, 2, 2)))))._max_ndim() == 3
