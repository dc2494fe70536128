"""Reading a term of a composite problem as a loss of a linear predictor."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.recognition import are_close
from hdcvx.functions.base import Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.smooth import Exponential, Softplus
from hdcvx.losses.huber import Huber
from hdcvx.losses.loss import Loss
from hdcvx.losses.quantile import Quantile
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.patterns import is_sum_of_squares

MAX_DENSIFIED_ENTRIES = 1_000_000
"""A design with sparse and dense parts is made dense up to this size, or twice its entries."""


class Predictor(NamedTuple):
    """The linear part of `argument`, as row_scales·(b0 + X @ x[columns]).

    b0 is `intercept_scale` times x[intercept], if there is one.
    """

    argument: AffineMap
    columns: Array
    row_scales: Array
    intercept: int | None
    intercept_scale: float

    def make_design(self) -> MatrixLike:
        """X. It is the user's own array where no row or column needs changing."""
        argument = self.argument
        if not argument.products:
            matrix = argument.matrix if self.intercept is None else argument.matrix[:, self.columns]
            if (self.row_scales != 1).any():
                matrix = sparse.diags_array(1 / self.row_scales) @ matrix
            return matrix.toarray() if 2 * matrix.nnz > np.prod(matrix.shape) else matrix
        scales = _get_product_scales(argument)
        inputs = argument.products[0].inputs
        sparse_count = 0 if self.intercept is None else argument.row_count
        is_plain = scales is not None and argument.matrix.nnz == sparse_count
        if is_plain and np.array_equal(inputs.indices, self.columns):
            matrix = argument.products[0].matrix
        else:
            matrix, scales = argument.to_dense()[:, self.columns], np.ones(1)
        ratios = scales / self.row_scales
        return matrix if (ratios == 1).all() else matrix * ratios[:, None]

    def get_key(self) -> list[Array]:
        """Arrays that determine X."""
        key = [self.columns, self.row_scales]
        parts = [self.argument.matrix]
        for product in self.argument.products:
            key.append(product.matrix)
            parts += [product.inputs] + ([] if product.outputs is None else [product.outputs])
        return key + [array for each in parts for array in (each.data, each.indices, each.indptr)]

    def make_x(self, coef: Array, intercept: float) -> Array:
        """The problem's x for a fit."""
        x = np.zeros(self.argument.column_count)
        x[self.columns] = coef
        if self.intercept is not None:
            x[self.intercept] = intercept / self.intercept_scale
        return x


def _get_product_scales(argument: AffineMap) -> Array | None:
    """d, if the map's one product is diag(d) @ matrix @ x[indices] with no 0 in d."""
    if len(argument.products) != 1 or (product := argument.products[0]).width != 1:
        return None
    inputs, outputs = product.inputs, product.outputs
    if (np.diff(inputs.indptr) != 1).any() or (inputs.data != inputs.data[0]).any():
        return None
    if outputs is None:
        return np.full(argument.row_count, inputs.data[0])
    rows = np.arange(product.matrix.shape[0] + 1)
    is_diagonal = np.array_equal(outputs.indptr, rows) and np.array_equal(
        outputs.indices, rows[:-1]
    )
    return outputs.data * inputs.data[0] if is_diagonal and outputs.data.all() else None


def read_predictor(argument: AffineMap, is_free: Array) -> Predictor | None:
    """The map as a predictor. Only an entry of x that `is_free` can be its intercept."""
    row_count, size = argument.row_count, argument.column_count
    if any(
        each.width != 1 or not isinstance(each.matrix, np.ndarray) for each in argument.products
    ):
        return None
    is_mostly_sparse = row_count * size > max(MAX_DENSIFIED_ENTRIES, 2 * argument.entry_count)
    if argument.products and is_mostly_sparse:
        return None
    matrix = argument.matrix
    scales = _get_product_scales(argument)
    scales = np.ones(row_count) if scales is None else scales
    is_candidate = is_free & (np.bincount(matrix.indices, minlength=size) == row_count)
    for product in argument.products:
        is_candidate[product.inputs.indices] = False
    # An intercept that the user added to a design is its first or its last free column.
    candidates = np.flatnonzero(is_candidate)
    for column in dict.fromkeys([*candidates[-1:].tolist(), *candidates[:1].tolist()]):
        values = matrix.data[matrix.indices == column]
        ratios = values / scales
        if size > 1 and are_close(np.abs(ratios), abs(ratios[0])):
            row_scales = scales * np.sign(ratios * ratios[0])
            columns = np.delete(np.arange(size), column)
            return Predictor(argument, columns, row_scales, column, float(ratios[0]))
    return Predictor(argument, np.arange(size), scales, None, 1.0)


