"""Giving a conic solver's point exact structure, and keeping the best checked candidate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite_certificate import iter_snapped_points
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Resolve, Scaling


class Candidate(NamedTuple):
    """A checked point."""

    point: Point
    certificate: Certificate
    has_exact_structure: bool = True


def polish_result[D: DataFit, P: Penalty](
    model: Model[D, P],
    form: ConicForm[D, P],
    result: ConicResult,
    resolve: Resolve,
    request: Request,
) -> Candidate:
    """The first polished point that meets `tol`, or else the best of them and the raw point."""
    raw_point = form.get_raw_point(model, result)
    raw_certificate = request.certify(model, raw_point)
    if raw_certificate.iterate is None:
        points = form.iter_polished_points(model, result, resolve, request)
    else:
        points = iter_snapped_points(model, raw_point, raw_certificate)
    best = None
    for point in points:
        candidate = Candidate(point, request.certify(model, point))
        if candidate.certificate.meets(request.tol):
            return _round_to_zero(model, candidate, result.scaling, request)
        best = choose_better(best, candidate)
    raw = Candidate(raw_point, raw_certificate, best is None)
    return choose_better(best, _round_to_zero(model, raw, result.scaling, request))


def choose_better(best: Candidate | None, candidate: Candidate) -> Candidate:
    """The one with the smaller relative gap."""
    if best is None or candidate.certificate.relative_gap < best.certificate.relative_gap:
        return candidate
    return best


def _round_to_zero(
    model: Model, candidate: Candidate, scaling: Scaling, request: Request
) -> Candidate:
    """Replace a point by zero if its objective is no lower, as at exactly `lam_max`."""
    point, certificate, _ = candidate
    if not (isinstance(point.coef, np.ndarray) and point.coef.any()):
        return candidate
    zero = replace(point, coef=np.zeros_like(point.coef))
    limit = certificate.objective + 1e-13 * abs(certificate.objective)
    # With a piecewise linear loss, the minimisers at `lam_max` extend far from zero.
    is_small = np.abs(point.coef / scaling.scale).max() < 0.1
    if is_small or (not model.data.symmetric and model.get_objective(zero) <= limit):
        other = request.certify(model, zero)
        if other.meets(request.tol) and other.objective <= limit:
            return Candidate(zero, other)
    return candidate
