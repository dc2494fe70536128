"""The gradients of a regression's Lagrangian, shared by its solvers and its certificate."""

import copy

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.models import RegressionModel
from hdcvx.losses.regression import Regression
from hdcvx.penalties.sparsity import Sparsity


def get_negative_gradients(
    model: RegressionModel, duals: Array, multipliers: Array | None
) -> Array:
    """Minus the gradient in b of the loss and the constraint rows, for one fit in each row."""
    return subtract_constraint_gradients(
        model, get_loss_negative_gradients(model.data, duals), multipliers
    )


def get_loss_negative_gradients(data: Regression, duals: Array) -> Array:
    """−Xᵀ(weights∘duals): the one full pass over X that a check needs."""
    if duals.size == data.y.size and np.array_equal(duals.ravel(), -data.y):
        return data.design.correlations.reshape(*duals.shape[:-1], -1).copy()
    return data.design.apply_adjoint(duals * -data.weights)


def subtract_constraint_gradients(
    model: RegressionModel, negative_gradients: Array, multipliers: Array | None
) -> Array:
    """Subtract, in place, the constraint rows times their multipliers."""
    if multipliers is not None and model.affine is not None:
        negative_gradients -= multipliers @ model.affine.rows
    return negative_gradients


class DualBlock:
    """Dual points, with the pass over X that both a solver's check and the certificate need.

    The pass is made here, from the data, so a solver that supplies one cannot misreport it.
    """

    def __init__(self, data: Regression, duals: Array) -> None:
        self.data = data
        self.duals = duals
        self.negative_gradients = get_loss_negative_gradients(data, duals)

    def take_first(self, count: int) -> DualBlock:
        """The first `count` of them."""
        block = copy.copy(self)
        block.duals = self.duals[:count]
        block.negative_gradients = self.negative_gradients[:count]
        return block


def absorb_bounds(
    model: RegressionModel, coefs: Array, negative_gradients: Array, lams: Array
) -> Array:
    """Remove, in place, the part of each gradient that an active bound's multiplier absorbs."""
    penalty = model.penalty
    affine = model.affine
    if affine is not None and affine.has_bounds:
        subgradient = np.zeros(1)
        if isinstance(penalty, Sparsity):
            subgradient = lams[:, None] * penalty.subgradient(coefs)
        np.minimum(
            negative_gradients, subgradient, out=negative_gradients, where=coefs == affine.upper
        )
        np.maximum(
            negative_gradients, subgradient, out=negative_gradients, where=coefs == affine.lower
        )
    if isinstance(penalty, Sparsity) and penalty.fixed_zero_indices.size:
        negative_gradients[:, penalty.fixed_zero_indices] = 0.0
    return negative_gradients
