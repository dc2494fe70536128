"""ADMM on any terms that have a prox, with Anderson acceleration (Zhang et al., 2020).

It iterates on v = z + u/ρ, from which each term's prox gives both z and the dual u.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Curvature
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.newton_system import NewtonSystem
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.schedule import ResidualSchedule

MAX_ITERATIONS = 20_000
MEMORY = 8
RELAXATION = 1.5
UPDATE_INTERVAL = 4
PROXIMAL_WEIGHT = 1e-8
PROBE_FACTOR = 100.0
MAX_RHO_GROWTH = 1e16
"""A residual that such a growth of ρ leaves unchanged means that the problem is infeasible."""
MAX_FACTORED_ENTRIES = 20_000_000
RHO_FACTOR = 1.8
"""ρ changes only when its estimate differs by this factor, since a change restarts the memory."""

type LeastSquares = Callable[[Array, Array, Array], Array]


class Anderson:
    """Extrapolates a fixed-point iteration from its last few residuals."""

    def __init__(self, size: int) -> None:
        self._residual_changes = np.empty((MEMORY, size))
        self._image_changes = np.empty((MEMORY, size))
        self._gram = np.empty((MEMORY, MEMORY))
        self.reset()

    def reset(self) -> None:
        """Forget every earlier step."""
        self._count = 0
        self._last: tuple[Array, Array] | None = None

    def extrapolate(self, image: Array, residual: Array) -> Array:
        """The next point, given the image of the present one and their difference."""
        last, self._last = self._last, (image, residual)
        if last is None:
            return image
        slot = self._count % MEMORY
        self._count += 1
        used = min(self._count, MEMORY)
        np.subtract(image, last[0], out=self._image_changes[slot])
        np.subtract(residual, last[1], out=self._residual_changes[slot])
        changes = self._residual_changes[:used]
        self._gram[slot, :used] = self._gram[:used, slot] = changes @ changes[slot]
        gram = self._gram[:used, :used]
        ridge = 1e-10 * (gram.trace() + residual @ residual) + 1e-300
        weights = np.linalg.solve(gram + ridge * np.eye(used), changes @ residual)
        return image - weights @ self._image_changes[:used]


class Admm:
    """For any terms with a prox, such as functions of eigenvalues or of matrix-free operators."""

    name = "ADMM"

    def __init__(self, problem: CompositeProblem) -> None:
        self.problem = problem
        self.max_iterations = MAX_ITERATIONS
        self.is_applicable = bool(problem.terms) and all(f.has_prox for f in problem.functions)
        ends = np.cumsum([0, *(function.size for function in problem.functions)]).tolist()
        self._slices = list(map(slice, ends[:-1], ends[1:], strict=True))

    @functools.cached_property
    def _weights(self) -> list[float]:
        """Each term's share of ρ, which gives its columns a mean squared norm of 1."""
        norms = [term.argument.column_norms for term in self.problem.terms]
        return [np.count_nonzero(each) / (each @ each) if each.any() else 1.0 for each in norms]

    def _make_least_squares(self, stacked: AffineMap, weights: Array) -> LeastSquares:
        """A function for the x with BᵀW(Bx + shift) = rhs, given rhs, the shift and a guess."""
        maps = [term.argument for term in self.problem.terms]
        size = self.problem.size
        if not stacked.products and np.diff(stacked.matrix.indptr).max() <= 2:
            inverse = _factor_normal(stacked.matrix, weights)
            return lambda rhs, shift, guess: inverse(rhs - stacked.apply_adjoint(weights * shift))
        pairs = zip(maps, self._weights, strict=True)
        diagonal = sum((w * each.column_norms**2 for each, w in pairs), np.full(size, 1e-100))
        if sum(each.row_count for each in maps if each.products) * size <= MAX_FACTORED_ENTRIES:
            # A proximal term keeps the sparse core non-singular where only dense rows fix x.
            augmented = [*maps, AffineMap.select(np.arange(size), size)]
            system = NewtonSystem(augmented, [None] * len(augmented), [False] * len(augmented))
            curvatures = [Curvature(weights[rows]) for rows in self._slices]
            curvatures.append(Curvature(PROXIMAL_WEIGHT * diagonal))
            solve = system.factor(curvatures, int(not system.is_dense))
            return lambda rhs, shift, guess: (
                solve(rhs, [*(shift[r] for r in self._slices), -guess]).x
            )

        from scipy.sparse.linalg import LinearOperator, cg

        def apply_normal(x: Array) -> Array:
            return stacked.apply_adjoint(weights * stacked.apply(x))

        normal = LinearOperator((size, size), apply_normal, dtype=float)
        preconditioner = LinearOperator((size, size), lambda r: r / diagonal, dtype=float)

        def solve_iteratively(rhs: Array, shift: Array, guess: Array) -> Array:
            rhs = rhs - stacked.apply_adjoint(weights * (stacked.apply(guess) + shift))
            return guess + cg(normal, rhs, rtol=1e-3, maxiter=200, M=preconditioner)[0]

        return solve_iteratively

    def run(self, monitor: Monitor, start: Iterate) -> None:
        """Iterate from `start` until the monitor stops it, or `max_iterations` are done."""
        problem, slices = self.problem, self._slices
        stacked = AffineMap.stack([term.argument for term in problem.terms])
        weights = np.repeat(self._weights, [function.size for function in problem.functions])
        roots = np.sqrt(weights)
        solve = self._make_least_squares(stacked, weights)
        parts = list(zip(problem.functions, slices, self._weights, strict=True))
        x = start.x
        z, dual = stacked.evaluate(x), np.concatenate(start.duals)
        rho = _get_ratio(np.linalg.norm(dual / roots), np.linalg.norm(z * roots)) or 1.0
        v = z + dual / (rho * weights)
        anderson, schedule = Anderson(len(v)), ResidualSchedule(monitor, PROBE_FACTOR)
        reference = _Reference(z, dual, math.inf, rho)
        next_update = UPDATE_INTERVAL
        fallback, last_norm = v, math.inf
        for iteration in range(1, self.max_iterations + 1):
            z = np.concatenate([f.prox(v[rows], 1 / (rho * w)) for f, rows, w in parts])
            x = solve(-problem.cost / rho, stacked.offset + v - 2 * z, x)
            difference = stacked.evaluate(x) - z
            residual = roots * difference
            norm = math.sqrt(residual @ residual)
            is_last = iteration == self.max_iterations or monitor.is_expired
            is_last |= rho > MAX_RHO_GROWTH * reference.productive_rho
            if not norm <= 2 * last_norm and not is_last:  # The extrapolation made things worse.
                v, last_norm = fallback, math.inf
                anderson.reset()
                continue
            if is_last or schedule.is_due(iteration, norm):
                dual = rho * weights * (v - z)
                iterate = Iterate(x, [dual[rows] for rows in slices])
                if is_last:
                    monitor.submit(iterate, is_last=True)
                if is_last or schedule.submit(iterate, iteration, norm):
                    return
            if iteration >= next_update:
                dual = rho * weights * (v - z)
                dual_change = np.linalg.norm((dual - reference.dual) / roots)
                estimate = _get_ratio(dual_change, np.linalg.norm((z - reference.z) * roots))
                estimate = estimate or (rho * 100 if dual_change else rho / 100)
                is_stalled = norm > 0.9 * reference.norm and estimate >= 10 * rho
                reference = _Reference(
                    z, dual, norm, reference.productive_rho if is_stalled else rho
                )
                next_update = iteration + max(UPDATE_INTERVAL, 0 if is_stalled else iteration // 3)
                if not 1 / RHO_FACTOR**2 < estimate / rho < RHO_FACTOR**2:
                    rho = math.sqrt(rho * estimate)
                    v, last_norm = z + difference + dual / (rho * weights), math.inf
                    anderson.reset()
                    continue
            fallback, last_norm = v + RELAXATION * difference, norm
            v = anderson.extrapolate(fallback, residual)


class _Reference(NamedTuple):
    """The state at the last update of ρ."""

    z: Array
    dual: Array
    norm: float
    productive_rho: float
    """The last ρ at which the residual was still falling."""


def _factor_normal(matrix: sparse.csr_array, weights: Array) -> Callable[[Array], Array]:
    """The inverse of BᵀWB, damped so that it exists, for a B whose rows are short."""
    normal = sparse.csc_array(matrix.T @ (sparse.diags_array(weights) @ matrix))
    diagonal = normal.diagonal()
    if normal.nnz == np.count_nonzero(diagonal):
        factors = 1 / np.where(diagonal > 0, diagonal, math.inf)
        return lambda rhs: factors * rhs
    from scipy.sparse.linalg import splu

    damped = normal + sparse.diags_array(np.where(diagonal > 0, 1e-14 * diagonal, 1.0))
    options = {"SymmetricMode": True}
    return splu(damped.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve


def _get_ratio(numerator: float | np.floating, denominator: float | np.floating) -> float:
    return float(numerator / denominator) if denominator > 0 else 0.0
