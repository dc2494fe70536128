"""Naming the reason for a miss. A reason is given only after solving the problem it implies."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdcvx.core.certificate import Coefficients
from hdcvx.core.dispatch import find_best_solution, make_request
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.verifier import Candidate, Convention
from hdcvx.solvers.conic.evaluation import evaluate_objective

SMALL_SUBOPTIMALITY = 1e-2
"""A suboptimality below this, at about the right λ, is attributed to a loose tolerance."""


class Diagnosis(NamedTuple):
    """The cause of a miss, and the λ that the candidate implies under it."""

    cause: str
    implied_lam: float | None
    is_verified: bool
    """Whether the cause was established, rather than inferred from signs of early stopping."""


def get_suboptimality(reference: Solution, objective: float) -> float:
    """How far an objective is above the reference's lower bound, on the scale of `tol`."""
    suboptimality = objective - reference.certificate.objective + reference.gap
    scale = reference.certificate.scale or abs(reference.certificate.objective)
    return suboptimality / scale if scale else (float("inf") if suboptimality > 0 else 0.0)


def _is_optimal(convention: Convention, lam: float, tol: float) -> bool:
    model = convention.model.replace(lam=lam)
    try:
        reference = find_best_solution(model, "auto", make_request(model, min(tol, 1e-6)))
        objective, _ = evaluate_objective(model, convention.coef)
    except (
        ValueError
    ):  # The alternative problem has no solution, so the candidate did not solve it.
        return False
    return abs(get_suboptimality(reference, objective)) <= tol


def _iter_conventions(model: Model, coef: Coefficients) -> Iterator[Convention]:
    if model.custom is not None:
        yield Convention(
            "the constraints and added terms are ignored", model.replace(custom=None), coef
        )
    yield from get_family(model).verifier.list_conventions(model, coef)


def diagnose_miss(
    model: Model, candidate: Candidate, coef: Coefficients, suboptimality: float, tol: float
) -> Diagnosis:
    """Find the convention under which `coef` is optimal, or evidence of early stopping."""
    verifier = get_family(model).verifier
    # An alternative problem must fit far better than the stated one, but not to `tol`.
    match_tol = max(tol, min(abs(suboptimality) / 100, 1e-4))
    factors = verifier.get_lam_factors(model) if model.lam > 0 else {}
    stated = Convention("", model, coef)
    stated_implied_lam = verifier.get_implied_lam(model, coef)
    for convention in itertools.chain([stated], _iter_conventions(model, coef)):
        lam = convention.model.lam
        implied = get_family(convention.model).verifier.get_implied_lam(
            convention.model, convention.coef
        )
        matches: dict[float, str] = {}
        for description, factor in (
            {} if convention is stated else {"": 1.0}
        ).items() | factors.items():
            plausible = implied is None or abs(implied - factor * lam) <= 0.25 * factor * lam
            if plausible and _is_optimal(convention, factor * lam, match_tol):
                matches[factor] = description
        if matches:
            ranked = [1.0] if 1.0 in matches else sorted(matches, key=lambda f: max(f, 1 / f))
            causes = [convention.diagnosis, ", or ".join(matches[factor] for factor in ranked)]
            if len(ranked) > 1:
                causes[1] = f"it is optimal over a range of λ: {causes[1]}"
            implied = ranked[0] * lam if implied is None else implied
            return Diagnosis("; ".join(filter(None, causes)), implied, True)
        if (
            convention is stated
            and implied is not None
            and _is_optimal(stated, implied, min(match_tol, 1e-7))
        ):
            ratio = f", {implied / lam:.4g} times the stated one" if lam else ""
            cause = f"it solves the problem at another λ, {implied:.6g}{ratio}"
            return Diagnosis(cause, implied, True)

    limit = getattr(candidate, "max_iter", None)
    iteration_count = getattr(candidate, "n_iter_", None)
    if isinstance(limit, int) and iteration_count is not None and np.max(iteration_count) >= limit:
        cause = f"stopped early, at its limit of {limit} iterations"
        return Diagnosis(cause, stated_implied_lam, False)
    is_near_lam = (
        suboptimality < SMALL_SUBOPTIMALITY / 10
        if stated_implied_lam is None
        else abs(stated_implied_lam - model.lam) <= model.lam / 4
    )
    if (0 < suboptimality < SMALL_SUBOPTIMALITY and is_near_lam) or verifier.is_unconverged(
        model, coef
    ):
        cause = "stopped early: tighten its tolerance, or allow more iterations"
        return Diagnosis(cause, stated_implied_lam, False)
    if suboptimality == np.inf:
        cause = "its objective is infinite: it breaks the problem's own constraints"
        return Diagnosis(cause, stated_implied_lam, True)
    return Diagnosis("unexplained", stated_implied_lam, False)
