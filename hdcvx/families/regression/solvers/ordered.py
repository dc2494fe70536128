"""A lasso whose coefficients are ordered, solved for their steps (after Tibshirani and Suo, 2016).

A rising b is a rising non-negative part less a falling one. In the steps of those two parts, the
problem is a non-negative lasso on sums of columns, and few steps are non-zero.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.gradients import get_negative_gradients
from hdcvx.families.regression.models import RegressionModel
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1
from hdcvx.symbolic.affine import AffineConstraints


class _NonNegativeModel(Model[Regression, L1]):
    def __init__(self, data: Regression, penalty: L1) -> None:
        import scipy.sparse as sp

        super().__init__(data, penalty, 0.0)
        size = data.shape[0]
        bounds = np.zeros(size), np.full(size, np.inf)
        self.__dict__["_signs"] = AffineConstraints(
            *bounds, sp.csr_array((0, size)), np.empty(0), 0
        )

    @property
    def affine(self) -> AffineConstraints:
        return self.__dict__["_signs"]


def _is_chain(affine: AffineConstraints | None, size: int) -> bool:
    """Whether the constraints order all the coefficients, with at most their signs bounded."""
    if (
        affine is None
        or affine.equality_count
        or affine.rhs.any()
        or not 0 < affine.rhs.size == size - 1
    ):
        return False
    rows = affine.rows.sorted_indices()
    if not np.array_equal(rows.indices, np.repeat(np.arange(size), 2)[1:-1]):
        return False
    left = rows.data[::2]
    right = rows.data[1::2]
    limits = np.concatenate([affine.lower, affine.upper])
    is_monotone = (left > 0).all() or (left < 0).all()
    return bool(is_monotone and (left == -right).all() and not limits[np.isfinite(limits)].any())


def _compute_tail_sums(values: Array) -> Array:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def _accumulate_positive(increments: Array) -> Array:
    """The least non-negative sequence that rises by at least these increments."""
    sums = itertools.accumulate(increments.tolist(), lambda a, b: max(a + b, 0.0), initial=0.0)
    return np.fromiter(sums, float)[1:]


class OrderedLasso(Solver[Regression]):
    """`WorkingSet` on the steps. A falling b is the negative of a rising one."""

    method = "the working set on the steps between ordered coefficients"

    def declines(self, model: RegressionModel) -> str | None:
        is_dense_lasso = type(model.penalty) is L1 and not model.data.design.sparse
        if not (is_dense_lasso and _is_chain(model.affine, model.data.shape[0])):
            return "it is for a dense lasso whose coefficients are all ordered"
        return WorkingSet().declines(model)

    def solve(self, model: RegressionModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: RegressionModel, lams: Array, request: Request) -> Iterator[Point]:
        data = model.data
        affine = model.affine
        assert affine is not None and isinstance(model.penalty, L1)
        l1 = model.penalty.l1
        fixed = model.penalty.fixed_zero_indices
        row_scales = affine.rows.sorted_indices().data[::2]
        size = len(l1)
        sign = np.sign(row_scales[0])
        nonnegative_mask, nonpositive_mask = (affine.lower == 0, affine.upper == 0)[:: int(sign)]
        nonnegative_mask[fixed] = nonpositive_mask[fixed] = True

        X = sign * data.design.centred()
        columns = np.hstack([_compute_tail_sums(X), -np.cumsum(X, axis=1)])
        fixed_mask = (
            np.concatenate([_compute_tail_sums(nonpositive_mask), np.cumsum(nonnegative_mask)]) > 0
        )
        weights = np.where(
            fixed_mask, np.inf, np.concatenate([_compute_tail_sums(l1), np.cumsum(l1)])
        )
        sums = Regression(
            columns, data.y, data.loss, intercept=data.intercept, sample_weight=data.weights
        )
        # An error in one step's condition is that of a whole run of coefficients.
        step_request = replace(request, tol=request.tol / size, start=None)
        step_path = WorkingSet().solve_path(
            _NonNegativeModel(sums, L1(weights)), lams, step_request
        )
        for lam, steps in zip(lams, step_path, strict=True):
            rising = np.cumsum(steps.coef[:size]) - _compute_tail_sums(steps.coef[size:])
            coef = sign * rising + 0.0
            dual = steps.dual
            if dual is None:
                dual = data.loss.total_gradient(
                    data.get_predictors(coef[None])[0][0], data.y, data.weights
                )
            negative_gradients = sign * get_negative_gradients(model, dual, None)
            upper = np.where(
                nonpositive_mask & (rising == 0), np.inf, lam * l1 * np.where(rising < 0, -1, 1)
            )
            lower = np.where(
                nonnegative_mask & (rising == 0), -np.inf, lam * l1 * np.where(rising > 0, 1, -1)
            )
            forward = _accumulate_positive(negative_gradients - upper)[:-1]
            backward = _accumulate_positive((lower - negative_gradients)[::-1])[::-1][1:]
            yield Point(coef, dual, np.maximum(forward, backward) / np.abs(row_scales))
