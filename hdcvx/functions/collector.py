"""Gathering the variables and terms that the parts of a problem decompose into."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.base import Function, Term
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.block import number_entries

type CvxpyForm = Callable[[Expression], tuple[Expression, Sequence[Constraint]]]
"""Makes a term and its constraints from a cvxpy variable."""


class UnknownTermError(Exception):
    """A term has no decomposition into known functions. The message names the part at fault."""


class Collector:
    """The terms so far, over a flat vector x that grows as variables are added.

    A map made earlier may have fewer columns than x has entries.
    """

    def __init__(self) -> None:
        self.size = 0
        self.terms: list[Term] = []
        self.gradients: list[Array] = []
        """The gradients of the linear terms."""
        self.constant = 0.0

    def add_variable(self, shape: tuple[int, ...], symmetric: bool = False) -> Array:
        """The index in x of each entry of a new variable; symmetric entries share one."""
        indices = number_entries(shape, symmetric)
        first = self.size
        self.size += int(indices.max(initial=-1)) + 1
        return first + indices

    def select(self, indices: Array) -> AffineMap:
        """The map to the entries of x at `indices`, flattened in C order."""
        return AffineMap.select(np.ravel(indices), self.size)

    def add(self, function: Function, argument: AffineMap, tilt: Array | None = None) -> int:
        """Add a term, and return its index."""
        self.terms.append(Term(function, argument, tilt))
        return len(self.terms) - 1

    def add_linear(self, weights: Array, argument: AffineMap) -> None:
        """Add ⟨weights, argument(x)⟩."""
        self.gradients.append(argument.apply_adjoint(weights))
        self.constant += float(weights @ argument.offset)

    @contextlib.contextmanager
    def scale_additions(self, factor: float) -> Iterator[None]:
        """Multiply all that is added within the block by a positive `factor`."""
        term_count = len(self.terms)
        gradient_count = len(self.gradients)
        constant = self.constant
        yield
        self.terms[term_count:] = [term.scale(factor) for term in self.terms[term_count:]]
        self.gradients[gradient_count:] = [factor * g for g in self.gradients[gradient_count:]]
        self.constant = constant + factor * (self.constant - constant)

    def add_cvxpy(self, form: CvxpyForm, argument: AffineMap, shape: tuple[int, ...]) -> None:
        """Add a cvxpy form of `argument`, which has `shape`.

        Raises `UnknownTermError`, and adds nothing, if an atom is not recognised.
        """
        raise NotImplementedError
