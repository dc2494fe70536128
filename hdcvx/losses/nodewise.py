"""Data fits that regress each column of a table on all the others."""

import copy
import functools
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.losses.base import DataFit
from hdcvx.losses.logistic import Logistic
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.operators.observations import Correlation, Missing, Observations
from hdcvx.operators.survey import read_observations


class NodeFit(NamedTuple):
    """One node's loss, and the intercept of its centred regression."""

    loss: float
    centered_intercept: float


class Nodewise(DataFit):
    """The sum over nodes j of a regression whose coefficients are `factor` times row j.

    `rule` says how a fit turns the two regressions of a pair into an edge.
    """

    loss: Loss
    factor = 1.0

    def __init__(self, table: Observations, rule: str) -> None:
        if rule not in ("and", "or"):
            raise ValueError(f"rule is {rule!r}; pass 'and' or 'or'")
        self.rule = rule
        self.intercept = table.center
        self.table = table
        self.labels = self.table.labels
        self.index = self.table.index
        self.shape = (self.table.p, self.table.p)

    @property
    def size(self) -> int:
        return self.table.design.shape[0] * self.table.p**2

    @property
    def varying(self) -> list[int]:
        """The nodes that are not constant; an intercept fits each of the others perfectly."""
        return np.flatnonzero(self.table.design.norms).tolist()

    def take_rows(self, rows: Array) -> Self:
        """The same term on some observations, centred again."""
        subset = copy.copy(self)
        subset.__dict__.pop("_template_regression", None)
        subset.table = self.table.take_rows(rows)
        subset.index = None
        return subset

    def get_response(self, node: int) -> Array:
        """A column as the loss takes it: centred, or coded 0 and 1."""
        column = self.table.design.get_columns(np.array([node]))[0]
        return 1.0 * (column + self.table.means[node] > 0) if self.loss.binary else column

    @functools.cached_property
    def _template_regression(self) -> Regression:
        y = self.get_response((self.varying or [0])[0])
        if self.loss.binary and y.min() == y.max():  # A fold's constant column has one class.
            y[0] = 1 - y[0]
        return Regression(self.table.design.matrix, y, self.loss, intercept=self.intercept)

    def get_node_regression(self, node: int) -> Regression:
        """One node's term, on all the columns, its own too. The nodes share one design."""
        term = copy.copy(self._template_regression)
        term.y = self.get_response(node)
        if not self.loss.binary:  # The gradient at zero is read from the design's cached Xᵀy/n.
            term.design = copy.copy(term.design)
            term.design.correlations = self.table.gram[node]
        return term

    def fit_node(self, coef: Array, node: int) -> NodeFit:
        """The regression of `node` at its row of `coef`, with the best intercept."""
        eta = self.table.design.apply(self.factor * coef[node][None])
        y = self.get_response(node)
        weights = np.full(len(y), 1 / len(y))
        centered_intercept = 0.0
        if self.loss.binary and self.intercept:
            if y.min() == y.max():
                return NodeFit(0.0, np.inf if y[0] else -np.inf)
            centered_intercept = float(self.loss.best_intercept(eta, y, weights)[0])
        return NodeFit(
            float(self.loss.total(eta + centered_intercept, y, weights)[0]), centered_intercept
        )

    def compute_node_losses(self, coef: Array) -> Array:
        """Each node's loss, at its best intercept."""
        return np.array([self.fit_node(coef, node).loss for node in range(len(coef))])

    def value(self, coef: Array) -> float:
        return float(self.compute_node_losses(coef).sum())

    def get_intercepts(self, coef: Array) -> Array:
        """Each node's best intercept, on the scale of `coef`."""
        centered_intercepts = self.table.means
        if self.loss.binary:
            fits = [self.fit_node(coef, node) for node in range(len(coef))]
            centered_intercepts = np.array([fit.centered_intercept for fit in fits]) / self.factor
        return centered_intercepts - coef @ self.table.means


class NodewiseLeastSquares(Nodewise):
    """Σ_j (1/2n)‖x_j − b0_j − Σ_k B_jk x_k‖².

    Args:
        X: The observations, of shape (n, p).
        rule: "and" or "or": whether an edge needs both regressions of a pair, or either.
        intercept: Whether to fit an unpenalised intercept.
        correlation: As for `GaussianLikelihood`; the squares are then computed from its S.
        missing: As for `GaussianLikelihood`.

    Raises:
        ValueError: If `rule` is unknown, or `X` has an entry that is not finite.
        MemoryError: If there are more than 15,000 columns.
    """

    loss = Squared()
    symbol = "B"
    formula = "Σ_j (1/2n)‖x_j − b0_j − X B_j‖²"

    def __init__(
        self,
        X: MatrixLike,
        *,
        rule: str = "and",
        intercept: bool = True,
        correlation: Correlation = "pearson",
        missing: Missing = "error",
    ) -> None:
        super().__init__(read_observations(X, correlation, missing, center=bool(intercept)), rule)

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        root = np.linalg.qr(self.table.design.centred(), mode="r")
        return cp.sum_squares(root - root @ coef.T) / (2 * self.table.design.shape[0])


class Pseudolikelihood(Nodewise):
    """Minus the mean log of each spin's probability given the others, summed over the spins.

    Args:
        X: Spins of shape (n, p), coded as ±1, 0/1 or booleans.
        rule: "and" or "or": whether an edge needs both regressions of a pair, or either.
        intercept: Whether to fit an unpenalised intercept.

    Raises:
        ValueError: If a column is not binary, or is constant when there is no intercept.
        MemoryError: If there are more than 15,000 columns.
    """

    loss = Logistic()
    factor = 2.0
    symbol = "θ"
    formula = "Σ_j (1/n) Σ log(1 + exp(−2 x_j (h_j + X θ_j)))"

    def __init__(self, X: MatrixLike, *, rule: str = "and", intercept: bool = True) -> None:
        super().__init__(Observations(X, center=bool(intercept), spins=True), rule)
        if not intercept:
            constant = np.flatnonzero(np.ptp(self.table.design.matrix, axis=0) == 0)
            if constant.size:
                name = (self.labels or range(self.table.p))[constant[0]]
                raise ValueError(
                    f"column {name!r} of X is constant; drop it, or keep the intercept"
                )

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        terms = [self.get_node_regression(j).cvxpy(self.factor * coef[j]) for j in self.varying]
        return sum(terms, 0 * cp.sum(coef))
