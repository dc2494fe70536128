"""Checking Farkas vectors and recession directions for the constraints b − Ax ∈ K.

Either is a v in a cone with Mv = 0 and costᵀv < 0. A solver's vector is only a candidate. It is
refined, and accepted if each entry of Mv is negligible relative to its terms. It is then exact for
an M whose entries differ relatively by `BACKWARD_ERROR` (Oettli and Prager, 1964), in any units.
"""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.solvers.conic.cones import Cones

BACKWARD_ERROR = 1e-11
MIN_DESCENT = 1e-8
"""−costᵀv must be this fraction of its terms, and of what v's largest entry could contribute.

Otherwise the error allowed in a large part of v that costs nothing could produce the descent.
"""
ZERO_THRESHOLDS = (1e-7, 1e-10, 1e-4, 0.0)
"""Fractions of the largest entry below which a candidate's entries are tried as exact zeros."""
REFINEMENT_STEPS = 6


def is_farkas_vector(A: SparseArray, b: Array, cones: Cones, candidate: Array) -> bool:
    """Whether `candidate` refines to a z in K's dual with Aᵀz = 0 and bᵀz < 0."""
    return _refines_to_ray(A.T, b, candidate, lambda z: cones.make_member(z, dual=True))


def is_recession_direction(A: SparseArray, cost: Array, cones: Cones, candidate: Array) -> bool:
    """Whether `candidate` refines to a d with −Ad in K and costᵀd < 0."""
    import scipy.sparse as sp

    row_count, column_count = A.shape

    def make_member(vector: Array) -> Array:
        slack = cones.make_member(vector[column_count:], dual=False)
        return np.concatenate([vector[:column_count], slack])

    return _refines_to_ray(
        sp.hstack([A, sp.eye_array(row_count)]),
        np.pad(cost, (0, row_count)),
        np.concatenate([candidate, -(A @ candidate)]),
        make_member,
    )


def _has_descent(cost: Array, vector: Array) -> bool:
    largest_term = np.abs(cost[vector != 0]).max(initial=0.0) * np.abs(vector).max()
    return bool(cost @ vector < -MIN_DESCENT * max(np.abs(cost) @ np.abs(vector), largest_term))


def _refines_to_ray(
    matrix: SparseArray, cost: Array, candidate: Array, make_member: Callable[[Array], Array]
) -> bool:
    import scipy.sparse as sp
    from scipy.sparse.linalg import lsqr

    if not np.isfinite(candidate).all() or not candidate.any():
        return False
    matrix = sp.csr_array(matrix)
    magnitudes = abs(matrix)
    candidate = candidate / np.abs(candidate).max()
    for threshold in ZERO_THRESHOLDS:
        vector = np.where(np.abs(candidate) > threshold, candidate, 0.0)
        for _ in range(REFINEMENT_STEPS):
            vector = make_member(vector)
            if not _has_descent(cost, vector):
                break
            residual = matrix @ vector
            term_sizes = magnitudes @ np.abs(vector)
            if (np.abs(residual) <= BACKWARD_ERROR * term_sizes).all():
                return True
            # The least relative change of the entries that removes the residual.
            term_sizes[term_sizes < 1e-100] = 1.0
            scaled = sp.diags_array(1 / term_sizes) @ matrix @ sp.diags_array(vector)
            change = lsqr(
                scaled, residual / term_sizes, atol=1e-12, btol=1e-12, conlim=0, iter_lim=2000
            )[0]
            vector = np.where(np.abs(1 - change) > 1e-6, vector * (1 - change), 0.0)
    return False
