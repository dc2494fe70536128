"""The terms of a composite problem sorted by role, from which families recognise their patterns."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.core.recognition import are_close
from hdcvx.functions.base import Function, Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseLinear, PiecewiseQuadratic
from hdcvx.operators.affine import AffineMap, Selection
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.linear_constraints import LinearConstraints, is_linear_constraint


def is_l1_norm(function: Function) -> bool:
    """Whether it is a weighted sum of absolute values."""
    return (
        isinstance(function, PiecewiseLinear)
        and function.is_finite
        and np.array_equal(function.lower, -function.upper)
    )


def is_sum_of_squares(function: Function) -> bool:
    """Whether it is a sum of squares with positive weights."""
    return type(function) is PiecewiseQuadratic and bool(
        np.isinf(function.lower).all() and np.isinf(function.upper).all()
    )


def get_pure_selection(term: Term) -> Selection | None:
    """The term's selection, if it has neither an offset nor a tilt."""
    is_pure = term.tilt is None and not term.argument.offset.any()
    return term.argument.selection if is_pure else None


def to_sparse(argument: AffineMap) -> sparse.csr_array:
    """The linear part of a map, as a new array with sorted indices and no explicit zeros."""
    matrix = sparse.csr_array(argument.to_dense()) if argument.products else argument.matrix.copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class Observations(NamedTuple):
    """The term weight/2·‖x[columns] − values‖² + constant."""

    columns: Array
    values: Array
    weight: float
    constant: float


def read_observations(term: Term) -> Observations | None:
    """The term as squared errors of distinct entries of x with one weight, if it is that."""
    function, argument = term.function, term.argument
    if argument.products or term.tilt is not None or not is_sum_of_squares(function):
        return None
    counts = np.diff(argument.matrix.indptr)
    columns, scales = argument.matrix.indices, argument.matrix.data
    if counts.max() != 1 or np.bincount(columns).max() > 1:
        return None
    is_used = counts == 1
    row_weights = np.asarray(function.weight)
    weights = row_weights[is_used] * scales**2
    if not (weights[0] > 0 and are_close(weights, weights[0])):
        return None
    constant = float(row_weights[~is_used] @ argument.offset[~is_used] ** 2) / 2
    return Observations(columns, -argument.offset[is_used] / scales, float(weights[0]), constant)


class SortedTerms:
    """The index of each term, under its role.

    `l1`, `ridges` and `groups` act on entries of x directly, `constraints` are linear, and `others`
    holds the rest, such as a loss.
    """

    def __init__(self, problem: CompositeProblem) -> None:
        self.problem = problem
        self.l1: list[int] = []
        self.ridges: list[int] = []
        self.groups: list[int] = []
        self.constraints: list[int] = []
        self.others: list[int] = []
        for index, term in enumerate(problem.terms):
            self._get_role(term).append(index)

    def _get_role(self, term: Term) -> list[int]:
        if is_linear_constraint(term):
            return self.constraints
        if get_pure_selection(term) is None:
            return self.others
        if is_l1_norm(term.function):
            return self.l1
        if is_sum_of_squares(term.function):
            return self.ridges
        return self.groups if type(term.function) is GroupNorm else self.others

    def find_others(self, kind: type[Function]) -> list[int]:
        """Those of `others` whose function is exactly of this type."""
        return [k for k in self.others if type(self.problem.terms[k].function) is kind]

    def _sum_weights(self, indices: list[int], attribute: str, power: int) -> Array:
        total = np.zeros(self.problem.size)
        for term in map(self.problem.terms.__getitem__, indices):
            matrix = term.argument.matrix
            weights = getattr(term.function, attribute) * np.abs(matrix.data) ** power
            total += np.bincount(matrix.indices, weights, len(total))
        return total

    @functools.cached_property
    def l1_weights(self) -> Array:
        """The factor of each |x_j|."""
        return self._sum_weights(self.l1, "upper", 1)

    @functools.cached_property
    def ridge_weights(self) -> Array:
        """The factor of each x_j²/2."""
        return self._sum_weights(self.ridges, "weight", 2)

    @functools.cached_property
    def linear_constraints(self) -> LinearConstraints:
        """The constraints, as bounds and rows."""
        terms = {k: self.problem.terms[k] for k in self.constraints}
        matrices = [to_sparse(term.argument) for term in terms.values()]
        return LinearConstraints(terms, matrices, self.problem.size)

    def make_iterate(
        self, x: Array, given: Mapping[int, Array], multipliers: Array | None = None
    ) -> Iterate:
        """Complete the `given` duals and the constraint rows' `multipliers` by stationarity.

        A smooth term that is not given gets its gradient.
        """
        terms = self.problem.terms
        duals = [np.zeros(term.function.size) for term in terms]
        for index in [*self.others, *self.ridges, *given]:
            function, argument = terms[index].function, terms[index].argument
            if index in given:
                duals[index] = given[index]
            elif function.is_smooth:
                duals[index] = function.gradient(argument.evaluate(x))
        has_constraints = any(index not in given for index in self.constraints)
        if not (self.l1 or self.groups or has_constraints):
            return Iterate(x, duals)
        remainder = -self.problem.get_residual(duals, {*self.others, *self.ridges, *given})
        if has_constraints and multipliers is not None:
            remainder -= multipliers @ self.linear_constraints.affine.rows
        weights = self.l1_weights
        signs = np.clip(remainder, -weights, weights) / np.where(weights > 0, weights, 1.0)
        signs = np.where(x == 0, signs, np.sign(x))
        remainder -= signs * weights
        for index in self.l1:
            function, matrix = terms[index].function, terms[index].argument.matrix
            assert isinstance(function, PiecewiseLinear)
            duals[index] = function.upper * np.sign(matrix.data) * signs[matrix.indices]
        for index in self.groups:
            admissible = remainder
            if has_constraints:
                admissible = remainder - self.linear_constraints.get_bound_duals(x, remainder)
            duals[index] = _make_group_dual(terms[index], x, admissible)
            remainder -= terms[index].argument.apply_adjoint(duals[index])
        if has_constraints:
            for index, dual in self.linear_constraints.distribute(x, remainder, multipliers):
                duals[index] = dual
        return Iterate(x, duals)


def _make_group_dual(term: Term, x: Array, remainder: Array) -> Array:
    """The gradient of each non-zero group's norm, and the `remainder` for the other groups."""
    function, matrix = term.function, term.argument.matrix
    assert isinstance(function, GroupNorm)
    z = matrix.data * x[matrix.indices]
    norms = function.get_norms(z)
    slopes = function.groups.expand(function.weight / np.where(norms > 0, norms, 1.0))
    is_active = function.groups.expand(norms > 0)
    return np.where(is_active, slopes * z, remainder[matrix.indices] / matrix.data)
