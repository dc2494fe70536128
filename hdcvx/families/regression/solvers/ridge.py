"""Ridge regression with more columns than rows, by one decomposition for every λ.

The solution lies in the row space of X, so any loss reduces to a ridge on at most n orthogonal
columns. For the squared loss that problem has a closed form.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import split_range, wait_for
from hdcvx.core.solver import Request
from hdcvx.core.stacks import Points
from hdcvx.families.regression.models import RegressionModel, has_sparsity
from hdcvx.families.regression.solvers.search import RUN_ENTRIES
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.losses.least_squares import MAX_UNTIMED_FLOPS
from hdcvx.losses.squared import Squared
from hdcvx.operators.design import compute_sparse_gram
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.sparsity import get_reciprocal

MAX_SPARSE_ROWS = 2_000
"""With more rows, coordinate descent on a sparse X is cheaper than a dense n × n decomposition."""
MAX_KERNEL_CONDITION = 1e10
"""Above this ratio of the kernel matrix's trace to λ, its rounding error would show in the gap."""
EPSILON = np.finfo(float).eps


class RowSpace:
    """The SVD U·diag(values)·Vᵀ of diag(√weights)·X·diag(1/√ridge), over the penalised columns."""

    def __init__(self, model: RegressionModel, min_lam: float) -> None:
        assert isinstance(model.penalty, ElasticNet)
        design = model.data.design
        penalty = model.penalty
        self.design = design
        self.row_scales = np.sqrt(model.data.weights)
        self.column_scales = np.sqrt(get_reciprocal(penalty.ridge)) * (design.norms > 0)
        self.column_scales[penalty.fixed_zero_indices] = 0.0
        self.right_vectors: Array | None = None
        trace = np.sum((design.norms * self.column_scales) ** 2)
        if design.sparse or trace < MAX_KERNEL_CONDITION * min_lam:
            eigenvalues, vectors = np.linalg.eigh(self._compute_kernel())
            retained_mask = eigenvalues > 4 * EPSILON * eigenvalues[-1]
            self.values = np.sqrt(eigenvalues[retained_mask])
            self.left_vectors = vectors[:, retained_mask]
        else:
            # LAPACK is faster on a tall matrix than on a wide one.
            right, values, left = np.linalg.svd(self._scale_design().T, full_matrices=False)
            retained_mask = values > 4 * EPSILON * values[0]
            self.values = values[retained_mask]
            self.left_vectors = left[retained_mask].T
            self.right_vectors = right[:, retained_mask]

    def _scale_design(self) -> Array:
        scaled = self.design.centred()
        scaled *= self.column_scales
        scaled *= self.row_scales[:, None]
        return scaled

    def _compute_kernel(self) -> Array:
        design = self.design
        if not design.sparse:
            scaled = self._scale_design()
            return scaled @ scaled.T
        factors = self.column_scales**2
        mean_products = design.matrix @ (factors * design.means)
        kernel = compute_sparse_gram(design.matrix.T, factors)
        kernel -= mean_products[:, None] + mean_products - factors @ design.means**2
        return kernel * np.outer(self.row_scales, self.row_scales)

    def build_columns(self) -> Array:
        """The n × rank design whose coefficients are the coordinates in V."""
        return self.left_vectors * self.values * get_reciprocal(self.row_scales)[:, None]

    def expand_coordinates(self, coordinates: Array) -> Array:
        """The p coefficients for each row of coordinates in V."""
        if self.right_vectors is not None:
            return coordinates @ self.right_vectors.T * self.column_scales
        row_factors = (coordinates / self.values) @ self.left_vectors.T * self.row_scales
        return self.design.apply_adjoint(row_factors) * self.column_scales**2


class WideRidge(WorkingSet):
    """A ridge penalty on more columns than rows."""

    method = "one decomposition of the row space of X"

    def declines(self, model: RegressionModel) -> str | None:
        penalty = model.penalty
        design = model.data.design
        row_count, column_count = design.shape
        if (
            type(penalty) is not ElasticNet
            or penalty.l1_ratio != 0
            or model.lam == 0
            or column_count - penalty.unpenalized_indices.size - penalty.fixed_zero_indices.size
            <= row_count
        ):
            return "it is for a ridge penalty on more columns than rows"
        if model.custom is not None or model.affine is not None:
            return "it takes no constraints or added terms"
        if design.sparse and row_count > MAX_SPARSE_ROWS:
            return f"it takes a sparse X with at most {MAX_SPARSE_ROWS:,} rows"
        return super().declines(model)

    def solve_runs(self, model: RegressionModel, lams: Array, request: Request) -> Iterator[Points]:
        design = model.data.design
        row_count, column_count = design.shape
        min_lam = float(lams.min())
        try:
            if row_count**2 * column_count < MAX_UNTIMED_FLOPS:
                space = RowSpace(model, min_lam)
            else:
                space = wait_for(lambda: RowSpace(model, min_lam), request.seconds_left)
        except TimeoutError:
            return itertools.repeat(Points(np.zeros((1, column_count))), len(lams))
        assert has_sparsity(model)
        free = model.penalty.unpenalized_indices
        free = free[design.norms[free] > 0]
        if not space.values.size:
            return super().solve_runs(model, lams, request)
        if type(model.data.loss) is Squared and not free.size:
            return _solve_closed_form(model, space, lams)
        return _solve_reduced(model, space, free, lams, request)


def _solve_closed_form(model: RegressionModel, space: RowSpace, lams: Array) -> Iterator[Points]:
    data = model.data
    projections = (space.row_scales * data.y) @ space.left_vectors
    columns = space.build_columns()
    run_count = min(len(lams), 1 + len(lams) * data.shape[0] // RUN_ENTRIES)
    for run in split_range(len(lams), run_count):
        coordinates = projections * space.values / (space.values**2 + lams[run, None])
        # These duals match the coefficients, so the gap does not divide their rounding by λ.
        yield Points(space.expand_coordinates(coordinates), coordinates @ columns.T - data.y)


def _solve_reduced(
    model: RegressionModel, space: RowSpace, free: Array, lams: Array, request: Request
) -> Iterator[Points]:
    """Solve on the orthogonal columns, followed by the unpenalised columns `free`."""
    rank = space.values.size
    columns = np.hstack([space.build_columns(), model.data.design.get_columns(free).T])
    weights = np.concatenate([np.ones(rank), np.zeros(free.size)])
    reduced = model.replace(data=model.data.with_columns(columns), penalty=ElasticNet(0, weights))
    for points in WorkingSet().solve_runs(reduced, lams, replace(request, start=None)):
        coefs = space.expand_coordinates(points.coefs[:, :rank])
        coefs[:, free] = points.coefs[:, rank:]
        duals = points.duals
        if duals is None:
            duals = reduced.data.get_predictors(points.coefs)[0] - model.data.y
        yield Points(coefs, duals)
