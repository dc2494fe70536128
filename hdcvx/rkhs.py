"""Reproducing kernels on [0, 1], and the eigenbasis of a kernel on a grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hdcvx._utils.inputs import Array, as_array
from hdcvx._utils.types import MatrixLike

Kernel = Callable[[Array, Array], Array]

MAX_GRID_POINTS = 8_000
# Bernoulli polynomials B₁ … B₆, highest power first.
_BERNOULLI = {
    1: [1, -1 / 2],
    2: [1, -1, 1 / 6],
    3: [1, -3 / 2, 1 / 2, 0],
    4: [1, -2, 1, 0, -1 / 30],
    6: [1, -3, 5 / 2, 0, -1 / 2, 0, 1 / 42],
}
# The polynomial factor of each half-integer Matérn kernel, highest power first.
_MATERN = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}


@dataclass(frozen=True)
class Sobolev:
    """1 + Σ_{j≤m} k_j(a) k_j(b) − (−1)^m k_2m(|a − b|), with k_j = B_j/j! and m = `order`.

    The squared norm of f is Σ_{j<m} (∫ f⁽ʲ⁾)² + ∫ (f⁽ᵐ⁾)², so order 2 gives cubic splines.

    Args:
        order: The order m of the penalised derivative.

    Raises:
        ValueError: If `order` is not 1, 2 or 3.
    """

    order: int = 2

    def __post_init__(self) -> None:
        if self.order not in (1, 2, 3):
            raise ValueError(f"order is {self.order!r}; pass 1, 2 or 3")

    def __call__(self, a: Array, b: Array) -> Array:
        def evaluate_bernoulli(degree: int, points: Array) -> Array:
            return np.polyval(_BERNOULLI[degree], points) / math.factorial(degree)

        gram = 1 - (-1) ** self.order * evaluate_bernoulli(2 * self.order, _compute_distances(a, b))
        for degree in range(1, self.order + 1):
            gram += np.outer(evaluate_bernoulli(degree, a), evaluate_bernoulli(degree, b))
        return gram


@dataclass(frozen=True)
class Gaussian:
    """exp(−(a − b)² / (2·length²)).

    Args:
        length: The length scale, as a fraction of the interval.

    Raises:
        ValueError: If `length` is not positive and finite.
    """

    length: float = 0.2

    def __post_init__(self) -> None:
        _check_length(self.length)

    def __call__(self, a: Array, b: Array) -> Array:
        return np.exp(-0.5 * (_compute_distances(a, b) / self.length) ** 2)


@dataclass(frozen=True)
class Matern:
    """q(x)·exp(−x) at x = √(2ν)·|a − b|/length, with q = 1, 1 + x or 1 + x + x²/3.

    Args:
        length: The length scale, as a fraction of the interval.
        nu: The smoothness ν.

    Raises:
        ValueError: If `length` is not positive and finite, or `nu` is not 0.5, 1.5 or 2.5.
    """

    length: float = 0.2
    nu: float = 1.5

    def __post_init__(self) -> None:
        _check_length(self.length)
        if self.nu not in _MATERN:
            raise ValueError(
                f"nu is {self.nu!r}; pass 0.5, 1.5 or 2.5, or a function as the kernel"
            )

    def __call__(self, a: Array, b: Array) -> Array:
        distances = math.sqrt(2 * self.nu) * _compute_distances(a, b) / self.length
        return np.polyval(_MATERN[self.nu], distances) * np.exp(-distances)


def _compute_distances(a: Array, b: Array) -> Array:
    return np.abs(np.subtract.outer(a, b))


def _check_length(length: float) -> None:
    if not 0 < length < np.inf:
        raise ValueError(
            f"length is {length!r}; pass a positive fraction of the interval, such as 0.2"
        )


def as_kernel(kernel: str | Kernel) -> Kernel:
    """Look up a kernel by name, or accept a function of two grids."""
    named: dict[str, Kernel] = {"sobolev": Sobolev(), "gaussian": Gaussian(), "matern": Matern()}
    if callable(kernel):
        return kernel
    if isinstance(kernel, str) and (name := kernel.lower().replace("é", "e")) in named:
        return named[name]
    raise ValueError(f"kernel is {kernel!r}; pass one of {list(named)} or a function k(a, b)")


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """The Gram matrix on a grid as vectors @ diag(spectrum) @ vectors.T, without its null space."""

    kernel: Kernel
    grid: Array
    vectors: Array
    spectrum: Array

    @classmethod
    def from_grid(cls, kernel: Kernel, grid: Array) -> KernelBasis:
        if grid.size > MAX_GRID_POINTS:
            raise ValueError(
                f"a grid has {grid.size:,} points, above the limit of {MAX_GRID_POINTS:,}; "
                "average or subsample the curves"
            )
        gram = _compute_gram(kernel, grid, grid)
        spectrum, vectors = np.linalg.eigh(gram)
        norm = np.abs(spectrum).max()
        if np.abs(gram - gram.T).max() > 1e-6 * norm or spectrum[0] < -1e-6 * norm or norm == 0:
            raise ValueError(
                "kernel must give a non-zero, symmetric, positive semidefinite matrix on the grid; "
                f"its eigenvalues run from {spectrum[0]:.3g} to {spectrum[-1]:.3g}"
            )
        # A negative eigenvalue shows how large the rounding errors in the others are.
        retained_mask = spectrum > max(2 * np.finfo(float).eps * norm, -2 * spectrum[0])
        return cls(
            kernel, grid, np.ascontiguousarray(vectors[:, retained_mask]), spectrum[retained_mask]
        )

    def compute_features(self, points: MatrixLike | None = None, name: str = "points") -> Array:
        """Functions that are orthonormal in the kernel's norm, with one row for each point."""
        if points is None:
            return self.vectors * np.sqrt(self.spectrum)
        points = as_array(points, name, (0, 1)).ravel()
        return _compute_gram(self.kernel, points, self.grid) @ (
            self.vectors / np.sqrt(self.spectrum)
        )


def _compute_gram(kernel: Kernel, points: Array, grid: Array) -> Array:
    low = grid.min()
    high = grid.max()
    # The built-in kernels live on [0, 1], so a grid in other units is mapped onto it.
    if isinstance(kernel, Sobolev | Gaussian | Matern) and (low < 0 or high > 1):
        points, grid = ((values - low) / ((high - low) or 1.0) for values in (points, grid))
    gram = np.asarray(kernel(points.copy(), grid.copy()), dtype=float)
    if gram.shape != (points.size, grid.size) or not np.isfinite(gram).all():
        raise ValueError(
            f"kernel(a, b) must return a finite {points.size} × {grid.size} matrix for these two "
            f"one-dimensional grids; it returned shape {gram.shape}. Use a[:, None] and b[None, :]"
        )
    return gram
