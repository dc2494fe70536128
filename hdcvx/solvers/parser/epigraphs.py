"""Variables that bound an atom, where it is nested in another or is part of a constraint."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import UnknownTermError
from hdcvx.functions.smooth import Exponential, Smooth
from hdcvx.solvers.parser.atoms import RULES, Piece, read_quadratic_root
from hdcvx.solvers.parser.cones import (
    add_view,
    bound_geometric_mean,
    bound_squares,
    make_cones,
    make_epigraph,
    make_equality,
    make_inequality,
)
from hdcvx.solvers.parser.matrix_bounds import bound_eigenvalue, bound_matrix_fraction
from hdcvx.solvers.parser.reader import Reader, get_axis_groups, get_kind
from hdcvx.solvers.parser.views import View

type BoundRule = Callable[[Reader, Expression, View], list[Piece]]


def read_branches(reader: Reader, node: Expression) -> list[tuple[View, Array]] | None:
    """For an atom that is a maximum or a minimum of views: each, with the entry of each row."""
    kind, entries = get_kind(node), np.arange(node.size)
    if kind in ("maximum", "minimum"):
        return [(reader.read_broadcast(arg, node.shape), entries) for arg in node.args]
    if kind not in ("abs", "max", "min", "norm_inf"):
        return None
    argument = node.args[0]
    is_absolute = kind in ("abs", "norm_inf")
    if kind == "max" and get_kind(argument) == "abs" and argument.args[0].is_affine():
        argument, is_absolute = argument.args[0], True
    view = reader.read(argument)
    if kind != "abs":
        groups = get_axis_groups(node)
        view, entries = view.take(groups.ravel()), np.repeat(entries, groups.shape[1])
    if not is_absolute:
        return [(view, entries)]
    signs = (1.0, -1.0) if argument.is_affine() else (1.0 if argument.is_nonneg() else -1.0,)
    return [(view.scale(sign), entries) for sign in signs]


def _make_ones(size: int) -> View:
    return View.from_constant(np.ones(size))


def _read_groups(reader: Reader, node: Expression) -> tuple[View, Array]:
    """A reducing atom's argument, group by group, and the entry of the result for each row."""
    groups = get_axis_groups(node)
    entries = np.repeat(np.arange(node.size), groups.shape[1])
    return reader.read(node.args[0]).take(groups.ravel()), entries


def _bound_absolute(view: View, bound: View, argument: Expression) -> list[Piece]:
    """|view| ≤ bound. An `argument` that is not affine has a known sign."""
    signs = (1.0, -1.0) if argument.is_affine() else (1.0 if argument.is_nonneg() else -1.0,)
    return [make_inequality(view.scale(sign).subtract(bound)) for sign in signs]


