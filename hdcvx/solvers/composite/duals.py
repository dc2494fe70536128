"""From approximate duals to feasible ones: Σ B_kᵀu_k + cost = 0, with each u_k in its domain.

A term whose rows each read one variable absorbs the residual of those variables. The residual of
the others is removed by weighted least squares. All duals then shrink by one factor towards an
anchor that meets the equation too.
"""

import functools
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature
from hdcvx.solvers.composite.anchor import find_anchor
from hdcvx.solvers.composite.problem import CompositeProblem, get_interior_point
from hdcvx.solvers.composite.stationarity import (
    Projector,
    find_absorbers,
    get_absorbing_change,
    get_residual_tolerances,
)

MAX_ROUNDS = 6


class DualRepair:
    """What depends on the problem alone: its absorbing terms and its anchor."""

    def __init__(self, problem: CompositeProblem) -> None:
        self.problem = problem
        self._absorbers = find_absorbers(problem)
        self.is_free = np.ones(problem.size, dtype=bool)
        """The variables that no term absorbs."""
        for index in self._absorbers:
            self.is_free &= problem.terms[index].argument.column_norms == 0
        self._projector: Projector | None = None

    @functools.cached_property
    def anchor(self) -> list[Array] | None:
        """The duals that others shrink towards."""
        return find_anchor(self.problem)

    @functools.cached_property
    def _anchor_excesses(self) -> list[Array]:
        functions = self.problem.functions
        if self.anchor is None:
            return [np.zeros(each.size if each.is_separable else 1) for each in functions]
        return [f.get_dual_excess(u) for f, u in zip(functions, self.anchor, strict=True)]

    def _absorb(self, duals: list[Array], residual: Array) -> Array:
        """Update `duals`, and return the residual that no term can take."""
        remaining = residual.copy()
        for index in self._absorbers:
            term = self.problem.terms[index]
            assert term.argument.selection is not None
            columns = term.argument.selection.columns
            if not remaining[columns].any():
                continue
            trial = duals[index] + get_absorbing_change(term, remaining)
            fits = self._anchor_excesses[index] < 0
            if not fits.all():
                fits = fits | (term.function.get_dual_excess(trial) <= 0)
            if term.function.is_separable:
                is_rejected = np.zeros(len(residual), dtype=bool)
                is_rejected[columns[~fits]] = True
                duals[index] = np.where(is_rejected[columns], duals[index], trial)
                remaining[columns[~is_rejected[columns]]] = 0.0
            elif fits.all():
                duals[index] = trial
                remaining[columns] = 0.0
        return remaining

    def _get_metric(self, index: int, z: Array, dual: Array, scale: float) -> Curvature:
        function = self.problem.terms[index].function
        if function.is_smooth:
            return function.curvature(get_interior_point(function, z))
        margins = np.minimum(function.get_dual_margin(dual), 10 * np.abs(dual).max())
        return Curvature(np.broadcast_to(margins**2 * (function.size / scale), function.size))

    def _project(
        self, duals: list[Array], residual: Array, mask: Array, arguments: list[Array], scale: float
    ) -> None:
        if self._projector is None or not np.array_equal(self._projector.mask, mask):
            self._projector = Projector(self.problem, mask, range(len(duals)))
        indices = self._projector.indices
        metrics = [self._get_metric(k, arguments[k], duals[k], scale) for k in indices]
        self._projector.project(duals, residual, metrics)
        for index in indices:
            if (self._anchor_excesses[index] >= 0).any():
                duals[index] = self.problem.terms[index].function.project_dual(duals[index])

    def _shrink(self, duals: list[Array]) -> list[Array] | None:
        factor = 1.0
        for function, dual, start in zip(
            self.problem.functions, duals, self._anchor_excesses, strict=True
        ):
            excess = function.get_dual_excess(dual)
            outside = ~(excess <= 0)
            if outside.any():
                # The excess is convex, so it lies below its chord from the anchor.
                with np.errstate(invalid="ignore"):
                    ratios = start[outside] / (start[outside] - excess[outside])
                if not (start[outside] < 0).all() or np.isnan(ratios).any():
                    return None
                factor = min(factor, float(ratios.min()) * (1 - 1e-15))
        if factor == 1:
            return duals
        assert self.anchor is not None
        shrunk = [a + factor * (u - a) for a, u in zip(self.anchor, duals, strict=True)]
        # An anchor outside a domain can carry a dual out of it.
        triples = zip(self.problem.functions, shrunk, self._anchor_excesses, strict=True)
        inside = all((e <= 0).all() or (f.get_dual_excess(u) <= 0).all() for f, u, e in triples)
        return shrunk if inside else None

    def repair(
        self, arguments: list[Array], duals: Sequence[Array], scale: float
    ) -> list[Array] | None:
        """Feasible duals near `duals`, or None if none are found. `scale` is the objective's."""
        current = [f.project_dual(u) for f, u in zip(self.problem.functions, duals, strict=True)]
        mask = self.is_free.copy()
        tolerances = get_residual_tolerances(self.problem, current)
        residual = self.problem.get_residual(current)
        for _ in range(MAX_ROUNDS):
            if (np.abs(residual) > tolerances)[mask].any():
                try:
                    self._project(current, residual, mask, arguments, scale)
                except MemoryError, np.linalg.LinAlgError:
                    return None
                residual = self.problem.get_residual(current)
            absorbed = list(current)
            is_unbalanced = ~(np.abs(self._absorb(absorbed, residual)) <= tolerances)
            if not is_unbalanced.any():
                return self._shrink(absorbed)
            if not np.isfinite(residual).all():
                break
            mask |= is_unbalanced
        return None
