"""Functions that are known only through a user's `value`, `prox`, `gradient` and `conjugate`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Curvature, Function

BISECTION_STEPS = 50


class Callbacks(NamedTuple):
    """The methods of a convex function of an array of `shape`; None for a missing one."""

    shape: tuple[int, ...]
    value: Callable[[Array], float]
    prox: Callable[[Array, float], Array] | None = None
    gradient: Callable[[Array], Array] | None = None
    conjugate: Callable[[Array], float] | None = None


class CallbackFunction(Function):
    """weight·φ, for a φ with a prox or a gradient."""

    weight: float

    def __init__(self, callbacks: Callbacks, weight: float = 1.0) -> None:
        self.callbacks = callbacks
        self.size = math.prod(callbacks.shape)
        self.weight = weight
        self.is_smooth = callbacks.gradient is not None
        self.has_conjugate = callbacks.conjugate is not None
        self._probe = np.random.default_rng(0).normal(size=self.size)
        if not self.is_smooth:
            probes = (factor * self._probe for factor in (1e-6, 1.0, -1.0, 1e6))
            self.is_finite = all(math.isfinite(self._evaluate(probe)) for probe in probes)

    def _reshape(self, z: Array) -> Array:
        """A copy, because a callback may overwrite its argument."""
        return z.reshape(self.callbacks.shape).copy()

    def _evaluate(self, z: Array) -> float:
        with np.errstate(all="ignore"):
            return self.weight * float(self.callbacks.value(self._reshape(z)))

    def _project(self, z: Array) -> Array:
        """The nearest point of the domain, which is the limit of the prox for small steps."""
        return self.prox(z, 1e-14 * (float(np.abs(z).max()) or 1.0) / self.weight)

    def value(self, z: Array) -> float:
        value = self._evaluate(z)
        return value if self.is_finite or value < math.inf else self._evaluate(self._project(z))

    def get_violation(self, z: Array) -> float:
        if self.is_finite or self._evaluate(z) < math.inf:
            return 0.0
        return float(np.abs(z - self._project(z)).max())

    def gradient(self, z: Array) -> Array:
        assert self.callbacks.gradient is not None
        return self.weight * np.ravel(self.callbacks.gradient(self._reshape(z)))

    def curvature(self, z: Array) -> Curvature:
        """The mean of the Hessian's diagonal, estimated from one secant."""
        move = 1e-4 * (np.abs(z).max() or 1.0) * self._probe
        secant = (self.gradient(z + move) - self.gradient(z)) @ move / (move @ move)
        return Curvature(np.full(self.size, max(secant, 0.0)))

    def prox(self, v: Array, step: Array | float) -> Array:
        if self.callbacks.prox is None:
            return self._minimize_prox_objective(v, float(step))
        return np.ravel(self.callbacks.prox(self._reshape(v), float(step) * self.weight))

    def _minimize_prox_objective(self, v: Array, step: float) -> Array:
        from scipy.optimize import minimize

        scale = step * float(np.linalg.norm(self.gradient(v)))
        if not scale:
            return v.copy()

        def evaluate(move: Array) -> tuple[float, Array]:
            z = v + scale * move
            objective = step * self._evaluate(z) / scale**2 + move @ move / 2
            return objective, step * self.gradient(z) / scale + move

        options = {"ftol": 0.0, "gtol": 1e-11}
        return v + scale * minimize(evaluate, 0 * v, jac=True, method="L-BFGS-B", options=options).x

    def conjugate(self, dual: Array) -> float:
        assert self.callbacks.conjugate is not None
        with np.errstate(all="ignore"):
            return self.weight * float(self.callbacks.conjugate(self._reshape(dual) / self.weight))

    def get_dual_excess(self, dual: Array) -> Array:
        """The gauge of the conjugate's domain less 1, by bisection; −1 inside the domain."""
        if not self.has_conjugate or math.isfinite(self.conjugate(dual)):
            return np.array([-1.0])
        low = 0.0
        high = 1.0
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            if math.isfinite(self.conjugate(middle * dual)):
                low = middle
            else:
                high = middle
        return np.array([(1 + 1e-14) / low - 1 if low else math.inf])
