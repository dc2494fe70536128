"""The data fit of a Gaussian graphical model."""

import copy
import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from hdcvx._utils.inputs import (
    Array,
    align_columns,
    as_array,
    as_count,
    get_column_labels,
    get_row_labels,
)
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.spectral import NegativeLogDet
from hdcvx.linalg.dependence import Dependence, find_dependence
from hdcvx.linalg.sparse_precision import eliminate_sparse_nodes, symmetrize
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.observations import Correlation, Missing, check_node_count
from hdcvx.operators.survey import read_observations

SYMMETRY_RTOL = 1e-6
"""A relative asymmetry up to this is rounding, in single precision too."""


def compute_log_det(matrix: Array) -> float:
    """log det of a symmetric matrix, using its zeros; −inf unless it is positive definite."""
    reduced = np.array(matrix, order="C")
    pivots, remaining_mask = eliminate_sparse_nodes(reduced)
    if not remaining_mask.all():
        reduced = reduced[np.ix_(remaining_mask, remaining_mask)]
    try:
        value = pivots + 2 * float(np.log(np.linalg.cholesky(reduced).diagonal()).sum())
    except np.linalg.LinAlgError:
        return -math.inf
    return value if math.isfinite(value) else -math.inf


def get_symmetric_part(matrix: Array) -> tuple[Array, float]:
    """A new (M + Mᵀ)/2, and the largest asymmetry on the scale of the diagonal."""
    copied = np.array(matrix.T if matrix.flags.f_contiguous else matrix, np.float64, order="C")
    return copied, symmetrize(copied)


def as_node_matrix(
    value: Any, name: str, labels: tuple[Hashable, ...] | None, **checks: bool
) -> Array:
    """A square array; a data frame's rows and columns are put in the order of `labels`."""
    index = get_row_labels(value)
    columns = get_column_labels(value)
    if columns and index is not None and index.is_unique and set(index) == set(columns):
        value = value.reindex(list(columns))
    matrix = as_array(value, name, 2, **checks)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}; pass a square matrix")
    if labels is None or columns is None or columns in (labels, tuple(range(len(matrix)))):
        return matrix
    order = align_columns(dict(zip(columns, range(len(matrix)), strict=True)), name, labels)
    return matrix[np.ix_(order, order)]


class GaussianLikelihood(DataFit):
    """−log det Θ + tr(SΘ), where S is `cov` or the covariance of X, divided by n.

    Args:
        X: The observations, of shape (n, p).
        cov: A covariance matrix, in place of `X`.
        n_samples: The number of observations behind `cov`.
        correlation: "pearson", "spearman" or "polychoric". The last two make S a correlation
            matrix, and read ordered categorical columns.
        missing: "error", or "pairwise" to estimate each entry of S from the rows that have both
            columns. An indefinite S is repaired, and n is the pairs' mean row count.

    Raises:
        ValueError: If both or neither of `X` and `cov` are given, `cov` is not symmetric, or a
            correlation cannot be estimated.
        MemoryError: If there are more than 15,000 columns.
    """

    symmetric = True
    symbol = "Θ"
    formula = "−log det Θ + tr(SΘ)"

    def __init__(
        self,
        X: MatrixLike | None = None,
        *,
        cov: MatrixLike | None = None,
        n_samples: int | None = None,
        correlation: Correlation = "pearson",
        missing: Missing = "error",
    ) -> None:
        if (X is None) == (cov is None):
            raise ValueError(
                "pass either the observations X or a covariance matrix cov, and only one"
            )
        self.table = None if X is None else read_observations(X, correlation, missing)
        self.n = None if n_samples is None else as_count(n_samples, "n_samples")
        if self.table is None:
            assert cov is not None
            if (correlation, missing) != ("pearson", "error"):
                raise ValueError("correlation and missing go with X; leave them out with cov")
            self.labels = get_column_labels(cov)
            self.S = _read_covariance(cov, self.labels)
        elif n_samples is not None:
            raise ValueError("n_samples goes with cov; leave it out when you pass X")
        else:
            self.labels = self.table.labels
            self.index = self.table.index
            self.S = self.table.gram
            self.n = self.table.sample_size
        self.shape = self.get_coef_shape()

    def get_coef_shape(self) -> tuple[int, ...]:
        """The shape of the coefficients, once `S` is set."""
        return self.S.shape

    @property
    def size(self) -> int:
        # The semidefinite cone has side 2p, and each entry adds several constraint rows.
        return 40 * self.S.size

    @functools.cached_property
    def dependence(self) -> Dependence:
        """The exact linear relations in S, and a substitute for an indefinite S."""
        return find_dependence(self.S, self.n or 0, semidefinite=self.table is not None)

    def take_rows(self, rows: Array) -> GaussianLikelihood:
        """The same term on some observations, centred again."""
        assert self.table is not None
        subset = copy.copy(self)
        subset.__dict__.pop("dependence", None)
        subset.table = self.table.take_rows(rows)
        subset.index = None
        subset.S = subset.table.gram
        subset.n = subset.table.sample_size
        return subset

    def value(self, coef: Array) -> float:
        return float(np.vdot(self.S, coef)) - compute_log_det(coef)

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.sum(cp.multiply(self.S, coef)) - cp.log_det(coef)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        collector.add(NegativeLogDet(len(self.S)), coef, self.S.ravel())


def _read_covariance(cov: MatrixLike, labels: tuple[Hashable, ...] | None) -> Array:
    check_node_count(min(getattr(cov, "shape", ()), default=0), "cov")
    S, asymmetry = get_symmetric_part(as_node_matrix(cov, "cov", labels))
    if asymmetry > SYMMETRY_RTOL:
        raise ValueError(
            f"cov is not symmetric (entries differ from the transpose by up to {asymmetry:.1e}, "
            "relative); pass (cov + cov.T) / 2, or pass observations as X"
        )
    if S.diagonal().min() < 0:
        raise ValueError("cov has a negative variance on its diagonal; pass a covariance matrix")
    return S
