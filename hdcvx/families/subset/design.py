"""A regression prepared for subset search: projections, a local search and two lower bounds.

Everything here works on ½‖y − Xb‖² + λ‖b‖₀, where y and the columns of X have unit length.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hdcvx.families.subset.kernels import solve_relaxation

# A column this close to the span of others is taken to lie in it.
RANK_TOLERANCE = 1e-11
# The bounds that need the Gram matrix are skipped for more columns than this.
MAX_GRAM_COLUMNS = 2100
# The coherence bound is tried for this many added columns at most.
MAX_COHERENCE_COLUMNS = 16
MAX_STALLED_STEPS = 3


class PerspectiveBound(NamedTuple):
    """A dual value of the perspective relaxation, with two arrays over the free columns."""

    bound: float
    margins: np.ndarray
    """Excluding a column raises `bound` by max(margin, 0); including it, by max(−margin, 0)."""
    magnitudes: np.ndarray
    """The scaled absolute values of the relaxation's coefficients."""


class SubsetDesign:
    """The usable columns of a centred design, scaled and reduced to at most p + 1 rows."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        norms = np.sqrt(np.einsum("ij,ij->j", X, X))
        self.columns = _find_distinct_columns(X, norms)
        self.norms = norms[self.columns]
        self.y_norm = float(np.linalg.norm(y)) or 1.0
        data = np.empty((len(y), len(self.columns) + 1), order="F")
        np.divide(X[:, self.columns], self.norms, out=data[:, :-1])
        data[:, -1] = y / self.y_norm
        self.min_loss = 0.0  # No subset has a smaller loss.
        if len(data) >= data.shape[1] and data.shape[1] <= MAX_GRAM_COLUMNS:
            data = scipy.linalg.qr(data, mode="raw", overwrite_a=True, check_finite=False)[1]
            self.min_loss = 0.5 * data[-1, -1] ** 2
        self.X = data[:, :-1]
        self.y = data[:, -1]

    @cached_property
    def gram(self) -> np.ndarray:
        return np.ascontiguousarray(self.X.T @ self.X)

    @cached_property
    def diagonal(self) -> np.ndarray | None:
        """A vector d with gram ⪰ diag(d), or None where no useful one exists."""
        rows, p = self.X.shape
        if rows <= p or p >= MAX_GRAM_COLUMNS or np.abs(np.diag(self.X)).min() < 1e-4:
            return None
        inverse = scipy.linalg.lapack.dtrtri(self.X[:p])[0]
        variances = 1.0 / np.einsum("ij,ij->i", inverse, inverse)  # Residual variances.
        scaled = self.gram / np.sqrt(np.outer(variances, variances))
        min_eigenvalue = scipy.linalg.eigvalsh(scaled, subset_by_index=(0, 0))[0]
        return (
            0.999 * min_eigenvalue * variances if min_eigenvalue * variances.min() > 1e-8 else None
        )

    def project_out(
        self, included: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals of `free` and y on `included`, and the loadings of `free`."""
        basis = np.linalg.qr(self.X[:, included])[0]
        projected = self.X[:, free]
        loadings = basis.T @ projected
        projected -= basis @ loadings
        return projected, self.y - basis @ (basis.T @ self.y), loadings

    def fit_subset(self, subset: np.ndarray) -> tuple[np.ndarray, float]:
        """The least-squares coefficients on independent columns, and their loss."""
        basis, triangle = np.linalg.qr(self.X[:, subset])
        coef = np.linalg.solve(triangle, basis.T @ self.y)
        return coef, 0.5 * float(np.sum((self.y - self.X[:, subset] @ coef) ** 2))

    def iter_forward_subsets(self, lam: float) -> Iterator[tuple[np.ndarray, float]]:
        """Yield growing greedy subsets with their losses, until a few steps gain at most λ."""
        projected = self.X.copy(order="F")
        residual = self.y.copy()
        subset = []
        stall_count = 0
        while stall_count < MAX_STALLED_STEPS and projected.size:
            gains = 0.5 * (projected.T @ residual) ** 2 / get_squared_norms(projected)
            subset.append(int(gains.argmax()))
            if gains[subset[-1]] <= RANK_TOLERANCE**2:
                return
            stall_count += gains[subset[-1]] <= lam
            normalized = projected[:, subset[-1]] / np.linalg.norm(projected[:, subset[-1]])
            projected = scipy.linalg.blas.dger(
                -1.0, normalized, normalized @ projected, a=projected, overwrite_a=True
            )
            residual -= normalized * (normalized @ residual)
            yield np.array(subset), 0.5 * float(residual @ residual)

    def find_best_neighbor(self, subset: np.ndarray, lam: float) -> np.ndarray:
        """The best subset that one addition, removal or exchange reaches."""
        projected, residual, loadings = self.project_out(subset, np.arange(self.X.shape[1]))
        squares = get_squared_norms(projected)
        products = projected.T @ residual
        # Row i is the direction that the span loses with the subset's i-th column.
        directions = np.linalg.inv(loadings[:, subset])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        x_components = np.vstack([directions @ loadings, np.zeros_like(squares)])
        y_components = np.append(
            directions @ (loadings[:, subset] @ self.fit_subset(subset)[0]), 0.0
        )
        removal = 0.5 * y_components**2 - lam * (np.arange(len(y_components)) < len(subset))
        gains = (
            0.5
            * (products + x_components * y_components[:, None]) ** 2
            / (squares + x_components**2)
            - lam
        )
        removed_index = int(np.argmin(removal - gains.max(axis=1, initial=0.0)))
        added = [gains[removed_index].argmax()] if gains[removed_index].max(initial=0.0) > 0 else []
        return np.concatenate([subset[:removed_index], subset[removed_index + 1 :], added]).astype(
            np.int64
        )

    def compute_perspective_bound(
        self, included: np.ndarray, free: np.ndarray, lam: float
    ) -> PerspectiveBound:
        """Bound the subsets that contain `included` and any of `free`."""
        assert self.diagonal is not None
        columns = np.concatenate([included, free])
        products = self.y @ self.X
        coef = np.zeros(len(products))
        solve_relaxation(
            self.gram, self.diagonal, lam, columns, len(included), coef, products.copy()
        )
        support = np.flatnonzero(coef)
        curvature_product = coef[support] @ self.gram[support] - self.diagonal * coef
        margins = 0.5 * (products - curvature_product) ** 2 / self.diagonal - lam
        bound = 0.5 * (self.y @ self.y - coef @ curvature_product) - margins[included].sum()
        rounding = 1e-14 * (1.0 + np.abs(coef).sum()) ** 2
        bound -= np.maximum(margins[free], 0.0).sum() + rounding
        magnitudes = np.abs(coef[free]) * np.sqrt(self.diagonal[free])
        return PerspectiveBound(bound, margins[free], magnitudes)


