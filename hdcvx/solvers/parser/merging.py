"""Turning pieces into terms: many small ones become one, and a likelihood gets its linear part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Function, Term
from hdcvx.functions.epigraph import Epigraph
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.functions.log_sum_exp import LogSumExp
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.smooth import (
    Exponential,
    NegativeEntropy,
    NegativeLog,
    Power,
    Smooth,
    Softplus,
)
from hdcvx.solvers.parser.atoms import Piece
from hdcvx.solvers.parser.duplicates import (
    is_piecewise_linear,
    is_quadratic,
    make_piecewise_linear,
    merge_duplicates,
)
from hdcvx.solvers.parser.linear_part import LinearPart
from hdcvx.solvers.parser.reader import Reader
from hdcvx.solvers.parser.sources import ProductSource, RowSource
from hdcvx.solvers.parser.views import View

MAX_SEPARATE_PIECES = 6


class Location(NamedTuple):
    """The term that holds a piece, and the piece's rows in it."""

    term_index: int
    rows: slice


def _concatenate_functions(functions: Sequence[Function]) -> Function | None:
    kind = type(functions[0])
    if any(type(function) is not kind for function in functions):
        return None
    size = sum(function.size for function in functions)

    def join(name: str) -> Array:
        return np.concatenate([getattr(function, name) for function in functions])

    if kind is L1Norm:
        return L1Norm(size, join("upper"))
    if kind is PiecewiseLinear:
        return PiecewiseLinear(size, join("lower"), join("upper"))
    if kind is PiecewiseQuadratic:
        return PiecewiseQuadratic(size, join("weight"), join("lower"), join("upper"))
    for smooth in (Softplus, Exponential, NegativeLog, NegativeEntropy):
        if kind is smooth:
            return smooth(size, join("weight"))
    inner_kinds = {type(each.function) for each in functions if isinstance(each, Epigraph)}
    if len(inner_kinds) == 1:
        return Epigraph(inner_kinds.pop()(size // 2))
    if kind is Power and len(exponents := {vars(each)["exponent"] for each in functions}) == 1:
        return Power(size, exponents.pop(), join("weight"))
    sizes = [function.groups.sizes for function in functions if function.groups]
    for grouped in (GroupNorm, LogSumExp):
        if kind is grouped:
            return grouped(np.concatenate(sizes), join("weight"))
    return SecondOrderCone(np.concatenate(sizes)) if kind is SecondOrderCone else None


def concatenate(pieces: Sequence[Piece]) -> Piece | None:
    """The sum of pieces as one, if their functions are of one kind that allows it."""
    if len(pieces) == 1:
        return pieces[0]
    function = _concatenate_functions([piece.function for piece in pieces])
    if function is None:
        return None
    return Piece(function, View.stack([piece.argument for piece in pieces]))


def _classify_argument(view: View) -> tuple[str, int]:
    """The kind of a view's rows. Only like rows are merged, because each kind has its methods."""
    sources = [each.source for each in view.summands if each.source is not None]
    for source in sources:
        if isinstance(source, ProductSource) and isinstance(source.matrix, np.ndarray):
            return "product", id(source.matrix)
    if sources:
        return "rows" if any(isinstance(each, RowSource) for each in sources) else "other", 0
    entry_count = sum(len(each.columns) for each in view.summands)
    return "entries", min(-(-entry_count // max(view.size, 1)), 3)


def _are_disjoint(pieces: Sequence[Piece]) -> bool:
    columns = np.concatenate([each.columns for p in pieces for each in p.argument.summands])
    return bool(np.bincount(columns).max(initial=0) <= 1)


def _find_batches(pieces: Sequence[Piece], first: int) -> list[list[int]]:
    """The pieces from `first` on, in batches to merge. A few large ones stay apart."""
    by_kind: dict[tuple[tuple[str, int], object], list[int]] = {}
    for number in range(first, len(pieces)):
        function = pieces[number].function
        kind: tuple[object, ...] = type(function), function.is_finite, is_quadratic(function)
        if isinstance(function, PiecewiseLinear) and not function.is_finite:
            kind += (bool(np.isinf(function.lower).all()),)
        if isinstance(function, Epigraph):
            kind += (type(function.function),)
        by_kind.setdefault((_classify_argument(pieces[number].argument), kind), []).append(number)
    batches = []
    for (rows, _), numbers in by_kind.items():
        members = [pieces[k] for k in numbers]
        total = sum(piece.function.size for piece in members)
        small = [k for k in numbers if pieces[k].function.size * MAX_SEPARATE_PIECES < total]
        is_one_loss = rows[0] in ("product", "rows") and members[0].function.is_finite
        if len(numbers) > 1 and (
            is_one_loss or (rows == ("entries", 1) and _are_disjoint(members))
        ):
            small = numbers
        batches += [[k] for k in sorted(set(numbers) - set(small))] + [small] * bool(small)
    return batches


def _take_tilt(linear_part: LinearPart, piece: Piece) -> tuple[Function, Array | None]:
    """A piece's function and tilt, once it has taken the linear weights on its own argument."""
    function, argument = piece.function, piece.argument
    is_loss = is_piecewise_linear(function) and (
        argument.offset.any() or _has_product(piece) or not isinstance(function, L1Norm)
    )
    if not (is_loss or isinstance(function, Smooth | LogSumExp)):
        return function, None
    if (tilt := linear_part.find_tilt(argument)) is None:
        return function, None
    if isinstance(function, PiecewiseLinear):
        lower, upper = function.lower + tilt, function.upper + tilt
        # The certificate needs slopes on both sides of 0.
        margin = 1e-14 * np.abs(tilt)
        if (lower > margin).any() or (upper < -margin).any():
            return function, None
        linear_part.subtract(argument.scale(tilt))
        return make_piecewise_linear(lower, upper), None
    linear_part.subtract(argument.scale(tilt))
    return function, tilt


def _has_product(piece: Piece) -> bool:
    return any(each.source is not None for each in piece.argument.summands)


def _make_terms(reader: Reader, pieces: Sequence[Piece], linear_part: LinearPart) -> list[Term]:
    """The term of each piece. Products, and then smooth functions, take their tilts first."""
    terms: dict[int, Term] = {}
    for index, piece in sorted(
        enumerate(pieces),
        key=lambda pair: (not _has_product(pair[1]), not pair[1].function.is_smooth),
    ):
        if not _has_product(piece):
            linear_part.expand_rows()
        function, tilt = _take_tilt(linear_part, piece)
        terms[index] = Term(function, reader.to_map(piece.argument), tilt)
    return [terms[index] for index in range(len(pieces))]


def add_pieces(reader: Reader, pieces: list[Piece], linear: Sequence[View]) -> list[Location]:
    """Add terms to the reader's collector, and return the location of each constraint's piece.

    Bounding an atom appends to `pieces` on the way.
    """
    collector, linear_part = reader.collector, LinearPart(linear)
    locations: dict[int, Location] = {}
    terms: list[Term] = []

    def add_remaining() -> None:
        while len(locations) < len(pieces):
            joined: list[Piece] = []
            for batch in _find_batches(pieces, len(locations)):
                merged = concatenate([pieces[number] for number in batch])
                for numbers in [batch] if merged else [[number] for number in batch]:
                    first = 0
                    for number in numbers:
                        rows = slice(first, first + pieces[number].function.size)
                        locations[number] = Location(len(terms) + len(joined), rows)
                        first = rows.stop
                    joined.append(merged or pieces[numbers[0]])
            terms.extend(_make_terms(reader, joined, linear_part))

    add_remaining()
    row = linear_part.to_view()
    if row.summands:
        collector.add_linear(np.ones(1), reader.to_map(row))
    else:
        collector.constant += linear_part.constant
    linear_part = LinearPart([])
    add_remaining()
    distinct, constant = merge_duplicates(
        [replace(term, argument=term.argument.resize(collector.size)) for term in terms]
    )
    collector.constant += constant
    indices = [collector.add(t.function, t.argument, t.tilt) if t else -1 for t in distinct]
    return [Location(indices[index], rows) for _, (index, rows) in sorted(locations.items())]
