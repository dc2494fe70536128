"""Paths by working sets. Several λ share one working set and one product with the design."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.multi.certificate import (
    SparseModel,
    can_certify,
    certify_fits,
    compute_null_gradient,
)
from hdcvx.families.regression.multi.existence import require_minimizer
from hdcvx.families.regression.multi.newton import Subproblem
from hdcvx.families.regression.multi.working_set import Fit, WorkingSet, WorkingSetBuilder
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.solvers.composite_solver import CompositeSolver

MAX_BATCH_SIZE = 4
MAX_BATCH_ENTRIES = 2_000_000
MIN_BATCH_RATIO = 0.75
"""The least ratio of a batch's last λ to its first."""
SCREENING_RATIO = 0.8
MIN_NEW_COLUMNS = 50
MAX_TIGHTENINGS = 4
COARSE_TARGET = 1e-2
POLISHED_TARGET = 1e-11
MAX_POLISHED_SIZE = 50_000
"""A single fit up to this size is cheap to polish, so its digits do not depend on row order."""


class CachedCertificate(NamedTuple):
    """A result of `certify_fits`, with what it was computed for."""

    data: MultiRegression
    penalty: RowSparsity
    lam: float
    certificate: Certificate


class _PathRun:
    """The state that the fits of one path share."""

    def __init__(self, model: SparseModel, request: Request) -> None:
        self._model = model
        self._data = data = model.data
        self._request = request
        self._penalty = model.penalty.flat
        self._builder = WorkingSetBuilder(model)
        self._is_eligible = np.repeat(data.design.norms > 0, data.shape[1])
        self._is_eligible[self._penalty.fixed_zero_indices] = False
        coef = np.zeros(data.shape)
        if request.start is not None and np.isfinite(request.start.coef).all():
            coef = np.where(self._is_eligible.reshape(data.shape), request.start.coef, 0.0)
        if coef.any():
            gradient = certify_fits(model, np.ones(1), coef[None]).negative_gradients
        else:
            gradient = compute_null_gradient(model)
        self._entry_lams = self._penalty.get_entry_lams(gradient)[0]
        intercepts = data.get_predictors(coef[None])[1][0]
        self._fits = [Fit(np.inf, coef.ravel(), intercepts)]

    def _add_candidates(self, mask: Array, ratios: Array, threshold: float) -> bool:
        """Add the entries whose entry λ over λ exceeds `threshold`, at most about doubling `mask`.

        Returns whether every entry that violates the optimality conditions was added.
        """
        candidates = np.flatnonzero((ratios > threshold) & self._is_eligible & ~mask)
        limit = max(MIN_NEW_COLUMNS * self._data.shape[1], int(np.count_nonzero(mask)))
        is_complete = True
        if len(candidates) > limit and ratios[candidates].min() < 1e50:  # A ridge needs them all.
            candidates = candidates[np.argpartition(-ratios[candidates], limit)]
            is_complete = bool(ratios[candidates[limit]] <= 1)
            candidates = candidates[:limit]
        mask[candidates] = True
        return is_complete

    def _predict_start(self, working_set: WorkingSet, fits: Sequence[Fit], lam: float) -> Array:
        """The last fit, moved along the secant of the path if the step in λ is comparable."""
        last = self._builder.pack(working_set, fits[-1])
        if len(fits) < 2 or not lam < fits[-1].lam < fits[-2].lam < 2 * lam:
            return last
        lams = np.array([fits[-2].lam, fits[-1].lam, lam])
        steps = np.diff(np.log(lams) if self._data.is_multinomial else lams)
        start = last + min(steps[1] / steps[0], 2.0) * (
            last - self._builder.pack(working_set, fits[-2])
        )
        return np.where(last == 0, 0.0, start)

    def _solve_on(
        self, mask: Array, lams: Array, starts: dict[int, Fit], target: float
    ) -> dict[int, Fit]:
        """A fit for each index of `starts` or, if it is empty, for each λ from the one before."""
        working_set = self._builder.build(mask)
        previous = self._fits[-2:]
        fits = {}
        for index in starts or range(len(lams)):
            lam = float(lams[index])
            if starts:
                coefs = self._builder.pack(working_set, starts[index])
            else:
                coefs = self._predict_start(working_set, previous, lam)
            if coefs.size:
                subproblem = Subproblem(self._data, self._builder.store, working_set, lam)
                coefs = subproblem.solve(coefs, target, self._request.deadline)
            fits[index] = self._builder.unpack(working_set, lam, coefs)
            previous.append(fits[index])
        return fits

    def solve_batch(self, lams: Array, target: float) -> list[Point]:
        """A point with its certificate for each of a few nearby λ, first solved to `target`."""
        tol = self._request.tol
        last = self._fits[-1]
        mask = last.coef != 0
        mask[self._penalty.unpenalized_indices] = True
        mask &= self._is_eligible
        is_complete = self._add_candidates(mask, self._entry_lams / lams[0], SCREENING_RATIO)
        tightening_count = 0
        pending: dict[int, Fit] = {}
        results: dict[int, tuple[Fit, Certificate]] = {}
        while True:
            is_coarse = not is_complete and target < COARSE_TARGET
            fits = self._solve_on(mask, lams, pending, COARSE_TARGET if is_coarse else target)
            indices = list(fits)
            coefs = np.array([fit.coef for fit in fits.values()]).reshape(-1, *self._data.shape)
            intercepts = np.array([fit.intercepts for fit in fits.values()])
            checked = certify_fits(self._model, lams[indices], coefs, intercepts)
            pairs = zip(fits.values(), checked.certificates, strict=True)
            results.update(zip(indices, pairs, strict=True))
            if indices[-1] == len(lams) - 1:
                self._entry_lams = self._penalty.get_entry_lams(checked.negative_gradients[-1:])[0]
            rows = [row for row, each in enumerate(checked.certificates) if not each.meets(tol)]
            pending = {indices[row]: fits[indices[row]] for row in rows}
            if not pending or self._request.expired:
                break
            entry_lams = self._penalty.get_entry_lams(checked.negative_gradients[rows])
            ratios = (entry_lams / lams[list(pending), None]).max(axis=0)
            is_complete = True
            if (ratios[self._is_eligible & ~mask] > 1).any():
                is_complete = self._add_candidates(mask, ratios, 0.95)
            elif not is_coarse:
                tightening_count += 1
                if tightening_count > MAX_TIGHTENINGS:
                    break
                target = max(target / 10, 1e-14)
        self._fits = [*self._fits, *(fit for fit, _ in results.values())][-2:]
        return [self._make_point(*result) for result in results.values()]

    def _make_point(self, fit: Fit, certificate: Certificate) -> Point:
        point = Point(fit.coef.reshape(self._data.shape))
        cached = CachedCertificate(self._data, self._model.penalty, fit.lam, certificate)
        point.cached_products.append(cached)
        return point


