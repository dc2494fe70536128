"""How far a design is from orthogonal, in the senses that the lasso's theory uses.

X is used as given: centre and scale it first if the fit does. For a support S of size s, the cone
holds the θ with ‖θ outside S‖₁ ≤ cone·‖θ_S‖₁.
"""

import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike

_BLOCK_ENTRIES = 4_000_000


class Bounds(NamedTuple):
    """The constant is at least `lower`, the side that a theorem needs, and at most `upper`.

    `lower` is proved by duality; `upper` is attained by a vector in the cone.
    """

    lower: float
    upper: float


def incoherence(X: MatrixLike, *, normalize: bool = False) -> float:
    """Measure how far the columns of X are from orthonormal.

    Args:
        X: An n × p array or data frame.
        normalize: Whether to scale each column to norm √n first.

    Returns:
        The largest entry of |XᵀX/n − I|.

    Raises:
        ValueError: `X` is not a finite matrix.
    """
    matrix = inputs.as_array(X, "X", 2)
    n, p = matrix.shape
    norms = np.linalg.norm(matrix, axis=0) if normalize else np.full(p, np.sqrt(n))
    matrix = matrix / np.where(norms > 0, norms, 1.0)
    block_width = max(1, _BLOCK_ENTRIES // p)
    max_entry = 0.0
    for start in range(0, p, block_width):
        block = matrix[:, start : start + block_width].T @ matrix[:, start:]
        max_entry = max(max_entry, np.abs(block - np.eye(*block.shape)).max())
    return float(max_entry)


def compatibility(
    X: MatrixLike, support: Iterable[Hashable], *, cone: float = 3.0, patterns: int = 256
) -> Bounds:
    """Bounds on φ², the least s·‖Xθ‖²/(n‖θ_S‖₁²) over the cone.

    Each of the 2^(s−1) sign patterns of θ_S gives a convex problem. If there are at most `patterns`
    of them, all are solved and the bounds meet; otherwise that many are drawn for the upper bound.

    Args:
        X: An n × p array or data frame.
        support: S, as column indices, names or a boolean mask.
        cone: The constant of the cone.
        patterns: The largest number of sign patterns to solve.

    Returns:
        A lower and an upper bound on φ².

    Raises:
        ValueError: `support` is empty or names an unknown column, or another argument is invalid.
    """
    problem = _ConeProblem(X, support, cone, patterns)
    return problem.bound_compatibility(problem.solve_sign_patterns())


def restricted_eigenvalue(
    X: MatrixLike, support: Iterable[Hashable], *, cone: float = 3.0, patterns: int = 256
) -> Bounds:
    """Bounds on κ, the least ‖Xθ‖²/(n‖θ_S‖²) over the cone.

    The problem is not convex, so the bounds need not meet. The lower one is the best of φ²/s and
    two spectral bounds; the upper one comes from a local search.

    Args:
        X: An n × p array or data frame.
        support: S, as column indices, names or a boolean mask.
        cone: The constant of the cone.
        patterns: The largest number of sign patterns to solve.

    Returns:
        A lower and an upper bound on κ.

    Raises:
        ValueError: `support` is empty or names an unknown column, or another argument is invalid.
    """
    problem = _ConeProblem(X, support, cone, patterns)
    minima = problem.solve_sign_patterns()
    lower = max(
        problem.bound_compatibility(minima).lower / problem.size, problem.compute_spectral_bound()
    )
    theta = min(minima, key=lambda minimum: minimum.value / (minimum.theta @ minimum.theta)).theta
    upper = np.inf
    # Fixing θ_S's component along the last iterate is convex, and never raises the ratio.
    for _ in range(30):
        _, value, theta = problem.minimize_on_orthant(theta / np.linalg.norm(theta))
        previous = upper
        upper = min(upper, value / (theta @ theta))
        if upper >= previous * (1 - 1e-6):
            break
    return Bounds(float(min(lower, upper)), float(upper))


class _OrthantMinimum(NamedTuple):
    lower: float
    """A bound on the minimum, valid if the normal's entries are ±1."""
    value: float
    theta: Array
    """θ_S at `value`."""


class _ConeProblem:
    """The minimisation of ‖Xθ‖²/n over the cone."""

    def __init__(
        self, X: MatrixLike, support: Iterable[Hashable], cone: float, patterns: int
    ) -> None:
        matrix = inputs.as_array(X, "X", 2)
        selected = _as_support_mask(support, inputs.get_column_labels(X), matrix.shape[1])
        self.inside = matrix[:, selected] / np.sqrt(len(matrix))
        self.outside = matrix[:, ~selected] / np.sqrt(len(matrix))
        self.size = int(selected.sum())
        self.cone = inputs.as_number(cone, "cone")
        self.patterns = inputs.as_count(patterns, "patterns")
        self.is_exhaustive = 2 ** (self.size - 1) <= self.patterns

    def solve_sign_patterns(self) -> list[_OrthantMinimum]:
        """Solve every sign pattern of θ_S, or a sample of `patterns` of them."""
        if self.is_exhaustive:
            tails = itertools.product((1.0, -1.0), repeat=self.size - 1)
            signs = np.array([(1.0, *tail) for tail in tails])
        else:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (self.patterns, self.size))
            signs[0] = np.copysign(1.0, np.linalg.eigh(self.inside.T @ self.inside)[1][:, 0])
        return [self.minimize_on_orthant(pattern) for pattern in signs]

    def bound_compatibility(self, minima: list[_OrthantMinimum]) -> Bounds:
        """Bounds on φ² from the result of `solve_sign_patterns`."""
        upper = self.size * min(minimum.value for minimum in minima)
        lower = self.size * min(minimum.lower for minimum in minima) if self.is_exhaustive else 0.0
        return Bounds(float(min(max(lower, self.compute_spectral_bound()), upper)), float(upper))

    def minimize_on_orthant(self, normal: Array) -> _OrthantMinimum:
        """Minimise over the cone, where θ_S has the signs of `normal` and normalᵀθ_S = 1."""
        from scipy.optimize import nnls

        signs = np.copysign(1.0, normal)
        s = self.size
        q = self.outside.shape[1]
        signed = self.inside * signs
        weight = 1e4 * (np.abs(signed).max() or 1.0)
        # The unknowns are |θ_S|, the two signs of the rest, and the cone's slack. The cone's row is
        # weighted heavily; the last row only sets the scale, so its weight does not matter.
        system = np.vstack(
            [
                np.hstack([signed, self.outside, -self.outside, np.zeros((len(signed), 1))]),
                weight * np.concatenate([np.full(s, -self.cone), np.ones(2 * q + 1)]),
                weight / 1e4 * np.concatenate([np.abs(normal), np.zeros(2 * q + 1)]),
            ]
        )
        target = np.append(np.zeros(len(system) - 1), weight / 1e4)
        unknowns = nnls(system, target, maxiter=100 * sum(system.shape))[0]
        unknowns /= np.abs(normal) @ unknowns[:s]
        magnitudes = unknowns[:s]
        outside_coef = unknowns[s : s + q] - unknowns[s + q : -1]
        outside_coef *= min(1.0, self.cone * magnitudes.sum() / (np.abs(outside_coef).sum() or 1.0))
        image = signed @ magnitudes + self.outside @ outside_coef
        value = float(image @ image)
        margin = (image @ signed).min() - self.cone * np.abs(image @ self.outside).max(initial=0.0)
        return _OrthantMinimum(margin**2 / value if margin > 0 else 0.0, value, signs * magnitudes)

    def compute_spectral_bound(self) -> float:
        """A lower bound on κ, and so on φ²."""
        n, q = self.outside.shape
        if self.size > n:
            return 0.0
        # θ_S is X_S⁺Xθ minus the other columns' projection onto X_S, which the cone bounds.
        projections, _, _, singular_values = np.linalg.lstsq(
            self.inside, self.outside if q else np.zeros((n, 1))
        )
        max_leakage = self.cone * np.sqrt(self.size) * np.linalg.norm(projections, axis=0).max()
        bound = (singular_values[-1] * max(1 - max_leakage, 0.0)) ** 2
        if self.size + q <= n:
            # Without the cone, the minimum is the least eigenvalue of a Schur complement.
            triangle = np.asarray(np.linalg.qr(np.hstack([self.outside, self.inside]), mode="r"))
            bound = max(bound, np.linalg.svd(triangle[q:, q:], compute_uv=False)[-1] ** 2)
        return float(bound)


def _as_support_mask(
    support: Iterable[Hashable], labels: tuple[Hashable, ...] | None, p: int
) -> Array:
    if getattr(getattr(support, "dtype", None), "kind", None) == "b":
        support = inputs.align_columns(support, "support", labels)
    entries = list(support) if np.iterable(support) and not isinstance(support, str) else None
    if entries and labels is not None and all(isinstance(name, str) for name in entries):
        entries = [labels.index(name) if name in labels else p for name in entries]
    selected = np.asarray(entries)
    if selected.dtype == bool and selected.shape == (p,) and selected.any():
        return selected
    if (
        selected.dtype.kind not in "iu"
        or selected.ndim != 1
        or selected.min() < 0
        or selected.max() >= p
    ):
        raise ValueError(
            f"support must select at least one of the {p} columns of X; "
            "pass a list of their indices or names, or a boolean mask"
        )
    return np.isin(np.arange(p), selected)
