"""The prox of a sum of terms, by ascent on one term's dual at a time (Dykstra's algorithm).

In the order used here one sweep is exact for many sums, such as total variation, then ℓ1, then
groups, then a ball (Yu, 2013).
"""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.solvers.composite.layers import IterativeLayer, make_layer
from hdcvx.solvers.composite.problem import CompositeProblem

EXACTNESS_CHECK_INTERVAL = 10


def _get_order(term: Term) -> tuple[bool, ...]:
    function = term.function
    is_selection = term.argument.selection is not None
    return is_selection, not function.is_finite, not function.is_separable, bool(function.groups)


class ProxSum:
    """The sum of the terms at `indices`: all those that have a layer."""

    def __init__(self, problem: CompositeProblem) -> None:
        terms = problem.terms
        order = sorted(range(len(terms)), key=lambda k: _get_order(terms[k]))
        layers = {index: layer for index in order if (layer := make_layer(terms[index]))}
        self.indices = list(layers)
        self.layers = list(layers.values())
        self.iterative = [layer for layer in self.layers if isinstance(layer, IterativeLayer)]
        counts = np.zeros(problem.size, dtype=int)
        for layer in self.layers:
            counts[layer.columns] += 1
        self._overlaps = bool(counts.max(initial=0) > 1)
        self.is_exact = not self.iterative
        """Whether one sweep from zero duals has been enough so far."""
        self._duals: list[Array] = []
        self._call_count = 0

    def equalize(self, curvatures: Array) -> Array:
        """Curvatures near the given ones, which are equal wherever a layer needs equal steps."""
        result = curvatures.copy()
        for layer in self.layers:
            result[layer.columns] = layer.equalize(result[layer.columns])
        # Each pass only raises curvatures, and the layers agree once none changes.
        while self._overlaps and self._raise_unequal(result):
            pass
        return result

    def _raise_unequal(self, curvatures: Array) -> bool:
        has_changed = False
        for layer in self.layers:
            own = curvatures[layer.columns]
            equal = layer.equalize(own)
            if (equal > own).any() or (equal < own).any():
                curvatures[layer.columns] = equal if (equal >= own).all() else own.max()
                has_changed = True
        return has_changed

    def set_steps(self, steps: Array) -> None:
        """Fix a step for each variable, of which `apply` takes a multiple."""
        self._steps = [steps[layer.columns] for layer in self.layers]
        for layer, own_steps in zip(self.layers, self._steps, strict=True):
            layer.set_steps(own_steps)

    def set_duals(self, duals: Sequence[Array]) -> None:
        """Start the next sweeps from a dual for each term."""
        self._duals = [duals[index] for index in self.indices]
        for layer, dual in zip(self.layers, self._duals, strict=True):
            layer.set_dual(dual)

    def write_duals(self, duals: list[Array]) -> None:
        """Replace the duals of the terms at `indices` by those of the last prox."""
        for index, dual in zip(self.indices, self._duals, strict=True):
            duals[index] = dual

    def set_gap_tol(self, gap_tol: float) -> None:
        """Set the duality gap at which each iterative layer stops."""
        for layer in self.iterative:
            layer.gap_tol = gap_tol

    def _sweep_from_zero(self, v: Array, factor: float) -> Array:
        x = v.copy()
        for number, layer in enumerate(self.layers):
            x[layer.columns], self._duals[number] = layer.prox(x[layer.columns], factor)
        return x

    def _refine(self, v: Array, factor: float, atol: float, max_sweeps: int) -> Array:
        """The prox, by sweeps from the last duals until one changes no entry by over `atol`."""
        x = v.copy()
        shifts = []
        for layer, steps, dual in zip(self.layers, self._steps, self._duals, strict=True):
            shifts.append(factor * steps * layer.apply_adjoint(dual))
            x[layer.columns] -= shifts[-1]
        for sweep in range(1, max_sweeps + 1):
            previous = x.copy()
            for number, layer in enumerate(self.layers):
                own = x[layer.columns] + shifts[number]
                fit, self._duals[number] = layer.prox(own, factor)
                shifts[number] = own - fit
                x[layer.columns] = fit
            if sweep < max_sweeps and np.abs(x - previous).max() <= atol:
                break
        return x

    def apply(self, v: Array, factor: float, atol: float, max_sweeps: int) -> Array:
        """The prox with `factor` times the steps, by one sweep for as long as that proves exact."""
        if not self._overlaps:
            return self._sweep_from_zero(v, factor)
        if self.is_exact:
            warm_duals = list(self._duals)
            x = self._sweep_from_zero(v, factor)
            self._call_count += 1
            if self._call_count % EXACTNESS_CHECK_INTERVAL != 1 or self._is_fixed(v, factor, x):
                return x
            self.is_exact = False
            self._duals = warm_duals
        return self._refine(v, factor, atol, max_sweeps)

    def solve(self, v: Array, factor: float, atol: float, max_sweeps: int) -> Array:
        """As `apply`, but exactness is checked and iterative layers run until they converge."""
        self._call_count = 0
        x = self.apply(v, factor, atol, max_sweeps)
        for _ in range(0 if self._overlaps else max_sweeps):
            if all(layer.gap <= layer.gap_tol for layer in self.iterative):
                break
            x = self._sweep_from_zero(v, factor)
        return x

    def _is_fixed(self, v: Array, factor: float, x: Array) -> bool:
        """Whether a second sweep confirms x, the result of the first."""
        duals = list(self._duals)
        error = np.abs(self._refine(v, factor, 0.0, 1) - x).max()
        self._duals = duals
        return bool(error <= 1e-11 * np.abs(v).max())
