"""Reading a response, its weights and its loss into a data term."""

import math

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import encode_binary
from hdcvx._utils.types import MatrixLike
from hdcvx.families.fused.tuning import replace_values
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.losses.scaled import scale_regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.signal_loss import SignalLoss
from hdcvx.losses.squared import Squared
from hdcvx.losses.summed_squares import SummedSquares


def _encode_response(y: MatrixLike) -> Array:
    """Proportions as they are, and any other two labels as 0 and 1."""
    values = np.asarray(y)
    is_numeric = values.dtype.kind in "fiub" and not np.ma.is_masked(y)
    if is_numeric and not ((values < 0) | (values > 1)).any():
        return values
    return encode_binary(y)[0]


def read_signal(y: MatrixLike, loss: Loss) -> Signal:
    """y with its labels; a single column is a vector."""
    data = Signal(_encode_response(y) if loss.binary else y)
    if loss.binary:
        data.index = inputs.get_row_labels(y)
        data.columns = inputs.get_column_labels(y)
    return replace_values(data, data.y[:, 0]) if data.shape[1:] == (1,) else data


def _read_weights(sample_weight: MatrixLike | None, signal: Signal, multivariate: bool) -> Array:
    """A weight for each entry of y; it may be missing where y is."""
    if sample_weight is None:
        return np.ones(signal.shape)
    aligned = inputs.align_rows(sample_weight, "sample_weight", signal.index, "y")
    if signal.columns is not None and inputs.get_column_labels(aligned) is not None:
        aligned = inputs.match_columns(aligned, "sample_weight", signal.columns)
    if np.ndim(aligned) == 0:
        return np.full(signal.shape, inputs.as_number(aligned, "sample_weight"))
    weights = inputs.as_array(aligned, "sample_weight", (1, 2, 3, 4), missing=True)
    if multivariate and weights.shape == signal.shape[:-1]:
        weights = np.broadcast_to(weights[..., None], signal.shape)
    elif weights.shape not in (signal.shape, (*signal.shape, 1)):
        raise ValueError(
            f"sample_weight has shape {weights.shape} but y has shape {signal.shape}; "
            "pass one weight for each observation"
        )
    weights = np.where(np.isnan(signal.y), 0.0, weights.reshape(signal.shape))
    flat = inputs.as_weights(
        weights.ravel(), "sample_weight", math.prod(signal.shape), "entry of y"
    )
    return flat.reshape(signal.shape)


def make_signal_data(
    signal: Signal,
    loss: Loss,
    sample_weight: MatrixLike | None,
    nodes: Array | None = None,
    *,
    multivariate: bool = False,
    isotropic: bool = False,
) -> Signal | SignalLoss:
    """A `Signal`, which has the exact solvers, wherever the arguments reduce to one."""
    is_plain = type(loss) is Squared and nodes is None and not (multivariate or isotropic)
    if is_plain and sample_weight is None:
        return signal
    weights = _read_weights(sample_weight, signal, multivariate)
    if is_plain and weights.any() and np.isin(weights, (0, 1)).all():
        return replace_values(signal, np.where(weights > 0, signal.y, np.nan))
    return SignalLoss(signal, loss, weights, nodes, multivariate)


def make_regression(
    X: MatrixLike, y: MatrixLike, loss: Loss, sample_weight: MatrixLike | None, intercept: bool
) -> Regression:
    """The weighted sum of the losses. Rows whose response is missing drop out of it."""
    labels = inputs.get_row_labels(X)
    y = inputs.align_rows(y, "y", labels)
    response: Array = inputs.as_vector(_encode_response(y) if loss.binary else y, "y", missing=True)
    observed = ~np.isnan(response)
    if not observed.any():
        raise ValueError("y is all missing (NaN); pass at least one observed value")
    weights = None
    if sample_weight is not None:
        signal = Signal(response)
        signal.index = inputs.get_row_labels(y) if labels is None else labels
        weights = _read_weights(sample_weight, signal, False)
    if not observed.all():
        if labels is not None and hasattr(X, "iloc") and len(labels) == observed.size:
            X = X.iloc[observed]
            y = np.ravel(y)[observed] if loss.binary else response[observed]
            weights = None if weights is None else weights[observed]
        else:
            values = np.ravel(y) if loss.binary else response
            y = np.where(observed, values, values[observed][0])
            weights = observed if weights is None else weights
    if type(loss) is Squared:
        return SummedSquares(X, y, intercept=intercept, sample_weight=weights)
    regression = Regression(X, y, loss, intercept=intercept, sample_weight=weights)
    return scale_regression(regression, regression.weight_total)
