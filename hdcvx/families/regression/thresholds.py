"""Thresholding: the lasso and the best subset under an orthogonal design."""

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array

__all__ = ["hard_threshold", "soft_threshold"]


def soft_threshold(y: ArrayLike, t: ArrayLike) -> Array:
    """Minimise ½‖y − θ‖² + t‖θ‖₁: move each entry towards zero by t.

    Args:
        y: An array of any shape. NaN stays NaN.
        t: A threshold ≥ 0, or one for each entry.

    Returns:
        θ, in the shape of `y`.

    Raises:
        ValueError: If `t` is negative or does not broadcast to the shape of `y`.

    Example:
        >>> import hdcvx as hd
        >>> hd.soft_threshold([-3.0, 0.5, 2.0], 1.0).tolist()
        [-2.0, 0.0, 1.0]
    """
    y, t = _validate_inputs(y, t)
    return y - np.clip(y, -t, t)


def hard_threshold(y: ArrayLike, t: ArrayLike) -> Array:
    """Minimise ‖y − θ‖² + t²‖θ‖₀: zero the entries with |y| ≤ t.

    Args:
        y: An array of any shape. NaN stays NaN.
        t: A threshold ≥ 0, or one for each entry.

    Returns:
        θ, in the shape of `y`.

    Raises:
        ValueError: If `t` is negative or does not broadcast to the shape of `y`.

    Example:
        >>> import hdcvx as hd
        >>> hd.hard_threshold([-3.0, 0.5, 2.0], 1.0).tolist()
        [-3.0, 0.0, 2.0]
    """
    y, t = _validate_inputs(y, t)
    return np.where(np.abs(y) <= t, 0.0, y)


def _validate_inputs(y: ArrayLike, t: ArrayLike) -> tuple[Array, Array]:
    y = inputs.as_array(y, "y", missing=True)
    t = inputs.as_array(t, "t", check_finite=False)
    if not (t >= 0).all():
        raise ValueError(f"t holds {t.min():g}; pass thresholds ≥ 0")
    try:
        return y, np.broadcast_to(t, y.shape)
    except ValueError:
        raise ValueError(
            f"t has shape {t.shape} but y has {y.shape}; pass one number, or one for each entry"
        ) from None
