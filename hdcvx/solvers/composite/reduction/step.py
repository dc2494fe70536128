"""One reduction of a problem, and the bookkeeping that maps its solution back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Function, Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.operators.affine import AffineMap, make_selection
from hdcvx.solvers.composite.problem import CompositeProblem


class Part(NamedTuple):
    """A term of the reduced problem: `rows` of the original term `term_index`, or new."""

    term: Term
    term_index: int | None = None
    rows: Array | slice = slice(None)


type Completion = Callable[[Array, list[Array], list[Array]], None]
"""Fills in x and the original duals, which are 0 where eliminated, given the new terms' duals."""


@dataclass
class Step:
    """`parts`, `linear` and `constant` make a problem in which `eliminated` columns are unused."""

    original: CompositeProblem
    parts: list[Part]
    eliminated: Array
    linear: Array
    constant: float
    complete: Completion

    def __post_init__(self) -> None:
        self.kept = np.delete(np.arange(self.original.size), self.eliminated)
        terms = [part.term for part in self.parts]
        if len(self.eliminated):
            basis = sparse.csr_array(make_selection(self.kept, self.original.size).T)
            terms = [replace(each, argument=each.argument.substitute(basis)) for each in terms]
        self.problem = CompositeProblem(terms, self.linear[self.kept], self.constant)

    def restore(self, iterate: Iterate) -> Iterate:
        """An iterate of the reduced problem, as one of the original."""
        x = np.zeros(self.original.size)
        x[self.kept] = iterate.x
        duals = [np.zeros(function.size) for function in self.original.functions]
        new_duals = []
        for part, dual in zip(self.parts, iterate.duals, strict=True):
            if part.term_index is None:
                new_duals.append(dual)
            else:
                duals[part.term_index][part.rows] = dual
        self.complete(x, duals, new_duals)
        return Iterate(x, duals)


def take_part(term: Term, index: int, mask: Array) -> list[Part]:
    """The rows in `mask` of a term that is a sum over them, or nothing if there are none."""
    if mask.all() or not mask.any():
        return [Part(term, index)] * bool(mask.any())
    function, rows = term.function.take_rows(mask), np.flatnonzero(mask)
    assert function is not None
    tilt = None if term.tilt is None else term.tilt[rows]
    return [Part(Term(function, term.argument.take_rows(rows), tilt), index, rows)]


def drop_columns(argument: AffineMap, columns: Array) -> AffineMap:
    """The map without the entries of its sparse matrix in `columns`."""
    matrix = argument.matrix.copy()
    matrix.data[np.isin(matrix.indices, columns)] = 0.0
    matrix.eliminate_zeros()
    return replace(argument, matrix=matrix)


def count_entries(terms: Iterable[Term], size: int) -> Array:
    """How many rows read each variable; infinitely many if a dense product does."""
    counts = np.zeros(size)
    for term in terms:
        counts += np.bincount(term.argument.matrix.indices, minlength=size)
        for product in term.argument.products:
            counts[product.inputs.indices] = np.inf
    return counts


def is_inequality(function: Function) -> bool:
    """Whether a function is the constraint z ≤ 0."""
    return (
        isinstance(function, PiecewiseLinear)
        and bool(np.isposinf(function.upper).all())
        and not function.lower.any()
    )


def is_equality(function: Function) -> bool:
    """Whether a function is the constraint z = 0."""
    return isinstance(function, PiecewiseLinear) and bool(
        np.isposinf(function.upper).all() and np.isneginf(function.lower).all()
    )
