"""Making the structure of a nearly optimal point exact: its zeros, ties, bounds and rank."""

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Curvature, Structure, Term
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.newton_system import MAX_BANDED_ROW_ENTRIES, NewtonSystem
from hdcvx.solvers.composite.problem import CompositeProblem, get_rms

STIFFNESS = 1e26
"""The weight of an equation beside the distance that the projection minimises."""


def find_structures(
    problem: CompositeProblem, iterate: Iterate, scale: float
) -> list[Structure | None]:
    """The kinks that each term is at. `scale` is the size of the objective."""
    dual_scales = problem.get_dual_scales([get_rms(dual) for dual in iterate.duals])
    structures: list[Structure | None] = []
    for term, dual, dual_scale in zip(problem.terms, iterate.duals, dual_scales, strict=True):
        function = term.function
        if function.is_smooth or (function.is_finite and term.argument.products):
            structures.append(None)
            continue
        # Of a row and its dual's distance from a bound, the smaller on this scale is the zero.
        squares = dual_scale**2 if function.is_separable else get_rms(dual_scale) ** 2
        step = scale / function.size / squares
        structures.append(function.get_structure(term.argument.evaluate(iterate.x), dual, step))
    return structures


class Face:
    """The points on which the rows at kinks keep their values.

    Rows that read one variable fix it, and differences of two tie them; both are met exactly. The
    other rows remain as `equations`, which are met to rounding.
    """

    def __init__(self, problem: CompositeProblem, structures: list[Structure | None]) -> None:
        self.size = problem.size
        self.fixed_values = np.full(self.size, np.nan)
        self.equations: list[AffineMap] = []
        self._ties: list[Array] = []
        pairs = [
            (t, s) for t, s in zip(problem.terms, structures, strict=True) if s and s.mask.any()
        ]
        # Whole blocks come first, so that exact zeros overwrite them.
        for term, structure in sorted(pairs, key=lambda pair: not pair[1].values.any()):
            self._add(term, structure)
        self.labels = np.arange(self.size)
        if self._ties:
            from scipy.sparse.csgraph import connected_components

            ends = np.hstack(self._ties)
            graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (self.size, self.size))
            self.labels = connected_components(graph, directed=False)[1]
            is_fixed = ~np.isnan(self.fixed_values)
            by_label = np.full(self.size, np.nan)
            by_label[self.labels[is_fixed]] = self.fixed_values[is_fixed]
            self.fixed_values = by_label[self.labels]

    def _add(self, term: Term, structure: Structure) -> None:
        argument, mask = term.argument, structure.mask
        targets = structure.values - argument.offset
        if not argument.products:
            matrix = argument.matrix
            lengths, starts = np.diff(matrix.indptr), matrix.indptr[:-1]
            is_single = mask & (lengths == 1)
            entries = starts[is_single]
            values = targets[is_single] / matrix.data[entries] + 0.0
            self.fixed_values[matrix.indices[entries]] = values
            is_tie = mask & (lengths == 2) & (targets == 0)
            is_tie[is_tie] = matrix.data[starts[is_tie]] == -matrix.data[starts[is_tie] + 1]
            if is_tie.any():
                self._ties.append(matrix.indices[starts[is_tie] + np.arange(2)[:, None]])
            mask = mask & (lengths > 1) & ~is_tie
            if term.function.is_finite:  # A long row is a loss's, whose kinks are no structure.
                mask &= lengths <= MAX_BANDED_ROW_ENTRIES
        if mask.any():
            self.equations.append(argument.shift(-structure.values).take_rows(np.flatnonzero(mask)))

    @property
    def basis(self) -> sparse.csr_array:
        """One column for each set of tied variables that is not fixed."""
        rows = np.flatnonzero(np.isnan(self.fixed_values))
        distinct, columns = np.unique(self.labels[rows], return_inverse=True)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (self.size, len(distinct)))

    def project(self, x: Array) -> Array:
        """A point of the face near x."""
        if self._ties:
            references = np.empty(self.size)
            references[self.labels] = x
            deviations = np.bincount(self.labels, x - references[self.labels])
            x = references[self.labels] + (deviations / np.bincount(self.labels))[self.labels]
        x = np.where(np.isnan(self.fixed_values), x, self.fixed_values)
        residuals = [equation.evaluate(x) for equation in self.equations]
        if not any(residual.any() for residual in residuals):
            return x
        basis = self.basis
        count = basis.shape[1]
        maps = [equation.substitute(basis) for equation in self.equations]
        norms = sum((each.column_norms**2 for each in maps), np.zeros(count))
        if not norms.any():
            return x
        maps.append(AffineMap.select(np.arange(count), count))
        try:
            system = NewtonSystem(maps, [None] * len(maps), [True] * len(maps))
            stiffness = STIFFNESS if system.is_banded else 1e10
            weights = [Curvature(np.full(len(residual), stiffness)) for residual in residuals]
            solve = system.factor([*weights, Curvature(np.where(norms > 0, norms, 1.0))])
        except MemoryError, np.linalg.LinAlgError:
            return x
        return x + basis @ solve(np.zeros(count), [*residuals, np.zeros(count)]).x


def snap_to_structure(problem: CompositeProblem, iterate: Iterate, scale: float) -> Iterate:
    """The iterate with its x moved onto the kinks that it is nearly at."""
    face = Face(problem, find_structures(problem, iterate, scale))
    return Iterate(face.project(iterate.x), iterate.duals)
