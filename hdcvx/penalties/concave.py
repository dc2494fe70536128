"""The folded concave penalties MCP and SCAD."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import ByColumn
from hdcvx.losses.base import DataFit
from hdcvx.penalties.sparsity import Sparsity, get_reciprocal


class Spline(NamedTuple):
    """For each coefficient, a quadratic spline in |b|, which is 0 at 0.

    Its derivative is `slope` up to `start`, decreases linearly, and is 0 from `end` on.
    """

    slope: Array
    start: Array
    end: Array

    def get_concavity(self) -> Array:
        """Minus the second derivative between `start` and `end`."""
        return self.slope * get_reciprocal(self.end - self.start)

    def compute_value(self, coef: Array) -> float:
        """The sum over the coefficients."""
        sizes = np.minimum(np.abs(coef), self.end)
        excess = np.maximum(sizes - self.start, 0.0)
        return float(self.slope @ sizes - self.get_concavity() @ excess**2 / 2)

    def compute_slopes(self, coef: Array) -> Array:
        """The derivative at each magnitude; at zero, that from the right."""
        remaining = np.maximum(self.end - np.maximum(np.abs(coef), self.start), 0.0)
        return self.get_concavity() * remaining

    def compute_residuals(self, coef: Array, negative_gradient: Array) -> Array:
        """The distance from each entry of `negative_gradient` to the subdifferential at `coef`."""
        residuals = np.maximum(np.abs(negative_gradient) - self.slope, 0.0)
        active = np.flatnonzero(coef)
        spline = Spline(*(values[active] for values in self))
        derivatives = np.sign(coef[active]) * spline.compute_slopes(coef[active])
        residuals[active] = np.abs(negative_gradient[active] - derivatives)
        return residuals


class FoldedConcave(Sparsity):
    """Σ P(s_j |b_j|; λ w_j, γ), where s_j is 1 or, with `standardize`, the column's deviation."""

    convex = False
    linear_length: float
    """P is linear up to this multiple of λ."""
    l1: Array
    scales: Array

    def __init__(self, gamma: float, weights: ByColumn | None, standardize: bool | None) -> None:
        super().__init__(weights, standardize=standardize)
        self.gamma = as_number(gamma, "gamma")
        if self.gamma <= (minimum := 1 + self.linear_length):
            raise ValueError(
                f"gamma is {self.gamma:g}; {type(self).__name__} needs a value above {minimum:g}"
            )

    def _set_factors(self, data: DataFit, weights: Array, scales: Array) -> None:
        self.l1 = weights * scales
        self.scales = scales
        self._inverse_factors = get_reciprocal(self.l1)
        self._knot_factors = weights * get_reciprocal(scales)

    def make_spline(self, lam: float, columns: Array | slice = slice(None)) -> Spline:
        """The whole term at `lam`, on `columns`."""
        knots = lam * self._knot_factors[columns]
        return Spline(lam * self.l1[columns], self.linear_length * knots, self.gamma * knots)

    def formula(self, symbol: str) -> str:
        argument = "sd_j " * bool(self.standardize) + f"{symbol}_j"
        level = "λ" if self.weights is None else "λ w_j"
        return f"Σ {type(self).__name__}({argument}; {level}, γ = {self.gamma:g})"

    def value(self, coef: Array) -> float:
        """The penalty at λ = 1. It is not proportional to λ: `total` gives the whole term."""
        return self.total(coef, 1.0)

    def total(self, coef: Array, lam: float) -> float:
        if coef[self.fixed_zero_indices].any():
            return np.inf
        active = np.flatnonzero(coef)
        return self.make_spline(lam, active).compute_value(coef[active])

    def get_entry_lams(self, duals: Array) -> Array:
        return np.abs(duals) * self._inverse_factors


class MCP(FoldedConcave):
    """The minimax concave penalty (Zhang, 2010): λ|b| − b²/2γ up to |b| = γλ, and then constant.

    Args:
        gamma: γ > 1. The limit of large γ is the lasso.
        weights: Factors of λ, in order or by name: 0 leaves a column unpenalised, and inf fixes
            its coefficient at zero.
        standardize: Whether to multiply each coefficient by its column's standard deviation.

    Raises:
        ValueError: If `gamma` is not above 1.
    """

    linear_length = 0.0

    def __init__(
        self,
        gamma: float = 3.0,
        weights: ByColumn | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        super().__init__(gamma, weights, standardize)


class SCAD(FoldedConcave):
    """The penalty of Fan and Li (2001). Its slope is λ up to |b| = λ, and falls to 0 at γλ.

    Args:
        gamma: γ > 2. The limit of large γ is the lasso.
        weights: As for `MCP`.
        standardize: As for `MCP`.

    Raises:
        ValueError: If `gamma` is not above 2.
    """

    linear_length = 1.0

    def __init__(
        self,
        gamma: float = 3.7,
        weights: ByColumn | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        super().__init__(gamma, weights, standardize)
