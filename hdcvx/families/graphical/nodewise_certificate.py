"""The gap of node-wise regressions: the sum of each node's lasso gap."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.model import Model
from hdcvx.families.graphical.types import NodewiseModel
from hdcvx.families.regression.certificate import ROUNDING, certify_regression
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1

GRAM_RTOL = 1e-11
"""The largest relative rounding error at which a node's gap is taken from the Gram matrix."""


def make_node_model(model: NodewiseModel, node: int) -> Model[Regression, L1]:
    """One node's lasso; its coefficients are `model.data.factor` times the node's row."""
    penalty = L1(model.penalty.get_node_weights(node))
    return Model(model.data.get_node_regression(node), penalty, model.lam, name=model.name)


def certify_nodewise(model: NodewiseModel, point: Point) -> Certificate:
    """Certify each node from the Gram matrix or, where that is inaccurate, from the data."""
    coef = np.asarray(point.coef)
    if not math.isfinite(model.penalty.value(coef)):
        return Certificate(math.inf, math.inf)
    norms = model.data.table.design.norms
    if model.data.loss.binary:
        results = [_certify_binary_node(model, coef, j) for j in range(len(coef))]
        null_objective = len(coef) * math.log(2)
    else:
        gram_norms = np.sqrt(np.abs(model.data.table.gram.diagonal()))
        results = [_certify_on_gram(model, coef, j, gram_norms) for j in range(len(coef))]
        null_objective = float((norms**2).sum()) / 2
    objective, gap = np.sum(results, axis=0).tolist()
    return Certificate(objective, gap, get_gap_scale(objective, null_objective))


def _certify_on_gram(
    model: NodewiseModel, coef: Array, node: int, norms: Array
) -> tuple[float, float]:
    """The objective and gap of a least-squares node."""
    gram = model.data.table.gram
    lam = model.lam
    weights = model.penalty.get_node_weights(node)
    support = np.flatnonzero(coef[node])
    row = coef[node, support]
    negative_gradient = gram[node] - row @ gram[support]
    explained = row @ negative_gradient[support]
    loss = (negative_gradient[node] - explained) / 2
    penalty = lam * (weights[support] @ np.abs(row))
    residual_bound = norms[node] + norms[support] @ np.abs(row)
    loss_error = ROUNDING * residual_bound**2
    dual_norm_error = ROUNDING * residual_bound * (norms / weights).max()
    if not (loss_error <= GRAM_RTOL * (loss + penalty) and dual_norm_error <= GRAM_RTOL * lam):
        return _certify_on_data(model, coef, node)
    dual_norm = (np.abs(negative_gradient) / weights).max()
    # The array function `get_shrink_factor` would add microseconds to every node.
    shrink = lam / dual_norm if dual_norm > lam else 1.0
    gap = (1 - shrink) ** 2 * loss + max(penalty - shrink * explained, 0.0)
    return loss + penalty, gap + loss_error


def _certify_binary_node(model: NodewiseModel, coef: Array, node: int) -> tuple[float, float]:
    """The objective and gap of a logistic node."""
    data = model.data
    if data.table.design.norms[node] == 0:
        penalty = model.lam * data.factor * np.abs(coef[node]).sum()
        return penalty, penalty
    if not coef[node].any():
        # At zero the gradient is half the second moments.
        entry_lam = (np.abs(data.table.gram[node]) / model.penalty.get_node_weights(node)).max() / 2
        if entry_lam <= model.lam or entry_lam > 1.01 * model.lam + 1e-9:
            loss = data.fit_node(coef, node)[0]
            # If zero is not optimal, the lower bound is 0, since the loss is non-negative.
            return loss, loss * (ROUNDING if entry_lam <= model.lam else 1.0)
    return _certify_on_data(model, coef, node)


def _certify_on_data(model: NodewiseModel, coef: Array, node: int) -> tuple[float, float]:
    points = [Point(model.data.factor * coef[node])]
    certificate = certify_regression(make_node_model(model, node), np.array([model.lam]), points)[0]
    return certificate.objective, certificate.gap
