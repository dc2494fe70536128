"""The simplex method for: minimise Σ f_j(x_j) + Σ g_i((xA)_i), all piecewise linear and convex.

Each step passes through kinks for as long as the objective falls (Barrodale and Roberts, 1973;
Fourer, 1985). It starts at x = 0 and keeps a working set of variables, so only their rows of A are
formed. A vertex stays feasible when the slopes change, which makes it a warm start for the next λ.
"""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.solver import Request
from hdcvx.families.regression.linear.simplex_kernel import OPTIMAL, UNFINISHED, run_pivots
from hdcvx.linalg.working_set import select_top_violators

MAX_TABLEAU_ENTRIES = 200_000_000
ENTRIES_PER_DEADLINE_CHECK = 500_000_000
MAX_COMPLETE_ENTRIES = 20_000
"""With at most this many entries in A, the working set holds every variable."""
INITIAL_VARIABLE_COUNT = 12
TIE_BREAK = 1e-12
"""Kinks move by this fraction of their size, so that ties in the data cannot make pivots cycle."""


class Simplex:
    """The terms are numbered with the g_i first. A should have entries of order one.

    `get_rows(indices)` gives rows of A, and `multiply(v)` is Av. Each f_j has its one kink at zero.
    g_i has kinks at `lower[i]` and `upper[i]`, which may be infinite, and is finite at zero.
    `scales` are the kinks' typical magnitudes.
    """

    def __init__(
        self,
        get_rows: Callable[[Array], Array],
        multiply: Callable[[Array], Array],
        variable_count: int,
        lower: Array,
        upper: Array,
        scales: Array,
    ) -> None:
        self.get_rows = get_rows
        self.multiply = multiply
        size = self.size = lower.size
        self.exact_kinks = np.tile([-np.inf, 0.0, np.inf, np.inf], (size + variable_count, 1))
        self.exact_kinks[:size, 1] = lower
        self.exact_kinks[:size, 2] = upper
        self.kinks = self.exact_kinks.copy()
        jitter = np.random.default_rng(0).uniform(0.5, 1.5, size)
        self.kinks[:size, 1:3] += (TIE_BREAK * scales * jitter)[:, None]
        self.pieces = np.zeros(size + variable_count, dtype=np.int64)
        self.pieces[:size] = self.kinks[:size, 1] < 0
        self.basic = np.arange(size)
        self.values = np.zeros(size)
        self.working_set = np.zeros(0, dtype=np.int64)
        self.nonbasic = np.zeros(0, dtype=np.int64)
        self.vectors = np.zeros((0, size))
        self.tableau = np.zeros((0, size))
        self.pivot_count = 0
        """Pivots since the tableau was computed from A."""
        self.is_unbounded = False
        """Whether the last solve skipped an unbounded edge."""

    def solve(self, slopes: Array, tolerances: Array, request: Request) -> tuple[Array, Array]:
        """x and the slopes of the g_i, once no non-basic term gains more than its tolerance.

        `slopes` holds each term's slope on its three pieces.
        """
        size = self.size
        tolerances = tolerances.copy()
        variable_count = len(slopes) - size
        self.is_unbounded = False
        is_complete = size * variable_count <= MAX_COMPLETE_ENTRIES
        if is_complete and not self.working_set.size:
            self._add_to_working_set(np.arange(variable_count))
        remaining_pivots = 1000 + 200 * min(size, variable_count)
        while True:
            # A working set that is still changing is not worth solving to the end.
            max_pivots = 20 + self.nonbasic.size * (4 if is_complete else 1)
            max_pivots = min(max_pivots, 1 + ENTRIES_PER_DEADLINE_CHECK // (self.tableau.size + 1))
            step_count, status = run_pivots(
                self.tableau,
                self.nonbasic,
                self.basic,
                self.values,
                self.pieces,
                self.kinks,
                slopes,
                tolerances,
                max_pivots,
            )
            self.pivot_count += step_count
            remaining_pivots -= step_count + 1
            if status >= 0 and not self.pivot_count:
                self.is_unbounded = True
                tolerances[status] = np.inf
            vertex = _Vertex(self, slopes)
            if self.pivot_count and (status >= 0 or vertex.relative_error > 1e-9):
                if not self._rebuild_tableau(vertex):
                    break
                vertex = _Vertex(self, slopes)
                status = UNFINISHED
            if request.expired or remaining_pivots < 0:
                break
            if is_complete:
                if status == OPTIMAL:
                    break
                continue
            gradient = self.multiply(vertex.duals)
            gains = np.maximum(-gradient - slopes[size:, 1], gradient + slopes[size:, 0])
            gains -= tolerances[size:]
            outside_gains = gains.copy()
            outside_gains[self.working_set] = -np.inf
            violator_count = int(np.count_nonzero(outside_gains > 0))
            if status == OPTIMAL and not violator_count:
                break
            if violator_count:
                max_additions = min(
                    INITIAL_VARIABLE_COUNT + vertex.basic_variables.size, 2 * violator_count + 4
                )
                self._update_working_set(gains, outside_gains, max_additions)
        return vertex.get_coordinates(self.exact_kinks), vertex.duals

    def get_edge(self, variable: int, slopes: Array) -> Array:
        """The direction of x that raises `variable` by one and keeps the non-basic g_i constant."""
        vertex = _Vertex(self, slopes)
        edge = vertex.solve_transposed(-self.get_rows(np.array([variable]))[0, vertex.tight])
        edge[variable] += 1.0
        return edge

    def _update_working_set(self, gains: Array, outside_gains: Array, max_additions: int) -> None:
        """Add the top violators to the working set, and drop non-basic variables with no gain."""
        size = self.size
        zero_variables = self.nonbasic[self.nonbasic >= size] - size
        entering = select_top_violators(outside_gains, -np.inf, max_additions)
        leaving = zero_variables[gains[zero_variables] < min(outside_gains[entering].min(), 0.0)]
        if leaving.size > 0.1 * self.nonbasic.size:
            retained_mask = np.ones(len(self.pieces), dtype=bool)
            retained_mask[leaving + size] = False
            edges = retained_mask[self.nonbasic]
            members = retained_mask[self.working_set + size]
            self.nonbasic = self.nonbasic[edges]
            self.tableau = self.tableau[edges]
            self.working_set = self.working_set[members]
            self.vectors = self.vectors[members]
        self._add_to_working_set(entering)

    def _add_to_working_set(self, variables: Array) -> None:
        if (self.working_set.size + variables.size) * self.size > MAX_TABLEAU_ENTRIES:
            raise MemoryError(
                f"the support exceeds {self.working_set.size:,} columns, too many to store"
            )
        vectors = self.get_rows(variables)
        self.working_set = np.concatenate([self.working_set, variables])
        self.vectors = np.concatenate([self.vectors, vectors])
        self._append_edges(variables, vectors)

    def _append_edges(self, variables: Array, vectors: Array) -> None:
        """A variable's edge is its row of A, less what keeps the non-basic g_i at their kinks."""
        size = self.size
        tight = self.nonbasic < self.size
        edges = vectors.take(self.basic, axis=1, mode="clip")
        edges[:, self.basic >= size] = 0.0
        if tight.any():
            edges -= vectors[:, self.nonbasic[tight]] @ self.tableau[tight]
        self.nonbasic = np.concatenate([self.nonbasic, variables + size])
        self.tableau = np.ascontiguousarray(np.concatenate([self.tableau, edges]))

    def _rebuild_tableau(self, vertex: _Vertex) -> bool:
        """Recompute the tableau from A; False if the basis has become singular."""
        size = self.size
        tight = vertex.tight
        try:
            inverse = np.linalg.inv(vertex.basis_matrix)
        except np.linalg.LinAlgError:
            return False
        zero_variables = ~np.isin(self.working_set, vertex.basic_variables)
        self.nonbasic = tight
        self.basic = np.arange(size)
        self.basic[tight] = vertex.basic_variables + size
        self.tableau = inverse @ self.vectors[vertex.row_indices]
        self.tableau[:, tight] = inverse
        self.values = self.kinks[tight, self.pieces[tight] + 1] @ self.tableau
        self._append_edges(self.working_set[zero_variables], self.vectors[zero_variables])
        self.pivot_count = 0
        return True


class _Vertex:
    """The current basis, solved with the tableau's inverse and refined against A."""

    def __init__(self, simplex: Simplex, slopes: Array) -> None:
        size = simplex.size
        nonbasic = simplex.nonbasic
        basic = simplex.basic
        edges = np.flatnonzero(nonbasic < size)
        columns = np.flatnonzero(basic >= size)
        self.tight = nonbasic[edges]
        self.basic_variables = basic[columns] - size
        self.kink_indices = simplex.pieces[self.tight] + 1
        self.variable_count = len(slopes) - size
        row_indices = np.empty(self.variable_count, dtype=np.int64)
        row_indices[simplex.working_set] = np.arange(simplex.working_set.size)
        self.row_indices = row_indices[self.basic_variables]
        self.inverse = simplex.tableau.take(columns, axis=1)[edges]
        self.basis_matrix = simplex.vectors.take(self.tight, axis=1)[self.row_indices]

        gradient = np.zeros(len(slopes))
        gradient[basic] = slopes[basic, simplex.pieces[basic]]
        self.duals = gradient[:size]
        products = (simplex.vectors @ self.duals)[self.row_indices]
        rhs = -gradient[self.basic_variables + size] - products
        estimate = self.inverse @ rhs
        correction = self.inverse @ (rhs - self.basis_matrix @ estimate)
        self.duals[self.tight] = estimate + correction
        scale = np.abs(estimate).max(initial=0.0) or 1.0
        self.relative_error = np.abs(correction).max(initial=0.0) / scale

    def get_coordinates(self, kinks: Array) -> Array:
        """The x that puts the non-basic g_i at these kinks."""
        return self.solve_transposed(kinks[self.tight, self.kink_indices])

    def solve_transposed(self, arguments: Array) -> Array:
        """The x, zero outside the basis, that gives the non-basic g_i these arguments."""
        x = np.zeros(self.variable_count)
        estimate = arguments @ self.inverse
        correction = (arguments - estimate @ self.basis_matrix) @ self.inverse
        x[self.basic_variables] = estimate + correction
        return x
