"""Dual ascent on one connected block of a graphical lasso."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.convergence import ConvergenceMonitor
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.families.graphical.kernels.covariance_sweep import (
    assemble_precision,
    initialize_covariance,
    sweep_rows,
)
from hdcvx.families.graphical.solvers.dual_box import (
    DualBox,
    diagnose_singularity,
    reject_unbounded,
)

WORK_BUDGET = 300_000_000
MAX_SWEEPS = 5000
MAX_STALLED_SWEEPS = 40
"""Sweeps without a new smallest change, after which rounding error is taken to dominate."""
MIN_EIGENVALUE = 1e-12
"""The smallest eigenvalue, on the scale of correlations, that counts as positive."""


class WarmStart(NamedTuple):
    """A positive definite Θ and a matching covariance."""

    theta: Array
    W: Array


class BlockAscent:
    """W, and for each of its rows the lasso coefficients that produce it."""

    def __init__(self, box: DualBox, start: WarmStart | None = None) -> None:
        self.box = box
        self.W = np.empty(box.S.shape)
        self.stalled = self.restored = False
        self.relaxation_scale = 1.0
        """Scales both the over-relaxation and the tolerance of the row solves."""
        self._reset(start)

    def _reset(self, start: WarmStart | None) -> None:
        # Any mixture of S and a positive definite matrix is positive definite.
        box = self.box
        anchor = np.empty((0, 0))
        step_fraction = 1.0
        if start is None:
            self.coefs = np.zeros(box.S.shape)
            self.root_precision = box.variances**-0.5
        else:
            theta, anchor = start
            self.coefs = theta / -theta.diagonal()[:, None]
            np.fill_diagonal(self.coefs, 0.0)
            self.root_precision = np.sqrt(theta.diagonal())
            overshoot = anchor.diagonal() - box.variances * (1 + 1e-9)
            slack = (box.variances - box.S.diagonal())[overshoot > 0]
            step_fraction = float((slack / (slack + overshoot[overshoot > 0])).min(initial=1.0))
        step_fraction = initialize_covariance(
            box.S, box.below, box.above, anchor, step_fraction, self.W
        )
        np.fill_diagonal(self.W, box.variances)
        if start is not None and step_fraction < 1e-3:
            self._reset(None)
            return
        self.tolerance = 0.02 * max(step_fraction, 1e-6) if start is None else 3e-3 * step_fraction
        self.sweep_count = 0
        self.change = math.inf
        self.estimated_gap = math.inf

    def _run_sweep(self, deadline: float, relaxation: float) -> bool:
        """Update every row, unless `deadline` passes. False if W is no longer positive definite."""
        box = self.box
        row = 0
        change = 0.0
        arrays = box.S, box.below, box.above, self.W, self.coefs, self.root_precision
        while row < len(self.W):
            if is_past(deadline):
                return True
            row, partial_change = sweep_rows(*arrays, row, self.tolerance, relaxation, WORK_BUDGET)
            change += partial_change
        if not math.isfinite(change):
            return False
        # The remaining changes form a geometric series.
        rate = min(max(change / self.change if self.change else 0.0, 0.01), 0.98)
        self.estimated_gap = change * (
            rate / (1 - math.sqrt(rate)) ** 2 if self.sweep_count else 1.0
        )
        typical_change = min(math.sqrt(change) / len(self.W), 0.1)
        self.tolerance = max(0.1 * self.relaxation_scale * typical_change, 1e-15)
        self.sweep_count += 1
        self.change = change
        return True

    def run(self, node_tol: float, deadline: float) -> None:
        """Sweep until the estimated gap for each node is below `node_tol`, or progress ends."""
        monitor = ConvergenceMonitor(MAX_STALLED_SWEEPS)
        while self.estimated_gap > node_tol * len(self.W) and not (
            self.stalled or is_past(deadline)
        ):
            # Over-relaxation increases with the sweep count, as slow convergence benefits most.
            relaxation = self.relaxation_scale * min(0.08 * self.sweep_count, 0.8)
            if not self._run_sweep(deadline, relaxation):
                self.stalled = self.restored
                self.restore_definiteness(deadline)
            monitor.record(self.change)
            if monitor.stall_count % 10 == 9 and self.change < 0.1:  # It is oscillating.
                self.relaxation_scale /= 2
            at_rounding_error = monitor.is_stalled and monitor.best < 1e-8
            self.stalled |= at_rounding_error or self.sweep_count > MAX_SWEEPS

    def restore_definiteness(self, deadline: float) -> None:
        """Find a positive definite W in the box, or raise if there is none.

        The diagonal is inflated until W is definite. Sweeps then centre W, which raises its
        smallest eigenvalue, so that the inflation can be reduced.
        """
        self.restored = True
        self.relaxation_scale = 1e-4
        self._reset(None)
        inflation = max(-self._compute_min_eigenvalue(), 0.0) + 0.1
        while inflation > 0 and not is_past(deadline):
            np.fill_diagonal(self.W, self.box.variances * (1 + inflation))
            self.tolerance = 1e-4 * inflation
            self.change = math.inf
            is_definite = True
            for _ in range(MAX_STALLED_SWEEPS):
                is_definite = self._run_sweep(deadline, 0.0)
                if not is_definite or self.change < 0.01:
                    break
            slack = self._compute_min_eigenvalue() if is_definite else 0.0
            if slack < MIN_EIGENVALUE:
                raise diagnose_singularity(self.box, self.W, self.get_precision())
            if slack < inflation:
                reject_unbounded(self.box, self.get_precision())
            inflation -= 0.8 * slack
        np.fill_diagonal(self.W, self.box.variances)
        self.tolerance = 1e-10
        self.change = math.inf
        self.estimated_gap = math.inf

    def _compute_min_eigenvalue(self) -> float:
        roots = np.sqrt(self.box.variances)
        return float(np.linalg.eigvalsh(self.W / np.outer(roots, roots))[0])

    def get_precision(self) -> Array:
        """The Θ that the rows imply. Far from convergence it may be indefinite."""
        theta = np.zeros(self.W.shape)
        assemble_precision(self.coefs, self.root_precision, theta)
        return theta
