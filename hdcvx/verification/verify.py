"""`verify`: run or read each candidate, and check it."""

import time
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.errors import ConvergenceWarning
from hdcvx._utils.inputs import Array, as_number
from hdcvx.core.certificate import Coefficients
from hdcvx.core.dispatch import find_best_solution, make_request, solve_path
from hdcvx.core.model import Model
from hdcvx.core.path import Path, as_lams, compute_path
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Solver
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.core.verifier import Candidate
from hdcvx.solvers.conic.evaluation import evaluate_objective
from hdcvx.verification.diagnosis import diagnose_miss, get_suboptimality
from hdcvx.verification.report import Report, Verdict
from hdcvx.verification.stationarity import assess_stationarity
from hdcvx.verification.support import get_support


class _Assessment(NamedTuple):
    """A result's verdict, with no diagnosis where that needs a search."""

    verdict: Verdict
    coef: Coefficients
    is_infeasible: bool


def verify(
    problem: Model | Path,
    candidates: Candidate = None,
    tol: float = 1e-6,
    *,
    lams: ArrayLike | None = None,
) -> Report:
    """Check results against a lower bound on the optimum, and say why any of them misses.

    Args:
        problem: A problem; or a path, to check at each of its λ.
        candidates: One candidate, a list of solver names, or a dict of candidates by name. A
            candidate is an array, a fitted estimator, a fit, a solver's name, or a function of
            the problem that returns one of those. The default is every solver that takes the
            problem. For a path, give one result for each λ; a function is called for each.
        tol: The largest relative excess that passes. For MCP and SCAD, which have no lower bound,
            it is the largest violation of the first-order conditions, over λ.
        lams: Values of λ, to check a path.

    Returns:
        A verdict for each candidate, by name. A candidate that raises gets a failed verdict.

    Raises:
        TypeError: If `problem` is not a problem or a path, or `candidates` mixes kinds.
        ValueError: If `candidates` is an empty dict, or the problem has no solution.
    """
    tol = as_number(tol, "tol", open_ends=True)
    if isinstance(problem, Path):
        lams = problem.lams if lams is None else lams
        problem = problem.problem
    if not isinstance(problem, Model):
        raise TypeError(
            f"problem is a {type(problem).__name__}; pass a problem, such as hd.lasso(...)"
        )
    problem = problem.capture_parameters()
    request = make_request(problem, min(tol / 100, 1e-8))
    grid = None if lams is None else as_lams(problem, lams)
    if grid is None:
        problem = get_family(problem).apply_defaults(problem)
        references = [find_best_solution(problem, "auto", request)]
    else:
        order = np.argsort(-grid, kind="stable")
        fits = list(solve_path(problem, grid[order], "auto", request))
        references = [fits[i] for i in np.argsort(order)]

    verdicts = {}
    for name, candidate in _name_candidates(references[0].problem, candidates).items():
        try:
            verdicts[name] = _check_candidate(references, candidate, grid, tol)
        except Exception as error:  # Whatever a candidate does, the others are still checked.
            verdicts[name] = Verdict(False, f"failed: {type(error).__name__}: {error}")
    title = references[0].title if grid is None else f"{problem.name} path of {len(grid)} λ"
    has_bound = references[0].certificate.stationarity is None
    return Report(verdicts, title, tol, all(fit.certified for fit in references), has_bound)


def _name_candidates(model: Model, candidates: Candidate) -> Mapping[Hashable, Candidate]:
    if candidates is None:
        candidates = list_solver_names(model)
    if isinstance(candidates, str):
        candidates = [candidates]
    if isinstance(candidates, Mapping):
        if not candidates:
            raise ValueError("candidates is empty; name at least one, or leave it out")
        # Values by cvxpy variable are one candidate.
        if not all(type(key).__name__ == "Variable" for key in candidates):
            return candidates
    if isinstance(candidates, (list, tuple)) and candidates:
        if all(isinstance(each, (str, Solver)) for each in candidates):
            return {each if isinstance(each, str) else repr(each): each for each in candidates}
        if any(isinstance(each, (str, Solver)) for each in candidates):
            raise TypeError("candidates mixes names with answers; pass a dict with a name for each")
    return {"candidate": candidates}


