"""Linear systems of trend filtering, solved in O(n) by a Riccati recursion.

The system is  primal_diagonal·θ + Dᵀu = primal_rhs,  Dθ − dual_diagonal·u = dual_rhs,  where D
takes differences of order K. A banded Cholesky factor of DDᵀ loses a factor L^2K of precision over
a segment of length L. Here the state at sample i is θ_i with its first K − 1 divided differences,
and (Dθ)_i is the input to the last of them, so a long segment only rescales a K × K matrix.

`spacing[i, l]` is the step by which difference l + 1 advances difference l. `shape` is any tuple of
length K: numba then compiles, and unrolls, for that K.
"""

import numpy as np

from hdcvx._utils.jit import kernel


@kernel
def factor_trend(
    shape: tuple[int, ...], spacing: np.ndarray, primal_diagonal: np.ndarray,
    dual_diagonal: np.ndarray, gains: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Fill `gains`, of shape (n, K + 1), and return the Hessian in the first state."""
    size = len(shape)
    last = size - 1
    hessian = np.zeros((size, size))
    column = np.zeros(size)
    for i in range(primal_diagonal.size - 1, -1, -1):
        diagonal = dual_diagonal[i] if i < dual_diagonal.size else 0.0
        damping = 1.0 / (1.0 + diagonal * abs(hessian[last, last]))
        for a in range(size):
            column[a] = hessian[a, last]
            gains[i, a] = column[a] * damping
        gains[i, size] = damping
        for a in range(last):
            for b in range(last):
                hessian[a, b] -= column[a] * column[b] * (diagonal * damping)
        for a in range(size):
            hessian[a, last] = hessian[last, a] = column[a] * damping
        for a in range(last, 0, -1):
            for b in range(size):
                hessian[a, b] += spacing[i, a - 1] * hessian[a - 1, b]
        for b in range(last, 0, -1):
            for a in range(b + 1):
                hessian[a, b] += spacing[i, b - 1] * hessian[a, b - 1]
        for a in range(size):
            for b in range(a):
                hessian[a, b] = hessian[b, a]
        hessian[0, 0] += primal_diagonal[i]
    return hessian


@kernel
def _quantize(value: float, quantum: float) -> float:
    return np.rint(value / quantum) * quantum if quantum > 0.0 else value


@kernel
def _solve_first_state(hessian: np.ndarray, linear_term: np.ndarray, quantum: float) -> np.ndarray:
    """Solve by elimination; each entry is rounded before the lower differences adapt to it."""
    size = linear_term.size
    upper = hessian.copy()
    state = linear_term.copy()
    for a in range(size):
        upper[a, a] = max(upper[a, a], 1e-15 * hessian[a, a])
        for b in range(a + 1, size):
            ratio = upper[a, b] / upper[a, a]
            state[b] -= ratio * state[a]
            for c in range(b, size):
                upper[b, c] -= ratio * upper[a, c]
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            state[a] -= upper[a, b] * state[b]
        state[a] = _quantize(state[a] / upper[a, a], quantum)
    return state


@kernel
def solve_trend(
    shape: tuple[int, ...], spacing: np.ndarray, dual_diagonal: np.ndarray, gains: np.ndarray,
    hessian: np.ndarray, primal_rhs: np.ndarray, dual_rhs: np.ndarray, quantum: float,
    theta: np.ndarray, dual: np.ndarray,
) -> None:  # fmt: skip
    """Fill `theta` and `dual`.

    A positive `quantum` keeps every state a multiple of it. On integer spacings the sums
    are then exact, so Dθ is exactly zero between the knots.
    """
    size = len(shape)
    last = size - 1
    linear_term = np.zeros(size)
    state = np.zeros(size)
    for i in range(primal_rhs.size - 1, -1, -1):
        if i < dual_rhs.size:
            dual[i] = linear_term[last] * gains[i, size]
            offset = dual_rhs[i] + dual_diagonal[i] * linear_term[last]
            for a in range(last):
                linear_term[a] -= gains[i, a] * offset
            linear_term[last] = dual[i] - gains[i, last] * dual_rhs[i]
        for a in range(last, 0, -1):
            linear_term[a] += spacing[i, a - 1] * linear_term[a - 1]
        linear_term[0] += primal_rhs[i]
    start = _solve_first_state(hessian, linear_term.copy(), quantum)
    for a in range(size):
        state[a] = start[a]
    for i in range(primal_rhs.size):
        theta[i] = state[0]
        for a in range(last):
            state[a] += spacing[i, a] * state[a + 1]
        if i < dual_rhs.size:
            value = dual[i] - gains[i, last] * dual_rhs[i]
            for a in range(size):
                value -= gains[i, a] * state[a]
            dual[i] = value
            state[last] += _quantize(dual_rhs[i] + dual_diagonal[i] * value, quantum)
