"""The linear part of an objective, from which each loss takes the share on its own argument."""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.solvers.parser.sources import AtomSource, RowSource
from hdcvx.solvers.parser.views import Summand, View, merge_by_source


class LinearPart:
    """The weight that the objective puts on each entry of each source."""

    def __init__(self, views: Sequence[View]) -> None:
        self.constant = sum(float(view.offset.sum()) for view in views)
        summands = merge_by_source(each for view in views for each in view.summands)
        self.weights = {s.source: np.bincount(s.columns, s.values) for s in summands}

    def _get_weights(self, summand: Summand) -> Array:
        weights = self.weights.get(summand.source, np.zeros(0))
        missing = max(summand.columns.max(initial=-1) + 1 - len(weights), 0)
        self.weights[summand.source] = np.pad(weights, (0, missing))
        return self.weights[summand.source]

    def find_tilt(self, argument: View) -> Array | None:
        """The weights that lie on the rows of `argument`, if there are any."""
        summands = merge_by_source(argument.summands)
        if any(isinstance(summand.source, AtomSource) for summand in summands):
            return None
        tilt = np.zeros(argument.size)
        for summand in [each for each in summands if each.source is not None] or summands:
            if summand.source not in self.weights:
                continue
            summand = summand.coalesce(argument.size)
            rows, columns = summand.get_rows(), summand.columns
            if rows.size and np.bincount(rows).max() == 1:
                # Rows that read one entry share its weight.
                weights = self._get_weights(summand)[columns] / np.bincount(columns)[columns]
                tilt[rows] = np.where(tilt[rows] == 0, weights / summand.values, tilt[rows])
        return tilt if tilt.any() else None

    def subtract(self, view: View) -> None:
        """Remove the sum of a view's rows."""
        self.constant -= float(view.offset.sum())
        for summand in merge_by_source(view.summands):
            weights = self._get_weights(summand)
            sizes = np.bincount(summand.columns, np.abs(summand.values), len(weights))
            weights -= np.bincount(summand.columns, summand.values, len(weights))
            weights[np.abs(weights) <= 1e-14 * sizes] = 0.0

    def expand_rows(self) -> None:
        """Move the weights of inner products to the variables in them."""
        for source in [each for each in self.weights if isinstance(each, RowSource)]:
            weights = self.weights.pop(source)
            columns = np.flatnonzero(weights)
            self.subtract(
                source.expand(Summand(source, 0 * columns, columns, -weights[columns]), 1)
            )

    def to_view(self) -> View:
        """What is left, as one row."""
        summands = []
        for source, weights in self.weights.items():
            if (columns := np.flatnonzero(weights)).size:
                summands.append(Summand(source, 0 * columns, columns, weights[columns]))
        return View(tuple(summands), np.array([self.constant]))
