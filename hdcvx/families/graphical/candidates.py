"""The edges of a graph, as candidates for stability selection."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.display import Columns, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame
from hdcvx.core.candidates import Candidates
from hdcvx.core.solution import Solution
from hdcvx.families.graphical.solution import GraphSolution


class EdgeCandidates(Candidates):
    """The pairs of columns, in the order of the upper triangle."""

    kind = "edge"

    def __init__(
        self, node_count: int, names: Sequence[Hashable] | None, penalized_mask: Array
    ) -> None:
        super().__init__(node_count * (node_count - 1) // 2, names, penalized_mask)
        self.node_count = node_count

    def get_selected_mask(self, fit: Solution, train: Array) -> Array:
        assert isinstance(fit, GraphSolution)
        return fit.adjacency[~np.tri(self.node_count, dtype=bool)]

    def get_labels(self, indices: Array) -> list[tuple[Hashable, Hashable]]:
        rows, columns = np.triu_indices(self.node_count, 1)
        return list(
            zip(
                super().get_labels(rows[indices]), super().get_labels(columns[indices]), strict=True
            )
        )

    def format_labels(self, indices: Array) -> list[str]:
        return [f"{source} – {target}" for source, target in self.get_labels(indices)]

    def make_frame(self, columns: Columns) -> DataFrame:
        pairs = self.get_labels(np.arange(self.count))
        endpoints = {"source": [pair[0] for pair in pairs], "target": [pair[1] for pair in pairs]}
        return make_frame({**endpoints, **columns}).set_index(["source", "target"])
