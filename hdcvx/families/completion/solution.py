"""A completed matrix, held as its factors."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array, get_column_labels
from hdcvx._utils.inputs.cells import find_missing_cells
from hdcvx._utils.plots.matrices import plot_matrix, plot_spectrum
from hdcvx._utils.types import Axes, DataFrame, Table
from hdcvx.core.solution import Solution
from hdcvx.families.completion.triplets import as_labels, get_column
from hdcvx.losses.observed import Observed
from hdcvx.operators.effects import Effects
from hdcvx.operators.matrices import LowRank
from hdcvx.penalties.nuclear import NuclearNorm

MAX_PLOT_SIDE = 1000


class CompletionSolution(Solution[Observed, NuclearNorm]):
    """`coef` is the whole matrix, formed on first use; the other members never form it.

    `coef` and `predict` include `intercept` and any effects. `rank`, `singular_values` and
    `factors` describe the rest.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.problem.penalty.intercept:
            self.intercept = self.low_rank.intercept

    @functools.cached_property
    def low_rank(self) -> LowRank:
        """The fit in factored form."""
        return self.problem.penalty.factorize(self.point.coef)

    @property
    def _effects(self) -> Effects | None:
        return getattr(self.problem.penalty, "effects", None)

    @property
    def row_effects(self) -> Array:
        """The effect of each row; zeros without `effects=True`."""
        effects = self._effects
        return np.zeros(self.problem.data.shape[0]) if effects is None else effects.rows.copy()

    @property
    def column_effects(self) -> Array:
        """The effect of each column; zeros without `effects=True`."""
        effects = self._effects
        return np.zeros(self.problem.data.shape[1]) if effects is None else effects.columns.copy()

    @property
    def shrinkage(self) -> tuple[float, float]:
        """The ridge weights of the row and the column effects; inf without `effects=True`."""
        effects = self._effects
        return (
            (np.inf, np.inf)
            if effects is None
            else (effects.row_shrinkage, effects.column_shrinkage)
        )

    @property
    def row_labels(self) -> tuple[Hashable, ...] | None:
        """The label of each row of `coef`, if Y had labels."""
        return self.problem.data.labels

    @property
    def column_labels(self) -> tuple[Hashable, ...] | None:
        """The label of each column of `coef`, if Y had labels."""
        return self.problem.data.columns

    @property
    def rank(self) -> int:
        """The number of non-zero singular values."""
        return self.low_rank.rank

    @property
    def singular_values(self) -> Array:
        """The non-zero singular values, largest first."""
        return self.low_rank.singular_values.copy()

    @property
    def factors(self) -> tuple[Array, Array, Array]:
        """U, s and Vt as from `numpy.linalg.svd`, so that the low-rank part is (U * s) @ Vt."""
        return self.low_rank.left.copy(), self.singular_values, self.low_rank.right.T.copy()

    def describe_structure(self) -> tuple[str, str]:
        return "rank", str(self.rank)

    def get_path_values(self) -> tuple[Array, list[str], str]:
        """What a path shows of this fit: values, their names, and what they are."""
        return self.singular_values, [f"σ{k + 1}" for k in range(self.rank)], "singular value"

    def predict(self, rows: Table = None, columns: ArrayLike | None = None) -> Array:
        """The entries at paired rows and columns, or the whole matrix if neither is given.

        With `triplets` or `effects`, an unseen row or column has no effect and no factors, so
        its prediction is the intercept plus the other one's effect.

        Args:
            rows: Row labels if Y had such labels, and otherwise indices. With `triplets`, it may
                be a long table instead, without `columns`.
            columns: The same for columns. They are broadcast against `rows`.

        Returns:
            The predictions, in the broadcast shape.

        Raises:
            ValueError: If only one is given, the shapes do not broadcast, or a key is unknown
                without `triplets` or `effects`.
        """
        if rows is None and columns is None:
            return self.coef.copy()
        data = self.problem.data
        is_table = isinstance(rows, Mapping) or get_column_labels(rows) is not None
        if data.triplets and columns is None and (is_table or np.ndim(rows) == 2):
            rows, columns = (get_column(rows, key, "rows") for key in data.triplets[:2])
        allows_unseen = data.triplets is not None or self._effects is not None
        row_indices, column_indices = (
            _get_indices(keys, name, labels, size, allows_unseen, data.triplets is None)
            for keys, name, labels, size in zip(
                (rows, columns),
                ("rows", "columns"),
                data.get_axis_labels(),
                data.shape,
                strict=True,
            )
        )
        try:
            np.broadcast_shapes(row_indices.shape, column_indices.shape)
        except ValueError:
            raise ValueError(
                f"rows has shape {row_indices.shape} and columns {column_indices.shape}; pass one "
                "of each for every entry, or rows[:, None] for all combinations"
            ) from None
        # An unseen key has the index of a row of zeros, which is appended here.
        fit = self.low_rank
        left, right = (np.pad(factor, ((0, 1), (0, 0))) for factor in (fit.left, fit.right))
        entries = replace(fit, left=left, right=right).get_entries(row_indices, column_indices)
        entries += np.append(self.row_effects, 0.0)[row_indices]
        entries += np.append(self.column_effects, 0.0)[column_indices]
        return entries

    def to_frame(self) -> DataFrame:
        """The completed matrix, with the labels of Y."""
        data = self.problem.data
        columns = None if data.columns is None else list(data.columns)
        index = data.labels if data.row_index is None else data.row_index
        return import_optional("pandas", "pandas").DataFrame(self.coef, index, columns, copy=True)

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["matrix", "spectrum"] = "matrix"
    ) -> Axes:
        """Draw the fit.

        Args:
            ax: The axes to draw on; by default a new figure.
            kind: The completed "matrix", subsampled if it is large, or its "spectrum".

        Returns:
            The axes.

        Raises:
            ValueError: If `kind` is neither of these.
        """
        title = f"{self.title}: rank {self.rank}"
        if kind == "spectrum":
            return plot_spectrum(self.singular_values, title, ax)
        if kind != "matrix":
            raise ValueError(f"kind is {kind!r}; pass 'matrix' or 'spectrum'")
        data = self.problem.data
        fit = self.low_rank
        row_stride, column_stride = (-(-side // MAX_PLOT_SIDE) for side in data.shape)
        thinned = (
            fit.intercept
            + self.row_effects[::row_stride, None]
            + self.column_effects[::column_stride]
            + (fit.left[::row_stride] * fit.singular_values) @ fit.right[::column_stride].T
        )
        return plot_matrix(thinned, data.shape, data.labels, data.columns, title, ax)


def _get_indices(
    selection: ArrayLike | None,
    name: str,
    labels: tuple[Hashable, ...] | None,
    size: int,
    allows_unseen: bool,
    allows_indices: bool,
) -> Array:
    """Indices from 0 to `size`, which stands for an unseen key."""
    if selection is None:
        raise ValueError(f"{name} is missing; pass both rows and columns, or neither")
    keys = np.asarray(selection)
    is_integer = keys.dtype.kind in "iu" or keys.size == 0
    # Integers are indices unless the labels are integers too.
    if labels is not None and (
        not (is_integer and allows_indices) or isinstance(labels[0], (int, np.integer))
    ):
        requested = list((keys if keys.dtype.kind in "mM" else as_labels(selection)).flat)
        return _look_up_labels(requested, name, labels, allows_unseen).reshape(keys.shape)
    limit = np.inf if allows_unseen else size
    if not is_integer or (keys.size and not -size <= keys.min() <= keys.max() < limit):
        raise ValueError(f"{name} must hold whole numbers below {size}; pass positions in Y")
    indices = np.minimum(keys.astype(np.intp), size)
    return np.where(indices < 0, indices + size, indices)


def _look_up_labels(
    keys: list[Hashable], name: str, labels: tuple[Hashable, ...], allows_unseen: bool
) -> Array:
    size = len(labels)
    index_by_label = {label: index for index, label in enumerate(labels)}
    if len(index_by_label) < size:
        raise ValueError(f"the {name} of Y have repeated labels; fit to Y.to_numpy()")
    indices = np.array([index_by_label.get(key, size) for key in keys], dtype=np.intp)
    unknown = [keys[k] for k in np.flatnonzero(indices == size)]
    if unknown and not allows_unseen:
        raise ValueError(f"{name} holds {unknown[:3]}, which Y has no {name} for")
    if unknown and find_missing_cells(np.fromiter(unknown, object)).any():
        raise ValueError(f"{name} holds a missing label; drop it")
    label_kinds = {isinstance(label, str) for label in labels} if unknown else set()
    if mistyped := [key for key in unknown if isinstance(key, str) not in label_kinds]:
        raise ValueError(
            f"{name} holds {mistyped[:3]}, but the {name} of Y have labels such as {labels[0]!r}; "
            "pass labels of that type"
        )
    return indices
