"""The duality gap of several fits at once, from one product with the design."""

from typing import NamedTuple, cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, get_gap_scale
from hdcvx.core.model import Model
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.row_sparsity import RowSparsity

type SparseModel = Model[MultiRegression, RowSparsity]

MAX_BASIS_ENTRIES = 20_000_000
MAX_NEWTON_SIZE = 1_000


class Checked(NamedTuple):
    """The certificate of each fit, and its negative gradient flattened in C order."""

    certificates: list[Certificate]
    negative_gradients: Array


def get_unpenalized_columns(model: SparseModel) -> Array:
    """The indices of the unpenalised columns that are not zero once centred."""
    indices = model.penalty.by_column.unpenalized_indices
    return indices[model.data.design.norms[indices] > 0]


def can_certify(model: Model) -> bool:
    """Whether `certify_fits` takes the model at a positive λ."""
    if not isinstance(model.penalty, RowSparsity) or model.custom is not None:
        return False
    data = model.data
    assert isinstance(data, MultiRegression)
    size = len(get_unpenalized_columns(cast("SparseModel", model))) * (
        data.shape[1] if data.is_multinomial else 1
    )
    return size <= MAX_NEWTON_SIZE and size * len(data.weights) <= MAX_BASIS_ENTRIES


def _get_unpenalized_basis(model: SparseModel) -> Array | None:
    """Orthonormal rows that span the intercept and the unpenalised columns, if there are any."""
    if "unpenalized_basis" not in model.cache:
        data = model.data
        basis = None
        if (indices := get_unpenalized_columns(model)).size:
            columns = data.design.get_columns(indices) / data.design.norms[indices, None]
            if data.intercept:
                columns = np.vstack([np.ones(columns.shape[1]), columns])
            left, values, _ = np.linalg.svd(columns * np.sqrt(data.weights), full_matrices=False)
            mask = values > values[0] * max(columns.shape) * np.finfo(float).eps
            basis = (left[:, mask] / values[mask]).T @ columns
        model.cache["unpenalized_basis"] = basis
    return model.cache["unpenalized_basis"]


def certify_fits(
    model: SparseModel, lams: Array, coefs: Array, intercept_starts: Array | None = None
) -> Checked:
    """Check (m, p, K) coefficients, each at its positive λ.

    The dual point is the loss gradient after the unpenalised coefficients are minimised out,
    which makes it orthogonal to their columns, shrunk into the domain of the penalty's conjugate.
    """
    data = model.data
    loss = data.loss
    penalty = model.penalty.flat
    count = len(lams)
    eta, centered_intercepts = data.get_predictors(coefs, intercept_starts)
    dual_eta = eta
    if (basis := _get_unpenalized_basis(model)) is not None:
        shifts = [loss.fit_basis(each, data.y, data.weights, basis)[0] for each in eta]
        dual_eta = eta + np.array(shifts) @ basis
    residuals = data.y - loss.mean(dual_eta)
    weighted = residuals * data.weights
    products = data.design.apply_adjoint(weighted.reshape(-1, eta.shape[-1]))
    gradients = products.reshape(count, data.shape[1], -1).transpose(0, 2, 1).reshape(count, -1)
    gradients[:, penalty.unpenalized_indices] = 0.0
    gradients[:, penalty.fixed_zero_indices] = 0.0
    flat_coefs = coefs.reshape(count, -1)
    scales, values, gaps = penalty.fenchel_gaps(flat_coefs, gradients, lams, np.ones(count))
    gaps += np.abs(loss.compute_gap(eta, data.y - scales[:, None, None] * residuals) @ data.weights)
    if data.is_multinomial and (data.intercept or basis is not None):
        # The dual point is feasible only if Newton's method converged.
        errors = weighted.sum(axis=-1, keepdims=True) if basis is None else weighted @ basis.T
        gaps[np.abs(errors).max(axis=(1, 2)) > 1e-13 * (1 + np.abs(dual_eta).max())] = np.inf
    objectives = loss.value(eta, data.y) @ data.weights + values
    objectives[flat_coefs[:, penalty.fixed_zero_indices].any(axis=1)] = np.inf
    gap_scales = get_gap_scale(objectives, 1e9 * data.null_value if basis is not None else 0.0)
    intercepts = data.get_intercepts(coefs, centered_intercepts)
    fields = objectives.tolist(), gaps.tolist(), gap_scales.tolist(), intercepts
    return Checked(list(map(Certificate, *fields, strict=True)), gradients)


def compute_null_gradient(model: SparseModel) -> Array:
    """The negative gradient, as one row, where every penalised coefficient is zero."""
    if "null_gradient" not in model.cache:
        checked = certify_fits(model, np.ones(1), np.zeros((1, *model.data.shape)))
        model.cache["null_gradient"] = checked.negative_gradients
    return model.cache["null_gradient"]
