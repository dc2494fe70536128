"""Minimising out variables that shift one squared residual each and have a separable penalty.

The sparse part of robust PCA and the outliers of a mean-shift model are such variables, and what
remains of the two terms is a Huber loss.
"""

import itertools
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseLinear, PiecewiseQuadratic
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.restriction import Restriction


class Elimination:
    """`problem` lacks a penalty and its variables, of which one shifts each row of a loss."""

    def __init__(
        self, original: CompositeProblem, loss_index: int, penalty_index: int, entries: Array
    ) -> None:
        """`entries` are those of the loss's sparse matrix that read the variables."""
        loss, penalty = original.terms[loss_index], original.terms[penalty_index]
        quadratic, linear = loss.function, penalty.function
        assert isinstance(quadratic, PiecewiseQuadratic) and isinstance(linear, PiecewiseLinear)
        assert penalty.argument.selection is not None
        columns, scales = penalty.argument.selection
        self._columns = loss.argument.matrix.indices[entries]
        self._scales = loss.argument.matrix.data[entries]
        penalty_rows = np.zeros(original.size, dtype=int)
        penalty_rows[columns] = np.arange(len(columns))
        rows = self._penalty_rows = penalty_rows[self._columns]
        # The duals of a row of the loss and of its variable's penalty have this ratio.
        self._ratios = -self._scales / scales[rows]
        ends = linear.lower[rows] / self._ratios, linear.upper[rows] / self._ratios
        self._huber = PiecewiseQuadratic(
            len(rows), quadratic.weight, np.minimum(*ends), np.maximum(*ends)
        )
        self._loss = replace(loss, function=self._huber)
        terms = list(original.terms)
        terms[loss_index] = self._loss
        self._is_constant = (np.diff(loss.argument.matrix.indptr) == 1) & (
            not loss.argument.products
        )
        self._loss_index = loss_index
        self._penalty_index = penalty_index
        self._defaults = [np.zeros(function.size) for function in original.functions]
        kept = np.delete(np.arange(original.size), columns)
        merged = CompositeProblem(terms, original.linear, original.constant)
        self._restriction = Restriction(merged, kept, np.zeros(original.size))
        self.problem = self._restriction.problem

    def restrict(self, iterate: Iterate) -> Iterate:
        """An iterate of the original problem, as one of this."""
        return self._restriction.restrict(iterate)

    def extend(self, iterate: Iterate) -> Iterate:
        """An iterate of this problem, with the best values of the eliminated variables."""
        x, duals = self._restriction.extend(iterate, self._defaults)
        slopes = self._huber.weight * self._loss.argument.evaluate(x)
        clipped = self._huber.project_dual(slopes)
        # The restriction drops the rows that read no other variable, and so their duals.
        duals[self._loss_index][self._is_constant] = clipped[self._is_constant]
        excess = clipped - slopes
        x[self._columns] = excess / (self._huber.weight * self._scales) + 0.0
        duals[self._penalty_index][self._penalty_rows] = self._ratios * duals[self._loss_index]
        return Iterate(x, duals)


def _is_sum_of_squares(term: Term) -> bool:
    function = term.function
    if not isinstance(function, PiecewiseQuadratic) or term.tilt is not None:
        return False
    return bool(np.isinf(function.lower).all() and np.isinf(function.upper).all())


def _is_separable_penalty(term: Term) -> bool:
    if not isinstance(term.function, PiecewiseLinear) or not term.function.is_finite:
        return False
    argument = term.argument
    return term.tilt is None and argument.selection is not None and not argument.offset.any()


def find_elimination(problem: CompositeProblem) -> Elimination | None:
    """The first pair of terms whose variables can be minimised out, if there is one."""
    terms = problem.terms
    losses = [k for k, term in enumerate(terms) if _is_sum_of_squares(term)]
    penalties = [k for k, term in enumerate(terms) if _is_separable_penalty(term)]
    use_counts = None
    for loss_index, penalty_index in itertools.product(losses, penalties):
        matrix = terms[loss_index].argument.matrix
        columns = terms[penalty_index].argument.matrix.indices
        if len(columns) != matrix.shape[0] or len(columns) >= problem.size:
            continue
        if use_counts is None:
            matrices = [term.argument.matrix for term in terms]
            matrices += [each.inputs for term in terms for each in term.argument.products]
            indices = np.concatenate([each.indices for each in matrices])
            use_counts = np.bincount(indices, minlength=problem.size)
        is_private = np.zeros(problem.size, dtype=bool)
        is_private[columns] = (use_counts[columns] == 2) & (problem.linear[columns] == 0)
        entries = np.flatnonzero(is_private[matrix.indices])
        if len(entries) != len(columns):
            continue
        has_own_row = (matrix.indptr[:-1] <= entries) & (entries < matrix.indptr[1:])
        if has_own_row.all():
            return Elimination(problem, loss_index, penalty_index, entries)
    return None