def _bound_power(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    p, view = float(reader.get_constant(node.p)), reader.read(node.args[0])
    ones = _make_ones(node.size)
    squares = {2: (bound, view, ones), 0.5: (view, bound, ones), -1: (bound, ones, view)}
    if p in squares:
        return [bound_squares(*squares[p])]
    if p < 0:
        return bound_geometric_mean(reader, ones, [view, bound], [-p, 1.0])
    if p < 1:
        return bound_geometric_mean(reader, bound, [view, ones], [p, 1 - p])
    if not np.log2(p).is_integer():
        return bound_geometric_mean(reader, view, [bound, ones], [1.0, p - 1])
    sizes = add_view(reader, node.size)
    pieces = bound_geometric_mean(reader, sizes, [bound, ones], [1.0, p - 1])
    return pieces + _bound_absolute(view, sizes, node.args[0])


def _bound_norm(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    p = 1.0 if get_kind(node) == "norm1" else float(node.p)
    view, entries = _read_groups(reader, node)
    if p == 2:
        return [make_cones(bound, [view])]
    shares, total = add_view(reader, view.size), bound.take(entries)
    excess = shares.scatter(entries, node.size).subtract(bound)
    pieces = [make_inequality(excess.scale(1.0 if p >= 1 else -1.0))]
    if p == 1:
        return pieces + _bound_absolute(view, shares, node.args[0])
    if p > 1:
        sizes = add_view(reader, view.size)
        pieces += _bound_absolute(view, sizes, node.args[0])
        return pieces + bound_geometric_mean(reader, sizes, [shares, total], [1.0, p - 1])
    if p > 0:
        return pieces + bound_geometric_mean(reader, shares, [view, total], [p, 1 - p])
    pieces = [make_inequality(excess)]
    return pieces + bound_geometric_mean(reader, total, [view, shares], [-p, 1.0])


def _bound_mean(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    if node.size > 1:
        raise UnknownTermError("geo_mean along an axis")
    argument = node.args[0]
    kept = np.arange(argument.size).reshape(argument.shape).ravel("F")[node._keep]
    view = reader.read(argument)
    factors = [view.take(kept[k : k + 1]) for k in range(len(kept))]
    return bound_geometric_mean(reader, bound, factors, [float(each) for each in node.w])


def _bound_quotient(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    denominators = reader.read_broadcast(node.args[1], node.shape)
    return [bound_squares(bound, _read_groups(reader, node)[0], denominators)]


def _bound_quadratic_form(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    bound = bound.scale(1.0 if node.is_atom_convex() else -1.0)
    return [bound_squares(bound, read_quadratic_root(reader, node), _make_ones(1))]


def _bound_huber(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """huber(z) is the minimum of u² + 2·M·v over |z − u| ≤ v."""
    inliers, outliers = add_view(reader, node.size), add_view(reader, node.size)
    difference = reader.read(node.args[0]).subtract(inliers)
    remainder = bound.subtract(outliers.scale(2 * float(reader.get_constant(node.M))))
    pieces = [make_inequality(difference.scale(sign).subtract(outliers)) for sign in (1.0, -1.0)]
    return [*pieces, bound_squares(remainder, inliers, _make_ones(node.size))]


def _bound_largest(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """The sum of the k largest entries is the minimum over q of k·q + Σ max(z − q, 0)."""
    view, entries = _read_groups(reader, node)
    thresholds, excesses = add_view(reader, node.size), add_view(reader, view.size)
    count = min(float(node.k), view.size / node.size)
    total = View.add([thresholds.scale(count), excesses.scatter(entries, node.size)])
    return [
        make_inequality(view.subtract(thresholds.take(entries)).subtract(excesses)),
        make_inequality(excesses.scale(-1.0)),
        make_inequality(total.subtract(bound)),
    ]


def _define_cumulative_sum(reader: Reader, node: Expression, sums: View) -> list[Piece]:
    indices = np.arange(node.size).reshape(-1 if node.axis is None else node.shape)
    previous = np.roll(indices, 1, node.axis).ravel()
    lagged = sums.take(previous).scale(1.0 * (previous < indices.ravel()))
    return [make_equality(sums.subtract(lagged).subtract(reader.read(node.args[0])))]


def _bound_smooth(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    piece = RULES[get_kind(node)](reader, node, np.arange(node.size), np.ones(node.size))
    if piece is None:
        raise UnknownTermError(f"the atom {get_kind(node)} without a positive constant argument")
    assert isinstance(piece.function, Smooth)
    bound = bound.scale(1.0 if node.is_atom_convex() else -1.0)
    if piece.linear is not None:
        bound = bound.subtract(piece.linear)
    bound = bound.scale(1 / piece.function.weight)
    return [make_epigraph(type(piece.function)(node.size), piece.argument, bound)]


def _bound_log_sum_exp(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """Σ exp(z − bound) ≤ 1."""
    view, entries = _read_groups(reader, node)
    shares = add_view(reader, view.size)
    return [
        make_epigraph(Exponential(view.size), view.subtract(bound.take(entries)), shares),
        make_inequality(shares.scatter(entries, node.size).subtract(_make_ones(node.size))),
    ]


BOUND_RULES: dict[str, BoundRule] = {
    "Power": _bound_power,
    "GeoMean": _bound_mean,
    "quad_over_lin": _bound_quotient,
    "QuadForm": _bound_quadratic_form,
    "HuberAtom": _bound_huber,
    "sum_largest": _bound_largest,
    "log_sum_exp": _bound_log_sum_exp,
    **dict.fromkeys(("exp", "log", "log1p", "logistic", "entr"), _bound_smooth),
    **dict.fromkeys(("kl_div", "rel_entr"), _bound_smooth),
    "cumsum": _define_cumulative_sum,
    "lambda_max": bound_eigenvalue,
    **dict.fromkeys(("norm1", "Pnorm"), _bound_norm),
    **dict.fromkeys(("MatrixFrac", "tr_inv"), bound_matrix_fraction),
}


def bound_atom(reader: Reader, node: Expression, bound: View) -> list[Piece]:
    """The constraints that `bound` is above a convex atom, or below a concave one."""
    if (branches := read_branches(reader, node)) is not None:
        sign = 1.0 if node.is_atom_convex() else -1.0
        return [
            make_inequality(view.subtract(bound.take(rows)).scale(sign)) for view, rows in branches
        ]
    if (rule := BOUND_RULES.get(get_kind(node))) is None:
        position = " inside another atom or a constraint" * (get_kind(node) in RULES)
        raise UnknownTermError(f"the atom {describe_atom(node)}{position}")
    return rule(reader, node, bound)


def describe_atom(node: Expression) -> str:
    """An atom's name, with its exponent if it has one."""
    exponent = getattr(node, "p", None)
    if exponent is None or get_kind(node) == "GeoMean":
        return get_kind(node)
    return f"{get_kind(node).lower()}(p={float(getattr(exponent, 'value', exponent)):g})"
