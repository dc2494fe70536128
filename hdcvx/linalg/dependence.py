"""The part of a covariance matrix on which a Gaussian likelihood is bounded."""

import math
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.inputs import Array

RANK_TOLERANCE = 1e-10
"""An eigenvalue of a correlation matrix below this counts as zero."""


@dataclass(frozen=True)
class Dependence:
    """Exact linear relations among columns, along which a likelihood grows without limit."""

    basis: Array
    """The indices of non-constant columns that determine all the others."""
    undetermined: Array
    """The indices of the non-constant columns that are in no exact linear relation."""
    definite: Array | None = None
    """A positive definite substitute for an indefinite covariance."""


def find_dependence(S: Array, sample_count: int, *, semidefinite: bool) -> Dependence:
    """Analyse the covariance `S`. Relations that a small `sample_count` forces are ignored."""
    varying = np.flatnonzero(S.diagonal() > 0)
    is_wide = sample_count <= len(varying)
    if is_wide and semidefinite:
        return Dependence(varying, varying)
    stds = np.sqrt(S.diagonal()[varying])
    correlation = S[np.ix_(varying, varying)] / stds / stds[:, None]
    if _has_eigenvalues_above(correlation, -RANK_TOLERANCE if is_wide else RANK_TOLERANCE):
        return Dependence(varying, varying)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -RANK_TOLERANCE:
        # The error in S has a norm of at least |values[0]|, so no smaller eigenvalue is resolved.
        definite = (vectors * np.maximum(values, -values[0])) @ vectors.T
        factors = stds / np.sqrt(definite.diagonal())
        substitute = np.zeros(S.shape)
        substitute[np.ix_(varying, varying)] = (
            (definite + definite.T) / 2 * np.outer(factors, factors)
        )
        return Dependence(varying, varying, substitute)
    from scipy.linalg import qr

    null_space = vectors[:, values <= RANK_TOLERANCE]
    redundant = qr(null_space.T, mode="r", pivoting=True)[1][: null_space.shape[1]]
    determined = np.linalg.norm(null_space, axis=1) > math.sqrt(RANK_TOLERANCE)
    return Dependence(np.delete(varying, redundant), varying[~determined])


def _has_eigenvalues_above(matrix: Array, threshold: float) -> bool:
    try:
        np.linalg.cholesky(matrix - threshold * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True
