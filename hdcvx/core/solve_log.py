"""The lines that `verbose=True` prints for any solver."""

import time
from dataclasses import replace

from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, Solver

DENSE_LOG_COUNT = 4


def is_logged(count: int) -> bool:
    """Whether the `count`-th event is printed: the first few are, and then each power of 2."""
    return count <= DENSE_LOG_COUNT or count.bit_count() == 1


def start_log(solver: Solver, model: Model, request: Request) -> Request:
    """Print a heading, and return a request that logs the checks that the solver runs."""
    start_time = time.perf_counter()
    check_count = 0
    print(
        f"{model.name}, lam = {model.lam:.6g}, tol = {request.tol:g}: "
        f"{solver.name} ({solver.describe(model)})",
        flush=True,
    )

    def certify_and_log(checked_model: Model, point: Point) -> Certificate:
        nonlocal check_count
        certificate = request.certify(checked_model, point)
        check_count += 1
        if is_logged(check_count):
            seconds = time.perf_counter() - start_time
            request.log(f"check {check_count}: {_format_certificate(certificate, seconds)}")
        return certificate

    return replace(request, certify=certify_and_log)


def log_result(fit: Solution, request: Request) -> None:
    """Print the outcome of one solver's run."""
    source = "certified" if fit.certified else "not certified"
    request.log(f"{fit.status}, {source}: {_format_certificate(fit.certificate, fit.time)}")


def _format_certificate(certificate: Certificate, seconds: float) -> str:
    violation = f", violation {certificate.violation:.1e}" if certificate.violation else ""
    return (
        f"objective {certificate.objective:.9g}, {certificate.criterion} "
        f"{certificate.relative_gap:.1e}{violation}, {seconds:.3g} s"
    )
