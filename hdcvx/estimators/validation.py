"""scikit-learn's input conventions, without a second pass over large data."""

from collections.abc import Hashable
from typing import cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.encoding import encode_rows
from hdcvx._utils.inputs.variables import DesignLabels, get_variables
from hdcvx._utils.types import MatrixLike, SparseArray


def validate_features(
    estimator: BaseEstimator, X: MatrixLike, *, reset: bool, min_row_count: int = 1
) -> MatrixLike:
    """X, with its width and names recorded or compared. A data frame keeps its labels.

    The problem itself rejects NaN and inf, on the pass that copies X.
    """
    labels = inputs.get_column_labels(X)
    if reset:
        # If this fit fails, an earlier fit's coefficients must not be applied to these columns.
        for attribute in ("lam_", "coef_", "precision_", "feature_names_in_"):
            vars(estimator).pop(attribute, None)
        estimator._labels = labels
    if labels is not None:
        return (
            _record_labels(estimator, X, labels) if reset else _check_labels(estimator, X, labels)
        )
    if isinstance(X, (np.ma.MaskedArray, np.matrix)):
        # scikit-learn would drop the mask, and use the values under it.
        X = inputs.as_array(X, "X", check_finite=False)
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse=True,
        dtype="numeric",
        ensure_all_finite=False,
        ensure_min_samples=min_row_count,
    )


def validate_new_rows(estimator: BaseEstimator, X: MatrixLike) -> Array | SparseArray:
    """Rows for a fitted estimator, as a finite array."""
    check_is_fitted(estimator, "lam_")
    labels = getattr(estimator, "coef_labels_", None)
    if get_variables(labels):
        return _encode_new_rows(X, cast("DesignLabels", labels))
    X = validate_features(estimator, X, reset=False)
    return inputs.as_sparse(X, "X") if inputs.is_sparse(X) else inputs.as_array(X, "X", 2)


def _encode_new_rows(X: MatrixLike, labels: DesignLabels) -> Array | SparseArray:
    if inputs.get_column_labels(X) is None:
        raise TypeError("the estimator was fitted to categorical columns; pass X as a data frame")
    # scikit-learn's splitters slice one frame, so a training fold may lack a declared level.
    matrix, empty_mask = encode_rows(X, labels, allow_unobserved=True)
    if empty_mask.any():
        raise ValueError(f"X has only missing values (NaN) in row {empty_mask.argmax()}; drop it")
    return matrix


def _record_labels(
    estimator: BaseEstimator, X: MatrixLike, labels: tuple[Hashable, ...]
) -> MatrixLike:
    # scikit-learn's own reading of the names would add 10% to the time of a wide fit.
    estimator.n_features_in_ = len(labels)
    if set(map(type, labels)) == {str}:
        estimator.feature_names_in_ = np.fromiter(labels, object, len(labels))
    return X


def _check_labels(
    estimator: BaseEstimator, X: MatrixLike, labels: tuple[Hashable, ...]
) -> MatrixLike:
    fitted = getattr(estimator, "_labels", None)
    if fitted is None or (labels != fitted and hasattr(estimator, "feature_names_in_")):
        return validate_data(estimator, X, reset=False, skip_check_array=True)
    # scikit-learn ignores names that are not text, and would pair such columns by position.
    return inputs.match_columns(X, "X", fitted)


def drop_index[T](value: T) -> T | Array:
    """A pandas object as an array, since scikit-learn pairs rows by position."""
    return value if inputs.get_row_labels(value) is None else np.asarray(value)


def validate_response(estimator: BaseEstimator, y: MatrixLike | None) -> MatrixLike:
    """y without row labels: a vector, or a matrix if the estimator takes several responses."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None")
    if isinstance(y, np.ma.MaskedArray) or getattr(y, "ndim", None) == 1:
        return drop_index(y)
    if inputs.is_sparse(y):
        raise TypeError("y is a sparse matrix; pass y.toarray()")
    y = np.asarray(y)
    if y.ndim == 2 and get_tags(estimator).target_tags.multi_output:
        return y if y.shape[1] > 1 else y[:, 0]
    return column_or_1d(y, warn=True)
