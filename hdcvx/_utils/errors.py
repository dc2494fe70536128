"""The exceptions and warnings that hdcvx raises."""


class ConvergenceWarning(UserWarning):
    """A solve stopped before its gap met the tolerance."""


class MulticlassError(ValueError):
    """A response for a binary loss has more than two classes."""


class InvalidRowsError(ValueError):
    """Some rows of an argument are invalid. The arguments are the fault, the rows and the fix."""

    def __str__(self) -> str:
        fault, rows, fix = self.args
        names = ", ".join(map(str, rows[:5]))
        remainder = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
        return f"{fault} in {'row' if len(rows) == 1 else 'rows'} {names}{remainder}; {fix}"


class InfeasibleError(ValueError):
    """No point satisfies the constraints."""


class UnboundedError(ValueError):
    """The objective has no minimiser."""


class SolverError(ValueError):
    """A solver does not support the problem, or returned no usable point."""
