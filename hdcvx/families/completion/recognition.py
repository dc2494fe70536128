"""Recognising matrix completion in a composite problem."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition, are_close
from hdcvx.functions import spectral
from hdcvx.functions.base import Term
from hdcvx.losses.observed import Observed
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.solvers.patterns import Observations, SortedTerms, get_pure_selection, read_observations


class _Intercept(NamedTuple):
    """The fit is the matrix variable plus `scale`·x[column]."""

    column: int
    scale: float


class CompletionRecognition(Recognition):
    """The term at `index` is the nuclear norm of a matrix of distinct entries of x."""

    name = "matrix completion"
    prefers_family_certificate = True

    def __init__(
        self,
        terms: SortedTerms,
        index: int,
        observations: Observations,
        intercept: _Intercept | None,
    ) -> None:
        term = terms.problem.terms[index]
        assert isinstance(term.function, spectral.NuclearNorm)
        self.terms = terms
        self.index = index
        self.observations = observations
        self.intercept = intercept
        self.columns = term.argument.matrix.indices.reshape(term.function.shape)
        self.factor = observations.weight
        self.constant = terms.problem.constant + observations.constant
        self.lam = float(term.function.weight[0] * term.argument.matrix.data[0]) / self.factor
        self.affine = terms.linear_constraints.restrict(self.columns) if terms.constraints else None
        self.data_key = [self.columns, observations.columns, observations.values]
        self.penalty_key = [np.array(float(intercept is not None))]

    def make_data(self) -> Observed:
        values = np.full(self.terms.problem.size, np.nan)
        values[self.observations.columns] = self.observations.values
        return Observed(values[self.columns])

    def make_penalty(self) -> NuclearNorm:
        return NuclearNorm(intercept=self.intercept is not None)

    def make_iterate(self, model: Model[Observed, NuclearNorm], point: Point) -> Iterate:
        fitted = np.asarray(point.coef)
        x = np.empty(self.terms.problem.size)
        x[self.columns] = fitted
        if self.intercept is not None:
            offset = model.penalty.factorize(point.coef).intercept
            x -= offset
            x[self.intercept.column] = offset / self.intercept.scale
        multipliers = None
        if self.affine is None or point.dual is None:
            gradient = -model.data.entries.subtract_fit(fitted).to_dense().ravel()
        else:
            multipliers = self.affine.project_multipliers(point.multipliers)
            gradient = point.dual + multipliers @ self.affine.rows
            multipliers = self.factor * multipliers
        scale = self.terms.problem.terms[self.index].argument.matrix.data[0]
        given = {self.index: gradient * (-self.factor / scale)}
        return self.terms.make_iterate(x, given, multipliers)


def _split_intercept(term: Term, column: int) -> tuple[Term, _Intercept] | None:
    """The term without x[column], if that adds one constant to every entry that the term reads."""
    matrix = term.argument.matrix.copy()
    is_intercept = matrix.indices == column
    intercept_entries, entries = matrix.data[is_intercept], matrix.data[~is_intercept]
    if not (entries.size and np.isin(np.diff(matrix.indptr), (0, 2)).all()):
        return None
    if len(entries) != len(intercept_entries):
        return None
    scales = intercept_entries / entries
    if not are_close(scales, scales[0]):
        return None
    matrix.data[is_intercept] = 0.0
    matrix.eliminate_zeros()
    stripped = replace(term, argument=replace(term.argument, matrix=matrix))
    return stripped, _Intercept(column, float(scales[0]))


def recognize_completion(terms: SortedTerms) -> Recognition | None:
    """Squared errors of some entries and the nuclear norm, with an intercept or constraints."""
    problem = terms.problem
    indices = terms.find_others(spectral.NuclearNorm)
    if len(indices) != 1 or len(terms.others) != 2 or terms.l1 or terms.ridges or terms.groups:
        return None
    selection = get_pure_selection(problem.terms[indices[0]])
    if selection is None or problem.linear.any():
        return None
    counts = np.bincount(selection.columns, minlength=problem.size)
    if counts.max() > 1 or not are_close(selection.scales, abs(selection.scales[0])):
        return None
    (loss,) = (problem.terms[index] for index in terms.others if index != indices[0])
    intercept = None
    if (extra := np.flatnonzero(counts == 0)).size:
        if extra.size > 1 or terms.constraints or not (split := _split_intercept(loss, extra[0])):
            return None
        loss, intercept = split
    if (observations := read_observations(loss)) is None:
        return None
    if len(observations.columns) == problem.size and not terms.constraints:
        return None  # With every entry observed, the generic solver needs one proximal step.
    if terms.constraints and not terms.linear_constraints.is_consistent:
        return None
    return CompletionRecognition(terms, indices[0], observations, intercept)
