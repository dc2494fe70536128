"""The classical standard errors of an unpenalised fit, from the inverse of its Hessian."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.hessian import LIKELIHOOD_LOSSES, Hessian
from hdcvx.families.regression.models import RegressionModel, has_sparsity
from hdcvx.losses.offset import split_offset
from hdcvx.operators.observations import check_node_count


class StdErrors(NamedTuple):
    """inf for a parameter that is not identifiable."""

    coef: Array
    intercept: float


def compute_std_errors(model: RegressionModel, coef: Array) -> StdErrors:
    """Integer sample weights count as rows, except under the squared loss."""
    data = model.data
    is_free = has_sparsity(model) and not model.penalty.fixed_zero_indices.size
    if not (model.lam == 0 and model.custom is None and is_free):
        raise ValueError(
            "std_error needs an unpenalised, unconstrained fit; pass lam=0, or use debiased_lasso"
        )
    if type(split_offset(data.loss)[0]) not in LIKELIHOOD_LOSSES.values():
        raise ValueError(f"std_error needs loss to be one of {list(LIKELIHOOD_LOSSES)}")
    check_node_count(len(coef), "X")
    hessian = Hessian(data, coef)
    root, identifiable_mask = hessian.invert()
    row_count = np.count_nonzero(data.weights)
    if hessian.is_constant:
        residual_df = row_count - root.shape[1] - data.intercept
        if residual_df < 1:
            raise ValueError("std_error is undefined: no rows are left to estimate the noise")
        variance = hessian.residuals**2 @ data.weights / residual_df
    else:
        variance = 1 / (data.weight_total if data.has_integer_weights else row_count)
    root = root * math.sqrt(variance) / hessian.scales[:, None]
    std_errors = np.where(identifiable_mask, np.linalg.norm(root, axis=1), math.inf)
    if not data.intercept:
        return StdErrors(std_errors, 0.0)
    design = data.design
    weights = hessian.curvatures * data.weights
    means = design.offsets + design.means + design.apply_adjoint(weights) / weights.sum()
    intercept = math.sqrt(variance / weights.sum() + np.sum((means @ root) ** 2))
    return StdErrors(std_errors, intercept if identifiable_mask.all() else math.inf)
