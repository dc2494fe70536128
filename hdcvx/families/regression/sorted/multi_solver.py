"""SLOPE on the entries of B, by proximal Newton steps with an explicit Hessian."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.descent.quadratic import MAX_GRAM_SIDE, Quadratic
from hdcvx.families.regression.descent.search import (
    MAX_DENSIFIED_ENTRIES,
    MAX_NEWTON_STEPS,
    MIN_DAMPING,
    minimize_quadratic,
)
from hdcvx.families.regression.multi.certificate import can_certify
from hdcvx.families.regression.multi.derivatives import compute_hessian, evaluate_loss
from hdcvx.families.regression.multi.solver import MAX_POLISHED_SIZE
from hdcvx.families.regression.solvers.columns import make_columns
from hdcvx.families.regression.sorted.penalty import Slope
from hdcvx.families.regression.sorted.solver import CONTINUATION_RTOL, RestrictedSlope
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.solvers.composite_solver import CompositeSolver

type MultiSlopeModel = Model[MultiRegression, RowSparsity[Slope]]

CONTINUATION_RATIO = 0.6
"""λ decreases by at most this ratio at a time, which keeps the working set small."""
POLISHED_RTOL = 1e-10
MAX_HALVINGS = 30


class _MultiSearch:
    """The intercepts are minimised out, so the kernels' coordinate 0 is unused."""

    def __init__(self, model: MultiSlopeModel, request: Request) -> None:
        self._data = data = model.data
        self._penalty = penalty = model.penalty.flat
        self._request = request
        self._norms = np.repeat(data.design.norms, data.shape[1])
        self._columns = make_columns(data.base)
        self._free = penalty.unpenalized_indices[self._norms[penalty.unpenalized_indices] > 0]
        self._is_eligible = penalty.get_penalized_mask(len(self._norms)) & (self._norms > 0)
        self.coef = np.zeros(data.shape)
        self._evaluation = evaluate_loss(data, self.coef)

    def _compute_gram(self, indices: Array) -> Array:
        data = self._data
        count = len(indices)
        columns, outputs = np.divmod(indices, data.shape[1])
        rows = data.design.get_columns(columns)
        hessian = compute_hessian(data, rows, outputs, self._evaluation.mean)
        cross = hessian[count:, :count]
        intercept_block = hessian[count:, count:] + MIN_DAMPING * np.eye(len(cross))
        gram = np.zeros((count + 1, count + 1))
        gram[1:, 1:] = hessian[:count, :count] - cross.T @ np.linalg.solve(intercept_block, cross)
        gram.flat[count + 2 :: count + 2] += MIN_DAMPING * self._norms[indices] ** 2
        return gram

    def _take_step(self, penalty: RestrictedSlope, indices: Array, quadratic: Quadratic) -> bool:
        """Backtrack from the model's minimiser, and return whether the point changed."""
        objective = self._evaluation.loss + penalty.compute_value(quadratic.start)
        values = quadratic.coef
        coef = np.zeros(self._data.shape)
        for _ in range(MAX_HALVINGS):
            coef.flat[indices] = values[1:]
            trial = evaluate_loss(self._data, coef, self._evaluation.intercepts)
            if trial.loss + penalty.compute_value(values) <= objective * (1 + 1e-14):
                self.coef = coef
                self._evaluation = trial
                return not np.array_equal(values, quadratic.start)
            values = (values + quadratic.start) / 2
        return False

    def solve(self, lam: float, rtol: float) -> bool:
        """Descend at `lam`, and return False if the working set outgrows an explicit Hessian."""
        data = self._data
        max_size = min(MAX_GRAM_SIDE, MAX_DENSIFIED_ENTRIES // len(data.weights))
        mask = self.coef.ravel() != 0
        for _ in range(MAX_NEWTON_STEPS):
            negative_gradient = self._evaluation.negative_gradient
            mask |= self._penalty.find_entering_mask(negative_gradient, lam)
            indices = np.append(self._free, np.flatnonzero(mask & self._is_eligible))
            if len(indices) > max_size:
                return False
            penalty = RestrictedSlope(self._penalty, self._norms, lam, indices)
            start = np.append(0.0, self.coef.flat[indices])
            negative_gradient = np.append(0.0, negative_gradient[indices])
            violation = penalty.measure_violation(start, negative_gradient)
            if violation <= rtol or self._request.expired:
                break
            gram = self._compute_gram(indices)
            quadratic = Quadratic(
                self._columns, np.ones(data.y.size), gram, start, negative_gradient
            )
            norms = np.append(0.0, self._norms[indices])
            inner_rtol = max(rtol / 2, 0.01 * min(violation, 1.0) ** 1.5)
            minimize_quadratic(penalty, quadratic, norms, inner_rtol, self._request, polish=False)
            if not self._take_step(penalty, indices, quadratic):
                break
        return True


class MultiClusterNewton(Solver[MultiRegression, RowSparsity[Slope]]):
    """SLOPE with several responses or classes. Large supports go to the generic solver."""

    method = "proximal gradient and Newton steps on the clusters, on a working set of entries"

    def declines(self, model: MultiSlopeModel) -> str | None:
        if not isinstance(getattr(model.penalty, "flat", None), Slope):
            return "it takes only SLOPE, with one weight for each column"
        if model.lam == 0 or not can_certify(model):
            return "it needs lam > 0, no constraints or added terms, and few unpenalised columns"
        return None

    def solve(self, model: MultiSlopeModel, request: Request) -> Point:
        return next(self.solve_path(model, np.array([model.lam]), request))

    def solve_path(self, model: MultiSlopeModel, lams: Array, request: Request) -> Iterator[Point]:
        previous_lam = get_lam_max(model)
        search = _MultiSearch(model, request)
        rtol = min(request.tol, 1e-6) / 4
        if len(lams) == 1 and model.data.size <= MAX_POLISHED_SIZE:
            rtol = min(rtol, POLISHED_RTOL)
        for index, lam in enumerate(lams.tolist()):
            while 0 < lam < CONTINUATION_RATIO * previous_lam < np.inf:
                previous_lam *= CONTINUATION_RATIO
                search.solve(previous_lam, CONTINUATION_RTOL)
            previous_lam = lam
            if not (lam and search.solve(lam, rtol)):
                yield from CompositeSolver().solve_path(model, lams[index:], request)
                return
            yield Point(search.coef.copy())
