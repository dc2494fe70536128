"""Many lassos on one Gram matrix: each column on the others, or a response on them all."""

import math
from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past, map_threads, split_range
from hdcvx.families.graphical.kernels.shared_gram import solve_lasso_on_gram

WORK_BUDGET = 5e8
MIN_THREADED_NODES = 300
"""With fewer nodes a lasso is so fast that threads only contend for the interpreter."""


class GramLasso:
    """½bᵀGb − targetᵀb + λ Σ weights·|b| on a Gram matrix G.

    `coef` is each solve's start and its result, and `negative_gradient` is target − G·coef.
    """

    def __init__(
        self, gram: Array, target: Array, response_mean_square: float, weights: Array
    ) -> None:
        self.gram = gram
        self.target = target
        self.response_mean_square = float(response_mean_square)
        self.weights = weights
        self.coef = np.zeros(len(gram))
        self.negative_gradient = target.copy()

    @classmethod
    def for_node(cls, gram: Array, node: int, weights: Array) -> GramLasso:
        """The regression of one column on the others."""
        weights = weights.copy()
        weights[node] = np.inf
        return cls(gram, gram[node], gram[node, node], weights)

    @property
    def mean_square(self) -> float:
        """The residual's mean square."""
        explained = float(self.coef @ (self.target + self.negative_gradient))
        return max(self.response_mean_square - explained, 0.0)

    def solve(self, lam: float, deadline: float = math.inf) -> None:
        """Set `coef` to the solution at `lam`."""
        rounding_scale = math.sqrt(self.response_mean_square)
        problem = self.gram, self.target, self.weights, float(lam), rounding_scale
        for _ in range(1000):
            if is_past(deadline) or solve_lasso_on_gram(
                *problem, self.coef, self.negative_gradient, WORK_BUDGET
            ):
                break

    def solve_scaled(self, relative_lam: float, rtol: float = 1e-4) -> float:
        """Solve at λ = `relative_lam`·σ, where σ is the residual's root mean square; returns λ.

        This is the scaled lasso of Sun and Zhang (2012). σ has a floor, for exact fits.
        """
        min_variance = 1e-10 * self.response_mean_square
        variance = max(self.mean_square, min_variance)
        last_variance = last_fitted_variance = math.nan
        for iteration in range(60):
            lam = relative_lam * math.sqrt(variance)
            self.solve(lam)
            fitted_variance = max(self.mean_square, min_variance)
            if abs(fitted_variance - variance) <= rtol * variance:
                break
            # The mean square is piecewise linear in λ², so a secant step finds the fixed point.
            change = fitted_variance - last_fitted_variance
            secant_slope = change / (variance - last_variance) if iteration else 0.0
            last_variance = variance
            last_fitted_variance = fitted_variance
            step = (fitted_variance - variance) / (1 - min(max(secant_slope, 0.0), 0.9))
            variance = max(variance + step, fitted_variance / 4, min_variance)
        return lam


def map_nodes[Result](function: Callable[[int], Result], p: int) -> list[Result]:
    """Apply `function` to each node, on threads where that is faster."""
    if p < MIN_THREADED_NODES:
        return list(map(function, range(p)))
    # Short tasks keep Ctrl-C responsive, as it waits only for those that have started.
    batches = map_threads(
        lambda batch: list(map(function, range(p)[batch])), split_range(p, p // 8)
    )
    return [result for batch in batches for result in batch]
