"""The Huber loss and the likelihoods, each in one pass over the observations.

Each loop is inlined with a constant `kind`, which leaves it free of branches.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_kernel, inline_vector_kernel, kernel, vector_kernel
from hdcvx.linalg.elementary import exp, log, log1p

LOGISTIC, POISSON, HUBER, GAMMA, TWEEDIE, NEGATIVE_BINOMIAL = range(6)
MAX_LOG_MEAN = 300.0


class LossData(NamedTuple):
    """A loss and its observations. `parameter` is its threshold, power or dispersion."""

    kind: int
    parameter: float
    y: np.ndarray
    weights: np.ndarray


@inline_vector_kernel
def _exp_clipped(x: float) -> float:
    return exp(MAX_LOG_MEAN if x > MAX_LOG_MEAN else x)


@inline_vector_kernel
def _evaluate_binomial(eta: float, successes: float, failures: float) -> tuple[float, float, float]:
    """The binomial loss at the log-odds `eta` and its derivatives, without cancellation."""
    odds = exp(-abs(eta))
    larger_probability = 1.0 / (1.0 + odds)
    trials = successes + failures
    expected_rare = trials * odds * larger_probability
    observed_rare = failures if eta > 0.0 else successes
    return (
        observed_rare * abs(eta) + trials * log1p(odds),
        observed_rare - expected_rare if eta > 0.0 else expected_rare - observed_rare,
        expected_rare * larger_probability,
    )


@inline_vector_kernel
def _evaluate_sample(
    kind: int, parameter: float, eta: float, y: float
) -> tuple[float, float, float]:
    """One observation's loss, with its first two derivatives."""
    if kind == LOGISTIC:
        return _evaluate_binomial(eta, y, 1.0 - y)
    if kind == POISSON:
        mean = _exp_clipped(eta)
        return mean - y * eta, mean - y, mean
    if kind == GAMMA:
        ratio = y * _exp_clipped(-eta)
        return ratio + eta, 1.0 - ratio, ratio
    if kind == TWEEDIE:
        a = parameter - 1.0
        b = 2.0 - parameter
        falling = y * _exp_clipped(-a * eta)
        rising = _exp_clipped(b * eta)
        return falling * (1.0 / a) + rising * (1.0 / b), rising - falling, a * falling + b * rising
    if kind == NEGATIVE_BINOMIAL:
        shift = log(parameter)
        value, gradient, curvature = _evaluate_binomial(eta + shift, y, 1.0 / parameter)
        return value + y * shift, gradient, curvature
    error = eta - y
    gradient = parameter if error > parameter else -parameter if error < -parameter else error
    return gradient * (error - gradient / 2), gradient, 1.0 if abs(error) <= parameter else 0.0


@inline_vector_kernel
def _compute_binomial_gap(eta: float, successes: float, failures: float, dual: float) -> float:
    # The smaller of the two counts that `dual` implies is the one known to full precision.
    count = min(successes + dual, failures - dual)
    trials = successes + failures
    probability = count / trials
    conjugate = count * log(probability) + (trials - count) * log1p(-probability)
    gap = _evaluate_binomial(eta, successes, failures)[0] - dual * eta + conjugate
    return gap if count >= 0.0 else np.inf


@inline_vector_kernel
def _compute_exponential_gap(log_value: float, value: float, slope: float) -> float:
    """The gap of exp at `log_value`, where it equals `value`, for the dual `slope`."""
    return value - slope + slope * (log(slope) - log_value) if slope >= 0.0 else np.inf


@inline_vector_kernel
def _bound_tweedie_gap(power: float, eta: float, y: float, dual: float) -> float:
    """Any split of `dual` between the two exponentials bounds the gap; Newton's is nearly exact."""
    a = power - 1.0
    b = 2.0 - power
    falling = y * _exp_clipped(-a * eta)
    rising = _exp_clipped(b * eta)
    step = (dual - rising + falling) / (a * falling + b * rising + 1e-300)
    falling_slope = max(falling * (1.0 - a * step), -dual, 0.0) if y > 0.0 else 0.0
    return (
        _compute_exponential_gap(log(y) - a * eta, falling, falling_slope) / a
        + _compute_exponential_gap(b * eta, rising, dual + falling_slope) / b
    )


@inline_vector_kernel
def _compute_sample_gap(kind: int, parameter: float, eta: float, y: float, dual: float) -> float:
    """One observation's loss + conjugate(dual) − dual·eta."""
    if kind == LOGISTIC:
        return _compute_binomial_gap(eta, y, 1.0 - y, dual)
    if kind == POISSON:
        return _compute_exponential_gap(eta, _exp_clipped(eta), y + dual)
    if kind == GAMMA:
        return _compute_exponential_gap(log(y) - eta, y * _exp_clipped(-eta), 1.0 - dual)
    if kind == TWEEDIE:
        return _bound_tweedie_gap(parameter, eta, y, dual)
    if kind == NEGATIVE_BINOMIAL:
        return _compute_binomial_gap(eta + log(parameter), y, 1.0 / parameter, dual)
    loss_gradient = _evaluate_sample(kind, parameter, eta, y)[1]
    return (loss_gradient - dual) * (eta - y - (loss_gradient + dual) / 2)


