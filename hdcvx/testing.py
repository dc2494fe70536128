"""Assertions for other packages' test suites."""

from numpy.typing import ArrayLike

from hdcvx.core.model import Model
from hdcvx.core.path import Path
from hdcvx.core.verifier import Candidate
from hdcvx.verification.verify import verify


def assert_optimal(
    problem: Model | Path, coef: Candidate, tol: float = 1e-6, *, lams: ArrayLike | None = None
) -> None:
    """Assert that a candidate is optimal.

    Args:
        problem: A problem, or a path.
        coef: Any one candidate that `hd.verify` takes.
        tol: The largest relative excess that passes.
        lams: Values of λ, to check a path.

    Raises:
        AssertionError: With the report of `hd.verify`, unless `coef` is within `tol`.
    """
    __tracebackhide__ = True
    report = verify(problem, {"coef": coef}, tol, lams=lams)
    if not report.ok:
        raise AssertionError(f"not optimal: {report['coef'].diagnosis}\n{report}")
