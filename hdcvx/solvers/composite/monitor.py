"""The stopping rule that every method shares: a certified point with exact structure."""

import math
import time
from typing import NamedTuple

import numpy as np

from hdcvx._utils.threads import is_past
from hdcvx.core.certificate import Certificate, Iterate
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.progress import report_progress
from hdcvx.solvers.composite.structure import snap_to_structure

MAX_SNAP_FAILURES = 4
"""After this many certified points whose snapped forms miss, one of them is accepted as it is."""


class Candidate(NamedTuple):
    """A checked iterate."""

    iterate: Iterate
    certificate: Certificate


class Monitor:
    """Checks the iterates that methods submit, and keeps the best."""

    def __init__(self, problem: CompositeProblem, tol: float, deadline: float) -> None:
        self.problem = problem
        self.tol = tol
        self.deadline = deadline
        self.certifier = Certifier(problem)
        self.best: Candidate | None = None
        self.last: Iterate | None = None
        self.estimate = math.inf
        """About the relative gap of the last iterate."""
        self._snap_failure_count = 0

    @property
    def is_expired(self) -> bool:
        """Whether the deadline has passed."""
        return is_past(self.deadline)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, which may be negative or inf."""
        return self.deadline - time.perf_counter()

    @property
    def is_converged(self) -> bool:
        """Whether the best point meets the tolerance."""
        return self.best is not None and self.best.certificate.meets(self.tol)

    def _record(self, iterate: Iterate) -> bool:
        certificate = self.certifier.certify(iterate)
        if self.best is None or _get_order(certificate) < _get_order(self.best.certificate):
            self.best = Candidate(iterate, certificate)
        if certificate.meets(self.tol):
            self.best = Candidate(iterate, certificate)
        return certificate.meets(self.tol)

    def submit(self, iterate: Iterate, *, is_exact: bool = False, is_last: bool = False) -> bool:
        """Whether the method can stop. An exact iterate has its structure already."""
        previous, self.last = self.last, iterate
        with np.errstate(all="ignore"):
            arguments = self.problem.evaluate_arguments(iterate.x)
            values = self.problem.get_values(iterate.x, arguments)
            scale = self.certifier.get_scale(arguments, values)
            gap = self.certifier.estimate_gap(iterate, arguments)
            self.estimate = gap / scale if 0 < scale < math.inf and gap >= 0 else math.inf
            report_progress(self.estimate)
            # A perfect fit, or a point just outside a domain, has no usable estimate.
            if self.tol < self.estimate < 0.1 and not is_last:
                return False
            if self.estimate >= 0.1 and not (is_last or _is_stationary(previous, iterate)):
                return False
            if is_exact or not 0 < scale < math.inf:
                return self._record(iterate)
            if self._record(snap_to_structure(self.problem, iterate, scale)):
                return True
            if not self._record(iterate):
                return False
        self._snap_failure_count += 1
        return self._snap_failure_count >= MAX_SNAP_FAILURES


def _is_stationary(previous: Iterate | None, iterate: Iterate) -> bool:
    if previous is None:
        return False
    return bool(np.abs(iterate.x - previous.x).max() <= 1e-6 * np.abs(iterate.x).max())


def _get_order(certificate: Certificate) -> tuple[float, float, float]:
    return certificate.relative_gap, certificate.violation, certificate.objective
