"""The feasible set of the graphical lasso's dual, and proofs that no member is definite.

If V ⪰ 0 and tr(WV) ≤ 0 for every W in the box, then no W is positive definite, and the objective
decreases without bound along Θ + tV.
"""

from dataclasses import dataclass

import numpy as np

from hdcvx._utils.errors import SolverError, UnboundedError
from hdcvx._utils.inputs import Array

RAY_TOLERANCE = 1e-9
"""A ray must bound each W's least eigenvalue by this, on the scale of correlations."""
ERROR_HINT = "raise lam, penalise the diagonal, or give the free entries a positive weight"


@dataclass(frozen=True)
class DualBox:
    """The dual's feasible set: −below ≤ W − S ≤ above off the diagonal, and W_jj = variances_j.

    `below` and `above` are p × p, or one row that applies to all.
    """

    S: Array
    below: Array
    above: Array
    variances: Array

    def restrict(self, nodes: Array) -> DualBox:
        """The box restricted to `nodes`."""

        def get_submatrix(matrix: Array) -> Array:
            rows = nodes if len(matrix) > 1 else np.zeros(1, dtype=int)
            return np.ascontiguousarray(matrix[np.ix_(rows, nodes)])

        below = get_submatrix(self.below)
        above = below if self.above is self.below else get_submatrix(self.above)
        return DualBox(get_submatrix(self.S), below, above, self.variances[nodes])


def reject_unbounded(box: DualBox, ray: Array) -> None:
    """Raise `UnboundedError` if the symmetric `ray` proves that no minimiser exists."""
    nonzero = ray != 0
    np.fill_diagonal(nonzero, False)
    bounds = np.where(ray > 0, box.above, box.below)[nonzero]
    trace = float(box.variances @ ray.diagonal())
    support_value = trace + float(box.S[nonzero] @ ray[nonzero] + bounds @ np.abs(ray[nonzero]))
    if not (0 < trace < np.inf and support_value <= RAY_TOLERANCE * trace):
        return
    roots = np.sqrt(box.variances)
    # Adding this multiple of the identity makes the scaled ray semidefinite.
    shift = max(-np.linalg.eigvalsh(ray * np.outer(roots, roots))[0], 0.0)
    if support_value + shift * len(ray) <= RAY_TOLERANCE * trace:
        raise UnboundedError(
            "no minimiser exists, to working precision: the covariance is singular or indefinite "
            "(more columns than rows, or collinear columns) and the penalty is too weak to "
            f"compensate; {ERROR_HINT}"
        )


def diagnose_singularity(box: DualBox, W: Array, theta: Array | None = None) -> SolverError:
    """Raise `UnboundedError` if a singular `W` or its `theta` gives a ray; else return an error."""
    if theta is not None:
        reject_unbounded(box, theta)
    roots = np.sqrt(box.variances)
    if np.isfinite(W).all():
        vector = np.linalg.eigh(W / np.outer(roots, roots))[1][:, 0]
        for threshold in (0.0, 1e-6, 1e-3):
            # Rounding error on a penalised entry invalidates a ray.
            direction = np.where(np.abs(vector) > threshold, vector, 0.0) / roots
            reject_unbounded(box, np.outer(direction, direction))
    return SolverError(
        "no positive definite covariance was found within lam of S, and a minimiser may not "
        f"exist; {ERROR_HINT}"
    )
