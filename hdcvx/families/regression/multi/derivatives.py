"""The gradient and the explicit Hessian of a loss with several outputs."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.multi_regression import MultiRegression


class Evaluation(NamedTuple):
    """The loss at B and its best centred intercepts. The gradient is flattened in C order."""

    loss: float
    intercepts: Array
    negative_gradient: Array
    mean: Array


def evaluate_loss(data: MultiRegression, coef: Array, start: Array | None = None) -> Evaluation:
    """`start` is an estimate of the centred intercepts."""
    eta, intercepts = data.get_predictors(coef[None], None if start is None else start[None])
    mean = data.loss.mean(eta[0])
    gradient = data.design.apply_adjoint((data.y - mean) * data.weights)
    loss = float(data.loss.value(eta[0], data.y) @ data.weights)
    return Evaluation(loss, intercepts[0], gradient.T.ravel(), mean)


def compute_hessian(data: MultiRegression, rows: Array, outputs: Array, mean: Array) -> Array:
    """For entries with the columns in `rows` and these `outputs`, and then the free intercepts."""
    if data.intercept:
        extra = np.arange(int(data.is_multinomial), data.shape[1])
        rows = np.vstack([rows, np.ones((len(extra), rows.shape[1]))])
        outputs = np.append(outputs, extra)
    rows = rows * np.sqrt(data.weights)
    scaled = rows * mean[outputs] if data.is_multinomial else rows
    hessian = (scaled @ rows.T) * (outputs[:, None] == outputs)
    if data.is_multinomial:
        hessian -= scaled @ scaled.T
    return hessian
