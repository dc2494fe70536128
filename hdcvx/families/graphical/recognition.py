"""Recognising the graphical lasso in a composite problem."""

from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.recognition import Recognition, are_close
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.functions.spectral import NegativeLogDet, SemidefiniteCone
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.penalties.edge_l1 import EdgeL1
from hdcvx.solvers.patterns import SortedTerms, get_pure_selection


class PrecisionRecognition(Recognition):
    """Θ is x[columns], and the term at `index` is its log determinant."""

    name = "graphical lasso"
    prefers_family_certificate = True

    def __init__(self, terms: SortedTerms, index: int, columns: Array) -> None:
        self.terms = terms
        self.index = index
        self.columns = columns
        self.factor = float(terms.problem.terms[index].function.weight)
        self.constant = terms.problem.constant
        divisors = self.factor * np.bincount(columns.ravel())
        self.S = (terms.problem.cost / divisors)[columns]
        self.weights = (terms.l1_weights / divisors)[columns]
        self.lam = float(self.weights.max())
        self.weights /= self.lam or 1.0
        if terms.constraints:
            affine = terms.linear_constraints.restrict(columns)
            # The family takes an entry that is fixed at 0 as an infinite weight.
            is_fixed = (affine.lower == 0) & (affine.upper == 0)
            self.weights[is_fixed.reshape(columns.shape)] = np.inf
            lower = np.where(is_fixed, -np.inf, affine.lower)
            affine = replace(affine, lower=lower, upper=np.where(is_fixed, np.inf, affine.upper))
            self.affine = affine if affine.has_bounds or affine.rhs.size else None
        self.data_key = [self.S]
        self.penalty_key = [self.weights]

    def make_data(self) -> GaussianLikelihood:
        return GaussianLikelihood(cov=self.S)

    def make_penalty(self) -> EdgeL1:
        is_edge = ~np.eye(len(self.S), dtype=bool)
        diagonal = self.weights.diagonal()
        if (self.weights[is_edge] == 1).all() and ((diagonal == 1).all() or not diagonal.any()):
            return EdgeL1(penalize_diagonal=bool(diagonal.any()))
        return EdgeL1(self.weights)

    def make_iterate(self, model: PrecisionModel, point: Point) -> Iterate:
        x = np.empty(self.terms.problem.size)
        x[self.columns] = point.coef
        given = {} if point.dual is None else {self.index: -self.factor * point.dual.ravel()}
        return self.terms.make_iterate(x, given)


def recognize_precision(terms: SortedTerms) -> Recognition | None:
    """A log determinant, a trace and ℓ1 norms of one matrix, with bounds on its entries."""
    problem = terms.problem
    indices, cones = terms.find_others(NegativeLogDet), terms.find_others(SemidefiniteCone)
    if len(indices) != 1 or len(terms.others) != 1 + len(cones) or terms.ridges or terms.groups:
        return None
    term = problem.terms[indices[0]]
    assert isinstance(term.function, NegativeLogDet)
    selection = get_pure_selection(replace(term, tilt=None))
    if selection is None or (selection.scales != 1).any():
        return None
    side = term.function.side
    columns = selection.columns.reshape(side, side)
    is_symmetric = np.array_equal(columns, columns.T)
    if problem.size != (side * (side + 1) // 2 if is_symmetric else side**2):
        return None
    if not np.bincount(selection.columns, minlength=problem.size).all():
        return None
    for index in cones:  # The log determinant's domain implies this cone on the same matrix.
        cone = get_pure_selection(problem.terms[index])
        if cone is None or not all(map(np.array_equal, cone, selection, strict=True)):
            return None
    if terms.constraints and not (is_symmetric and terms.linear_constraints.is_consistent):
        return None
    recognition = PrecisionRecognition(terms, indices[0], columns)
    # Where all the data are symmetric, a matrix that need not be has a symmetric minimiser.
    matrices = [] if is_symmetric else [recognition.S, recognition.weights]
    return recognition if all(are_close(each, each.T) for each in matrices) else None
