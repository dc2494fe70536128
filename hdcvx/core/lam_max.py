"""The λ at which a path begins."""

import math
import time
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import find_best_solution, make_request
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request

CONVERGED_RTOL = 1e-7
"""A penalty within this fraction of its limit has stopped changing."""
ROUNDING_RTOL = 1e-13
SEARCH_TOL = 1e-8


def get_lam_max(model: Model, seconds: float = math.inf) -> float:
    """The smallest λ with the null fit or, if none gives it, at which the fit stops changing.

    A search that takes longer than `seconds` returns its estimate so far, which is not cached.
    """
    model = model.capture_parameters()
    if "_lam_max" in model.__dict__:
        return model.__dict__["_lam_max"]
    family = get_family(model)
    plain = model.replace(custom=None) if model.custom else model
    deadline = time.perf_counter() + max(seconds, 0)
    value = family.lam_max(plain)
    estimate = family.tuning.estimate_lam_max(plain, deadline) if value is None else None
    if estimate is not None and not estimate.is_attained:
        model.cache["grid_start"] = estimate.lam
        value = math.inf
    elif value is None or model.custom is not None:
        scale = value if value and math.isfinite(value) else estimate.lam if estimate else None
        guess = scale or 1.0
        request = replace(make_request(model, SEARCH_TOL), deadline=deadline)
        search = _Search(model, request, 1e-3 * (scale or math.inf))
        try:
            is_unchanged = value is not None and search.is_breakpoint(guess)
            # At the breakpoint itself, a solver can leave a rounding error in place of a zero.
            value = guess * (1 + 1e-9) if is_unchanged else search.find_breakpoint(guess)
        except TimeoutError:
            return min(search.sizes, key=lambda lam: (search.sizes[lam], lam), default=guess)
    model.__dict__["_lam_max"] = float(value)
    return float(value)


def get_default_lams(model: Model, seconds: float = math.inf) -> Array:
    """The decreasing grid of a path; `seconds` limits the search for its first value."""
    deadline = time.perf_counter() + seconds
    model = model.capture_parameters()
    max_lam = get_lam_max(model, seconds)
    if max_lam == 0 and model.custom is not None:  # No λ changes the fit, as on a simplex.
        model = model.replace(custom=None)
        max_lam = get_lam_max(model, deadline - time.perf_counter())
    if max_lam == math.inf and "grid_start" in model.cache:
        return make_log_grid(model.cache["grid_start"], 1e-5, 50)
    return get_family(model).get_default_lams(model, max_lam or 1.0)


def _measure_penalty(fit: Solution) -> float:
    """The size of the penalty, or 0 where it is a solver's error about its null space."""
    model = fit.problem
    coef = fit.point.coef
    family = get_family(model)
    size = family.get_selected_size(model, coef)
    if size <= 0:
        return size
    # Alternating signs keep the scale of the fit and leave the null space of a smoothing penalty.
    signs = (-1.0) ** np.indices(np.shape(coef)).sum(axis=0)
    typical = family.get_selected_size(model, signs * np.asarray(coef))
    is_exact = fit.certified or model.data.carries_response_offset
    rtol = ROUNDING_RTOL if is_exact else CONVERGED_RTOL
    return 0.0 if size <= rtol * typical < math.inf else size


def _estimate_breakpoint(null_fit: Solution, fit: Solution) -> float:
    """The λ at which the objective's slope from the null fit towards `fit` is 0.

    It bounds `lam_max` from below, and is a Newton step on the dual norm of the penalty.
    """
    model = null_fit.problem.replace(lam=0.0)
    start, end = null_fit.point, fit.point
    null_value = model.get_objective(start)
    # A short step gives the slope, and a longer one keeps the decrease above rounding error.
    step = min(1e-8 * abs(null_value) / max(null_value - model.get_objective(end), 1e-300), 1.0)
    step = max(step, 1e-7)
    pairs = zip(
        [start.coef, *start.auxiliary_values], [end.coef, *end.auxiliary_values], strict=True
    )
    coef, *auxiliary_values = ((1 - step) * np.asarray(a) + step * np.asarray(b) for a, b in pairs)
    decrease = null_value - model.get_objective(Point(coef, auxiliary_values=auxiliary_values))
    return decrease / (step * model.penalty.value(end.coef))


