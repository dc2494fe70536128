"""Detecting an iteration that has stopped making progress."""

import math


class ConvergenceMonitor:
    """Counts the consecutive errors that fail to fall below `factor` times the best so far."""

    def __init__(self, max_stall_count: int, factor: float = 1.0) -> None:
        self.max_stall_count = max_stall_count
        self.factor = factor
        self.best = math.inf
        self.stall_count = 0

    def record(self, error: float) -> bool:
        """Record the latest error, and return whether it is an improvement."""
        is_improvement = error < self.factor * self.best
        if is_improvement:
            self.best = error
        self.stall_count = 0 if is_improvement else self.stall_count + 1
        return is_improvement

    @property
    def is_stalled(self) -> bool:
        """Whether more than `max_stall_count` consecutive errors were no improvement."""
        return self.stall_count > self.max_stall_count
