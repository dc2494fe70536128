"""Constraints on views: linear ones, epigraphs, second-order cones and geometric means."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from hdcvx.functions.collector import UnknownTermError
from hdcvx.functions.epigraph import Epigraph
from hdcvx.functions.group_norm import SecondOrderCone
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.functions.smooth import Smooth
from hdcvx.solvers.parser.atoms import Piece
from hdcvx.solvers.parser.reader import Reader
from hdcvx.solvers.parser.views import View

MAX_DENOMINATOR = 2**16


def add_view(reader: Reader, size: int) -> View:
    """A new variable."""
    return View.of(None, reader.collector.add_variable((size,)))


def make_inequality(view: View) -> Piece:
    """view ≤ 0."""
    return Piece(PiecewiseLinear(view.size, 0.0, math.inf), view)


def make_equality(view: View) -> Piece:
    """view = 0."""
    return Piece(PiecewiseLinear(view.size, -math.inf, math.inf), view)


def make_epigraph(function: Smooth, view: View, bound: View) -> Piece:
    """function(view) ≤ bound, row by row."""
    order = np.arange(2 * view.size).reshape(2, -1).T.ravel()
    return Piece(Epigraph(function), View.stack([bound, view]).take(order))


def make_cones(heads: View, tails: list[View]) -> Piece:
    """‖tails of row i‖ ≤ heads[i], where each view in `tails` has a run of entries for each i."""
    count = heads.size
    views = [heads, *tails]
    starts = np.cumsum([0, *(view.size for view in views)])
    order = np.hstack(
        [s + np.arange(v.size).reshape(count, -1) for s, v in zip(starts, views, strict=False)]
    )
    return Piece(
        SecondOrderCone(np.full(count, order.shape[1])), View.stack(views).take(order.ravel())
    )


def bound_squares(bound: View, numerators: View, denominators: View) -> Piece:
    """‖numerators‖² ≤ bound·denominators, as a second-order cone."""
    return make_cones(
        View.add([bound, denominators]), [bound.subtract(denominators), numerators.scale(2.0)]
    )


def _to_counts(weights: Sequence[float]) -> list[int]:
    """The smallest integers that are proportional to the weights."""
    shares = np.divide(weights, sum(weights))
    fractions = [Fraction(share).limit_denominator(MAX_DENOMINATOR) for share in shares]
    if not np.allclose(np.array(fractions, float), shares, 1e-13, 0.0):
        raise UnknownTermError(f"an exponent that is no fraction with a denominator below {2**16}")
    denominator = math.lcm(*(each.denominator for each in fractions))
    return [int(each * denominator) for each in fractions]


def bound_geometric_mean(
    reader: Reader, bound: View, factors: Sequence[View], weights: Sequence[float]
) -> list[Piece]:
    """0 ≤ bound ≤ the weighted geometric mean of `factors`, row by row, as a tree of cones."""
    counts = _to_counts(weights)
    depth = (sum(counts) - 1).bit_length()
    # Copies of the bound itself pad the number of factors to a power of two.
    items = [*zip(factors, counts, strict=True), (bound, 2**depth - sum(counts))]
    pieces = [make_inequality(bound.scale(-1.0))] if bound.summands else []
    for _ in range(depth):
        odd = [view for view, count in items if count % 2]
        items = [(view, count // 2) for view, count in items if count > 1]
        for first, second in zip(odd[::2], odd[1::2], strict=True):
            mean = add_view(reader, bound.size)
            pieces.append(bound_squares(first, mean, second))
            items.append((mean, 1))
    return [*pieces, make_inequality(bound.subtract(items[0][0]))]