class _Search:
    """Finds where the penalty of the fit, which never rises with λ, reaches its limit."""

    def __init__(self, model: Model, request: Request, min_informative_lam: float) -> None:
        self.model = model
        self.min_informative_lam = min_informative_lam
        """Below it, λ times the penalty can be negligible although the fit is not null."""
        self.request = request
        self.sizes: dict[float, float] = {}
        self.fits: dict[float, Solution] = {}
        self.limit = 0.0

    def _get_size(self, lam: float) -> float:
        if lam not in self.sizes:
            if self.request.expired:
                raise TimeoutError
            fit = find_best_solution(self.model.replace(lam=lam), "auto", self.request)
            if self.request.expired and not fit.converged:
                raise TimeoutError
            self.request = replace(self.request, start=fit.point)
            self.fits[lam] = fit
            size = _measure_penalty(fit)
            # Above the breakpoint, the gap bounds λ times the penalty of an inexact point.
            is_error = fit.certified and lam * size <= 10 * SEARCH_TOL * fit.certificate.scale
            self.sizes[lam] = 0.0 if is_error and lam >= self.min_informative_lam else size
        return self.sizes[lam]

    def _get_excess(self, lam: float) -> float:
        return max(self._get_size(lam) - self.limit * (1 + CONVERGED_RTOL), 0.0)

    def is_breakpoint(self, lam: float) -> bool:
        """Whether the fit is null at `lam`, and not just below it."""
        return self._get_size(lam) == 0 and self._get_size(lam * (1 - 1e-4)) > 0

    def find_breakpoint(self, guess: float) -> float:
        """Bracket the breakpoint from `guess`, and refine it."""
        get_size = self._get_size
        high = guess if guess in self.sizes else 1.5 * guess
        for _ in range(24):
            # A strictly convex penalty only nears its limit, ever more slowly.
            if get_size(high) == 0 or get_size(high) <= get_size(8 * high) * (1 + CONVERGED_RTOL):
                break
            high *= 8
        self.limit = min(self.sizes.values())
        null_fit = self.fits.get(high)
        low = high * 0.6
        factor = 2
        while self._get_excess(low) == 0:
            high = low
            low /= factor
            factor = 8
            if low < 1e-14 * guess or (self.limit > 0 and low < 1e-6 * guess):
                return 0.0
        if null_fit is not None and null_fit.certified and self._is_penalty_zero(null_fit, low):
            return self._refine_by_newton(null_fit, low, high)
        return self._refine_by_secant(low, high)

    def _is_penalty_zero(self, fit: Solution, low: float) -> bool:
        """Whether the whole penalty vanishes at `fit`, and not only the part that selects."""
        value = self.model.penalty.value(self.fits[low].point.coef)
        return self.sizes[fit.lam] == 0 and math.isclose(value, self.sizes[low])

    def _refine_by_newton(self, null_fit: Solution, low: float, high: float) -> float:
        null_value = self.model.replace(lam=0.0).get_objective(null_fit.point)
        for _ in range(40):
            fit = self.fits[low]
            if (
                null_value - fit.certificate.objective <= fit.gap
            ):  # The null fit is as good, to the tolerance.
                break
            low = max(_estimate_breakpoint(null_fit, fit), low) * (1 + 2e-6)
            if low >= high:
                return high
            if self._get_size(low) == 0:
                break
        return low

    def _refine_by_secant(self, low: float, high: float) -> float:
        # The penalty is piecewise linear or smooth, so a secant from below finds the breakpoint.
        lower = low / 2
        for _ in range(40):
            drop = self._get_excess(lower) - self._get_excess(low)
            root = low + self._get_excess(low) * (low - lower) / drop if drop > 0 else math.inf
            if high <= min(root, 2 * low) * (1 + 2e-6) and root <= high * (1 + 2e-6):
                break
            trial = root * (1 + 1e-6) if root * (1 + 1e-6) < high else math.sqrt(low * high)
            if self._get_excess(trial) > 0:
                lower = low
                low = trial
            else:
                high = trial
                # Confirm from just below; this also gives the secant a point on the last piece.
                if self._get_excess(near := max(high * (1 - 1e-3), (low + high) / 2)) > 0:
                    lower = low
                    low = near
                else:
                    high = near
            if high <= low * (1 + 2e-6):
                break
        return high