@inline_vector_kernel
def _fill_derivatives(
    kind: int, parameter: float, y: np.ndarray, eta: np.ndarray, out: np.ndarray
) -> None:
    for i in range(eta.size):
        out[0, i], out[1, i], out[2, i] = _evaluate_sample(kind, parameter, eta[i], y[i])


@vector_kernel
def evaluate_loss_derivatives(
    kind: int, parameter: float, y: np.ndarray, eta: np.ndarray, out: np.ndarray
) -> None:
    """Write each observation's loss, gradient and curvature to the three rows of `out`."""
    if kind == LOGISTIC:
        _fill_derivatives(LOGISTIC, parameter, y, eta, out)
    elif kind == POISSON:
        _fill_derivatives(POISSON, parameter, y, eta, out)
    elif kind == GAMMA:
        _fill_derivatives(GAMMA, parameter, y, eta, out)
    elif kind == TWEEDIE:
        _fill_derivatives(TWEEDIE, parameter, y, eta, out)
    elif kind == NEGATIVE_BINOMIAL:
        _fill_derivatives(NEGATIVE_BINOMIAL, parameter, y, eta, out)
    else:
        _fill_derivatives(HUBER, parameter, y, eta, out)


@vector_kernel
def compute_weighted_sum(values: np.ndarray, weights: np.ndarray) -> float:
    """values @ weights."""
    total = 0.0
    for i in range(values.size):
        total += values[i] * weights[i]
    return total


@kernel
def compute_totals(data: LossData, etas: np.ndarray) -> np.ndarray:
    """The weighted loss of each row of `etas`."""
    results = np.empty(len(etas))
    scratch = np.empty((3, data.y.size))
    for fit in range(len(etas)):
        evaluate_loss_derivatives(data.kind, data.parameter, data.y, etas[fit], scratch)
        results[fit] = compute_weighted_sum(scratch[0], data.weights)
    return results


@inline_kernel
def _fill_gaps(
    kind: int, data: LossData, eta: np.ndarray, duals: np.ndarray, out: np.ndarray
) -> None:
    _, parameter, y, weights = data
    for i in range(eta.size):
        gap = _compute_sample_gap(kind, parameter, eta[i], y[i], duals[i])
        out[i] = 0.0 if gap < 0.0 or weights[i] == 0.0 else gap


@kernel
def compute_fenchel_gaps(data: LossData, etas: np.ndarray, duals: np.ndarray) -> np.ndarray:
    """The weighted Fenchel–Young gap of each row of `etas` and `duals`."""
    results = np.empty(len(etas))
    gaps = np.empty(etas.shape[1])
    for fit in range(len(etas)):
        if data.kind == LOGISTIC:
            _fill_gaps(LOGISTIC, data, etas[fit], duals[fit], gaps)
        elif data.kind == POISSON:
            _fill_gaps(POISSON, data, etas[fit], duals[fit], gaps)
        elif data.kind == GAMMA:
            _fill_gaps(GAMMA, data, etas[fit], duals[fit], gaps)
        elif data.kind == TWEEDIE:
            _fill_gaps(TWEEDIE, data, etas[fit], duals[fit], gaps)
        elif data.kind == NEGATIVE_BINOMIAL:
            _fill_gaps(NEGATIVE_BINOMIAL, data, etas[fit], duals[fit], gaps)
        else:
            _fill_gaps(HUBER, data, etas[fit], duals[fit], gaps)
        results[fit] = compute_weighted_sum(gaps, data.weights)
    return results


@kernel
def _find_best_intercept(
    data: LossData, eta: np.ndarray, intercept: float, scratch: np.ndarray
) -> float:
    """Newton's method from `intercept`, which widens or bisects a bracket where it is slow."""
    kind, parameter, y, weights = data
    low = -np.inf
    high = np.inf
    scale = parameter if kind == HUBER else 1.0
    radius = scale
    last_step = np.inf
    shifted = np.empty(eta.size)
    for _ in range(2000):
        for i in range(eta.size):
            shifted[i] = eta[i] + intercept
        evaluate_loss_derivatives(kind, parameter, y, shifted, scratch)
        gradient = compute_weighted_sum(scratch[1], weights)
        if not abs(gradient) > 0.0:
            break
        if gradient < 0.0:
            low = intercept
        else:
            high = intercept
        step = -gradient / compute_weighted_sum(scratch[2], weights)
        if abs(step) <= 1e-8 * scale:
            return intercept + step
        if not (
            abs(step) <= radius and abs(step) < last_step / 2 and low < intercept + step < high
        ):
            radius *= 4.0
            step = (low + high) / 2 - intercept if high - low < np.inf else np.sign(step) * radius
        if intercept + step == intercept:
            break
        intercept += step
        last_step = abs(step)
    return intercept


@kernel
def find_best_intercepts(data: LossData, etas: np.ndarray) -> np.ndarray:
    """For each row of `etas`, the constant whose addition minimises the weighted loss."""
    results = np.empty(len(etas))
    scratch = np.empty((3, etas.shape[1]))
    for fit in range(len(etas)):
        # Huber's minimum can be flat, and then the result must not depend on the other fits.
        is_extrapolated = fit > 1 and data.kind != HUBER
        start = 2 * results[fit - 1] - results[fit - 2] if is_extrapolated else 0.0
        results[fit] = _find_best_intercept(
            data, etas[fit], start if abs(start) < 30.0 else 0.0, scratch
        )
    return results
