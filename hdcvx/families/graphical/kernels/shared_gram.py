"""One lasso among many that share a Gram matrix, by a growing working set."""

import numpy as np

from hdcvx._utils.jit import kernel
from hdcvx.families.graphical.kernels.covariance_sweep import add_to_working_set, multiply_sparse
from hdcvx.families.regression.kernels.active_set import solve_weighted_lasso
from hdcvx.linalg.sparse_precision import find_nonzero_indices

RTOL = 1e-11


@kernel
def _solve_working_set(
    gram: np.ndarray,
    working_set: np.ndarray,
    weights: np.ndarray,
    lam: float,
    rounding_scale: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    budget: float,
) -> bool:
    """Solve exactly on `working_set`; False if `budget` was exhausted first."""
    size = working_set.size
    submatrix = np.empty((size, size))
    local_weights = np.empty(size)
    beta = np.empty(size)
    local_gradient = np.empty(size)
    for i in range(size):
        k = working_set[i]
        beta[i] = coef[k]
        local_gradient[i] = negative_gradient[k]
        local_weights[i] = weights[k]
        for m in range(size):
            submatrix[i, m] = gram[k, working_set[m]]
    converged = solve_weighted_lasso(
        submatrix, local_weights, lam, beta, local_gradient, RTOL, rounding_scale, budget
    )
    for i in range(size):
        coef[working_set[i]] = beta[i]
    return converged


@kernel
def solve_lasso_on_gram(
    gram: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    lam: float,
    rounding_scale: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    budget: float,
) -> bool:
    """Minimise ½bᵀGb − targetᵀb + λ Σ weights·|b|, from the start in `coef`.

    An infinite weight fixes a coefficient at zero, where it must start. `rounding_scale` is the
    response's root mean square. `negative_gradient` is set to target − Gb. Returns False if about
    `budget` operations did not suffice; another call then resumes.
    """
    p = coef.size
    working_set = np.empty(p, np.uint32)
    violations = np.empty(p)
    size = find_nonzero_indices(coef, working_set)
    converged = True
    work = 0.0
    for attempt in range(200):
        size = retained_count = multiply_sparse(gram, coef, working_set[:size], negative_gradient)
        for k in range(p):
            negative_gradient[k] = target[k] - negative_gradient[k]
            threshold = lam * weights[k] * (1.0 + 10 * RTOL) if weights[k] < np.inf else np.inf
            # Squaring avoids a square root. The limit below excludes rounding error.
            violation = abs(negative_gradient[k]) - threshold if coef[k] == 0.0 else 0.0
            violations[k] = violation * violation / gram[k, k] if violation > 0.0 else 0.0
        size = add_to_working_set(violations, (1e-14 * rounding_scale) ** 2, working_set, size)
        if size == retained_count and attempt > 0 and converged:
            return True
        if work > budget or not converged:
            return False
        converged = _solve_working_set(
            gram, working_set[:size], weights, lam, rounding_scale, coef, negative_gradient, budget
        )
        work += size * (p + size * size / 6)
    return True
