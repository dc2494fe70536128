"""Applying fitted coefficients to new rows."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.inputs.arrays import Array, as_array, as_sparse, is_sparse, require_finite
from hdcvx._utils.inputs.encoding import encode_rows, has_column_names
from hdcvx._utils.inputs.frames import get_column_labels
from hdcvx._utils.inputs.tables import match_columns
from hdcvx._utils.inputs.variables import DesignLabels
from hdcvx._utils.types import Table


def multiply_new_rows(X: Table, labels: Sequence[Hashable] | None, coef: Array) -> Array:
    """X @ `coef`, with a data frame's columns matched to `labels` and NaN for its empty rows.

    `coef` has shape (p,) or (p, K). A numeric column whose coefficients are 0 may hold NaN.
    Categorical columns are encoded as `labels` record.
    """
    unused = ~coef.reshape(len(coef), -1).any(axis=1)
    if isinstance(labels, DesignLabels) and labels.variables and has_column_names(X):
        matrix, empty = encode_rows(X, labels, unused=unused)
        products = matrix @ coef
        products[empty] = np.nan
        is_one_row = get_column_labels(X) is None and np.ndim(X[labels.variables[0].name]) == 0
        return products[0] if is_one_row else products
    is_frame = get_column_labels(X) is not None
    X = match_columns(X, "X", labels)
    matrix = X if is_sparse(X) else as_array(X, "X", (1, 2), check_finite=False)
    if matrix.shape[-1] != len(coef):
        raise ValueError(
            f"X has {matrix.shape[-1]} columns but the fit has {len(coef)}; "
            "pass the columns that it was fitted to"
        )
    if is_sparse(X):
        return as_sparse(X, "X", unused=unused) @ coef
    if np.isfinite(matrix).all():
        return matrix @ coef
    missing = np.isnan(matrix)
    empty = missing.all(axis=-1, keepdims=True) & is_frame
    filled = np.where(empty | (missing & unused), 0.0, matrix)
    require_finite(filled, "X", X)
    return filled @ coef + np.where(empty[..., 0] if coef.ndim == 1 else empty, np.nan, 0.0)