class LossReading(NamedTuple):
    """A term as factor·(the weighted mean of loss(eta, y)) + constant, for the `predictor` eta."""

    name: str
    loss: str | Loss
    predictor: Predictor
    y: Array
    weights: Array
    factor: float
    constant: float = 0.0

    def get_key(self) -> list[Array]:
        """Arrays that determine the regression's data."""
        parameters = [getattr(self.loss, name, 0.0) for name in ("delta", "quantile")]
        kind = np.array([*map(ord, self.name), *parameters])
        return [kind, self.y, self.weights, *self.predictor.get_key()]


def _read_residual_loss(term: Term, predictor: Predictor) -> LossReading | None:
    function, scales = term.function, predictor.row_scales
    y = -term.argument.offset / scales
    if isinstance(function, PiecewiseLinear):
        tilt = 0.0 if term.tilt is None else term.tilt
        ends = scales * (function.lower + tilt), scales * (function.upper + tilt)
        weights = np.abs(ends[1] - ends[0])
        if not (function.is_finite and weights.all()):
            return None
        levels = -np.minimum(*ends) / weights
        if not (0 < levels[0] < 1 and are_close(levels, levels[0])):
            return None
        loss = Quantile(float(levels[0]))
        return LossReading("quantile", loss, predictor, y, weights, weights.sum())
    if term.tilt is not None:
        return None
    if type(function) is GroupNorm and len(function.weight) == 1:
        factor = function.weight[0] * np.linalg.norm(scales)
        return LossReading("square-root", "sqrt", predictor, y, scales**2, factor)
    if type(function) is not PiecewiseQuadratic:
        return None
    weights = function.weight * scales**2
    if is_sum_of_squares(function):
        return LossReading("squared", "squared", predictor, y, weights, weights.sum())
    deltas = function.upper / (function.weight * np.abs(scales))
    is_huber = are_close(function.lower, -function.upper) and are_close(deltas, deltas[0])
    if not (is_huber and 0 < deltas[0] < np.inf):
        return None
    return LossReading("Huber", Huber(float(deltas[0])), predictor, y, weights, weights.sum())


def _rescale_rows(predictor: Predictor, row_scales: Array) -> Predictor | None:
    """The same map with other row scales, which an intercept needs to be proportional."""
    ratios = predictor.row_scales / row_scales
    if predictor.intercept is not None and not are_close(ratios, ratios[0]):
        return None
    intercept_scale = predictor.intercept_scale * float(ratios[0])
    return predictor._replace(row_scales=row_scales, intercept_scale=intercept_scale)


def _read_logistic_loss(term: Term, predictor: Predictor) -> LossReading | None:
    weights = np.asarray(term.function.weight)
    tilt = np.zeros(len(weights)) if term.tilt is None else term.tilt
    is_flipped = tilt != 0  # softplus(z) − z is softplus(−z).
    if term.argument.offset.any() or not are_close(-tilt[is_flipped], weights[is_flipped]):
        return None
    signs = np.sign(predictor.row_scales)
    if predictor.intercept is None and np.ptp(np.where(is_flipped, -signs, signs)) == 0:
        signs[weights.argmax()] *= -1  # The labels are in X, and the family needs both classes.
    if (rescaled := _rescale_rows(predictor, signs)) is None:
        return None
    y = 1.0 * ((signs < 0) != is_flipped)
    return LossReading("logistic", "logistic", rescaled, y, weights, weights.sum())


def _read_poisson_loss(term: Term, predictor: Predictor) -> LossReading | None:
    offset = term.argument.offset
    rescaled = _rescale_rows(predictor, np.ones(len(offset)))
    if term.tilt is None or rescaled is None or np.abs(offset).max() > 100:
        return None
    weights = term.function.weight * np.exp(offset)  # An exposure acts as a sample weight.
    y = -term.tilt / weights + 0.0
    constant = float(term.tilt @ offset)
    return LossReading("Poisson", "poisson", rescaled, y, weights, weights.sum(), constant)


def read_loss(term: Term, is_free: Array) -> LossReading | None:
    """The term as a loss of the catalogue, if it is one."""
    if isinstance(term.function, PiecewiseLinear | PiecewiseQuadratic | GroupNorm):
        read = _read_residual_loss
    elif type(term.function) is Softplus:
        read = _read_logistic_loss
    elif type(term.function) is Exponential:
        read = _read_poisson_loss
    else:
        return None
    predictor = read_predictor(term.argument, is_free)
    return None if predictor is None else read(term, predictor)
