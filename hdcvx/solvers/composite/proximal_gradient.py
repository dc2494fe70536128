"""Accelerated proximal gradient (Beck and Teboulle, 2009), with backtracking and restarts."""

import math

import numpy as np

from hdcvx.core.certificate import Iterate
from hdcvx.solvers.composite.monitor import Monitor
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.prox_sum import ProxSum
from hdcvx.solvers.composite.schedule import ResidualSchedule
from hdcvx.solvers.composite.smooth_part import make_smooth_part

MAX_ITERATIONS = 50_000
MAX_BACKTRACKS = 200
MAX_SWEEPS = 10
STEP_GROWTH = 1.08
SWEEP_RTOL = 0.3
"""Sweeps of an inexact prox stop at this fraction of the last move."""
PROBE_FACTOR = 5.0
GAP_FACTOR = 50.0
"""An iterative layer stops at this multiple of the objective's last decrease."""
INNER_ITERATION_COST = 0.3
"""The cost of an iterative layer's iteration, in outer iterations."""


class ProximalGradient:
    """For smooth terms plus terms whose sum has a prox."""

    name = "accelerated proximal gradient"

    def __init__(self, problem: CompositeProblem, prox: ProxSum | None = None) -> None:
        self.problem = problem
        self.max_iterations = MAX_ITERATIONS
        self.prox = prox or ProxSum(problem)
        functions = problem.functions
        self._indices = [k for k, function in enumerate(functions) if function.is_smooth]
        is_covered = len(self._indices) + len(self.prox.indices) == len(functions)
        is_finite = all(functions[k].is_finite for k in self._indices)
        self.is_applicable = bool(self._indices) and is_covered and is_finite

    def run(self, monitor: Monitor, start: Iterate) -> None:
        """Iterate from `start` until the monitor stops it, or `max_iterations` are done."""
        prox, smooth = self.prox, make_smooth_part(self.problem, self._indices)
        x = extrapolated = start.x
        state = extrapolated_state = smooth.get_state(x)
        metric = prox.equalize(smooth.get_metric(x))
        prox.set_steps(1 / metric)
        prox.set_duals(start.duals)
        prox.set_gap_tol(math.inf)
        schedule = ResidualSchedule(monitor, PROBE_FACTOR if prox.iterative else 1.0)
        step = momentum = 1.0
        atol = math.inf
        for layer in prox.iterative:
            layer.iteration_count = 0
        for iteration in range(1, self.max_iterations + 1):
            scaled_gradient = smooth.get_gradient(extrapolated_state) / metric
            for _ in range(MAX_BACKTRACKS):
                new_x = prox.apply(extrapolated - step * scaled_gradient, step, atol, MAX_SWEEPS)
                move = new_x - extrapolated
                new_state, curvature = smooth.advance(move)
                weighted_move = metric * move
                length = float(weighted_move @ move)
                if step * curvature <= (1 + 1e-6) * length:
                    break
                ratio = length / (step * curvature) if curvature < math.inf else 0.0
                step *= max(0.1, min(0.6, ratio))
            else:
                break
            residual = math.sqrt(length) / step
            work: float = iteration
            if prox.iterative:
                residual = sum(layer.gap for layer in prox.iterative) + length / step
                work += INNER_ITERATION_COST * sum(each.iteration_count for each in prox.iterative)
                prox.set_gap_tol(GAP_FACTOR * length / step)
            is_last = work >= self.max_iterations or monitor.is_expired or residual <= 0
            if is_last or schedule.is_due(iteration, residual):
                duals = list(start.duals)
                smooth.write_duals(duals, new_x)
                prox.write_duals(duals)
                iterate = Iterate(new_x, duals)
                if is_last:
                    monitor.submit(iterate, is_exact=prox.is_exact, is_last=True)
                if is_last or schedule.submit(iterate, iteration, residual, is_exact=prox.is_exact):
                    return
            progress = new_x - x
            if weighted_move @ progress < 0:
                momentum = 1.0
            previous, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
            factor = (previous - 1) / momentum
            extrapolated = new_x + factor * progress
            extrapolated_state = new_state + factor * (new_state - state)
            x = new_x
            state = new_state
            if not prox.is_exact:
                atol = SWEEP_RTOL * float(np.abs(move).max())
            if STEP_GROWTH * step * curvature < length:
                step *= STEP_GROWTH
