"""The base of the likelihoods whose mean is exp(eta)."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.response import reject_rows
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.kernels import MAX_LOG_MEAN
from hdcvx.losses.loss import Loss


class LogLinkLoss(CompiledLoss):
    """A negative log-likelihood of a non-negative response."""

    distribution: str

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        reject_rows(y < 0, "y is negative", f"the {self.distribution} loss needs y ≥ 0")
        if not y @ weights > 0:
            raise ValueError(
                f"y has only zeros among the rows in use; the {self.distribution} loss needs a "
                "positive entry"
            )
        return self

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, MAX_LOG_MEAN))

    def get_recession_signs(self, y: Array) -> Array:
        return -1.0 * (y == 0)
