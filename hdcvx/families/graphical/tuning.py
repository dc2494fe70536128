"""Cross-validation over the rows of a table of observations."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import require_comparable_scales
from hdcvx._utils.types import SparseArray
from hdcvx.core.model import Model
from hdcvx.core.tuning import Tuning, assign_shuffled_folds
from hdcvx.families.graphical.candidates import EdgeCandidates
from hdcvx.families.graphical.types import GraphData, GraphPenalty
from hdcvx.operators.observations import Observations


def get_table(
    model: Model[GraphData, GraphPenalty], usage: str = "cross-validation holds out rows"
) -> Observations:
    """The observations, or an error that names their `usage` if the problem was given by `cov`."""
    if model.data.table is None:
        raise ValueError(f"{usage}; pass the observations X, not cov")
    return model.data.table


def _find_penalized_pairs(model: Model[GraphData, GraphPenalty]) -> Array:
    """A p × p mask of the edges whose weight is positive and finite."""
    weights = model.penalty.matrix
    np.fill_diagonal(weights, 0.0)
    return (weights > 0) & np.isfinite(weights)


class RowTuning[D: GraphData, P: GraphPenalty](Tuning[D, P]):
    """Holds out rows of a table of observations."""

    def get_stds(self, model: Model[D, P]) -> Array:
        """The standard deviation of each column."""
        table = get_table(model)
        return table.design.norms if table.center else table.design.matrix.std(axis=0)

    def get_candidates(self, model: Model[D, P]) -> EdgeCandidates:
        p = get_table(model, "stability selection halves the rows").p
        penalized_mask = _find_penalized_pairs(model)[~np.tri(p, dtype=bool)]
        return EdgeCandidates(p, model.data.labels, penalized_mask)

    def get_splitter_data(self, model: Model[D, P]) -> tuple[Array | SparseArray, Array]:
        table = get_table(model)
        X = table.get_rows(table.nonempty_rows)
        if table.n < table.count:
            padded = np.full((table.count, table.p), np.nan)
            padded[table.nonempty_rows] = X
            X = padded
        return X, np.zeros(table.count)

    def check_scales(self, model: Model[D, P]) -> None:
        table = model.data.table
        if model.penalty.standardize is None and (table is None or not table.design.sparse):
            penalized_mask = _find_penalized_pairs(model).any(axis=1)
            require_comparable_scales(self.get_stds(model), penalized_mask, model.data.labels)

    def get_sample_count(self, model: Model[D, P]) -> int:
        return get_table(model).count

    def assign_folds(self, model: Model[D, P], folds: int) -> Array:
        table = get_table(model)
        labels = np.full(table.count, -1)
        labels[table.nonempty_rows] = assign_shuffled_folds(table.n, folds)
        return labels

    def make_training_model(self, model: Model[D, P], train: Array) -> Model[D, P]:
        return model.replace(data=model.data.take_rows(train))

    def get_held_out_weight(self, model: Model[D, P], test: Array) -> float:
        return float(np.isin(test, get_table(model).nonempty_rows).sum())
