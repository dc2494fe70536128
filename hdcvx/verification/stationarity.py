"""The verdict for a non-convex problem: whether a candidate meets the first-order conditions."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.verifier import Candidate, Convention
from hdcvx.verification.report import Verdict

SMALL_RESIDUAL = 0.05
"""A first-order residual below this fraction of λ is attributed to a loose tolerance."""


def _diagnose_residual(model: Model, coef: Array, residual: float, tol: float) -> str:
    """Name a convention under which `coef` is far closer to stationary."""
    verifier = get_family(model).verifier
    match_tol = max(tol, min(residual / 100, 1e-3))
    stated = Convention("", model, coef)
    factors = {"": 1.0} | verifier.get_lam_factors(model)
    for convention in (stated, *verifier.list_conventions(model, coef)):
        for description, factor in factors.items():
            other = convention.model.replace(lam=factor * convention.model.lam)
            if coef.any() and certify(other, Point(convention.coef)).meets(match_tol):
                return "; ".join(filter(None, [convention.diagnosis, description]))
    if residual < SMALL_RESIDUAL:
        return "stopped early: tighten its tolerance, or allow more iterations"
    return "not stationary"


def assess_stationarity(reference: Solution, result: Candidate, coef: Array, tol: float) -> Verdict:
    """Any stationary point passes, whether or not it is that of `reference`."""
    model = reference.problem
    verifier = get_family(model).verifier
    certificate = certify(model, Point(coef))
    residual = certificate.relative_gap
    intercept_cost, intercept_diagnosis = verifier.get_intercept_suboptimality(model, result, coef)
    objective = certificate.objective + intercept_cost
    ok = False
    if residual > tol:
        diagnosis = _diagnose_residual(model, coef, residual, tol)
    elif intercept_cost > tol * abs(objective):
        diagnosis = intercept_diagnosis
    else:
        ok = True
        diagnosis = "stationary"
        if not math.isclose(objective, reference.objective, rel_tol=max(tol, 1e-6)):
            order = "lower" if objective < reference.objective else "higher"
            diagnosis += f", at another point with a {order} objective than hdcvx's"
    violation, where = verifier.get_violation(model, coef) or (None, None)
    support = verifier.get_support(model, coef)
    expected_support = verifier.get_support(model, reference.coef)
    return Verdict(
        ok,
        diagnosis,
        lam=model.lam,
        objective=objective,
        excess=residual,
        violation=violation,
        where=where,
        extra=int(np.sum(support & ~expected_support)),
        missing=int(np.sum(expected_support & ~support)),
    )
