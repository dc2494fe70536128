"""Reading the `columns` and `clusters` of an inference."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array, align_rows
from hdcvx._utils.inputs.variables import get_column_indices
from hdcvx._utils.types import Index, MatrixLike, SparseArray
from hdcvx.losses.cox_response import read_stratum_labels
from hdcvx.losses.regression import Regression

type ColumnNames = Hashable | Iterable[Hashable]


def read_columns(columns: ColumnNames, labels: Index, size: int) -> Array:
    """The distinct indices that names, indices, a slice or a Boolean mask select, in order."""
    if isinstance(columns, slice):
        columns = range(size)[columns]
    names: list[Hashable] = (
        [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else [*columns]
    )
    if names and all(isinstance(name, (bool, np.bool_)) for name in names):
        if len(names) != size:
            raise ValueError(f"columns is a mask of length {len(names)}; X has {size} columns")
        indices = [index for index, is_selected in enumerate(names) if is_selected]
    else:
        try:
            found = [get_column_indices(name, labels, size) for name in names]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"columns has an invalid entry: {error.args[0]}") from None
        indices = [int(index) % size for each in found for index in np.atleast_1d(each)]
    if not indices:
        raise ValueError("columns is empty; pass the name or index of at least one column")
    return np.array(list(dict.fromkeys(indices)))


def read_clusters(clusters: MatrixLike, data: Regression) -> SparseArray:
    """The indicator matrix of the clusters, over the rows that have a positive weight."""
    if data.empty_rows is not None:
        clusters = align_rows(clusters, "clusters", data.index)
        if np.shape(clusters)[:1] == data.y.shape:
            clusters = np.asarray(clusters, dtype=object)[data.weights > 0]
    index = data.index if data.empty_rows is None else None
    row_count = int(np.count_nonzero(data.weights))
    if np.shape(clusters)[1:] > (1,):
        raise ValueError(f"clusters has shape {np.shape(clusters)}; pass one label for each row")
    labels = read_stratum_labels(clusters, index, row_count, "clusters")
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    if len(codes) < 2:
        raise ValueError(
            f"clusters has only one cluster, {labels[0]!r}; cluster-robust errors need at least "
            "two, and are reliable from about 20"
        )
    positions = [codes[label] for label in labels], np.arange(row_count)
    return sparse.csr_array((np.ones(row_count), positions))
