"""A table of observations whose columns are the nodes of a graph."""

import copy
import functools
from collections.abc import Hashable
from typing import Literal, Self

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.linalg.dependence import Dependence, find_dependence
from hdcvx.operators.design import Design, DesignMatrix

type Correlation = Literal["pearson", "spearman", "polychoric"]
type Missing = Literal["error", "pairwise"]

MAX_NODES = 15_000
"""Graph estimates hold a few dense p × p arrays: 1.8 GB each at this limit."""


def check_node_count(p: int, name: str) -> None:
    """Refuse a width whose p × p arrays would exhaust memory."""
    if p > MAX_NODES:
        raise MemoryError(
            f"{name} has {p:,} columns, past the limit of {MAX_NODES:,} for methods that hold "
            "p × p arrays; screen out some columns first"
        )


def compute_gram_matrix(design: Design) -> Array:
    """XᵀX/n for the centred design, exactly symmetric."""
    n = design.shape[0]
    if not design.sparse:
        centered = design.centred()
        gram = np.ascontiguousarray(centered.T @ centered)
        gram /= n
        return gram
    gram = (design.matrix.T @ design.matrix).toarray(order="C")
    return (gram + gram.T) / (2 * n) - np.outer(design.means, design.means)


def as_spins(matrix: Array, labels: tuple[Hashable, ...] | None) -> Array:
    """Recode columns of ±1, 0/1 or booleans as ±1."""
    positive_mask = matrix == 1
    valid_mask = (positive_mask | (matrix == 0)).all(axis=0) | (positive_mask | (matrix == -1)).all(
        axis=0
    )
    if not valid_mask.all():
        j = int(valid_mask.argmin())
        raise ValueError(
            f"column {j if labels is None else labels[j]!r} of X holds "
            f"{np.unique(matrix[:, j])[:4].tolist()}; code it as ±1, 0/1 or booleans"
        )
    return np.where(positive_mask, 1.0, -1.0)


class Observations:
    """A private copy of X, dense or sparse. A data frame's entirely empty rows get no weight.

    Rows are numbered as the user gave them, and `nonempty_rows` lists those that hold values.
    `sample_size` is the n of an information criterion.
    """

    correlation: Correlation = "pearson"
    is_pairwise = False
    """Whether `gram` is estimated pair by pair, so that it is not that of the rows."""

    def __init__(self, X: MatrixLike, *, center: bool = True, spins: bool = False) -> None:
        """With `spins`, each column is ±1, 0/1 or boolean, and is stored as ±1."""
        self.labels = inputs.get_column_labels(X)
        self.index = inputs.get_row_labels(X)
        self.center = center
        if inputs.is_sparse(X) and not spins:
            matrix = inputs.as_sparse(X, "X")
        else:
            matrix = inputs.as_array(X, "X", 2, check_finite=self.labels is None)
        check_node_count(matrix.shape[1], "X")
        self.count = matrix.shape[0]
        self.nonempty_rows = np.arange(self.count)
        if self.labels is not None and not np.isfinite(matrix).all():
            empty_mask = np.isnan(matrix).all(axis=1)
            blanked = matrix if empty_mask.all() else np.where(empty_mask[:, None], 0.0, matrix)
            inputs.require_finite(blanked, "X", X)
            matrix = matrix[~empty_mask]
            self.nonempty_rows = self.nonempty_rows[~empty_mask]
        self._set_matrix(as_spins(matrix, self.labels) if spins else matrix)

    def _set_matrix(self, matrix: DesignMatrix) -> None:
        self.n, self.p = matrix.shape
        self.sample_size = self.n
        self.design = Design(matrix, np.full(self.n, 1 / self.n), center=self.center)
        if not np.isfinite(self.design.norms).all():
            raise ValueError("X has entries whose squares overflow; rescale it")

    @functools.cached_property
    def gram(self) -> Array:
        """The second moments about `means`, divided by n."""
        return compute_gram_matrix(self.design)

    @functools.cached_property
    def dependence(self) -> Dependence:
        """The exact linear relations among the columns."""
        return find_dependence(self.gram, self.sample_size, semidefinite=True)

    @property
    def means(self) -> Array:
        """The column means, or zeros if the table is not centred."""
        return self.design.offsets + self.design.means

    @property
    def scales(self) -> Array:
        """The columns' root mean squares about `means`, with 1 for those that have none."""
        return self.design.scales

    def _find_stored_rows(self, rows: Array) -> Array:
        return np.searchsorted(self.nonempty_rows, rows[np.isin(rows, self.nonempty_rows)])

    def get_rows(self, rows: Array) -> DesignMatrix:
        """The non-empty rows among `rows`, as the user gave them."""
        return self.design.get_original(self._find_stored_rows(rows))

    def take_rows(self, rows: Array) -> Self:
        """The table of some rows, centred again."""
        subset = copy.copy(self)
        for name in ("design", "raw_covariance", "gram", "dependence"):
            vars(subset).pop(name, None)
        subset._set_matrix(self.get_rows(rows))
        subset.count = subset.n
        subset.nonempty_rows = np.arange(subset.n)
        subset.index = None
        return subset

    def get_deviations(self, rows: Array, means: Array) -> Array:
        """Some rows less `means`, as a dense array."""
        matrix = self.get_rows(rows)
        return (matrix.toarray() if inputs.is_sparse(matrix) else matrix) - means

    def find_scored_columns(self, rows: Array) -> Array:
        """The indices of the columns whose moments can be estimated from `rows`."""
        return np.arange(self.p)

    def compute_held_out_moments(self, rows: Array, training: Observations) -> Array:
        """The p × p second moments of some rows about the means of `training`."""
        deviations = self.get_deviations(rows, training.means)
        return deviations.T @ deviations / max(len(deviations), 1)