def _get_results(
    references: Sequence[Solution], candidate: Candidate, grid: Array | None, tol: float
) -> tuple[Sequence[Candidate], float | None]:
    """One result for each λ, and the seconds that they took, if that is known."""
    model = references[0].problem
    start_time = time.perf_counter()
    if isinstance(candidate, (str, Solver)):
        if grid is None:
            fit = find_best_solution(model, candidate, make_request(model, tol / 2))
            return [fit], fit.time
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return compute_path(
                model, grid, candidate, tol / 2
            ).fits, time.perf_counter() - start_time
    if callable(candidate) and not hasattr(candidate, "fit"):
        return [candidate(fit.problem) for fit in references], time.perf_counter() - start_time
    if grid is None:
        return [candidate], candidate.time if isinstance(candidate, Solution) else None
    if not isinstance(candidate, (list, tuple, Path)):
        candidate = np.atleast_1d(candidate)
        if candidate.shape == (*model.data.shape, len(grid)) and len(candidate) != len(grid):
            candidate = np.moveaxis(candidate, -1, 0)
    if len(candidate) != len(grid):
        raise ValueError(f"the candidate has {len(candidate)} answers for {len(grid)} values of λ")
    return list(candidate), None


def _check_candidate(
    references: Sequence[Solution], candidate: Candidate, grid: Array | None, tol: float
) -> Verdict:
    results, seconds = _get_results(references, candidate, grid, tol)
    assessments = [_assess_result(*pair, tol) for pair in zip(references, results, strict=True)]
    points = [assessment.verdict for assessment in assessments]
    # A path is diagnosed where it is worst, preferring a λ at which it selects something.
    worst = max(
        range(len(points)),
        key=lambda i: (
            not points[i].ok,
            not points[i].ok and points[i].implied_lam is not None,
            abs(points[i].excess),
        ),
    )
    verdict, coef, is_infeasible = assessments[worst]
    model = references[worst].problem
    if not verdict.diagnosis:
        diagnosis = diagnose_miss(model, results[worst], coef, verdict.excess, tol)
        verdict = replace(verdict, diagnosis=diagnosis.cause, implied_lam=diagnosis.implied_lam)
    elif is_infeasible:
        diagnosis = diagnose_miss(model, None, coef, verdict.excess, tol)
        if diagnosis.is_verified:
            verdict = replace(verdict, diagnosis=f"{verdict.diagnosis}; {diagnosis.cause}")
    return replace(verdict, time=seconds, points=() if grid is None else tuple(points))


def _assess_result(reference: Solution, result: Candidate, tol: float) -> _Assessment:
    model = reference.problem
    verifier = get_family(model).verifier
    if not isinstance(result, Solution):
        coef = verifier.read(model, result)
    elif type(result) is type(reference) and result.problem.data.shape == model.data.shape:
        coef = result.point.coef
    else:
        coef = verifier.read(model, result.coef)
    if reference.certificate.stationarity is not None:
        return _Assessment(assess_stationarity(reference, result, coef, tol), coef, False)
    objective, residual = evaluate_objective(model, coef)
    intercept_cost, intercept_diagnosis = verifier.get_intercept_suboptimality(model, result, coef)
    coef_excess = get_suboptimality(reference, objective)
    excess = get_suboptimality(reference, objective + intercept_cost)
    is_infeasible = residual > 0 and (residual > tol * np.abs(coef).max() or excess < -tol)
    ok = bool(excess <= tol and not is_infeasible)

    diagnosis = "optimal" if ok else ""
    if is_infeasible:
        diagnosis = f"it violates the constraints by {residual:.2g}"
    elif not ok and coef_excess <= tol:
        diagnosis = intercept_diagnosis
    elif (
        not ok
        and coef_excess - get_suboptimality(reference, reference.certificate.objective) <= tol / 2
    ):
        accuracy = reference.certificate.relative_gap
        diagnosis = f"not confirmed: the bound is good only to {accuracy:.1e}"
    support = get_support(reference, coef)
    expected_support = get_support(reference, reference.point.coef)
    is_comparable = np.shape(support) == np.shape(expected_support)
    violation, where = verifier.get_violation(model, coef) or (None, None)
    verdict = Verdict(
        ok,
        diagnosis,
        lam=model.lam,
        objective=reference.objective_sign * (objective + intercept_cost),
        excess=excess if is_infeasible else max(excess, 0.0),
        violation=violation,
        where=where,
        extra=int(np.sum(support & ~expected_support)) if is_comparable else None,
        missing=int(np.sum(expected_support & ~support)) if is_comparable else None,
        constraint_violation=None if model.custom is None and not residual else residual,
        implied_lam=verifier.get_implied_lam(model, coef),
    )
    return _Assessment(verdict, coef, is_infeasible)
