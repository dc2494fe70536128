"""Every entry of the tables in docs/atoms.md behaves as the table says."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from hdcvx.functions.collector import UnknownTermError
from hdcvx.solvers.parser.atoms import RULES
from hdcvx.solvers.parser.epigraphs import BOUND_RULES
from hdcvx.solvers.parser.reader import get_kind
from tests.solvers.parser.harness import assert_matches_cvxpy, parse_model, solve_model

RNG = np.random.default_rng(0)
c, C = RNG.uniform(0.5, 2, 4), np.cov(RNG.normal(size=(3, 9)))
x, A, S = cp.Variable(4), cp.Variable((3, 3)), cp.Variable((3, 3), symmetric=True)
NAMES = vars(cp) | {"x": x, "A": A, "S": S, "c": c, "C": C}
DISTANCE = cp.sum_squares(x - c) + cp.sum_squares(A - C - np.triu(C)) + cp.sum_squares(S - C) + 1
SECTIONS = (Path(__file__).parents[3] / "docs" / "atoms.md").read_text("utf-8").split("\n## ")


def read_table(heading):
    """Each code span in the section's table, with the last two cells of its row."""
    (section,) = (each for each in SECTIONS if each.startswith(heading))
    rows = [line for line in section.splitlines() if line.startswith("|")]
    return [
        (code, *(cell.strip() for cell in row.split("|")[-3:-1]))
        for row in rows
        for code in re.findall("`(.+?)`", row)
    ]


ATOMS = read_table("Convex")


def make_convex(code):
    atom = eval(code, NAMES)
    return cp.sum(atom if atom.is_convex() else -atom)


def check_support(support, objective):
    if support == "yes":
        assert_matches_cvxpy(objective)
    else:
        with pytest.raises(UnknownTermError, match="the atom"):
            parse_model(objective)


@pytest.mark.parametrize(("code", "support"), [(code, term) for code, term, _ in ATOMS])
def test_atom_as_term(code, support):
    check_support(support, DISTANCE + make_convex(code) / 2)


@pytest.mark.parametrize(("code", "support"), [(code, nested) for code, _, nested in ATOMS])
def test_nested_atom(code, support):
    check_support(support, DISTANCE + cp.pos(make_convex(code) + 20) / 2)


@pytest.mark.parametrize("code", [code for code, *_ in read_table("Affine")])
def test_affine_atom(code):
    # cvxpy's own value of upper_tri has the wrong shape until it is flattened.
    assert_matches_cvxpy(DISTANCE + cp.sum_squares(cp.vec(eval(code, NAMES), order="C") - 0.3))


@pytest.mark.parametrize("code", [code for code, *_ in read_table("Constraints")])
def test_constraint_has_cvxpy_dual(code):
    constraint = eval(code, NAMES)
    # The dual of a second-order cone is a ragged list, which the next test compares.
    assert_matches_cvxpy(DISTANCE, [constraint], [] if "SOC" in code else [constraint])


def test_second_order_cones_have_cvxpy_duals():
    constraint = cp.SOC(x[:3] - 1.5, A, axis=1)
    cp.Problem(cp.Minimize(DISTANCE), [constraint]).solve("CLARABEL")
    duals = solve_model(DISTANCE, [constraint], 1e-9).get_dual(constraint)
    for actual, expected in zip(duals, constraint.dual_value, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    for variable in (x, A, S):
        variable.save_value(None)


@pytest.mark.parametrize(
    "attributes",
    [{name: True} for name in ("nonneg", "nonpos", "symmetric", "PSD", "NSD", "diag")]
    + [{"bounds": [-0.1, 0.2]}, {"sparsity": ([0, 2], [1, 2])}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*spars")
def test_variable_attribute(attributes):
    objective = cp.sum_squares(cp.Variable((3, 3), **attributes) - (C - np.eye(3)))
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert solve_model(objective).certificate.objective == pytest.approx(expected, rel=1e-6)


def test_table_shows_every_rule():
    def find_kinds(node):
        return {get_kind(node)}.union(*map(find_kinds, node.args))

    shown = set().union(*(find_kinds(eval(code, NAMES)) for code, *_ in ATOMS))
    assert set(RULES) | set(BOUND_RULES) <= shown | {"cumsum"}
