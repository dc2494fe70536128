"""Recognising the lasso and its relatives in a composite problem."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.recognition import Recognition, are_close
from hdcvx.families.regression.models import RegressionModel
from hdcvx.families.regression.predictor import LossReading, read_loss
from hdcvx.functions.base import Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import L1, ElasticNet
from hdcvx.solvers.patterns import SortedTerms


class _PenaltyReading(NamedTuple):
    """The penalties as `size` times the one that `make` returns, which `key` determines."""

    name: str
    size: float
    key: list[Array]
    make: Callable[[], Penalty]


class _SizedGroupNorms(GroupNorms):
    """`GroupNorms` with any factor for each group, given for each of its columns."""

    def __init__(self, groups: Array, l1_ratio: float, weights: Array, sizes: Array) -> None:
        super().__init__(groups, l1_ratio, weights)
        self._column_sizes = sizes

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        super()._set_factors(data, weights, scales)
        self.sizes[self.codes] = self._column_sizes


def _read_elastic_net(l1: Array, ridge: Array) -> _PenaltyReading | None:
    total = l1 + ridge
    size = float(total.max())
    weights = total / (size or 1.0)
    given = None if (weights == 1).all() else weights
    if not ridge.any():
        return _PenaltyReading("lasso", size, [weights], lambda: L1(given))
    ratio = float(l1[total.argmax()]) / size
    if not are_close(l1 * ridge[total.argmax()], ridge * l1[total.argmax()]) or ratio > 1 - 1e-6:
        return None
    name = "elastic net" if ratio else "ridge"
    return _PenaltyReading(name, size, [weights, np.array(ratio)], lambda: ElasticNet(ratio, given))


def _read_groups(terms: SortedTerms, columns: Array) -> _PenaltyReading | None:
    count = terms.problem.size
    labels = -1 - np.arange(count)
    factors = np.zeros(count)
    row_count = 0
    for term in map(terms.problem.terms.__getitem__, terms.groups):
        function, matrix = term.function, term.argument.matrix
        assert isinstance(function, GroupNorm)
        labels[matrix.indices] = row_count + function.groups.labels
        factors[matrix.indices] = function.groups.expand(function.weight) * np.abs(matrix.data)
        row_count += function.size
    if np.count_nonzero(factors) != row_count:  # The groups overlap.
        return None
    labels, factors, l1 = labels[columns], factors[columns], terms.l1_weights[columns]
    is_grouped = labels >= 0
    ratio = 0.5 if l1[is_grouped].any() else 0.0
    weights = np.where(is_grouped, l1 / ratio if ratio else factors, l1)
    if not weights[is_grouped].all():
        return None
    sizes = np.where(is_grouped, factors / np.where(is_grouped, weights, 1.0), 1 - ratio)
    sizes[weights == 0] = 0.0
    group_sizes = np.empty(row_count)
    group_sizes[labels[is_grouped]] = sizes[is_grouped]
    if not are_close(group_sizes[labels[is_grouped]], sizes[is_grouped]):
        return None
    size = float(weights.max())
    weights = weights / size
    return _PenaltyReading(
        "sparse group lasso" if ratio else "group lasso",
        size,
        [labels, np.array(ratio), weights, sizes],
        lambda: _SizedGroupNorms(labels, ratio, weights, sizes),
    )


class RegressionRecognition(Recognition):
    """A loss of a linear predictor with a penalty that selects columns."""

    def __init__(self, terms: SortedTerms, loss: LossReading, penalty: _PenaltyReading) -> None:
        self.terms = terms
        self.loss = loss
        self.make_penalty = penalty.make  # type: ignore[method-assign]
        self.name = f"{penalty.name} with the {loss.name} loss"
        self.factor = loss.factor
        self.constant = terms.problem.constant + loss.constant
        self.lam = penalty.size / loss.factor
        self.columns = loss.predictor.columns
        self.affine = terms.linear_constraints.restrict(self.columns) if terms.constraints else None
        self.data_key = loss.get_key()
        self.penalty_key = penalty.key

    def make_data(self) -> Regression:
        loss = self.loss
        return Regression(
            loss.predictor.make_design(),
            loss.y,
            loss.loss,
            intercept=loss.predictor.intercept is not None,
            sample_weight=loss.weights if np.ptp(loss.weights) else None,
        )

    def make_iterate(self, model: RegressionModel, point: Point) -> Iterate:
        data, predictor = model.data, self.loss.predictor
        x = predictor.make_x(point.coef, data.best_intercept(point.coef))
        (index,) = self.terms.others
        term = self.terms.problem.terms[index]
        given = {}
        if not term.function.is_smooth:
            dual = point.dual
            if dual is None or np.isnan(dual).any():
                z = term.argument.evaluate(x)
                step = 1e-8 * (np.abs(z).max() or 1.0) / self.factor
                given[index] = (z - term.function.prox(z, step)) / step
            else:
                given[index] = self.factor * data.weights * dual / predictor.row_scales
                if (tilt := _move_cost_to_tilt(self.terms, term)) is not None:
                    given[index] -= tilt
        multipliers = None if point.multipliers is None else self.factor * point.multipliers
        return self.terms.make_iterate(x, given, multipliers)


def _move_cost_to_tilt(terms: SortedTerms, term: Term) -> Array | None:
    """The term's tilt, with the linear cost if that is a multiple of the term's slopes.

    That is how a pinball loss is written with an absolute value.
    """
    linear = terms.problem.linear
    if term.tilt is not None or not linear.any() or not isinstance(term.function, PiecewiseLinear):
        return term.tilt
    slopes = term.function.upper - term.function.lower
    gradient = term.argument.apply_adjoint(slopes)
    if not (term.function.is_finite and gradient.any()):
        return None
    multiple = (linear @ gradient) / (gradient @ gradient)
    tolerances = 1e-14 * np.linalg.norm(slopes) * term.argument.column_norms
    return multiple * slopes if (np.abs(linear - multiple * gradient) <= tolerances).all() else None


def find_free_entries(terms: SortedTerms) -> Array:
    """The entries of x that no penalty or constraint involves."""
    is_free = np.ones(terms.problem.size, dtype=bool)
    for index in [*terms.l1, *terms.ridges, *terms.groups, *terms.constraints]:
        argument = terms.problem.terms[index].argument
        is_free[argument.matrix.indices] = False
        for product in argument.products:
            is_free[product.inputs.indices] = False
    return is_free


def _is_generic_solver_faster(
    terms: SortedTerms, loss: LossReading, penalty: _PenaltyReading
) -> bool:
    if loss.name == "quantile":  # The simplex method takes neither of these.
        return bool(terms.ridges or terms.constraints)
    # With no penalty and fewer rows than columns, the multipliers converge slowly.
    has_rows = bool(terms.constraints) and terms.linear_constraints.affine.rhs.size > 0
    return has_rows and not penalty.size and len(loss.y) < terms.problem.size


def recognize_regression(terms: SortedTerms) -> Recognition | None:
    """One loss, with ℓ1, ridge or group penalties, and linear constraints."""
    if len(terms.others) != 1 or (terms.groups and terms.ridges):
        return None
    term = terms.problem.terms[terms.others[0]]
    matrix = term.argument.matrix
    if not term.argument.products and matrix.nnz <= min(matrix.shape):
        return None  # A signal observed directly, for which a working set of columns is slow.
    constant = 0.0
    if terms.problem.linear.any():
        if term.tilt is not None or (tilt := _move_cost_to_tilt(terms, term)) is None:
            return None
        term = replace(term, tilt=tilt)
        constant = -float(tilt @ term.argument.offset)
    if (loss := read_loss(term, find_free_entries(terms))) is None:
        return None
    columns = loss.predictor.columns
    if terms.groups:
        penalty = _read_groups(terms, columns)
    else:
        penalty = _read_elastic_net(terms.l1_weights[columns], terms.ridge_weights[columns])
    if penalty is None or (terms.constraints and not terms.linear_constraints.is_consistent):
        return None
    if _is_generic_solver_faster(terms, loss, penalty):
        return None
    return RegressionRecognition(terms, loss._replace(constant=loss.constant + constant), penalty)
