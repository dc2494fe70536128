"""The family of the joint graphical lasso."""

from typing import Any

import numpy as np

from hdcvx.core.model import Model
from hdcvx.families.graphical.joint.penalty import CoupledL1
from hdcvx.families.graphical.joint.solution import JointSolution
from hdcvx.families.graphical.joint.tuning import JointTuning
from hdcvx.families.graphical.kernels.coupling import shrink_stack
from hdcvx.families.graphical.stacked.family import StackFamily
from hdcvx.families.graphical.stacked.scaled import CoupledNorm

LAM_MAX_RTOL = 1e-9


class JointFamily(StackFamily):
    """Several Gaussian likelihoods with coupled precision matrices."""

    solution_type = JointSolution
    tuning: Any = JointTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is CoupledL1

    def lam_max(self, model: Model[Any, Any]) -> float:
        """By bisection: there is no edge if the off-diagonal covariances are in the dual ball."""
        penalty = model.penalty
        S = penalty.S / penalty.unit_factors * (1 - np.eye(penalty.S.shape[1]))

        def has_edges(lam: float) -> bool:
            norm: CoupledNorm = penalty.make_norm(lam)
            return bool(shrink_stack(S.copy(), *norm, 1.0).any())

        if not has_edges(0.0):
            return 0.0
        low = 0.0
        high = float(np.abs(S).max())
        while high - low > LAM_MAX_RTOL * high:
            middle = (low + high) / 2
            low, high = (middle, high) if has_edges(middle) else (low, middle)
        return high * (1 + LAM_MAX_RTOL)
