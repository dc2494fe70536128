"""When a first-order method submits an iterate to the monitor."""

from hdcvx.core.certificate import Iterate
from hdcvx.solvers.composite.monitor import Monitor

FIRST_CHECK = 8
SAFETY_FACTOR = 0.7


class ResidualSchedule:
    """Predicts the gap from the method's own residual, to which it is about proportional."""

    def __init__(self, monitor: Monitor, probe_factor: float = 1.0) -> None:
        """One iterate is certified early, once its estimate is within `probe_factor` of `tol`.

        That pays where iterations are costly, since snapping and dual repair reduce the gap.
        """
        self._monitor = monitor
        self._probe_factor = probe_factor
        self._next_iteration = FIRST_CHECK
        self._earliest_iteration = 0
        self._target = 0.0

    def is_due(self, iteration: int, residual: float) -> bool:
        """Whether the iterate may meet the tolerance, or the last check is long past."""
        if iteration >= self._next_iteration:
            return True
        return residual <= self._target and iteration >= self._earliest_iteration

    def submit(
        self, iterate: Iterate, iteration: int, residual: float, *, is_exact: bool = False
    ) -> bool:
        """Whether the monitor accepts the iterate. Otherwise its estimate sets the next check."""
        monitor = self._monitor
        if monitor.submit(iterate, is_exact=is_exact):
            return True
        estimate, tol = monitor.estimate, monitor.tol
        if tol < estimate <= self._probe_factor * tol:
            self._probe_factor = 1.0
            if monitor.submit(iterate, is_exact=is_exact, is_last=True):
                return True
        self._earliest_iteration = iteration + 1 + iteration // 30
        if tol < estimate < 0.1:
            self._target = residual * SAFETY_FACTOR * self._probe_factor * tol / estimate
            self._next_iteration = 2 * iteration + 2 * FIRST_CHECK
        else:
            self._target = residual / (3 if estimate <= tol else 100)
            self._next_iteration = iteration + FIRST_CHECK + iteration // 4
        return False
