"""The function that each non-affine cvxpy atom is, as a summand of an objective.

A rule takes the atom and a positive weight for each entry at `rows`. A concave atom enters with
its sign changed. A rule gives None for an atom that needs bounding variables instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.base import Function
from hdcvx.functions.collector import UnknownTermError
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.log_sum_exp import LogSumExp
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.smooth import Exponential, NegativeEntropy, NegativeLog, Power, Softplus
from hdcvx.functions.sorted_sum import SortedNorm, SortedSum
from hdcvx.functions.spectral import NegativeLogDet, NuclearNorm, SingularValueNorm
from hdcvx.solvers.parser.reader import Reader, get_axis_groups, get_kind
from hdcvx.solvers.parser.views import View

MAX_FACTORED_SIDE = 5000


class Piece(NamedTuple):
    """function(argument) + the sum of `linear`."""

    function: Function
    argument: View
    linear: View | None = None


type Rule = Callable[[Reader, Expression, Array, Array], Piece | None]


def _read_entries(reader: Reader, node: Expression, rows: Array, position: int = 0) -> View:
    return reader.read_broadcast(node.args[position], node.shape).take(rows)


def _make_elementwise_rule(make: Callable[[int, Array], Function], offset: float = 0.0) -> Rule:
    def apply(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece:
        view = _read_entries(reader, node, rows)
        return Piece(make(len(rows), weights), view._replace(offset=view.offset + offset))

    return apply


def _strip_abs(node: Expression) -> tuple[Expression, bool]:
    is_abs = get_kind(node) == "abs" and node.args[0].is_affine()
    return (node.args[0], True) if is_abs else (node, False)


def _read_squares(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece:
    """Σ weights·node[rows]²."""
    node, _ = _strip_abs(node)
    node = node.args[0] if get_kind(node) == "NegExpression" else node
    kind = get_kind(node)
    if kind == "Pnorm" and node.p == 2:
        groups = get_axis_groups(node)[rows]
        return _read_squares(
            reader, node.args[0], groups.ravel(), np.repeat(weights, groups.shape[1])
        )
    if kind in ("maximum", "minimum") and len(node.args) == 2:
        for position, other in enumerate(node.args[::-1]):
            if other.is_constant() and not reader.get_constant(other).any():
                bounds = (0.0, math.inf) if kind == "maximum" else (-math.inf, 0.0)
                function = PiecewiseQuadratic(len(rows), 2 * weights, *bounds)
                return Piece(function, _read_entries(reader, node, rows, position))
    return Piece(PiecewiseQuadratic(len(rows), 2 * weights), reader.read(node).take(rows))


def _read_power(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    exponent = float(reader.get_constant(node.p))
    if exponent == 2:
        return _read_squares(reader, node.args[0], rows, weights)
    argument, is_abs = _strip_abs(node.args[0])
    if get_kind(argument) == "Pnorm" and 1 < float(argument.p) == exponent:
        groups = get_axis_groups(argument)[rows]
        function = Power(groups.size, exponent, np.repeat(weights, groups.shape[1]))
        return Piece(function, reader.read(argument.args[0]).take(groups.ravel()))
    # cvxpy confines other powers above 1 to z ≥ 0, unless the exponent is a power of two.
    if exponent > 1 and not (is_abs or argument.is_nonneg() or math.log2(exponent).is_integer()):
        return None
    return Piece(Power(len(rows), exponent, weights), reader.read(argument).take(rows))


def _read_quotient(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    if not node.args[1].is_constant():
        return None
    groups = get_axis_groups(node)[rows]
    weights = np.repeat(weights / reader.get_constant(node.args[1]).item(), groups.shape[1])
    return _read_squares(reader, node.args[0], groups.ravel(), weights)


def _factor_dominant(matrix: sparse.csr_array) -> sparse.csr_array | None:
    """R with RᵀR = matrix and at most two entries in a row, for a diagonally dominant matrix."""
    upper = sparse.triu(matrix, 1).tocoo()
    slack = 2 * matrix.diagonal() - abs(matrix).sum(axis=1)
    if (slack < -1e-14 * matrix.diagonal()).any():
        return None
    roots, edges = np.sqrt(np.abs(upper.data)), np.tile(np.arange(upper.nnz), 2)
    values = np.concatenate([roots, roots * np.sign(upper.data)])
    pairs = sparse.csr_array(
        (values, (edges, np.concatenate(upper.coords))), (upper.nnz, len(slack))
    )
    singles = sparse.diags_array(np.sqrt(np.maximum(slack, 0.0))).tocsr()
    return sparse.vstack([pairs, singles[slack > 1e-14 * matrix.diagonal()]], format="csr")


def read_quadratic_root(reader: Reader, node: Expression) -> View:
    """The view whose sum of squares is the absolute value of a `quad_form`."""
    if not node.args[1].is_constant():
        raise UnknownTermError("quad_form with a variable matrix")
    matrix = reader.get_matrix(node.args[1]) * (1.0 if node.is_convex() else -1.0)
    matrix = (matrix + matrix.T) / 2
    is_sparse = sparse.issparse(matrix) or np.count_nonzero(matrix) <= 5 * matrix.shape[0]
    root = _factor_dominant(sparse.csr_array(matrix)) if is_sparse else None
    if root is None:
        if matrix.shape[0] > MAX_FACTORED_SIDE:
            raise UnknownTermError(f"quad_form with a matrix of side {matrix.shape[0]:,}")
        from scipy.linalg import lapack

        dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        scales = np.sqrt(np.where(dense.diagonal() > 0, dense.diagonal(), 1.0))
        factor, pivots, rank, _ = lapack.dpstrf(dense / np.outer(scales, scales))
        root = np.triu(factor)[:rank, np.argsort(pivots)] * scales
    if not root.shape[0]:
        return View.from_constant(0.0)
    return reader.premultiply(root, reader.read(node.args[0]))


def _read_quadratic_form(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece:
    root = read_quadratic_root(reader, node)
    return Piece(PiecewiseQuadratic(root.size, 2 * weights[0]), root)


def _read_huber(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece:
    bounds = 2 * weights * float(reader.get_constant(node.M))
    function = PiecewiseQuadratic(len(rows), 2 * weights, -bounds, bounds)
    return Piece(function, _read_entries(reader, node, rows))


def _read_extremum(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    """max(a, b) = b + max(a − b, 0), where b is affine."""
    if len(node.args) != 2 or not any(arg.is_affine() for arg in node.args):
        return None
    sign = 1.0 if get_kind(node) == "maximum" else -1.0
    base = 0 if node.args[0].is_constant() or not node.args[1].is_affine() else 1
    first, second = (_read_entries(reader, node, rows, k).scale(sign) for k in (1 - base, base))
    function = PiecewiseLinear(len(rows), 0.0, weights)
    return Piece(function, first.subtract(second), second.scale(weights))


def _read_norm(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    groups = get_axis_groups(node)[rows]
    view = reader.read(_strip_abs(node.args[0])[0]).take(groups.ravel())
    if get_kind(node) == "norm1" or (groups.shape[1] == 1 and node.p >= 1):
        return Piece(L1Norm(groups.size, np.repeat(weights, groups.shape[1])), view)
    if node.p != 2:
        return None
    return Piece(GroupNorm(np.full(len(rows), groups.shape[1]), weights), view)


def _read_log_sum_exp(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece:
    groups = get_axis_groups(node)[rows]
    view = reader.read(node.args[0])
    if groups.shape[1] == 2:
        # log(exp(c) + exp(z)) = c + softplus(z − c), where c is constant.
        for base, other in (groups.T, groups.T[::-1]):
            if not (constant := view.take(base)).summands:
                argument = view.take(other).subtract(constant)
                return Piece(Softplus(len(rows), weights), argument, constant.scale(weights))
    function = LogSumExp(np.full(len(rows), groups.shape[1]), weights)
    return Piece(function, view.take(groups.ravel()))


def _read_sorted(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    kind = get_kind(node)
    argument, is_abs = _strip_abs(node.args[0])
    if node.size > 1 or (is_abs and kind == "min"):
        return None
    sequence = np.clip(float(getattr(node, "k", 1)) - np.arange(argument.size), 0.0, 1.0)
    if kind == "dotsort":
        given = np.sort(reader.get_constant(node.args[1]).ravel())[::-1]
        if given[-1] < 0 or given[0] == 0:
            return None
        sequence = np.pad(given, (0, argument.size - len(given)))
    function = SortedNorm if is_abs or kind == "norm_inf" else SortedSum
    view = reader.read(argument).scale(-1.0 if kind == "min" else 1.0)
    return Piece(function(weights[0] * sequence), view)


def _read_spectral(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    shape, weight = node.args[0].shape, float(weights[0])
    if len(shape) != 2:
        return None
    function: Function = NuclearNorm(shape, weight)
    if get_kind(node) == "sigma_max":
        function = SingularValueNorm(shape, weight * (np.arange(min(shape)) == 0))
    elif get_kind(node) == "log_det":
        function = NegativeLogDet(shape[0], weight)
    return Piece(function, reader.read(node.args[0]))


def _read_divergence(reader: Reader, node: Expression, rows: Array, weights: Array) -> Piece | None:
    """x·log(x/y), less x − y for `kl_div`, where x or y is a positive constant."""
    x, y = (_read_entries(reader, node, rows, position) for position in (0, 1))
    linear = y.subtract(x).scale(float(get_kind(node) == "kl_div"))
    if not y.summands and (y.offset > 0).all():
        linear = View.add([linear, x.scale(-np.log(y.offset))])
        return Piece(NegativeEntropy(len(rows), weights), x, linear.scale(weights))
    if not x.summands and (x.offset > 0).all():
        linear = View.add([linear, x.scale(np.log(x.offset))])
        return Piece(NegativeLog(len(rows), weights * x.offset), y, linear.scale(weights))
    return None


RULES: dict[str, Rule] = {
    "abs": _make_elementwise_rule(L1Norm),
    "logistic": _make_elementwise_rule(Softplus),
    "exp": _make_elementwise_rule(Exponential),
    "log": _make_elementwise_rule(NegativeLog),
    "log1p": _make_elementwise_rule(NegativeLog, 1.0),
    "entr": _make_elementwise_rule(NegativeEntropy),
    "Power": _read_power,
    "quad_over_lin": _read_quotient,
    "QuadForm": _read_quadratic_form,
    "HuberAtom": _read_huber,
    "log_sum_exp": _read_log_sum_exp,
    **dict.fromkeys(("maximum", "minimum"), _read_extremum),
    **dict.fromkeys(("norm1", "Pnorm"), _read_norm),
    **dict.fromkeys(("norm_inf", "max", "min", "sum_largest", "dotsort"), _read_sorted),
    **dict.fromkeys(("normNuc", "sigma_max", "log_det"), _read_spectral),
    **dict.fromkeys(("kl_div", "rel_entr"), _read_divergence),
}
