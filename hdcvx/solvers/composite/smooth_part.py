"""The smooth terms of a problem, as proximal gradient evaluates them.

A state is an affine function of x from which the gradient follows, so that extrapolating a point
needs no product with a matrix.
"""

import math
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseQuadratic
from hdcvx.solvers.composite.problem import CompositeProblem

MAX_GRAM_COLUMNS = 2500
"""Up to this size a Gram matrix costs less than the 30 iterations that a solve takes at least."""


class SmoothPart:
    """The linear cost and the terms at `indices`. Its state is their stacked arguments."""

    def __init__(self, problem: CompositeProblem, indices: Sequence[int]) -> None:
        self._problem = problem
        self._indices = indices
        self._terms = [problem.terms[index] for index in indices]
        ends = np.cumsum([0, *(term.function.size for term in self._terms)]).tolist()
        self._slices = list(map(slice, ends[:-1], ends[1:], strict=True))

    def get_metric(self, x: Array) -> Array:
        """About the diagonal of the Hessian, which makes the steps independent of units."""
        metric = np.zeros(len(x))
        for term in self._terms:
            function, argument = term.function, term.argument
            if argument.selection is not None and isinstance(function, PiecewiseQuadratic):
                columns, scales = argument.selection
                bounds = function.weight * (function.lower < function.upper)
                metric += np.bincount(columns, bounds * scales**2, len(x))
                continue
            z = argument.evaluate(x)
            curvature = float(function.curvature(z).diagonal.mean())
            if not 0 < curvature < math.inf:
                curvature = function.curvature(0 * z).diagonal.mean() or 1.0
            metric += curvature * argument.column_norms**2
        return np.where(metric > 0, metric, metric.mean() or 1.0)

    def get_state(self, x: Array) -> Array:
        """The state at x."""
        return np.concatenate([term.argument.evaluate(x) for term in self._terms])

    def get_gradient(self, state: Array) -> Array:
        """The gradient in x. `advance` starts from this state until the next call."""
        self._state = state
        self._slopes = []
        gradient = self._problem.cost
        for term, rows in zip(self._terms, self._slices, strict=True):
            self._slopes.append(term.function.gradient(state[rows]))
            gradient = gradient + term.argument.apply_adjoint(self._slopes[-1])
        return gradient

    def advance(self, move: Array) -> tuple[Array, float]:
        """The state after a move in x, and the move's product with the change in the gradient."""
        state = self._state.copy()
        curvature = 0.0
        self._new_slopes = []
        for term, rows, slopes in zip(self._terms, self._slices, self._slopes, strict=True):
            change = term.argument.apply(move)
            state[rows] += change
            self._new_slopes.append(term.function.gradient(state[rows]))
            curvature += float((self._new_slopes[-1] - slopes) @ change)
        return state, curvature

    def write_duals(self, duals: list[Array], x: Array) -> None:
        """Set the terms' duals to their slopes at x, where the last `advance` ended."""
        for index, slopes in zip(self._indices, self._new_slopes, strict=True):
            duals[index] = slopes


class GramPart(SmoothPart):
    """One quadratic term whose Hessian is `gram` ⊗ I in x[columns]. Its state is the gradient."""

    def __init__(self, problem: CompositeProblem, index: int, gram: Array, columns: Array) -> None:
        super().__init__(problem, [index])
        self._gram = gram
        self._columns = columns.ravel().astype(np.intp)

    def get_state(self, x: Array) -> Array:
        return super().get_gradient(super().get_state(x))

    def get_gradient(self, state: Array) -> Array:
        self._state = state
        return state

    def advance(self, move: Array) -> tuple[Array, float]:
        own = move[self._columns]
        product = (self._gram @ own.reshape(len(self._gram), -1)).ravel()
        change = np.bincount(self._columns, product, len(move))
        return self._state + change, float(own @ product)

    def write_duals(self, duals: list[Array], x: Array) -> None:
        (term,) = self._terms
        duals[self._indices[0]] = term.function.gradient(term.argument.evaluate(x))


def _is_quadratic(term: Term) -> bool:
    return isinstance(term.function, PiecewiseQuadratic) and term.function.is_quadratic


def _get_row_constants(values: Array, width: int) -> Array | None:
    """The common value in each run of `width` entries, or None if some run has several."""
    table = values.reshape(-1, width)
    return table[:, 0] if (table == table[:, :1]).all() else None


def _make_gram(term: Term) -> tuple[Array, Array] | None:
    """The Gram matrix and the variables of a quadratic in a tall array and its intercepts."""
    argument = term.argument
    if len(argument.products) != 1 or not _is_quadratic(term):
        return None
    (product,) = argument.products
    matrix, width, inputs = product.matrix, product.width, product.inputs
    if not isinstance(matrix, np.ndarray) or product.outputs is not None:
        return None
    if matrix.shape[1] > min(len(matrix), MAX_GRAM_COLUMNS) or (np.diff(inputs.indptr) != 1).any():
        return None
    weights = _get_row_constants(term.function.curvature(0 * argument.offset).diagonal, width)
    scales = _get_row_constants(inputs.data, width)
    if weights is None or scales is None:
        return None
    columns, intercepts = inputs.indices, None
    if argument.matrix.nnz:
        if (np.diff(argument.matrix.indptr) != 1).any():
            return None
        intercepts = _get_row_constants(argument.matrix.data, width)
        table = argument.matrix.indices.reshape(-1, width)
        if intercepts is None or (table != table[0]).any():
            return None
        columns = np.append(columns, table[0])
    if np.ptp(weights):
        weighted = matrix * np.sqrt(weights)[:, None]
        gram = weighted.T @ weighted
    else:
        gram = weights[0] * (matrix.T @ matrix)
    gram *= np.outer(scales, scales)
    if intercepts is None:
        return gram, columns
    border = scales * ((weights * intercepts) @ matrix)
    return np.block([[gram, border[:, None]], [border, weights @ intercepts**2]]), columns


def make_smooth_part(problem: CompositeProblem, indices: Sequence[int]) -> SmoothPart:
    """The cheapest evaluation of the terms at `indices`."""
    if len(indices) == 1 and (gram := _make_gram(problem.terms[indices[0]])):
        return GramPart(problem, indices[0], *gram)
    return SmoothPart(problem, indices)
