"""Recognising the fused lasso and trend filtering in a composite problem."""

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.recognition import Recognition, are_close
from hdcvx.families.fused.types import FusedModel
from hdcvx.families.regression.predictor import LossReading, read_loss
from hdcvx.families.regression.recognition import find_free_entries
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import SummedSquares
from hdcvx.operators.differences import Chain, Graph, Trend, recognize_structure
from hdcvx.penalties.fused import Fused
from hdcvx.solvers.patterns import (
    Observations,
    SortedTerms,
    is_l1_norm,
    is_sum_of_squares,
    read_observations,
    to_sparse,
)


def _is_fusion(term: Term) -> bool:
    is_explicit = all(isinstance(each.matrix, np.ndarray) for each in term.argument.products)
    is_pure = term.tilt is None and not term.argument.offset.any()
    return is_pure and is_explicit and is_l1_norm(term.function)


class FusedRecognition(Recognition):
    """A sum of squares with ‖Dθ‖₁, whose rows are those of the terms at `indices`."""

    prefers_family_certificate = True

    def __init__(
        self, terms: SortedTerms, indices: list[int], columns: Array, factor: float
    ) -> None:
        self.terms = terms
        self.indices = indices
        self.columns = columns
        self.factor = factor
        fusions = [terms.problem.terms[index] for index in indices]
        matrices = [to_sparse(term.argument) for term in fusions]
        matrices = matrices or [sparse.csr_array((0, terms.problem.size))]
        matrix = sparse.vstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]
        self.row_weights = np.concatenate([[], *map(_get_weights, fusions)])
        size = float(self.row_weights.max(initial=0.0))
        matrix.data *= np.repeat(self.row_weights / (size or 1.0), np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        self.matrix = matrix if len(columns) == matrix.shape[1] else matrix[:, columns]
        self.differences = recognize_structure(self.matrix)
        self.sparsity = float(terms.l1_weights[columns[0]]) / factor
        self.lam = size / factor
        self.name = "trend filter" if isinstance(self.differences, Trend) else "fused lasso"
        self.affine = terms.linear_constraints.restrict(columns) if terms.constraints else None
        self.penalty_key = [matrix.data, matrix.indices, matrix.indptr, np.array(self.sparsity)]

    def make_penalty(self) -> Fused:
        return Fused(self.differences, self.sparsity)

    def _make_x(self, model: FusedModel, theta: Array) -> Array:
        return theta

    def _get_row_duals(self, penalty_dual: Array) -> Array:
        """The family's dual as one for each row of the terms; its structures reorder the rows."""
        differences, matrix = self.differences, self.matrix
        radii = differences.get_radii(self.lam)
        fractions = penalty_dual / np.where(radii > 0, radii, 1.0)
        is_used = np.diff(matrix.indptr) > 0
        starts = matrix.indptr[:-1][is_used]
        if isinstance(differences, Chain | Trend):
            fractions = fractions[matrix.indices[starts]]
        if isinstance(differences, Graph | Trend):
            fractions *= np.sign(matrix.data[matrix.indptr[1:][is_used] - 1])
        duals = np.zeros(len(is_used))
        duals[is_used] = fractions * self.row_weights[is_used]
        return duals

    def make_iterate(self, model: FusedModel, point: Point) -> Iterate:
        given = {}
        if self.indices and point.penalty_dual is not None:
            sizes = [self.terms.problem.terms[index].function.size for index in self.indices]
            duals = np.split(self._get_row_duals(point.penalty_dual), np.cumsum(sizes)[:-1])
            given = dict(zip(self.indices, duals, strict=True))
        multipliers = None if point.multipliers is None else self.factor * point.multipliers
        return self.terms.make_iterate(self._make_x(model, point.coef), given, multipliers)


def _get_weights(term: Term) -> Array:
    assert isinstance(term.function, PiecewiseLinear)
    return term.function.upper


class SignalRecognition(FusedRecognition):
    """Entries of θ are observed directly."""

    def __init__(self, terms: SortedTerms, indices: list[int], observations: Observations) -> None:
        super().__init__(terms, indices, np.arange(terms.problem.size), observations.weight)
        self.constant = terms.problem.constant + observations.constant
        self.observations = observations
        self.data_key = [observations.columns, observations.values, self.columns]

    def make_data(self) -> Signal:
        y = np.full(len(self.columns), np.nan)
        y[self.observations.columns] = self.observations.values
        return Signal(y)


class DesignRecognition(FusedRecognition):
    """θ is observed through a design."""

    def __init__(self, terms: SortedTerms, indices: list[int], loss: LossReading) -> None:
        super().__init__(terms, indices, loss.predictor.columns, float(loss.weights[0]))
        self.constant = terms.problem.constant
        self.loss = loss
        self.data_key = loss.get_key()

    def make_data(self) -> SummedSquares:
        predictor = self.loss.predictor
        has_intercept = predictor.intercept is not None
        return SummedSquares(predictor.make_design(), self.loss.y, intercept=has_intercept)

    def _make_x(self, model: FusedModel, theta: Array) -> Array:
        return self.loss.predictor.make_x(theta, model.data.best_intercept(theta))


def recognize_fused(terms: SortedTerms) -> Recognition | None:
    """A sum of squares with ℓ1 norms of differences, a common ℓ1 term and linear constraints."""
    problem = terms.problem
    if terms.ridges or terms.groups or not terms.others or problem.linear.any():
        return None
    indices = [index for index in terms.others if _is_fusion(problem.terms[index])]
    if len(terms.others) != len(indices) + 1 or not (indices or terms.constraints):
        return None
    (term,) = (problem.terms[index] for index in terms.others if index not in indices)
    if not is_sum_of_squares(term.function):
        return None
    if terms.constraints and not terms.linear_constraints.is_consistent:
        return None
    weights = terms.l1_weights
    if (observations := read_observations(term)) is not None:
        is_common = are_close(weights, weights[0])
        return SignalRecognition(terms, indices, observations) if is_common else None
    is_free = find_free_entries(terms)
    for index in indices:
        is_free &= problem.terms[index].argument.column_norms == 0
    if not indices or (loss := read_loss(term, is_free)) is None:
        return None
    weights = weights[loss.predictor.columns]
    if not (are_close(weights, weights[0]) and are_close(loss.weights, loss.weights[0])):
        return None
    if weights[0] and len(loss.y) < len(weights):
        return None  # The generic solver's working set is faster on a wide design.
    return DesignRecognition(terms, indices, loss)
