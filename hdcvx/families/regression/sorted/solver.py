"""SLOPE on a working set: gradient steps find the clusters, and Newton steps their magnitudes."""

import functools
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.regression.certificate import can_certify
from hdcvx.families.regression.descent.quadratic import Quadratic, solve_definite_system
from hdcvx.families.regression.descent.search import Search, check_smoothness
from hdcvx.families.regression.solvers.existence import check_separation
from hdcvx.families.regression.sorted.kernels import run_gradient_steps
from hdcvx.families.regression.sorted.penalty import (
    Slope,
    compute_prefix_ratios,
    find_cluster_starts,
)
from hdcvx.losses.regression import Regression

type SlopeModel = Model[Regression, Slope]

TIE_RTOL = 1e-14
"""Dividing equal magnitudes by their factors leaves this much rounding."""
MERGE_BUDGET = 1e9
"""A Newton step stops merging when the cubes of its systems' sides add up to about this."""
MIN_MERGES = 20
CONTINUATION_RTOL = 1e-3
CONTINUATION_RATIO = 0.02
"""A solve passes through intermediate values of λ rather than decrease it by more than this."""


class RestrictedSlope:
    """The `RestrictedPenalty` of SLOPE. A working set begins with its unpenalised columns."""

    factorization_count = 5

    def __init__(self, penalty: Slope, column_norms: Array, lam: float, columns: Array) -> None:
        self.factors = np.append(0.0, penalty.l1[columns])
        self.free_count = free_count = len(self.factors) - np.count_nonzero(self.factors)
        self.thresholds = lam * penalty.norm.sequence[: len(self.factors) - free_count]
        self.unit = lam * penalty.norm.sequence[0]
        # An unpenalised coordinate is scaled to have the curvature of a typical penalised one.
        norms = np.append(1.0, column_norms[columns])
        ratios = self.factors[free_count:] / norms[free_count:]
        typical = np.median(ratios) if ratios.size else 1 / (column_norms.max() or 1.0)
        self.factors[:free_count] = typical * norms[:free_count]
        self.lipschitz = 0.0

    def compute_value(self, coef: Array) -> float:
        sizes = np.abs(coef * self.factors)[self.free_count :]
        return float(np.sort(sizes)[::-1] @ self.thresholds)

    def measure_violation(self, coef: Array, negative_gradient: Array) -> float:
        free_count = self.free_count
        sizes = np.abs(negative_gradient) / self.factors
        ratios = compute_prefix_ratios(np.sort(sizes[free_count:])[::-1], self.thresholds)
        value = self.compute_value(coef)
        slack = 1 - negative_gradient[free_count:] @ coef[free_count:] / value if value else 0.0
        return float(max(ratios.max(initial=0.0) - 1, slack, sizes[:free_count].max() / self.unit))

    def run_sweeps(self, quadratic: Quadratic, rtol: float, count: int) -> bool:
        lipschitz = self.lipschitz or float((quadratic.diagonal / self.factors**2).max())
        problem = quadratic.hessian, quadratic.negative_gradient, quadratic.start
        state = quadratic.coef, quadratic.shift, lipschitz
        is_converged, self.lipschitz = run_gradient_steps(
            *problem, self.factors, self.thresholds, *state, rtol * self.unit / 2, count
        )
        return is_converged

    def take_newton_step(self, quadratic: Quadratic) -> None:
        """Minimise over the magnitudes of the clusters, merging those that meet."""
        free = np.flatnonzero(quadratic.diagonal[: self.free_count] > 0)
        sizes = np.abs(quadratic.coef * self.factors)
        sizes[: self.free_count] = 0.0
        order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        active = np.concatenate([free, order])
        if not active.size:
            return
        cluster_starts = free.size + find_cluster_starts(sizes[order], TIE_RTOL)
        starts = np.concatenate([np.arange(free.size), cluster_starts])
        if starts.size > 1.05 * len(quadratic.row_weights) + 5:
            return  # A minimiser has at most n clusters, and gradient steps merge them faster.
        signs = np.concatenate([np.ones(free.size), np.sign(quadratic.coef[order])])
        basis = signs / self.factors[active]
        block = quadratic.compute_block(active) * basis * basis[:, None]
        residuals = quadratic.compute_negative_gradient()[active] * basis
        residuals[free.size :] -= self.thresholds[: order.size]
        values = (quadratic.coef[active] / basis)[starts]
        lengths = np.diff(starts, append=active.size)
        block = _sum_blocks(block, starts)
        residuals = np.add.reduceat(residuals, starts)
        for _ in range(max(MIN_MERGES, int(MERGE_BUDGET / len(values) ** 3))):
            direction = solve_definite_system(block, residuals)
            if direction is None:
                break
            # The last cluster can meet zero, and each other one its successor.
            spacings = -np.diff(values[free.size :], append=0.0)
            rates = np.diff(direction[free.size :], append=0.0)
            limits = np.divide(spacings, rates, out=np.full(len(rates), np.inf), where=rates > 0)
            length = limits.min(initial=1.0)
            values += length * direction
            if length == 1:
                break
            residuals *= 1 - length
            removed = free.size + int(limits.argmin()) + 1
            if removed == len(values):
                removed -= 1
            else:
                block[removed - 1] += block[removed]
                block[:, removed - 1] += block[:, removed]
                residuals[removed - 1] += residuals[removed]
                lengths[removed - 1] += lengths[removed]
            kept = np.delete(np.arange(len(values)), removed)
            block = block[kept].take(kept, axis=1)
            values, residuals, lengths = values[kept], residuals[kept], lengths[kept]
            if not kept.size:
                break
        magnitudes = np.zeros(active.size)
        magnitudes[: lengths.sum()] = np.repeat(values, lengths)
        quadratic.set_coefficients(active, magnitudes * basis)


def _sum_blocks(matrix: Array, starts: Array) -> Array:
    """The sums of a symmetric matrix over the blocks of rows and columns that begin at `starts`."""
    return np.add.reduceat(np.add.reduceat(matrix, starts, axis=1), starts, axis=0)


class ClusterNewton(UnconstrainedSolver[Regression, Slope]):
    """For a smooth loss and λ > 0."""

    method = "proximal gradient and Newton steps on the clusters, on a working set of columns"
    refines = True

    def declines(self, model: SlopeModel) -> str | None:
        if model.lam == 0 or not can_certify(model):
            return "it needs lam > 0 and a loss with a conjugate"
        return super().declines(model) or check_smoothness(model)

    def solve(self, model: SlopeModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: SlopeModel, lams: Array, request: Request) -> Iterator[Point]:
        restrict = functools.partial(RestrictedSlope, model.penalty, model.data.design.norms)
        search = Search(model, request, model.penalty.l1, restrict)
        if request.start is not None:
            search.set_coefficients(np.asarray(request.start.coef))
        previous_lam = search.estimate_lam()
        for lam in lams.tolist():
            while 0 < lam < CONTINUATION_RATIO * previous_lam:
                previous_lam *= CONTINUATION_RATIO**0.5
                search.solve(previous_lam, CONTINUATION_RTOL, previous_lam)
            previous_lam = lam
            if lam:  # At λ = 0, the check fails and `auto` passes the point to the next solver.
                search.solve(lam, min(request.tol, 1e-6) / 4, lam)
            coef = search.get_coefficients()
            check_separation(model.replace(lam=lam), coef)
            yield Point(coef)
