"""The arithmetic of an interior-point step in second-order cones, under Nesterov–Todd scaling.

A vector holds every cone's first entry, and then the other entries: those of cone g are at the
indices from `bounds[g]` to `bounds[g + 1]`. The scaling matrix W is η times the hyperbolic rotation
that takes (1, 0) to w, and the scaled point is W·y = W⁻¹·s.
"""

import math

import numpy as np

from hdcvx._utils.jit import kernel


@kernel
def compute_scaling(
    bounds: np.ndarray, s: np.ndarray, y: np.ndarray, w: np.ndarray, scaled: np.ndarray,
    etas: np.ndarray, determinants: np.ndarray,
) -> None:  # fmt: skip
    """Fill `w`, `etas`, the `scaled` point and its `determinants`."""
    for g in range(etas.size):
        s_square = 0.0
        y_square = 0.0
        product = s[g] * y[g]
        for i in range(bounds[g], bounds[g + 1]):
            s_square += s[i] * s[i]
            y_square += y[i] * y[i]
            product += s[i] * y[i]
        s_norm = math.sqrt(s_square)
        y_norm = math.sqrt(y_square)
        s_root = math.sqrt(max(s[g] - s_norm, 1e-16 * s[g]) * (s[g] + s_norm))
        y_root = math.sqrt(max(y[g] - y_norm, 1e-16 * y[g]) * (y[g] + y_norm))
        determinants[g] = s_root * y_root
        etas[g] = math.sqrt(s_root / y_root)
        gamma = math.sqrt((1 + max(product / determinants[g], 1.0)) / 2)
        s_head = s[g] / s_root
        y_head = y[g] / y_root
        root = math.sqrt(determinants[g])
        w[g] = (s_head + y_head) / (2 * gamma)
        scaled[g] = root * gamma
        s_factor = 1 / (2 * gamma * s_root)
        y_factor = 1 / (2 * gamma * y_root)
        common = 2 * gamma * root / (s_head + y_head + 2 * gamma)
        s_share = common * (gamma + y_head) * s_factor
        y_share = common * (gamma + s_head) * y_factor
        for i in range(bounds[g], bounds[g + 1]):
            w[i] = s_factor * s[i] - y_factor * y[i]
            scaled[i] = s_share * s[i] + y_share * y[i]


@kernel
def compute_correction(
    bounds: np.ndarray, w: np.ndarray, scaled: np.ndarray, etas: np.ndarray,
    determinants: np.ndarray, ds: np.ndarray, dy: np.ndarray, target: float, result: np.ndarray,
) -> None:  # fmt: skip
    """Fill `result` with W·q, where scaled ∘ q = target·(1, 0) − (W⁻¹·ds) ∘ (W·dy)."""
    for g in range(etas.size):
        w_ds = 0.0
        w_dy = 0.0
        head = target - ds[g] * dy[g]
        for i in range(bounds[g], bounds[g + 1]):
            w_ds += w[i] * ds[i]
            w_dy += w[i] * dy[i]
            head -= ds[i] * dy[i]
        ds_head = w[g] * ds[g] - w_ds
        dy_head = w[g] * dy[g] + w_dy
        inverse = 1 / (1 + w[g])
        along_w = ds_head * (dy[g] + w_dy * inverse) + dy_head * (w_ds * inverse - ds[g])
        scaled_tail = 0.0
        w_tail = 0.0
        w_scaled = 0.0
        for i in range(bounds[g], bounds[g + 1]):
            result[i] = -(ds_head * dy[i] + dy_head * ds[i] + along_w * w[i])
            scaled_tail += scaled[i] * result[i]
            w_tail += w[i] * result[i]
            w_scaled += w[i] * scaled[i]
        q_head = (scaled[g] * head - scaled_tail) / determinants[g]
        w_q = (w_tail - q_head * w_scaled) / scaled[g]
        result[g] = etas[g] * (w[g] * q_head + w_q)
        factor = etas[g] / scaled[g]
        along_w = etas[g] * (q_head + w_q * inverse)
        for i in range(bounds[g], bounds[g + 1]):
            result[i] = factor * (result[i] - q_head * scaled[i]) + along_w * w[i]


@kernel
def get_longest_step(bounds: np.ndarray, v: np.ndarray, dv: np.ndarray) -> float:
    """The step along `dv` at which `v` leaves a cone, which may be inf."""
    rate = 0.0
    for g in range(bounds.size - 1):
        square = 0.0
        linear = v[g] * dv[g]
        quadratic = dv[g] * dv[g]
        for i in range(bounds[g], bounds[g + 1]):
            square += v[i] * v[i]
            linear -= v[i] * dv[i]
            quadratic -= dv[i] * dv[i]
        norm = math.sqrt(square)
        constant = max(v[g] - norm, 1e-16 * v[g]) * (v[g] + norm)
        linear /= constant
        rate = max(rate, math.sqrt(max(linear * linear - quadratic / constant, 0.0)) - linear)
    return 1 / rate


@kernel
def scale_tails(bounds: np.ndarray, factors: np.ndarray, v: np.ndarray, result: np.ndarray) -> None:
    """Fill the tails of `result` with those of `v`, each times its cone's factor."""
    for g in range(factors.size):
        for i in range(bounds[g], bounds[g + 1]):
            result[i] = factors[g] * v[i]


@kernel
def multiply_tails(bounds: np.ndarray, a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
    """Fill `result` with each cone's inner product of the tails of `a` and `b`."""
    for g in range(result.size):
        total = 0.0
        for i in range(bounds[g], bounds[g + 1]):
            total += a[i] * b[i]
        result[g] = total
