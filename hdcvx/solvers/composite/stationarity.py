"""Changing duals so that the Lagrangian is stationary: Σ B_kᵀu_k + cost = 0."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Term
from hdcvx.operators.affine import make_selection
from hdcvx.solvers.composite.newton_system import NewtonSystem
from hdcvx.solvers.composite.problem import CompositeProblem

BALANCE_RTOL = 1e-13
"""A residual within this fraction of its summands is rounding error."""


def find_absorbers(problem: CompositeProblem) -> list[int]:
    """The terms whose rows each read one variable: smooth ones, finite ones, then constraints.

    A smooth function absorbs a residual at second order in the gap, and a finite one at first.
    """
    functions = problem.functions
    indices = [k for k, term in enumerate(problem.terms) if term.argument.selection is not None]
    return sorted(indices, key=lambda k: (not functions[k].is_smooth, not functions[k].is_finite))


def get_absorbing_change(term: Term, residual: Array) -> Array:
    """The least change in an absorber's dual that cancels `residual` on its variables."""
    assert term.argument.selection is not None
    columns, scales = term.argument.selection
    return -residual[columns] * scales / term.argument.column_norms[columns] ** 2


def get_residual_tolerances(problem: CompositeProblem, duals: Sequence[Array]) -> Array:
    """For each variable, the residual that rounding can explain."""
    sizes = np.abs(problem.linear)
    for term, dual in zip(problem.terms, duals, strict=True):
        size = np.linalg.norm(dual) + (0.0 if term.tilt is None else np.linalg.norm(term.tilt))
        sizes = sizes + size * term.argument.column_norms
    return BALANCE_RTOL * sizes


class Projector:
    """Changes the duals of some terms by least squares, to cancel some variables' residual."""

    def __init__(self, problem: CompositeProblem, mask: Array, indices: Sequence[int]) -> None:
        self.mask = mask.copy()
        basis = sparse.csr_array(make_selection(np.flatnonzero(mask), problem.size).T)
        self.indices = [k for k in indices if problem.terms[k].argument.column_norms[mask].any()]
        terms = [problem.terms[k] for k in self.indices]
        self._shifts = [np.zeros(term.function.size) for term in terms]
        if terms:
            self._system = NewtonSystem(
                [term.argument.substitute(basis) for term in terms],
                [term.function.groups if term.function.is_smooth else None for term in terms],
                [not term.function.is_smooth for term in terms],
            )

    def project(self, duals: list[Array], residual: Array, metrics: Sequence[Curvature]) -> None:
        """Update `duals`, given the metric of each term in `indices`."""
        if self.indices:
            direction = self._system.factor(metrics, 2)(-residual[self.mask], self._shifts)
            for index, change in zip(self.indices, direction.duals, strict=True):
                duals[index] = duals[index] + change
