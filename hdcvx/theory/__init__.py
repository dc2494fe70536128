"""The penalties that the theory prescribes, and the constants in its assumptions."""

from hdcvx.theory.complexity import Estimate, rademacher_complexity
from hdcvx.theory.constants import Bounds, compatibility, incoherence, restricted_eigenvalue
from hdcvx.theory.rules import (
    best_subset_lam,
    fused_lasso_lam,
    lasso_lam,
    lasso_probability,
    potts_lam,
    threshold,
)

__all__ = [
    "Bounds",
    "Estimate",
    "best_subset_lam",
    "compatibility",
    "fused_lasso_lam",
    "incoherence",
    "lasso_lam",
    "lasso_probability",
    "potts_lam",
    "rademacher_complexity",
    "restricted_eigenvalue",
    "threshold",
]
