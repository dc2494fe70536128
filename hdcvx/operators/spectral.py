"""Upper bounds on the largest singular value of a sparse matrix."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.operators.matrices import Entries

# Up to this many entries LAPACK is as fast as Lanczos, and is deterministic.
_DENSE_ENTRIES = 40_000
_FAILURE_PROBABILITY = 1e-12
_MAX_STEPS = 3000
_MARGINS = np.geomspace(1e-13, 1e6, 250)


class Bracket(NamedTuple):
    """Bounds on an eigenvalue."""

    lower: float
    upper: float


def compute_operator_norm(matrix: Entries) -> float:
    """The largest singular value, to rounding error."""
    if _is_small(matrix):
        return _compute_dense_norm(matrix)
    return float(
        np.sqrt(_run_lanczos(matrix, np.zeros((matrix.shape[1], 0)), None, 1e-9, math.inf).lower)
    )


def bound_operator_norm(
    matrix: Entries, leading: Array, target: float, deadline: float = math.inf
) -> float:
    """An upper bound on the largest singular value, tight when that value is near `target`.

    `leading` is an orthonormal estimate of the right singular vectors with values near `target`.
    Lanczos would resolve such a cluster slowly, so it runs on their complement alone, and the two
    blocks of the Gram matrix are joined by the largest eigenvalue of their 2 × 2 matrix of norms.
    Past `deadline` it returns a looser bound.
    """
    if _is_small(matrix):
        return _compute_dense_norm(matrix)
    leading_eigenvalue = coupling = 0.0
    if leading.size:
        image = matrix.apply_adjoint(matrix.apply(leading))
        block = leading.T @ image
        image -= leading @ block
        leading_eigenvalue = np.linalg.eigvalsh(block)[-1]
        coupling = max(np.linalg.eigvalsh(image.T @ image)[-1], 0.0)
    # At a zero fit the gap is of second order in the bound's error, so less accuracy is needed.
    rtol = 1e-11 if leading.size else 1e-8
    complement_bound = _run_lanczos(
        matrix, leading, max(leading_eigenvalue, target**2), rtol, deadline
    ).upper
    joined = (leading_eigenvalue + complement_bound) / 2 + np.sqrt(
        ((leading_eigenvalue - complement_bound) / 2) ** 2 + coupling
    )
    return float(np.sqrt(joined))


def _is_small(matrix: Entries) -> bool:
    return matrix.shape[0] * matrix.shape[1] <= _DENSE_ENTRIES


def _compute_dense_norm(matrix: Entries) -> float:
    dense = matrix.to_dense()
    gram = dense.T @ dense if len(dense) > dense.shape[1] else dense @ dense.T
    return float(np.sqrt(np.linalg.eigvalsh(gram)[-1]))


def _run_lanczos(
    matrix: Entries, excluded: Array, target: float | None, rtol: float, deadline: float
) -> Bracket:
    """Bracket the top eigenvalue of the Gram matrix on the complement of `excluded`.

    The k-th Lanczos vector is p(G)v, of length one, so |p(top)| ≤ 1/|γ|, with γ the weight of the
    random start v on the top eigenvector. Unless γ is improbably small, the top eigenvalue lies
    below the point where p reaches that value (van Dorsselaer, Hochstenbach and van der Vorst).
    """
    size = matrix.shape[1]
    trace = float(matrix.values @ matrix.values)
    if trace == 0 or excluded.shape[1] == size:
        return Bracket(0.0, 0.0)
    sparse = matrix.to_sparse()
    transposed = sparse.T
    log_threshold = np.log(np.sqrt(size) / _FAILURE_PROBABILITY)
    vector = np.random.default_rng(1729).standard_normal(size)
    vector -= excluded @ (vector @ excluded)
    vector /= np.linalg.norm(vector)
    previous = np.zeros(size)
    diagonal = []
    off_diagonal = [0.0]
    next_check = 8
    while True:
        image = transposed @ (sparse @ vector) - off_diagonal[-1] * previous
        diagonal.append(vector @ image)
        image -= diagonal[-1] * vector
        image -= excluded @ (image @ excluded)
        off_diagonal.append(float(np.linalg.norm(image)))
        steps = len(diagonal)
        is_exhausted = off_diagonal[-1] <= 1e-30 * trace
        is_last = is_exhausted or steps == _MAX_STEPS or (steps >= 8 and is_past(deadline))
        if is_last or steps == next_check:
            ritz = scipy.linalg.eigvalsh_tridiagonal(diagonal, off_diagonal[1:-1])
            top = max(ritz[-1], 1e-30 * trace)
            trials = top * (1 + _MARGINS)
            growth = np.log(np.maximum(off_diagonal[1:], 1e-300)).sum()
            valid_mask = np.log(trials[:, None] - ritz).sum(axis=1) - growth >= log_threshold
            bound = trials[valid_mask].min(initial=trace)
            slack = 0.0 if target is None else 0.3 * abs(target - top)
            if is_last or bound - top <= max(slack, rtol * top):
                return Bracket(top, bound)
            next_check += max(8, steps // 6)
        previous = vector
        vector = image / off_diagonal[-1]