def get_squared_norms(projected: np.ndarray) -> np.ndarray:
    """Squared column norms; inf for columns projected to zero, so that they gain nothing."""
    squares = np.einsum("ij,ij->j", projected, projected)
    return np.where(squares > RANK_TOLERANCE**2, squares, np.inf)


def compute_coherence_gains(
    correlations: np.ndarray, gains: np.ndarray, max_count: int
) -> np.ndarray:
    """Upper bounds on the loss reduction from adding 1, …, `max_count` columns; inf if unknown.

    By Gershgorin's theorem the Gram matrix of any m columns dominates the diagonal 1 − ν, where ν_j
    sums the m − 1 largest correlations of column j. They gain at most Σ gains_j / (1 − ν_j).
    """
    np.abs(correlations, out=correlations)
    np.fill_diagonal(correlations, 0.0)
    correlations.partition(-max_count, axis=1)
    largest = np.sort(correlations[:, -max_count:], axis=1)[:, ::-1]
    curvatures = 1.0 - 1e-6 - (np.cumsum(largest, axis=1) - largest)
    bounds = np.full(max_count, np.inf)
    for m in np.flatnonzero(curvatures.min(axis=0) > 0):
        bounds[m] = np.sort(gains / curvatures[:, m])[-m - 1 :].sum()
    return bounds


def _find_distinct_columns(X: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """The non-zero columns, less any that is a multiple of an earlier one."""
    columns = np.flatnonzero(norms)
    probe = np.random.default_rng(0).standard_normal(len(X))
    signature = (probe @ X)[columns] / norms[columns]
    order = np.argsort(np.abs(signature), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(np.abs(signature[order])) > RANK_TOLERANCE) + 1)
    duplicates = []
    for group in (np.sort(group) for group in groups if len(group) > 1):
        normalized = X[:, columns[group]] / np.copysign(norms[columns[group]], signature[group])
        duplicates += list(
            group[1:][
                np.linalg.norm(normalized[:, 1:] - normalized[:, :1], axis=0) < RANK_TOLERANCE
            ]
        )
    return np.delete(columns, duplicates)
