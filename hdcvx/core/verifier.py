"""What a family tells `verify` about other packages' results."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array, align_columns, as_array
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty

type Candidate = Any
"""An array, a table or a fitted estimator from any library."""


@dataclass(frozen=True)
class Convention:
    """An interpretation of a candidate, which `verify` names if `coef` is optimal for `model`."""

    diagnosis: str
    model: Model
    coef: Array


class Verifier[D: DataFit = DataFit, P: Penalty = Penalty]:
    """The defaults read a candidate as an array of coefficients and know no conventions."""

    def read(self, model: Model[D, P], candidate: Candidate, name: str = "the candidate") -> Array:
        """The coefficients in an array or a fitted estimator. Errors refer to it as `name`."""
        shape = model.data.shape
        value = getattr(candidate, "coef_", candidate)
        value = align_columns(value, name, model.data.labels if len(shape) == 1 else None)
        coef = as_array(value, name)
        if coef.squeeze().shape != tuple(side for side in shape if side != 1):
            raise ValueError(f"{name} has shape {coef.shape}, but needs {shape}")
        return coef.reshape(shape)

    def get_intercept_suboptimality(
        self, model: Model[D, P], candidate: Candidate, coef: Array
    ) -> tuple[float, str]:
        """What the candidate's own intercept adds to the objective, and the diagnosis for it."""
        return 0.0, ""

    def get_support(self, model: Model[D, P], coef: Array) -> Array:
        """A boolean array of what is selected: coefficients, edges or changes."""
        return coef != 0

    def get_violation(self, model: Model[D, P], coef: Array) -> tuple[float, str] | None:
        """The largest violation of the optimality conditions, and where, if that is known."""
        return None

    def get_implied_lam(self, model: Model[D, P], coef: Array) -> float | None:
        """The λ that the candidate's optimality conditions imply, if they imply one."""
        return None

    def get_lam_factors(self, model: Model[D, P]) -> dict[str, float]:
        """Known ways to misread λ: the diagnosis, and the candidate's λ over the problem's."""
        return {"λ is too large by a factor of 2": 2.0, "λ is too small by a factor of 2": 0.5}

    def list_conventions(self, model: Model[D, P], coef: Array) -> Iterable[Convention]:
        """Other problems that the candidate may have solved; each is tried at each λ factor."""
        return ()

    def is_unconverged(self, model: Model[D, P], coef: Array) -> bool:
        """Whether the candidate shows evidence of a solver that stopped early."""
        return False


def get_median_ratio(negative_gradient: Array, subgradient: Array) -> float | None:
    """The median λ in negative_gradient = λ·subgradient, where the latter is not zero."""
    nonzero_mask = (subgradient != 0) & np.isfinite(subgradient)
    ratio = (
        float(np.median(negative_gradient[nonzero_mask] / subgradient[nonzero_mask]))
        if nonzero_mask.any()
        else -1.0
    )
    return ratio if ratio >= 0 else None
