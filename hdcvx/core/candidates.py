"""What stability selection chooses among."""

from collections.abc import Hashable, Sequence

import numpy as np

from hdcvx._utils.display import Columns, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution


class Candidates:
    """The entries along the first axis of the coefficients, such as the columns of a design."""

    kind = "column"
    supports_refit = True

    def __init__(
        self, count: int, names: Sequence[Hashable] | None, penalized_mask: Array | None = None
    ) -> None:
        self.count = count
        self.names = names
        self.penalized_mask = np.ones(count, bool) if penalized_mask is None else penalized_mask
        """Whether λ decides the selection of each candidate."""

    def get_selected_mask(self, fit: Solution, train: Array) -> Array:
        """Whether `fit`, on the samples `train`, selects each candidate."""
        return np.asarray(fit.coef.reshape(self.count, -1).any(axis=1))

    def get_labels(self, indices: Array) -> Sequence[Hashable]:
        """The user's names for the candidates at `indices`."""
        return [j if self.names is None else self.names[j] for j in indices.tolist()]

    def format_labels(self, indices: Array) -> list[str]:
        """`get_labels` as text for tables and plots."""
        return [str(label).removesuffix(" 00:00:00") for label in self.get_labels(indices)]

    def make_frame(self, columns: Columns) -> DataFrame:
        """A data frame of `columns`, which have a row for each candidate, indexed by label."""
        return make_frame(columns, self.get_labels(np.arange(self.count)))


def make_no_candidates_error(model: Model) -> ValueError:
    """The error for a problem that has nothing to select."""
    return ValueError(
        "stability selection chooses among a regression's columns, a graphical model's edges or "
        f"the changes along a series y, and this {model.name} selects none of these; "
        "use cross_validate or select"
    )


class ChangeCandidates(Candidates):
    """The indices at which a series can change."""

    kind = "change"
    supports_refit = False

    def get_selected_mask(self, fit: Solution, train: Array) -> Array:
        if (changes := getattr(fit, "change_points", None)) is None:
            raise make_no_candidates_error(fit.problem)
        # A resample cannot locate a change among the samples that it excludes.
        indices = np.arange(self.count)
        following = train[np.minimum(np.searchsorted(train, indices), len(train) - 1)]
        return np.isin(following, changes) & (indices <= train[-1])
