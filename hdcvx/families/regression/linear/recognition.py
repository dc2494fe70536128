"""Recognising the Dantzig selector and basis pursuit in a composite problem."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.families.regression.predictor import Predictor, read_predictor
from hdcvx.losses.residual_constraints import Equations, ResidualConstraints
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.constrained_l1 import ConstrainedL1
from hdcvx.solvers.linear_constraints import get_row_signs
from hdcvx.solvers.patterns import SortedTerms


class _ResidualBounds(ResidualConstraints):
    """|y − Xb| ≤ λ·`slack` in each row."""

    condition = "|y − Xb| ≤ λ·slack"
    apply_to_residual = Equations.apply_to_residual
    apply_adjoint = Equations.apply_adjoint
    get_constraint_rows = Equations.get_constraint_rows
    row_scales = Equations.row_scales

    def __init__(self, X: MatrixLike, y: Array, slack: Array) -> None:
        super().__init__(X, y, intercept=False)
        self.slack = slack

    def get_slack(self, lam: float) -> Array:
        return lam * self.slack


class ResidualConstraintsRecognition(Recognition):
    """The least weighted ℓ1 norm subject to |target − Ax| ≤ slack, where A is the predictor's."""

    def __init__(
        self, terms: SortedTerms, predictor: Predictor, target: Array, slack: Array
    ) -> None:
        self.terms = terms
        self.predictor = predictor
        self.columns = predictor.columns
        self.factor = float(terms.l1_weights.max())
        self.constant = terms.problem.constant
        self.weights = terms.l1_weights / self.factor
        self.y = target / predictor.row_scales
        slack = slack / np.abs(predictor.row_scales)
        self.lam = float(slack.max())
        self.slack = slack / (self.lam or 1.0)
        self.name = "Dantzig selector" if self.lam else "basis pursuit"
        self.data_key = [self.y, self.slack, self.weights, *predictor.get_key()]

    def make_data(self) -> ResidualConstraints:
        X = self.predictor.make_design()
        data = (
            _ResidualBounds(X, self.y, self.slack)
            if self.lam
            else Equations(X, self.y, intercept=False)
        )
        data.coef_weights = self.weights
        return data

    def make_penalty(self) -> ConstrainedL1:
        return ConstrainedL1()

    def make_iterate(self, model: Model, point: Point) -> Iterate:
        assert point.dual is not None
        dual = -self.factor * point.dual / self.predictor.row_scales
        indices = self.terms.constraints
        duals = [dual] if len(indices) == 1 else [np.maximum(dual, 0.0), np.maximum(-dual, 0.0)]
        return self.terms.make_iterate(point.coef, dict(zip(indices, duals, strict=True)))


def _are_opposite(first: AffineMap, second: AffineMap) -> bool:
    """Whether the linear parts cancel exactly on a random vector, as they do for |z| ≤ slack."""
    probe = np.random.default_rng(0).uniform(1.0, 2.0, first.column_count)
    return np.array_equal(first.apply(probe), -second.apply(probe))


def recognize_residual_constraints(terms: SortedTerms) -> Recognition | None:
    """An ℓ1 norm of every entry, with equations or with one two-sided bound."""
    problem = terms.problem
    if terms.others or terms.ridges or terms.groups or not 0 < len(terms.constraints) <= 2:
        return None
    if problem.linear.any() or not terms.l1_weights.all():
        return None
    constraints = [problem.terms[index] for index in terms.constraints]
    if any((get_row_signs(term) != len(constraints) - 1).any() for term in constraints):
        return None
    first, last = constraints[0].argument, constraints[-1].argument
    target, slack = -first.offset, np.zeros(first.row_count)
    if len(constraints) == 2:
        if not _are_opposite(first, last):
            return None
        target, slack = (last.offset - first.offset) / 2, -(last.offset + first.offset) / 2
    predictor = read_predictor(first, np.zeros(problem.size, dtype=bool))
    if predictor is None or slack.min() < 0:
        return None
    if len(constraints) == 2 and not slack.any():
        return None
    return ResidualConstraintsRecognition(terms, predictor, target, slack)