class MultiWorkingSet(Solver[MultiRegression, RowSparsity]):
    """The lasso, elastic net and group lasso with several responses or classes."""

    method = "working sets with proximal Newton and block coordinate descent"

    def declines(self, model: SparseModel) -> str | None:
        if not isinstance(getattr(model.penalty, "flat", None), (L1, GroupNorms)):
            return "it takes only L1, ElasticNet and GroupNorms, with one weight for each column"
        if model.custom is not None:
            return "it takes no constraints or added terms"
        if model.lam == 0:
            return "it needs lam > 0"
        return None if can_certify(model) else "there are too many unpenalised columns"

    def solve(self, model: SparseModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: SparseModel, lams: Array, request: Request) -> Iterator[Point]:
        require_minimizer(model.replace(lam=float(lams[0])), request.deadline)
        run = _PathRun(model, request)
        batch_size = int(np.clip(MAX_BATCH_ENTRIES // np.prod(model.data.shape), 1, MAX_BATCH_SIZE))
        target = max(request.tol / 2, 1e-14)
        if len(lams) == 1 and model.data.size <= MAX_POLISHED_SIZE:
            target = min(target, POLISHED_TARGET)
        start = 0
        while start < len(lams) and lams[start] > 0:
            batch = lams[start : start + batch_size]
            batch = batch[batch >= MIN_BATCH_RATIO * batch[0]]
            yield from run.solve_batch(batch, target)
            start += len(batch)
        yield from CompositeSolver().solve_path(model, lams[start:], request)
