"""Bounds on atoms of matrices, as semidefinite constraints."""

import numpy as np

from hdcvx._utils.types import Expression
from hdcvx.functions.collector import UnknownTermError
from hdcvx.functions.spectral import SemidefiniteCone
from hdcvx.solvers.composite.rows import is_close, probe_rows
from hdcvx.solvers.parser.atoms import Piece
from hdcvx.solvers.parser.cones import make_equality, make_inequality
from hdcvx.solvers.parser.reader import Reader, get_kind
from hdcvx.solvers.parser.views import View


def _require_symmetry(reader: Reader, matrix: Expression) -> list[Piece]:
    """The equations, if any are needed, that make a matrix symmetric."""
    if matrix.ndim != 2:
        raise UnknownTermError("an eigenvalue of a batch of matrices")
    if matrix.is_symmetric() or (side := matrix.shape[0]) == 1:
        return []
    view, (rows, columns) = reader.read(matrix), np.triu_indices(side, 1)
    upper, lower = view.take(rows * side + columns), view.take(columns * side + rows)
    maps = [reader.to_map(upper), reader.to_map(lower)]
    probes = probe_rows([each.resize(reader.collector.size) for each in maps])
    probes = np.vstack([probes, np.concatenate([each.offset for each in maps])])
    unequal = np.flatnonzero(~is_close(*np.hsplit(probes, 2)).all(axis=0))
    return [make_equality(upper.subtract(lower).take(unequal))] if unequal.size else []


def bound_eigenvalue(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """bound·I − X is positive semidefinite, and X is symmetric."""
    matrix = node.args[0]
    pieces, side = _require_symmetry(reader, matrix), matrix.shape[0]
    diagonal = bound.take(np.zeros(side * side, int)).scale(np.eye(side).ravel())
    return [*pieces, Piece(SemidefiniteCone(side), diagonal.subtract(reader.read(matrix)))]


def bound_matrix_fraction(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """tr(XᵀP⁻¹X) ≤ tr(T), where [[P, X], [Xᵀ, T]] is positive semidefinite."""
    matrix = node.args[-1]
    side = matrix.shape[0]
    is_inverse = get_kind(node) == "tr_inv"
    factor = View.from_constant(np.eye(side)) if is_inverse else reader.read(node.args[0])
    width = factor.size // side
    corner = reader.collector.add_variable((width, width), symmetric=True)
    view = View.stack([reader.read(matrix), factor, View.of(None, corner)])
    parts = np.split(np.arange(view.size), [side * side, side * (side + width)])
    border = parts[1].reshape(side, width)
    order = np.block(
        [[parts[0].reshape(side, side), border], [border.T, parts[2].reshape(width, -1)]]
    )
    trace = View.of(None, corner.diagonal()).scatter(np.zeros(width, int), 1)
    return [
        Piece(SemidefiniteCone(side + width), view.take(order.ravel())),
        make_inequality(trace.subtract(bound)),
    ]
