"""The marginal Gaussian distributions of partly observed rows."""

from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array


def iter_marginals(values: Array, covariance: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each pattern of NaN: its rows, the mask of its observed columns, and their precision."""
    masks, patterns = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    for pattern, mask in enumerate(masks):
        precision = np.linalg.inv(covariance[np.ix_(mask, mask)])
        yield np.flatnonzero(patterns == pattern), mask, precision
