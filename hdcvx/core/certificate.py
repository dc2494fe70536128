"""A solver's result, and the certificate that checking it yields."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np

from hdcvx._utils.inputs import Array

type Coefficients = Array | Any
"""An array in the variable's shape, or a compact form that `numpy.asarray` turns into one."""


class Iterate(NamedTuple):
    """A point of a composite problem, and for each term its function's dual, without the tilt."""

    x: Array
    duals: Sequence[Array]


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """A primal point with one dual for each term, in the user's units."""

    coef: Coefficients
    dual: Array | None = None
    """The dual of the data term."""
    multipliers: Array | None = None
    """The dual of the affine constraints' rows: ν in the Lagrangian term νᵀ(rows @ b − rhs)."""
    bound: float = -math.inf
    """A lower bound on the optimum from a conic solver or an exact search."""
    auxiliary_values: Sequence[Array] = ()
    """Values of the user's own variables."""
    penalty_dual: Array | None = None
    """The dual of the penalty, where it does not follow from the others."""
    entrywise_dual: Array | None = None
    """The dual of the bounds, and of any other term that acts on each coefficient alone."""
    structure: Array | None = None
    """Which rows of the penalty are non-zero, where that is proved and rounding hides it."""
    search_lam: float | None = None
    """The λ at which the family's own exact search proved `bound`."""
    iterate: Iterate | None = None
    """The generic solver's point, with a dual for each term that the model decomposes into."""
    cached_products: list[Any] = field(default_factory=list, init=False)
    """Products that the solver computed with the certificate's code, which consumes them once."""
    checked: dict[Hashable, Certificate] = field(default_factory=dict, init=False)
    """The cache of `certify`, so that a solver that stops on the check does not repeat it."""


@dataclass(frozen=True, slots=True)
class Certificate:
    """An objective value, and an upper bound on its distance from the optimum."""

    objective: float
    gap: float
    scale: float = 0.0
    """`tol` is relative to this, or else to the objective."""
    intercept: float = 0.0
    certified: bool = True
    violation: float = 0.0
    feasible: bool = True
    iterate: Iterate | None = field(default=None, repr=False, compare=False)
    """The iterate whose duals prove the gap, if the generic certificate computed it."""
    stationarity: float | None = None
    """For a non-convex problem, the largest violation of the first-order conditions over λ."""

    @property
    def relative_gap(self) -> float:
        """The gap on the scale of `tol`; inf if the point is infeasible or nothing is known.

        A non-convex problem has no gap, and `tol` applies to its `stationarity`.
        """
        if not (self.feasible and math.isfinite(self.objective) and self.gap >= 0):
            return math.inf
        if self.stationarity is not None:
            return self.stationarity
        scale = self.scale or abs(self.objective)
        return float(self.gap) / float(scale) if scale else (math.inf if self.gap else 0.0)

    @property
    def criterion(self) -> str:
        """The name of the quantity in `relative_gap`."""
        return "relative gap" if self.stationarity is None else "relative first-order residual"

    def meets(self, tol: float) -> bool:
        """Whether the point is feasible and its gap is within `tol`."""
        return self.relative_gap <= tol


@overload
def get_gap_scale(objective: float, null_objective: float) -> float: ...
@overload
def get_gap_scale(objective: Array, null_objective: float) -> Array: ...
def get_gap_scale(objective: float | Array, null_objective: float) -> float | Array:
    """The objective, floored where a perfect fit leaves nothing but rounding to compare with."""
    return np.maximum(np.abs(objective), 1e-15 * abs(null_objective))
