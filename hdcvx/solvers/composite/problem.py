"""The problem form that the composite solver and certificate work on."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Function, Term
from hdcvx.functions.collector import Collector


@dataclass(frozen=True, eq=False)
class CompositeProblem:
    """Minimise Σ terms(x) + ⟨linear, x⟩ + constant over a flat vector x."""

    terms: Sequence[Term]
    linear: Array
    constant: float = 0.0

    @classmethod
    def from_collector(cls, collector: Collector) -> CompositeProblem:
        """The problem of all that has been collected."""
        linear = np.zeros(collector.size)
        for gradient in collector.gradients:
            linear[: len(gradient)] += gradient
        terms = [replace(t, argument=t.argument.resize(collector.size)) for t in collector.terms]
        return cls(terms, linear, collector.constant)

    @property
    def size(self) -> int:
        """The length of x."""
        return len(self.linear)

    @property
    def functions(self) -> list[Function]:
        """The function of each term."""
        return [term.function for term in self.terms]

    @functools.cached_property
    def cost(self) -> Array:
        """The gradient of all that is linear: `linear` and the tilts."""
        tilted = (t.argument.apply_adjoint(t.tilt) for t in self.terms if t.tilt is not None)
        return sum(tilted, self.linear)

    def evaluate_arguments(self, x: Array) -> list[Array]:
        """The argument of each function."""
        return [term.argument.evaluate(x) for term in self.terms]

    def get_values(self, x: Array, arguments: Sequence[Array]) -> list[float]:
        """The summands of the objective, which leave out the constraints."""
        values = [self.constant, float(self.linear @ x)]
        for term, z in zip(self.terms, arguments, strict=True):
            tilt = 0.0 if term.tilt is None else float(term.tilt @ z)
            values.append(term.function.value(z) + tilt)
        return values

    def get_objective(self, x: Array) -> float:
        """The objective, leaving out the constraints."""
        return sum(self.get_values(x, self.evaluate_arguments(x)))

    def get_residual(self, duals: Sequence[Array], indices: Iterable[int] | None = None) -> Array:
        """The gradient in x of the Lagrangian, or of its part for the terms at `indices`."""
        residual = self.cost.copy()
        for index in range(len(self.terms)) if indices is None else indices:
            residual += self.terms[index].argument.apply_adjoint(duals[index])
        return residual

    def get_dual_scales(self, dual_sizes: Sequence[float]) -> list[Array]:
        """For each row, the dual that balances the gradients of terms with these typical duals."""
        gradients = np.abs(self.cost)
        for term, size in zip(self.terms, dual_sizes, strict=True):
            gradients = gradients + size * term.argument.column_norms
        scales = [_balance(term, gradients) for term in self.terms]
        # A variable that only constraints hold gets its scale from theirs.
        if not gradients.all():
            indirect = np.zeros(self.size)
            for term, scale in zip(self.terms, scales, strict=True):
                indirect += scale.mean() * term.argument.column_norms
            gradients = np.where(gradients > 0, gradients, indirect)
            scales = [_balance(term, gradients) for term in self.terms]
        typical = max((scale.max() for scale in scales), default=0.0) or 1.0
        return [np.where(scale > 0, scale, typical) for scale in scales]


def _balance(term: Term, gradients: Array) -> Array:
    argument = term.argument
    if argument.products:
        norms = argument.column_norms
        return np.full(argument.row_count, np.mean(gradients[norms > 0] / norms[norms > 0]))
    matrix = argument.matrix
    rows = np.repeat(np.arange(argument.row_count), np.diff(matrix.indptr))
    sums = np.bincount(rows, np.abs(matrix.data) * gradients[matrix.indices], argument.row_count)
    squares = np.bincount(rows, matrix.data**2, argument.row_count)
    return sums / np.where(squares > 0, squares, 1.0)


def get_rms(values: Array) -> float:
    """The root mean square."""
    return float(np.sqrt(values @ values / max(values.size, 1)))


def get_interior_point(function: Function, z: Array) -> Array:
    """z, or a point near it at which a smooth function has a gradient."""
    if np.isfinite(function.gradient(z)).all():
        return z
    if function.is_finite:  # An exponential has overflowed.
        return np.minimum(z, 0.0)
    return function.prox(z, (get_rms(z) or 1.0) ** 2 / float(np.mean(function.weight)))


def estimate_dual_size(function: Function, z: Array) -> float:
    """The typical entry of a function's dual near z; 0 for a constraint, which has no scale."""
    if function.is_smooth:
        return get_rms(function.gradient(get_interior_point(function, z)))
    if not function.is_finite:
        return 0.0
    probe = np.random.default_rng(0).choice([-1.0, 1.0], function.size)
    return max(abs(function.value(sign * probe)) for sign in (1, -1)) / function.size


def estimate_dual(function: Function, z: Array, size: float) -> Array:
    """A subgradient at z or, outside a constraint, a normal with entries of about `size`."""
    if function.is_smooth:
        return function.gradient(get_interior_point(function, z))
    step = 1e-6 * (get_rms(z) or 1.0) / size
    dual = (z - function.prox(z, step)) / step
    return dual if function.is_finite or not dual.any() else dual * (size / np.abs(dual).max())


def estimate_duals(problem: CompositeProblem, x: Array) -> list[Array]:
    """A dual for each term, where only x is known."""
    pairs = list(zip(problem.functions, problem.evaluate_arguments(x), strict=True))
    sizes = [estimate_dual_size(*pair) for pair in pairs]
    if not all(sizes):
        scales = problem.get_dual_scales(sizes)
        sizes = [size or float(scale.mean()) for size, scale in zip(sizes, scales, strict=True)]
    return [estimate_dual(*pair, size) for pair, size in zip(pairs, sizes, strict=True)]
