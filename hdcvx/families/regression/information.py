"""The sample count, deviance and dispersion that a regression's information criteria use."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.tuning import Information
from hdcvx.losses import Gamma, Logistic, Poisson, Tweedie
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.deviance import compute_saturated_losses
from hdcvx.losses.offset import split_offset
from hdcvx.losses.regression import Regression


def count_samples(data: Regression) -> int:
    """The total of integer weights where they are frequencies, and otherwise the row count."""
    # Where the scale is unknown, or each row is a mean over trials, weights are precisions.
    loss, _ = split_offset(data.loss)
    are_precisions = (
        loss.residual_based or isinstance(loss, (Gamma, Tweedie)) or _has_proportions(data)
    )
    if data.has_integer_weights and not are_precisions:
        return round(data.weight_total)
    return int(np.count_nonzero(data.weights))


def _has_proportions(data: Regression) -> bool:
    return isinstance(split_offset(data.loss)[0], Logistic) and data.classes is None


def has_unknown_dispersion(data: Regression) -> bool:
    """Whether the variance of y is an unknown multiple of the one that the loss implies."""
    loss, _ = split_offset(data.loss)
    return isinstance(loss, (Poisson, Gamma, Tweedie)) or _has_proportions(data)


def _get_min_dispersion(data: Regression, loss: CompiledLoss, sample_count: int) -> float:
    """Counts, and rates weighted by exposure or trials, have at least their nominal variance."""
    if isinstance(loss, Poisson):
        is_weighted = sample_count > np.count_nonzero(data.weights)
        return float(is_weighted or (data.y == np.rint(data.y)).all())
    if isinstance(loss, Logistic) and data.has_integer_weights and data.raw_weights.max() > 1:
        return sample_count / data.weight_total
    return 0.0


def compute_dispersed_information(data: Regression, coef: Array, df: float) -> Information:
    """The deviance from the saturated model, with Pearson's estimate of the dispersion."""
    loss, offset = split_offset(data.loss)
    assert isinstance(loss, CompiledLoss)
    samples = count_samples(data)
    eta = data.get_predictors(coef[None])[0][0] + offset
    relative_losses = loss.value(eta, data.y) - compute_saturated_losses(loss, data.y, eta)
    deviance = loss.deviance(max(float(relative_losses @ data.weights), 0.0), samples)
    means = loss.mean(eta)
    variances = np.maximum(loss.compute_variance(means), 1e-100)
    pearson = samples * float((data.y - means) ** 2 / variances @ data.weights)
    dispersion = max(pearson / max(samples - df, 1.0), _get_min_dispersion(data, loss, samples))
    return Information(deviance, df, samples, data.shape[0], dispersion)
