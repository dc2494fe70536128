"""The duality gap of the least ‖w∘b‖₁ subject to |c − Ab| ≤ slack."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate
from hdcvx.linalg.duality import get_shrink_factor
from hdcvx.losses.residual_constraints import ResidualConstraints

FEASIBILITY_TOLERANCE = 1e-9


def certify_residual_constraints(
    data: ResidualConstraints, coef: Array, multipliers: Array, lam: float
) -> Certificate:
    """Any multipliers u, shrunk until |Aᵀu| ≤ w, bound the optimum by cᵀu − Σ slack·|u|."""
    adjoint_dual = data.apply_adjoint(multipliers)
    constraint_residual = data.compute_constraint_residual(coef)
    slack = data.get_slack(lam)
    shrink_factor = get_shrink_factor(np.abs(adjoint_dual / data.coef_weights).max(), 1.0)
    magnitudes = data.coef_weights * np.abs(coef)
    objective = float(magnitudes.sum())
    norm_gap = np.maximum(magnitudes - coef * adjoint_dual * shrink_factor, 0.0).sum()
    # A constraint violated by rounding has a negative term, whose magnitude counts as error.
    slack_gap = (
        np.abs(slack * np.abs(multipliers) - multipliers * constraint_residual).sum()
        * shrink_factor
    )
    violations = np.abs(constraint_residual) - slack
    return Certificate(
        objective,
        min(float(norm_gap + slack_gap), objective),
        intercept=data.best_intercept(coef),
        violation=max(float(violations.max()), 0.0),
        feasible=bool((violations <= data.get_tolerance(FEASIBILITY_TOLERANCE)).all()),
    )
