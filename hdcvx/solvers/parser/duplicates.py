"""Merging the terms of one kind that have one argument, up to a factor in each row."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Function, Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.rows import find_multiples, find_ratio

MAX_COMPARED_TERMS = 8


def make_piecewise_linear(lower: Array, upper: Array) -> PiecewiseLinear:
    """The function with these finite slopes, as an ℓ1 norm if they are symmetric."""
    if np.allclose(lower, -upper, 1e-14, 0.0):
        return L1Norm(len(upper), upper)
    return PiecewiseLinear(len(upper), lower, upper)


def is_piecewise_linear(function: Function) -> bool:
    """Whether a function is piecewise linear, and no constraint."""
    return isinstance(function, PiecewiseLinear) and function.is_finite


def is_quadratic(function: Function) -> bool:
    """Whether a function is a weighted sum of squares."""
    return isinstance(function, PiecewiseQuadratic) and bool(
        np.isinf(function.lower).all() and np.isinf(function.upper).all()
    )


def _may_have_multiples(maps: Sequence[AffineMap]) -> bool:
    """False for the usual cases in which probing would cost time and find nothing."""
    if len(maps) != 1:
        return bool(maps)
    if products := maps[0].products:
        return products[0].outputs is not None
    selection = maps[0].selection
    return selection is None or bool(np.bincount(selection.columns).max() > 1)


def _merge_rows(terms: list[Term | None], is_kind: Callable[[Function], bool]) -> float:
    """Add each row's weight to its first multiple. Returns the value of the constant rows."""
    selected = [(k, t) for k, t in enumerate(terms) if t and t.tilt is None and is_kind(t.function)]
    selected.sort(key=lambda pair: -pair[1].function.size)
    if not _may_have_multiples([term.argument for _, term in selected]):
        return 0.0
    leaders, ratios, is_constant = find_multiples([term.argument for _, term in selected])
    is_kept = (leaders == np.arange(len(leaders))) & ~is_constant
    if is_kept.all():
        return 0.0

    def join(name: str) -> Array:
        return np.concatenate([getattr(term.function, name) for _, term in selected])

    if is_kind is is_quadratic:
        columns = [join("weight") * ratios**2]
    else:
        columns = list(np.sort([join("lower") * ratios, join("upper") * ratios], axis=0))
    sums = [np.bincount(leaders, column, len(leaders)) for column in columns]
    constant = 0.0
    first = 0
    for index, term in selected:
        span = slice(first, first + term.function.size)
        first = span.stop
        constant += term.function.value(term.argument.offset * is_constant[span])
        rows = np.flatnonzero(is_kept[span])
        weights = [each[span][rows] for each in sums]
        function = (
            PiecewiseQuadratic(len(rows), weights[0])
            if is_kind is is_quadratic
            else make_piecewise_linear(*weights)
        )
        argument = term.argument if is_kept[span].all() else term.argument.take_rows(rows)
        terms[index] = Term(function, argument) if rows.size else None
    return constant


def _drop_zero_rows(term: Term) -> Term | None:
    """A sum of Euclidean norms without the rows that a mask has set to 0."""
    function, argument = term.function, term.argument
    if not isinstance(function, GroupNorm) or argument.products or term.tilt is not None:
        return term
    mask = (np.diff(argument.matrix.indptr) > 0) | (argument.offset != 0)
    if mask.all():
        return term
    rows = np.flatnonzero(mask)
    return Term(function.take_rows(mask), argument.take_rows(rows)) if rows.size else None


def _get_sorted_weights(function: Function) -> Array | None:
    if isinstance(function, SortedNorm):
        return function.weight
    return function.upper if isinstance(function, L1Norm) and not np.ptp(function.upper) else None


def _merge_sorted_norms(terms: list[Term | None]) -> None:
    """Top-k, ℓ∞ and ℓ1 norms of one argument are one sorted ℓ1 norm."""
    indices = [k for k, t in enumerate(terms) if t and isinstance(t.function, SortedNorm)]
    for index in indices[:MAX_COMPARED_TERMS]:
        for other_index, other in enumerate(terms):
            if (term := terms[index]) is None or other is None or other_index == index:
                continue
            weights = _get_sorted_weights(other.function)
            if weights is not None and (ratio := find_ratio(other.argument, term.argument)):
                function = SortedNorm(term.function.weight + abs(ratio) * weights)
                terms[index] = replace(term, function=function)
                terms[other_index] = None


def merge_duplicates(terms: Sequence[Term]) -> tuple[list[Term | None], float]:
    """The terms, with None for each one that was merged into another, and a constant to add.

    Constraints stay as they are, because each of their rows has a dual.
    """
    merged = [_drop_zero_rows(term) for term in terms]
    constant = _merge_rows(merged, is_piecewise_linear) + _merge_rows(merged, is_quadratic)
    _merge_sorted_norms(merged)
    return merged, constant
