"""The comparison with the user's expressions rejects wrong rewrites, and only those."""

import cvxpy as cp
import numpy as np
import pytest

from hdcvx.functions.collector import UnknownTermError
from hdcvx.functions.piecewise import L1Norm
from hdcvx.solvers.parser import atoms, parser
from hdcvx.solvers.parser.cones import make_inequality
from tests.solvers.parser.harness import parse_model

RNG = np.random.default_rng(0)
X, y = RNG.normal(size=(30, 9)), RNG.normal(size=30)


def plant_wrong_weight(monkeypatch, kind, factor):
    rule = atoms.RULES[kind]
    monkeypatch.setitem(
        atoms.RULES, kind, lambda reader, node, rows, w: rule(reader, node, rows, factor * w)
    )


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(
    ("kind", "atom"), [("abs", cp.abs), ("exp", cp.exp), ("HuberAtom", cp.huber)]
)
def test_wrong_weight_is_rejected(monkeypatch, kind, atom, unit):
    objective = cp.sum(atom(unit * X @ cp.Variable(9) - y))
    parse_model(objective)
    plant_wrong_weight(monkeypatch, kind, 1.0001)
    with pytest.raises(UnknownTermError, match="failed its check"):
        parse_model(objective)


def test_wrong_weight_inside_domain_is_rejected(monkeypatch):
    plant_wrong_weight(monkeypatch, "log_det", 1.0001)
    with pytest.raises(UnknownTermError, match="failed its check"):
        parse_model(-cp.log_det(cp.Variable((4, 4), symmetric=True)))


def test_wrong_function_in_constraint_is_rejected(monkeypatch):
    def read_as_l1(reader, node, rows, weights):
        return atoms.Piece(L1Norm(9), reader.read(node.args[0]))

    monkeypatch.setitem(atoms.RULES, "Pnorm", read_as_l1)
    b = cp.Variable(9)
    with pytest.raises(UnknownTermError, match="the constraint"):
        parse_model(cp.sum(b), [cp.norm2(b) <= 1])


def test_wrong_inequality_sign_is_rejected(monkeypatch):
    monkeypatch.setattr(parser, "make_inequality", lambda view: make_inequality(view.scale(-1.0)))
    b = cp.Variable(9)
    with pytest.raises(UnknownTermError, match="the constraint"):
        parse_model(cp.sum(b), [X @ b <= y])


@pytest.mark.parametrize("offset", [0.0, 1e6, 1e12])
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_correct_rewrite_is_accepted(unit, offset):
    b = cp.Variable(9)
    design = unit * X * np.logspace(-4, 4, 9)
    residual = (y + offset) - (design @ b + offset)
    eta = (design + offset) @ b
    for objective in [
        cp.sum_squares(residual) + cp.norm1(b - offset) + cp.norm1(2 * (offset - b)),
        cp.sum(0.5 * cp.abs(residual) + 0.4 * residual),
        cp.sum(cp.maximum(residual + offset, offset - residual)) - 30 * offset,
        cp.sum(cp.logistic(eta) - cp.multiply(1.0 * (y > 0), eta)),
        cp.sum(cp.exp(eta)) - np.abs(y) @ eta,
        cp.quad_form(b - offset, design.T @ design),
    ]:
        constraints = [residual <= 1, cp.norm2(residual) <= unit, cp.sum(b + offset) == 9 * offset]
        assert parse_model(objective, constraints)[1].terms


def test_complex_matrix_is_not_recognized():
    with pytest.raises(UnknownTermError, match="a complex constant"):
        parse_model(cp.norm1(1j * X @ cp.Variable(9)))
